"""AISHELL-1 with its speakers' archives unpacked: `wav/{train,dev,test}/SPEAKER/ID.wav`."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.config import Settings
from asrlab.core.errors import AsrlabError
from asrlab.corpora.base import pair_up
from asrlab.data.manifest import SPLITS, Rejected, Utterance
from asrlab.scoring.transcripts import read_transcripts


class Config(Settings):
    pass


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    top = root / "data_aishell" if (root / "data_aishell").is_dir() else root
    if not (top / "wav/train").is_dir():
        raise AsrlabError(
            f"corpus_dir: {top} has no wav/train. Point it at data_aishell, and unpack the "
            "speakers' archives inside its wav folder."
        )
    texts = read_transcripts(top / "transcript/aishell_transcript_v0.8.txt")
    files = [
        (file, file.parent.name, split)
        for split in SPLITS
        for file in sorted((top / "wav" / split).glob("*/[!.]*.wav"))
    ]
    yield from pair_up(root, files, texts, None)
