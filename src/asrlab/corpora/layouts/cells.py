"""Splitting a delimited text file or an Excel workbook into rows of text cells."""

import csv
import datetime
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.core.files import MAX_LINE_CHARACTERS
from asrlab.corpora.layouts.folder import is_audio

DELIMITERS = ("\t", "|", ";", ",")  # in the order in which they are tried
COLON = ":"  # stands for the delimiter of a `name: text` list
MAX_WORKBOOK_BYTES = 1 << 30  # unpacked

_SINGLE_LINE_DELIMITERS = ("\t", "|")  # with these, a quoted cell never spans lines
_MAX_LINES_IN_CELL = 20
_MAX_SHEET_CELLS = 30_000_000  # with the empty ones before each row's last value
# The colon after a name, and not that of a drive or a URL.
_NAME_COLON = re.compile(r"[:\N{FULLWIDTH COLON}](?![\\/])")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class TableRow(NamedTuple):
    """One row of a table, as text."""

    number: int  # of its first line in a text file, or of the row in a sheet, from 1
    cells: list[str] | None  # None if the row has a quote that never closes


def read_colon_rows(lines: Iterable[tuple[int, str]]) -> Iterator[TableRow]:
    """Yield the rows of a `name: text` list from its numbered lines."""
    for number, line in lines:
        yield TableRow(number, [cell.strip() for cell in _NAME_COLON.split(line, maxsplit=1)])


def read_delimited_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[TableRow]:
    """Yield the rows of a CSV-like file from its numbered lines. A stray quote costs one row.

    With tabs or pipes, each line is a row whatever its quotes. With commas or semicolons, a quoted
    cell may span lines, but not a line that looks like a row of its own.
    """
    if delimiter in _SINGLE_LINE_DELIMITERS:
        return _read_single_line_rows(lines, delimiter)
    return _read_multiline_rows(lines, delimiter)


def _read_single_line_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[TableRow]:
    """Yield a row for each line. Many such files quote nothing, so a quote may be part of the text.

    A delimiter between quotes still ends its cell, if that makes the row as wide as the last one.
    """
    width = 0
    for number, line in lines:
        cells = _split_quoted(line, delimiter)
        plain_width = line.count(delimiter) + 1
        if cells is None or len(cells) != plain_width == width:
            cells = [_unquote(cell, delimiter) for cell in line.split(delimiter)]
        width = len(cells)
        yield TableRow(number, [cell.strip() for cell in cells])


def _unquote(cell: str, delimiter: str) -> str:
    """Remove a cell's quotes if they follow CSV's rules."""
    return (_split_quoted(cell, delimiter) or [cell])[0]


def _read_multiline_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[TableRow]:
    """Yield rows whose quoted cells may span lines."""
    pending: dict[int, str] = {}  # by line number, the lines of a row whose quote is still open
    for line_number, line in lines:
        if pending and _quote_was_left_open(list(pending.values()), line, delimiter):
            yield from (TableRow(number, None) for number in pending)
            pending = {}
        pending[line_number] = line

        cells = _split_quoted("\n".join(pending.values()), delimiter)
        if cells is None and len(pending) == 1 and line.count('"') % 2 == 0:
            cells = line.split(delimiter)  # the quotes are part of the text
        if cells is not None:
            yield TableRow(min(pending), [cell.strip() for cell in cells])
            pending = {}
    yield from (TableRow(number, None) for number in pending)


def _quote_was_left_open(row_lines: list[str], next_line: str, delimiter: str) -> bool:
    """Tell whether `next_line` starts a new row, and does not continue the cell in `row_lines`.

    A line that names an audio file is a new row, unless it can be the end of this one: it has a
    quote, and the row has named no audio file yet.
    """
    if len(row_lines) > _MAX_LINES_IN_CELL:
        return True
    if not _names_audio(next_line, delimiter):
        return False
    return '"' not in next_line or any(_names_audio(line, delimiter) for line in row_lines)


def _names_audio(line: str, delimiter: str) -> bool:
    return any(is_audio(cell.strip(' "')) for cell in line.split(delimiter))


def _split_quoted(text: str, delimiter: str) -> list[str] | None:
    """Split one row by CSV's rules for quotes. Return None if its quotes break those rules."""
    if '"' not in text:
        return text.split(delimiter)
    # The strict reader refuses spaces between a closing quote and the delimiter.
    text = re.sub(f'" +(?={re.escape(delimiter)})', '"', text)
    reader = csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader)
    except csv.Error:
        return None


def read_workbook(path: Path) -> dict[str, list[TableRow]]:
    """Return the rows of each sheet of an XLSX file, by the sheet's title."""
    import zipfile

    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if unpacked_bytes > MAX_WORKBOOK_BYTES:
            raise AsrlabError(f"{path}: unpacks to over 1 GB; save it as CSV")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: _read_sheet(sheet) for sheet in workbook.worksheets}
    except AsrlabError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or cell reader
        raise AsrlabError(f"{path}: cannot be read as an Excel workbook ({error})") from None


def _read_sheet(sheet: Any) -> list[TableRow]:
    """Return the rows of an openpyxl worksheet that have any values, up to their last value."""
    sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
    rows = []
    cell_count = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        width = _filled_width(values)
        cell_count += width
        if cell_count > _MAX_SHEET_CELLS:
            raise ValueError(f"sheet '{sheet.title}' has over {_MAX_SHEET_CELLS:,} cells")
        if width:
            rows.append(TableRow(number, [_cell_text(value) for value in values[:width]]))
    return rows


def _filled_width(values: tuple[Any, ...]) -> int:
    """Count a row's cells up to its last value. An empty cell in column XFD gives a row 16,384."""
    values_left = len(values) - values.count(None)
    width = 0
    while values_left:
        values_left -= values[width] is not None
        width += 1
    return width


def _cell_text(value: Any) -> str:
    """Write an Excel value as text: a duration in seconds, and a whole number without `.0`."""
    if value is None:
        return ""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()
