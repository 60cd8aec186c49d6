"""The rows of a delimited text file or an Excel workbook, as text."""

import csv
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import MAX_LINE_CHARACTERS, read_lines
from asrlab.corpora.layouts.folder import is_audio

DELIMITERS = "\t|;,"
MAX_WORKBOOK_BYTES = 1 << 30
_MAX_LINES_IN_CELL = 20

Row = tuple[int, list[str] | None]  # a line number and its cells; None if a quote never closes

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


def text_rows(path: Path, delimiter: str) -> Iterator[Row]:
    """With tabs or pipes, a line is a row whatever its quotes.

    With commas or semicolons a quoted cell may go on over lines, but never over one that names an
    audio file: that is a row of its own, after a quote that was left open.
    """
    held: list[tuple[int, str]] = []
    for number, line in read_lines(path, keep="\t"):
        if held and (len(held) > _MAX_LINES_IN_CELL or _names_audio(line, delimiter, held)):
            yield from ((lost, None) for lost, _ in held)
            held = []
        held.append((number, line))
        cells = _parse("\n".join(part for _, part in held), delimiter)
        if cells is None and len(held) == 1 and (delimiter in "\t|" or line.count('"') % 2 == 0):
            cells = line.split(delimiter)
        if cells is not None:
            yield held[0][0], [cell.strip() for cell in cells]
            held = []
    yield from ((lost, None) for lost, _ in held)


def _names_audio(line: str, delimiter: str, held: list[tuple[int, str]]) -> bool:
    """Whether `line` does, when the row being read has named its file already."""

    def names(text: str) -> bool:
        return any(is_audio(cell.strip(' "')) for cell in text.split(delimiter))

    return names(line) and (any(names(part) for _, part in held) or '"' not in line)


def _parse(text: str, delimiter: str) -> list[str] | None:
    if '"' not in text:
        return text.split(delimiter)
    try:
        tidy = re.sub(f'" +(?={re.escape(delimiter)})', '"', text)
        return next(csv.reader([tidy], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def workbook_sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise AsrlabError(f"{path}: unpacks to over 1 GB; save it as CSV")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                sheets[sheet.title] = [(n, [*map(_as_text, row)]) for n, row in rows if row]
            return dict(sheets)
    except AsrlabError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or cell reader
        raise AsrlabError(f"{path}: cannot be read as an Excel workbook ({error})") from None


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
