"""CMU's AN4, in the layout of the cmusphinx/an4 repository.

For each official set, `etc/an4_SET.fileids` lists the audio files under `wav/`, and
`etc/an4_SET.transcription` has lines such as `<s> YES </s> (an251-fash-b)`.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_file, digest_value, read_lines
from asrlab.corpora._download import Archive
from asrlab.corpora.base import stable_order
from asrlab.data.manifest import Rejected, Utterance
from asrlab.scoring.transcripts import parse_trn

TITLE = "AN4, by Carnegie Mellon University"
LICENCE = "CMU's BSD-style terms, in the corpus's LICENSE"

_COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"
_URL = f"https://github.com/cmusphinx/an4/archive/{_COMMIT}.tar.gz"
_TOP_FOLDER = f"an4-{_COMMIT}"
CONTENT_DIGEST = "2c47e4b92922dcccc557bf68308dabcb"  # see `_verify_content`


class Config(Settings):
    """The `corpora.an4` params."""

    dev_speakers: int = option(8, "how many of the 74 training speakers form the dev set", ge=1)


def recognises(root: Path) -> bool:
    """Tell whether `root` is the top folder of AN4."""
    return (root / "etc/an4_train.fileids").is_file()


def archives(config: Config) -> list[Archive]:
    """List the one archive to download: the repository at a fixed commit."""
    moves = {f"{_TOP_FOLDER}/{name}": name for name in ("etc", "wav", "LICENSE")}
    return [Archive(_URL, moves, md5=None, after_unpacking=_verify_content)]


def _verify_content(unpacked: Path) -> None:
    """Refuse a download whose lexicon, lists or audio differ from AN4's.

    GitHub's archives have no fixed bytes, so the files are digested in place of the archive.
    """
    top = unpacked / _TOP_FOLDER
    names = ["etc/an4.dic"]
    for split in ("train", "test"):
        file_list = f"etc/an4_{split}.fileids"
        names += [file_list, f"etc/an4_{split}.transcription"]
        names += [f"wav/{line}.wav" for _, line in read_lines(top / file_list)]
    digests = {name: digest_file(top / name) for name in names if (top / name).is_file()}
    if digest_value(digests) != CONTENT_DIGEST:
        raise AsrlabError("its files are not those of AN4")


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """List the official training set, split by speaker into train and dev, and the test set."""
    if not recognises(root):
        raise AsrlabError(
            f"corpus_dir: {root} has no etc/an4_train.fileids. Point it at the folder that holds "
            "AN4's etc/ and wav/."
        )
    training_items = list(_read_official_set(root, "train"))
    clips = [item for item in training_items if isinstance(item, Utterance)]
    speakers = stable_order((clip.speaker for clip in clips), "an4 dev")
    if config.dev_speakers >= len(speakers):
        raise AsrlabError(
            f"corpora.an4.dev_speakers: {config.dev_speakers} leaves none of the "
            f"{len(speakers)} speakers for training"
        )
    dev_speakers = speakers[: config.dev_speakers]
    for item in training_items:
        if isinstance(item, Utterance) and item.speaker in dev_speakers:
            yield replace(item, split="dev")
        else:
            yield item
    yield from _read_official_set(root, "test")


def _read_official_set(root: Path, split: str) -> Iterator[Utterance | Rejected]:
    """Pair the files and transcripts of "train" or "test" by id, rejecting what has no partner."""
    file_list = f"etc/an4_{split}.fileids"
    transcription = f"etc/an4_{split}.transcription"

    # A listed file is FOLDER/SPEAKER/ID, with no extension.
    unmatched_files: dict[str, list[PurePosixPath]] = {}
    for _, line in read_lines(root / file_list):
        file = PurePosixPath(line.replace("\\", "/"))
        unmatched_files.setdefault(file.name, []).append(file)

    for line_number, line in read_lines(root / transcription):
        utterance_id, text = parse_trn(line, f"{root / transcription}, line {line_number}")
        if unmatched_files.get(utterance_id):
            file = unmatched_files[utterance_id].pop(0)
            speaker = file.parent.name
            yield Utterance(utterance_id, f"wav/{file}.wav", text, speaker, split)
        else:
            reason = f"line {line_number} of {transcription} has no file in {file_list}"
            yield Rejected(utterance_id, reason, split=split)

    reason = f"no transcript in {transcription}"
    for utterance_id, files in unmatched_files.items():
        for file in files:
            yield Rejected(utterance_id, reason, f"wav/{file}.wav", split)
