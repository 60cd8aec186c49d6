"""LibriSpeech as it unpacks: `SUBSET/SPEAKER/CHAPTER/` with FLAC files and a `.trans.txt`."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.corpora.base import pair_up
from asrlab.data.manifest import Rejected, Split, Utterance
from asrlab.scoring.transcripts import read_transcripts


class Config(Settings):
    train: list[str] = option(
        ["train-clean-100", "train-clean-360", "train-other-500"], min_length=1
    )
    dev: str = "dev-clean"
    test: str = "test-clean"


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    top = root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root
    subsets: dict[Split, list[str]] = {
        "train": config.train,
        "dev": [config.dev],
        "test": [config.test],
    }
    for split, names in subsets.items():
        for name in names:
            if not (top / name).is_dir():
                raise AsrlabError(f"corpora.librispeech.{split}: {top} has no folder {name}")
            texts = {}
            for file in sorted((top / name).glob("*/*/[!.]*.trans.txt")):
                texts.update(read_transcripts(file))
            files = sorted((top / name).glob("*/*/[!.]*.flac"))
            yield from pair_up(
                root, [(file, file.parts[-3], split) for file in files], texts, split
            )
