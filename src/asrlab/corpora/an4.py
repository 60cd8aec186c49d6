"""CMU's AN4, in the layout of the cmusphinx/an4 repository: `etc/` and `wav/`."""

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

_COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"
_TOP = f"an4-{_COMMIT}"
CONTENT_DIGEST = "2c47e4b92922dcccc557bf68308dabcb"


class Config(Settings):
    dev_speakers: int = option(8, "held out of the 74 training speakers", ge=1)


def recognises(root: Path) -> bool:
    return (root / "etc/an4_train.fileids").is_file()


def archives(config: Config) -> list[Archive]:
    moves = {f"{_TOP}/{name}": name for name in ("etc", "wav", "LICENSE")}
    return [
        Archive(f"https://github.com/cmusphinx/an4/archive/{_COMMIT}.tar.gz", moves, None, _verify)
    ]


def _verify(unpacked: Path) -> None:
    """GitHub's archives have no fixed bytes, so the files that we read are digested instead."""
    top, sets = unpacked / _TOP, ("train", "test")
    names = [f"etc/an4_{s}.{kind}" for s in sets for kind in ("fileids", "transcription")]
    for split in sets:
        names += [f"wav/{line}.wav" for _, line in read_lines(top / f"etc/an4_{split}.fileids")]
    found = {n: digest_file(top / n) for n in ["etc/an4.dic", *names] if (top / n).is_file()}
    if digest_value(found) != CONTENT_DIGEST:
        raise AsrlabError("its files are not those of AN4")


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """The official test set as it is, and the official training set as train and dev."""
    if not recognises(root):
        raise AsrlabError(
            f"corpus_dir: {root} has no etc/an4_train.fileids. Point it at the folder that holds "
            "AN4's etc/ and wav/."
        )
    official = list(_read_set(root, "train"))
    speakers = stable_order((u.speaker for u in official if isinstance(u, Utterance)), "an4 dev")
    if config.dev_speakers >= len(speakers):
        raise AsrlabError(
            f"corpora.an4.dev_speakers: {config.dev_speakers} leaves none of the "
            f"{len(speakers)} speakers for training"
        )
    dev = speakers[: config.dev_speakers]
    for item in official:
        held_out = isinstance(item, Utterance) and item.speaker in dev
        yield replace(item, split="dev") if held_out else item
    yield from _read_set(root, "test")


def _read_set(root: Path, split: str) -> Iterator[Utterance | Rejected]:
    listing, transcription = f"etc/an4_{split}.fileids", f"etc/an4_{split}.transcription"
    lines = (line.replace("\\", "/") for _, line in read_lines(root / listing))
    files = [PurePosixPath(line) for line in lines]
    unused: dict[str, list[PurePosixPath]] = {}
    for file in files:
        unused.setdefault(file.name, []).append(file)
    for number, line in read_lines(root / transcription):
        key, text = parse_trn(line, f"{root / transcription}, line {number}")
        if unused.get(key):
            file = unused[key].pop(0)
            yield Utterance(key, f"wav/{file}.wav", text, file.parent.name, split)
        else:
            yield Rejected(
                key, f"line {number} of {transcription} has no file in {listing}", None, split
            )
    for key, left in unused.items():
        for file in left:
            yield Rejected(key, f"no transcript in {transcription}", f"wav/{file}.wav", split)
