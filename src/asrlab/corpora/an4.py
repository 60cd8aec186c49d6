"""CMU's AN4, in the layout of the cmusphinx/an4 repository: `etc/` and `wav/`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines
from asrlab.corpora.base import stable_order
from asrlab.data.manifest import Rejected, Split, Utterance
from asrlab.scoring.transcripts import parse_trn


class Config(Settings):
    dev_speakers: int = option(8, "held out of the 74 training speakers", ge=1)


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """The official test set as it is, and the official training set as train and dev."""
    if not (root / "etc/an4_train.fileids").is_file():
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


def _read_set(root: Path, split: Split) -> Iterator[Utterance | Rejected]:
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
