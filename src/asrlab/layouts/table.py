"""CSV, TSV and XLSX tables, `path<TAB>text` lists and LJSpeech's pipes."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from asrlab.audio.loading import count_channels
from asrlab.core.errors import AsrlabError, blame
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import role_of
from asrlab.layouts.cells import DELIMITERS, Row, text_rows, workbook_sheets
from asrlab.layouts.config import CustomConfig
from asrlab.layouts.folder import Folder, is_audio
from asrlab.layouts.rows import (
    choose_columns,
    make_utterance,
    parse_seconds,
    plain_name,
    require_columns,
)

_ROWS_SEARCHED = 30  # for the header
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}


@dataclass
class Table:
    listing: str
    delimiter: str  # empty in a workbook
    names: list[str]
    columns: dict[str, int]
    rows: Iterable[Row]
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
                    tables.append(Table(listing, delimiter, names, columns, body, sheet))
            if tables:
                return tables
        firsts = [cells for start, _ in starts.values() for _, cells in start[:3] if cells]
        names = max(firsts, key=len, default=["nothing"])
        require_columns(choose_columns(names, config.columns), names, config.columns)
        raise AsrlabError("has no rows that name audio files")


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
        if cells == table.names:  # files joined with `cat`
            continue
        where = f"{table.listing}, {table.sheet + ', row' if table.sheet else 'line'} {number}"
        try:
            values = _values(table, cells, first_channel or 0)
            yield make_utterance(folder.find(values["path"], table.listing), table.listing, values)
        except AsrlabError as error:
            yield Rejected(where, str(error))


def _values(table: Table, cells: list[str] | None, first_channel: int) -> dict[str, Any]:
    if cells is None:
        raise AsrlabError("a quote is never closed")
    width = len(table.names)
    if any(cells[width:]):
        if table.columns["text"] != width - 1 or table.delimiter not in (",", ";"):
            raise AsrlabError(f"has {len(cells)} cells, not {width}; put quotes around its text")
        cells = [*cells[: width - 1], f"{table.delimiter} ".join(filter(None, cells[width - 1 :]))]
    values: dict[str, Any] = {f: cells[i] for f, i in table.columns.items() if i < len(cells)}
    if not values.get("path"):
        raise AsrlabError("names no audio file")
    for field in ("start", "end", "duration"):
        in_ms = field in values and plain_name(table.names[table.columns[field]]).endswith("_ms")
        if in_ms and (milliseconds := parse_seconds(values[field], field)) not in (None, -1):
            values[field] = (milliseconds or 0) / 1000
    if channel := values.pop("channel", "").lower().removesuffix(".0"):
        is_number = channel.isdecimal() and len(channel) < 4
        values["channel"] = (
            int(channel) - first_channel if is_number else _SIDES.get(channel, channel)
        )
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
