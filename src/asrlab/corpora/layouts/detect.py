"""Telling which layout a corpus is in, and reading it."""

import gzip
import posixpath
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import read_start
from asrlab.corpora.layouts.beside import find_transcripts, read_beside
from asrlab.corpora.layouts.cells import workbook_sheets
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import Folder, is_audio, without_ending
from asrlab.corpora.layouts.jsonl import find_cells, read_jsonl, read_records
from asrlab.corpora.layouts.kaldi import read_kaldi
from asrlab.corpora.layouts.lhotse import is_lhotse, read_lhotse
from asrlab.corpora.layouts.table import open_tables, read_table
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import role_of, subset_in_path

_LIST_ENDINGS = (".csv", ".tsv", ".psv", ".xlsx", ".jsonl", ".xls", ".ods")
_POSSIBLE_LIST_ENDINGS = (".json", ".list", ".lst", ".manifest", ".txt", ".tab")
_KALDI = re.compile(r"(^|/)wav\.scp$")
_JOB = re.compile(r"(^|/)split\d+(utt)?/")  # Kaldi's shares for parallel jobs repeat a directory
_WORD = re.compile(r"[\w.-]+", re.ASCII)
_MAX_STRAY_TEXT_FILES = 200  # that are opened to see whether they are lists

Items = Iterator[Utterance | Rejected]
Say = Callable[[str], object]


@dataclass(frozen=True)
class _List:
    name: str
    kind: str
    items: Items
    has_header: bool = True


def read_corpus(folder: Folder, only: str, config: CustomConfig, say: Say) -> Items:
    """`only` is a list file that the user named in place of a folder, or empty."""
    if named := config.lists or ({"": only} if only else {}):
        for subset, name in named.items():
            found = _open_named(folder, name, config)
            say(f"{found.name} is {found.kind}")
            yield from (replace(item, split=subset) if subset else item for item in found.items)
        return
    paired, orphans = find_transcripts(folder)
    lists, problems = _find_lists(folder, orphans, config)
    if config.format == "auto" and 2 * len(paired) >= sum(map(is_audio, folder.files)) > 0:
        lists = [found for found in lists if found.has_header]  # the others are notes or scores
    if lists:
        if paired:
            say(f"the transcripts beside {len(paired):,} audio files are not used, but lists are")
        yield from _read_lists(folder, lists, say)
        _require_unneeded(folder, problems, folder.used)
        for file in filter(is_audio, folder.files):
            if file not in folder.used:
                yield Rejected(without_ending(file), "no list names it", file, spare=True)
    elif paired and config.format in ("auto", "beside"):
        say(f"{len(paired):,} audio files have a transcript or subtitles beside them")
        _require_unneeded(folder, problems, paired)
        yield from read_beside(folder, paired, [name for name in orphans if name not in problems])
    elif likely := [p for n, p in problems.items() if _is_expected(n) or _mentions(folder, n)[0]]:
        raise AsrlabError("\n".join(likely[:5]))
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
    if name.lower().endswith((".xls", ".ods")):
        raise AsrlabError(f"{name}: this kind of spreadsheet is not read; save it as XLSX or CSV")
    kind: str = config.format
    if kind in ("auto", "beside"):
        kind = "kaldi" if posixpath.basename(name) == "wav.scp" else "table"
        if name.lower().removesuffix(".gz").endswith(".jsonl"):
            kind = "jsonl"
        elif not name.lower().endswith(".xlsx"):
            kind = "jsonl" if re.match(r"\[?\s*\{", read_start(folder.open(name))) else kind
    if kind == "kaldi":
        return _List(name, "a Kaldi directory", read_kaldi(folder, name))
    if kind == "table":
        tables = open_tables(folder, name, config)
        items = chain.from_iterable(read_table(folder, table, config) for table in tables)
        return _List(
            name, "; ".join(table.describe() for table in tables), items, tables[0].has_header
        )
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
        find_cells(
            {key: value for record in records for key, value in record.items()}, config.columns
        )
    return _List(name, "JSON lines", read_jsonl(folder, name, config))


