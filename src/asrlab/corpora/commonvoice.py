"""One language of Common Voice as it unpacks: `clips/`, `train.tsv`, `dev.tsv` and `test.tsv`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import Folder
from asrlab.corpora.layouts.table import open_tables, read_table
from asrlab.data.manifest import Rejected, Utterance


class Config(Settings):
    all_validated: bool = option(False, "also train on validated clips of other speakers and texts")


def _languages(root: Path) -> list[Path]:
    lists = (file for depth in range(3) for file in sorted(root.glob("*/" * depth + "train.tsv")))
    return [file.parent for file in lists if (file.parent / "clips").is_dir()]


def recognises(root: Path) -> bool:
    return any((folder / "validated.tsv").is_file() for folder in _languages(root))


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    if len(found := _languages(root)) != 1:
        raise AsrlabError(
            f"corpus_dir: {root} has no single folder with clips/ and train.tsv. Point it at one "
            f"language{(found and ': ' + first_few([folder.name for folder in found])) or ''}."
        )
    folder, base = Folder(root), found[0].relative_to(root)

    def read_list(name: str, split: str) -> Iterator[Utterance | Rejected]:
        (table,) = open_tables(folder, (base / f"{name}.tsv").as_posix(), CustomConfig())
        for item in read_table(folder, table, CustomConfig()):
            key = PurePosixPath(item.audio_filepath).stem if item.audio_filepath else item.id
            yield replace(item, id=key, split=split)

    held_out = [*read_list("dev", "dev"), *read_list("test", "test")]
    yield from held_out
    if not config.all_validated:
        yield from read_list("train", "train")
        return
    clips = [item for item in held_out if isinstance(item, Utterance)]
    ids, speakers, texts = ({getattr(c, f) for c in clips} for f in ("id", "speaker", "text"))
    for item in read_list("validated", "train"):
        if isinstance(item, Rejected) or not (item.speaker in speakers or item.text in texts):
            yield item
        elif item.id not in ids:
            reason = "its speaker or its sentence is in dev or test"
            yield Rejected(item.id, reason, item.audio_filepath, spare=True)
