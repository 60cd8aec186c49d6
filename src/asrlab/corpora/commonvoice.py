"""One language of Common Voice as it unpacks: `clips/`, `train.tsv`, `dev.tsv` and `test.tsv`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.table import open_tables, read_table
from asrlab.data.manifest import Rejected, Utterance

TITLE = "Common Voice, by Mozilla"
LICENCE = "CC0-1.0"

# `corpus_dir` may be a language's folder, the release's folder, or the folder that holds that.
_TRAIN_LIST_PATTERNS = ("train.tsv", "*/train.tsv", "*/*/train.tsv")


class Config(Settings):
    """The `corpora.commonvoice` params."""

    all_validated: bool = option(
        False, "train on validated.tsv, less the speakers and texts of dev and test"
    )


def _language_folders(root: Path) -> list[Path]:
    """Find the folders, at or below `root`, that have both `train.tsv` and `clips/`."""
    folders = []
    for pattern in _TRAIN_LIST_PATTERNS:
        folders += [file.parent for file in sorted(root.glob(pattern))]
    return [folder for folder in folders if (folder / "clips").is_dir()]


def recognises(root: Path) -> bool:
    """Tell whether `root` holds a language of Common Voice."""
    return any((folder / "validated.tsv").is_file() for folder in _language_folders(root))


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """List the official dev and test sets, and then the training clips."""
    language = _only_language(root).relative_to(root)
    folder = CorpusFolder(root)
    held_out = list(_read_tsv(folder, language / "dev.tsv", "dev"))
    held_out += _read_tsv(folder, language / "test.tsv", "test")
    yield from held_out
    if config.all_validated:
        validated = _read_tsv(folder, language / "validated.tsv", "train")
        yield from _without_held_out(validated, held_out)
    else:
        yield from _read_tsv(folder, language / "train.tsv", "train")


def _only_language(root: Path) -> Path:
    """Return the language's folder, and refuse a `root` that has none or several."""
    folders = _language_folders(root)
    if len(folders) == 1:
        return folders[0]
    choices = ""
    if folders:
        choices = ": " + first_few([folder.name for folder in folders])
    raise AsrlabError(
        f"corpus_dir: {root} has no single folder with clips/ and train.tsv. Point it at one "
        f"language{choices}."
    )


def _read_tsv(folder: CorpusFolder, tsv: Path, split: str) -> Iterator[Utterance | Rejected]:
    """Read one list into the set `split`. An utterance's id is the stem of its audio file."""
    (table,) = open_tables(folder, tsv.as_posix(), CustomConfig())
    for item in read_table(folder, table, CustomConfig()):
        utterance_id = item.id
        if item.audio_filepath:
            utterance_id = PurePosixPath(item.audio_filepath).stem
        yield replace(item, id=utterance_id, split=split)


def _without_held_out(
    validated: Iterable[Utterance | Rejected], held_out: Iterable[Utterance | Rejected]
) -> Iterator[Utterance | Rejected]:
    """Reject the validated clips that share a speaker or a sentence with dev or test.

    The dev and test clips themselves, which `validated.tsv` lists too, are skipped.
    """
    held_out_clips = [item for item in held_out if isinstance(item, Utterance)]
    ids = {clip.id for clip in held_out_clips}
    speakers = {clip.speaker for clip in held_out_clips}
    texts = {clip.text for clip in held_out_clips}
    for item in validated:
        leaks = isinstance(item, Utterance) and (item.speaker in speakers or item.text in texts)
        if not leaks:
            yield item
        elif item.id not in ids:
            reason = "its speaker or its sentence is in dev or test"
            yield Rejected(item.id, reason, item.audio_filepath, spare=True)