def _is_expected(name: str) -> bool:
    file = posixpath.basename(name).lower().removesuffix(".gz")
    return file.endswith(_LIST_ENDINGS) or file.startswith("manifest")


def _find_lists(
    folder: Folder, orphans: list[str], config: CustomConfig
) -> tuple[list[_List], dict[str, str]]:
    """The lists, and why each other file that might have been one is not."""
    kaldi = [name for name in folder.files if _KALDI.search(name) and not _JOB.search(name)]
    kaldi = [n for n in kaldi if (folder.root / n).with_name("text").is_file()] or kaldi
    if config.format in ("kaldi", "beside") or (config.format == "auto" and kaldi):
        return [_open_named(folder, n, config) for n in kaldi if config.format != "beside"], {}
    lists: list[_List] = []
    problems, strays = {}, set(sorted(orphans, key=len)[:_MAX_STRAY_TEXT_FILES])
    for name in folder.files:
        file = posixpath.basename(name).lower().removesuffix(".gz")
        possible = (
            name in strays if file.endswith(".txt") else file.endswith(_POSSIBLE_LIST_ENDINGS)
        )
        if not (possible or _is_expected(name)) or file.startswith("~$") or is_audio(file):
            continue
        try:
            lists += filter(None, [_open(folder, name, config)])
        except AsrlabError as error:
            problems[name] = str(error)
    return lists, problems


def _read_lists(folder: Folder, lists: list[_List], say: Say) -> Items:
    """Lists named after a set come first. A row that an earlier list has is passed over."""
    subsets = {found.name: subset_in_path(found.name, is_list=True) for found in lists}
    has_train = "train" in map(role_of, subsets.values())
    seen: dict[object, tuple[str, str | None]] = {}
    for index, found in enumerate(sorted(lists, key=lambda found: not subsets[found.name])):
        if index < 10:
            say(f"{found.name} is {found.kind}")
        for item in found.items:
            if isinstance(item, Utterance) and len(lists) > 1:
                key = (item.audio_filepath, item.offset, item.channel, item.text)
                owner, split = seen.setdefault(key, (found.name, item.split))
                if owner != found.name and (item.split == split or not subsets[found.name]):
                    continue
            if has_train and not subsets[found.name] and not item.split:
                reason = f"only {found.name} lists it, and that is not named after a set"
                item = Rejected(item.id, reason, item.audio_filepath, spare=True)
            yield item


def _mentions(folder: Folder, name: str) -> tuple[set[str], set[str]]:
    """The names of audio files in a file that could not be read, and all of its words."""
    path = folder.root / name
    try:
        if name.lower().endswith(".xlsx"):
            rows = chain.from_iterable(workbook_sheets(path).values())
            text = " ".join(cell for _, cells in rows for cell in cells or ())
        else:
            with (gzip.open if name.endswith(".gz") else open)(path, "rb") as file:
                text = file.read(1 << 22).replace(b"\0", b"").decode("latin-1").rpartition("\n")[0]
    except (AsrlabError, OSError, EOFError, zlib.error):
        return set(), set()
    words = set(_WORD.findall(text.lower()))
    return set(filter(is_audio, words)), words


def _require_unneeded(folder: Folder, problems: dict[str, str], used: Collection[str]) -> None:
    """A file that is no list can be passed over, unless it names audio that nothing else does."""

    def last_word(file: str) -> str:
        return "".join(_WORD.findall(file.lower())[-1:])

    covered = set(map(last_word, used)) if problems else set()
    left = {
        last_word(file) for file in folder.files if problems and is_audio(file) and file not in used
    }
    for name, problem in problems.items():
        files, words = _mentions(folder, name)
        ids = {stem for stem in map(without_ending, left) if len(stem) > 4}
        subset = subset_in_path(name, is_list=True)
        is_a_set = subset and (subset.isalpha() or files & left)  # test.csv, not test_results.csv
        if files - covered or words & ids or (files and is_a_set):
            raise AsrlabError(
                f"{problem}. If it is no list, name the lists in corpora.custom.lists."
            )
