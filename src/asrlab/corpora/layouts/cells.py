"""Splitting a delimited text file or an Excel workbook into rows of text cells."""

import csv
import datetime
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.core.files import MAX_LINE_CHARACTERS, read_lines
from asrlab.corpora.layouts.folder import is_audio

DELIMITERS = ("\t", "|", ";", ",")  # in the order in which they are tried
MAX_WORKBOOK_BYTES = 1 << 30  # unpacked

_SINGLE_LINE_DELIMITERS = ("\t", "|")  # with these, a quoted cell never spans lines
_MAX_LINES_IN_CELL = 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class TableRow(NamedTuple):
    """One row of a table, as text."""

    number: int  # of its first line in a text file, or of the row in a sheet, from 1
    cells: list[str] | None  # None if the row has a quote that never closes


def read_delimited_rows(path: Path, delimiter: str) -> Iterator[TableRow]:
    """Yield the rows of a CSV-like file, so that a stray quote costs only its own row.

    With tabs or pipes, each line is a row whatever its quotes. With commas or semicolons, a quoted
    cell may span lines, but not a line that looks like a row of its own.
    """
    pending: dict[int, str] = {}  # by line number, the lines of a row whose quote is still open
    for line_number, line in read_lines(path, keep="\t"):
        if pending and _quote_was_left_open(list(pending.values()), line, delimiter):
            yield from (TableRow(number, None) for number in pending)
            pending = {}
        pending[line_number] = line

        cells = _split_quoted("\n".join(pending.values()), delimiter)
        if cells is None and len(pending) == 1:
            quotes_are_paired = line.count('"') % 2 == 0
            if quotes_are_paired or delimiter in _SINGLE_LINE_DELIMITERS:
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
    """Return the rows of an openpyxl worksheet that have any cells."""
    sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
    rows = []
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if values:
            rows.append(TableRow(number, [_cell_text(value) for value in values]))
    return rows


def _cell_text(value: Any) -> str:
    """Write an Excel value as text: a duration in seconds, and a whole number without `.0`."""
    if value is None:
        return ""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()
