"""Telling which layout a corpus is in, and reading it."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import read_lines
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import role_of, subset_in_path
from asrlab.layouts.beside import find_transcripts, read_beside
from asrlab.layouts.config import CustomConfig
from asrlab.layouts.folder import Folder, is_audio, without_ending
from asrlab.layouts.jsonl import find_cells, read_jsonl, read_records
from asrlab.layouts.kaldi import read_kaldi
from asrlab.layouts.lhotse import is_lhotse, read_lhotse
from asrlab.layouts.table import open_tables, read_table

_LIST_ENDINGS = (".csv", ".tsv", ".psv", ".xlsx", ".jsonl")
_POSSIBLE_LIST_ENDINGS = (".json", ".list", ".lst", ".manifest", ".txt", ".tab")
_MAX_STRAY_TEXT_FILES = 200  # that are opened to see whether they are lists

Items = Iterator[Utterance | Rejected]
Say = Callable[[str], object]


@dataclass(frozen=True)
class _List:
    name: str
    kind: str
    items: Items


def read_corpus(folder: Folder, only: str | None, config: CustomConfig, say: Say) -> Items:
    """`only` is a list file that the user named in place of a folder."""
    if named := config.lists or ({"": only} if only else {}):
        for subset, name in named.items():
            found = _open_named(folder, name, config)
            say(f"{found.name} is {found.kind}")
            yield from (replace(item, split=subset) if subset else item for item in found.items)
        return
    paired, orphans = find_transcripts(folder)
    lists, problems = _find_lists(folder, orphans, config)
    if lists:
        yield from _read_lists(folder, lists, problems, say)
    elif paired and config.format in ("auto", "beside"):
        say(f"{len(paired):,} audio files have a transcript or subtitles beside them")
        for problem in problems:
            say(f"not used: {problem}")
        yield from read_beside(folder, paired, orphans)
    elif problems:
        raise AsrlabError("\n".join(problems[:5]))
    else:
        raise AsrlabError(
            f"{folder.root} has {sum(map(is_audio, folder.files)):,} audio files, and no "
            f"transcripts{'' if config.format == 'auto' else f' as {config.format}'}. Put a .txt "
            "file beside each, or add a CSV file with the columns `path` and `text`."
        )


def _open_named(folder: Folder, name: str, config: CustomConfig) -> _List:
    name = name.replace("\\", "/")
    if (folder.root / name).is_dir():
        name = posixpath.join(name, "wav.scp")
    if not (found := _open(folder, name, config)):
        raise AsrlabError(f"{name}: lists recordings only; name the supervisions or the cuts")
    return found


def _open(folder: Folder, name: str, config: CustomConfig) -> _List | None:
    """None for Lhotse's recordings, which are read with their supervisions."""
    kind: str = config.format
    if kind in ("auto", "beside"):
        kind = "kaldi" if posixpath.basename(name) == "wav.scp" else "table"
        if not name.lower().endswith(".xlsx"):
            first = next((line for _, line in read_lines(folder.open(name))), "")
            kind = "jsonl" if first == "[" or first.lstrip("[ ").startswith("{") else kind
    if kind == "kaldi":
        return _List(name, "a Kaldi directory", read_kaldi(folder, name))
    if kind == "table":
        tables = open_tables(folder, name, config)
        items = chain.from_iterable(read_table(folder, table, config) for table in tables)
        return _List(name, "; ".join(table.describe() for table in tables), items)
    records = [
        r for _, r in islice(read_records(folder.open(name), name), 20) if isinstance(r, dict)
    ]
    if not records:
        raise AsrlabError(f"{name}: expected one JSON object on each line")
    if "sources" in records[0]:
        return None
    if kind == "lhotse" or (config.format != "jsonl" and is_lhotse(records[0])):
        return _List(name, "a Lhotse manifest", read_lhotse(folder, name))
    with blame(name):
        find_cells(max(records, key=len), config.columns)
    return _List(name, "JSON lines", read_jsonl(folder, name, config))


def _find_lists(
    folder: Folder, orphans: list[str], config: CustomConfig
) -> tuple[list[_List], list[str]]:
    """The lists, and what is wrong with each file that should have been one."""
    # Kaldi's splitN folders repeat the directory above them.
    kaldi = [n for n in folder.files if posixpath.basename(n) == "wav.scp"]
    kaldi = [n for n in kaldi if not any(_is_below(n, other) for other in kaldi)]
    if config.format in ("kaldi", "beside") or (config.format == "auto" and kaldi):
        return [_open_named(folder, n, config) for n in kaldi if config.format != "beside"], []
    lists: list[_List] = []
    problems, strays = [], set(orphans[:_MAX_STRAY_TEXT_FILES])
    for name in folder.files:
        file = posixpath.basename(name).lower().removesuffix(".gz")
        expected = file.endswith(_LIST_ENDINGS) or file.startswith("manifest")
        possible = (
            name in strays if file.endswith(".txt") else file.endswith(_POSSIBLE_LIST_ENDINGS)
        )
        if file.endswith((".xls", ".ods", ".numbers")):
            problems.append(f"{name}: this kind of spreadsheet is not read; save it as XLSX or CSV")
        if not (expected or possible) or file.startswith("~$") or is_audio(file):
            continue
        try:
            lists += filter(None, [_open(folder, name, config)])
        except AsrlabError as error:
            if expected and subset_in_path(Path(name).name, is_list=True):
                raise  # a whole set would go missing
            problems += [str(error)] if expected else []
    return lists, problems


def _is_below(name: str, other: str) -> bool:
    return name != other and name.startswith(other.removesuffix("wav.scp"))


def _read_lists(folder: Folder, lists: list[_List], problems: list[str], say: Say) -> Items:
    """Where some lists are named after a set, the others are taken to repeat them."""
    used = [found for found in lists if subset_in_path(found.name, is_list=True)] or lists
    if not any(role_of(subset_in_path(found.name, is_list=True)) == "train" for found in used):
        used = lists
    if others := [found.name for found in lists if found not in used]:
        problems = [*problems, f"{first_few(others)}, since other lists are named after sets"]
    for problem in problems:
        say(f"not used: {problem}")
    for index, found in enumerate(used):
        if index < 10:
            say(f"{found.name} is {found.kind}")
        yield from found.items
    for file in filter(is_audio, folder.files):
        if file not in folder.used:
            yield Rejected(without_ending(file), "no list names it", file, spare=True)
