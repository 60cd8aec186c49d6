"""CSV, TSV and XLSX tables, `path<TAB>text` lists and LJSpeech's pipes."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from asrlab.audio.loading import count_channels
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.corpora.layouts.cells import DELIMITERS, Row, text_rows, workbook_sheets
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import Folder, is_audio
from asrlab.corpora.layouts.rows import (
    bad_row,
    choose_columns,
    make_utterance,
    pick_cells,
    require_columns,
)
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import role_of

_ROWS_SEARCHED = 30  # for the header


@dataclass
class Table:
    listing: str
    delimiter: str  # empty in a workbook
    names: list[str]
    columns: dict[str, int]
    rows: Iterable[Row]
    has_header: bool
    sheet: str = ""

    def describe(self) -> str:
        used = ", ".join(f"{field} from '{self.names[i]}'" for field, i in self.columns.items())
        return f"a table ({used})"


def open_tables(folder: Folder, listing: str, config: CustomConfig) -> list[Table]:
    """One for a text file, and one for each sheet of a workbook that has the columns."""
    path = folder.open(listing)
    ways: dict[str, Iterable[Row]]
    if is_workbook := listing.lower().endswith(".xlsx"):
        ways = dict(workbook_sheets(path))
    else:
        ways = {delimiter: text_rows(path, delimiter) for delimiter in DELIMITERS}
    tables: list[Table] = []
    starts = {}
    for way, found in ways.items():
        rows = (row for row in found if row[1] is None or any(row[1]))
        starts[way] = list(islice(rows, _ROWS_SEARCHED)), rows
    with blame(listing):
        for find in (_with_header, _without_header):
            for way, (start, rest) in starts.items():
                if (is_workbook or not tables) and (head := find(start, folder, listing, config)):
                    names, columns, skipped = head
                    require_columns(columns, names, config.columns)
                    delimiter, sheet = ("", way) if is_workbook else (way, "")
                    body = chain(start[skipped:], rest)
                    tables.append(
                        Table(listing, delimiter, names, columns, body, find is _with_header, sheet)
                    )
            if tables:
                _check_tables(
                    tables, {way: start for way, (start, _) in starts.items() if is_workbook}
                )
                return tables
        firsts = [cells for start, _ in starts.values() for _, cells in start[:3] if cells]
        names = max(firsts, key=len, default=["nothing"])
        require_columns(choose_columns(names, config.columns), names, config.columns)
        raise AsrlabError("has no rows that name audio files")


def _check_tables(tables: list[Table], sheets: dict[str, list[Row]]) -> None:
    for sheet in sheets.keys() - {table.sheet for table in tables}:
        if any(is_audio(cell) for _, cells in sheets[sheet] for cell in cells or ()):
            raise AsrlabError(f"sheet '{sheet}' names audio, but has no path or no text column")
    for table in tables:
        if "start" in table.columns and not table.columns.keys() & {"end", "duration"}:
            raise AsrlabError(
                f"has a start, but no end or duration among {first_few(table.names, 12)}; "
                "name it in corpora.custom.columns.end"
            )


Head = tuple[list[str], dict[str, int], int] | None  # names, columns and rows before the data


def _with_header(rows: list[Row], folder: Folder, listing: str, config: CustomConfig) -> Head:
    for index, (_, cells) in enumerate(rows):
        if cells and any(map(is_audio, cells)):
            break
        columns = choose_columns(cells or [], config.columns)
        by_position = isinstance(config.columns.path, int) and isinstance(config.columns.text, int)
        if cells and {"path", "text"} <= columns.keys() and not by_position:
            return cells, columns, index + 1
    return None


def _without_header(rows: list[Row], folder: Folder, listing: str, config: CustomConfig) -> Head:
    columns = {"path": 0} | choose_columns([], config.columns)

    def is_data(cells: list[str] | None) -> bool:
        if not cells or len(cells) < max(2, columns["path"] + 1):
            return False
        name = cells[columns["path"]]
        with contextlib.suppress(AsrlabError):
            return is_audio(name) or is_audio(folder.find(name, listing))
        return False

    if not (data := [cells for _, cells in rows if cells and is_data(cells)]):
        return None
    width = min(map(len, data))
    first = next(i for i, (_, cells) in enumerate(rows) if cells is None or len(cells) >= width)
    if first < len(rows) - 1 and not is_data(rows[first][1]) and "text" not in columns:
        return None  # a header, with names that we do not know
    if "text" not in columns:
        # LJSpeech has the text twice, the second time with its numbers spelt out.
        twice = width == 3 and any(difflib.get_close_matches(r[1], r[2:], 1, 0.8) for r in data)
        if width > 2 and not twice:
            raise AsrlabError(
                f"has {width} columns and no header; add one, or give the position of the "
                "transcript in corpora.custom.columns.text"
            )
        if all(re.fullmatch(r"\d*[.,]\d+", cells[-1]) for cells in data):
            return None  # durations or scores
        columns["text"] = width - 1
    return [f"column {i + 1}" for i in range(width)], columns, first


def read_table(
    folder: Folder, table: Table, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    rows = table.rows
    first_channel: int | None = config.first_channel
    if "channel" in table.columns and first_channel is None:
        rows = list(rows)
        first_channel = _first_channel(folder, table, rows)
    for number, cells in rows:
        if cells and table.has_header and sorted(cells) == sorted(table.names):  # joined files
            table = replace(table, names=cells, columns=choose_columns(cells, config.columns))
            continue
        where = f"{table.listing}, {table.sheet + ', row' if table.sheet else 'line'} {number}"
        try:
            values = _values(table, cells, first_channel or 0)
            yield make_utterance(folder.find(values["path"], table.listing), table.listing, values)
        except AsrlabError as error:
            split = table.columns.get("split")
            own = (
                cells[split]
                if cells and split is not None and len(cells) == len(table.names)
                else None
            )
            yield bad_row(
                where, error, table.listing, own or (table.sheet if role_of(table.sheet) else None)
            )


def _values(table: Table, cells: list[str] | None, first_channel: int) -> dict[str, Any]:
    if cells is None:
        raise AsrlabError("a quote is never closed")
    width, text_is_last = len(table.names), table.columns["text"] == len(table.names) - 1
    if any(cells[width:]) or (len(cells) > width and not text_is_last):
        # Where there are times, the extra comma may be a decimal one.
        timed = table.delimiter == "," and table.columns.keys() & {"start", "end", "duration"}
        if not text_is_last or timed or table.delimiter not in (",", ";"):
            raise AsrlabError(f"has {len(cells)} cells, not {width}; put quotes around its text")
        cells = [*cells[: width - 1], f"{table.delimiter} ".join(filter(None, cells[width - 1 :]))]
    values = pick_cells(cells, table.names, table.columns, first_channel)
    if not values.get("path"):
        raise AsrlabError("names no audio file")
    if role_of(table.sheet):
        values.setdefault("split", table.sheet)
    return values


def _first_channel(folder: Folder, table: Table, rows: list[Row]) -> int:
    """Channel 1 is the left one to some people, and the right one to others."""
    channel, path = table.columns["channel"], table.columns["path"]
    full = [cells for _, cells in rows if cells and len(cells) > max(channel, path)]
    files = {cells[channel].removesuffix(".0"): cells[path] for cells in full}
    if "0" in files or not any(map(str.isdecimal, files)):
        return 0
    if "2" in files:
        return 1
    with contextlib.suppress(AsrlabError, KeyError):
        if count_channels(folder.root / folder.find(files["1"], table.listing)) == 1:
            return 1
    raise AsrlabError(
        f"{table.listing}: its channels may count from 0 or from 1; "
        "say which in corpora.custom.first_channel"
    )
