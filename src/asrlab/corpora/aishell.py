"""AISHELL-1 with its speakers' archives unpacked: `wav/{train,dev,test}/SPEAKER/ID.wav`."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.config import Settings
from asrlab.core.errors import AsrlabError
from asrlab.corpora._download import Archive, unpack
from asrlab.corpora.base import pair_up
from asrlab.data.manifest import SPLITS, Rejected, Utterance
from asrlab.scoring.transcripts import read_transcripts

MD5 = "2f494334227864a8a8fec932999db9d8"
_TRANSCRIPTS = "transcript/aishell_transcript_v0.8.txt"


class Config(Settings):
    pass


def recognises(root: Path) -> bool:
    return any((top / _TRANSCRIPTS).is_file() for top in (root, root / "data_aishell"))


def archives(config: Config) -> list[Archive]:
    url = "http://www.openslr.org/resources/33/data_aishell.tgz"
    return [Archive(url, {"data_aishell": "data_aishell"}, MD5, _unpack_speakers)]


def _unpack_speakers(unpacked: Path) -> None:
    for file in sorted(unpacked.glob("data_aishell/wav/*.tar.gz")):
        unpack(file, file.parent)
        file.unlink()


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    top = root / "data_aishell" if (root / "data_aishell").is_dir() else root
    if not (top / "wav/train").is_dir():
        raise AsrlabError(
            f"corpus_dir: {top} has no wav/train. Point it at data_aishell, and unpack the "
            "speakers' archives inside its wav folder."
        )
    texts = read_transcripts(top / _TRANSCRIPTS)
    files = [
        (file, file.parent.name, split)
        for split in SPLITS
        for file in sorted((top / "wav" / split).glob("*/[!.]*.wav"))
    ]
    yield from pair_up(root, files, texts, None)
