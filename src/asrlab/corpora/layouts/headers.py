"""Finding the header among a table's first rows, or inferring the columns where it has none."""

import difflib
import re
from typing import NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.cells import TableRow
from asrlab.corpora.layouts.columns import find_columns
from asrlab.corpora.layouts.config import Columns
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio

MIN_COLUMNS = 2  # a path and a text
_LJSPEECH_COLUMNS = 3  # the id, the text, and the text with its numbers spelt out
_LJSPEECH_MIN_SIMILARITY = 0.8  # between those two texts, from 0 to 1
_DECIMAL_NUMBER = re.compile(r"\d*[.,]\d+")


class TableColumns(NamedTuple):
    """What a table's columns hold, and where its data starts."""

    names: list[str]  # from the header, or else "column 1", "column 2" and so on
    positions: dict[str, int]  # each field's column, from 0
    first_data_row: int  # an index into the rows that were searched
    has_header: bool


def find_header(rows: list[TableRow], configured: Columns) -> TableColumns | None:
    """Find a row that names a path and a text column, before any row that names an audio file."""
    if isinstance(configured.path, int) and isinstance(configured.text, int):
        return None  # with both given by position, every row would pass for a header
    for index, row in enumerate(rows):
        if not row.cells:
            continue
        if any(is_audio(cell) for cell in row.cells):
            return None
        positions = find_columns(row.cells, configured)
        if "path" in positions and "text" in positions:
            return TableColumns(row.cells, positions, index + 1, has_header=True)
    return None


def infer_columns(
    rows: list[TableRow], configured: Columns, folder: CorpusFolder, list_file: str
) -> TableColumns | None:
    """Infer the columns of a table without a header, or return None if it is not such a table.

    The path is in the first column and the text in the last, unless `configured` gives positions.
    """
    positions = {"path": 0} | find_columns([], configured)

    def is_data(cells: list[str] | None) -> bool:
        if cells is None or len(cells) < max(MIN_COLUMNS, positions["path"] + 1):
            return False
        return folder.names_clip(cells[positions["path"]], list_file)

    data_rows = [row.cells for row in rows if row.cells and is_data(row.cells)]
    if not data_rows:
        return None
    width = min(len(cells) for cells in data_rows)
    least_width = max(MIN_COLUMNS, max(positions.values()) + 1)
    while width > least_width and not any(cells[width - 1] for cells in data_rows):
        width -= 1  # each row ends in a delimiter
    first_data_row = _count_title_rows(rows, width)

    if "text" not in positions:
        has_more_rows = first_data_row < len(rows) - 1
        if has_more_rows and not is_data(rows[first_data_row].cells):
            return None  # the table has a header after all, with names that are not known
        if width > MIN_COLUMNS and not _is_ljspeech(data_rows, width):
            raise AsrlabError(
                f"has {width} columns and no header; add one, or give the position of the "
                "transcript in corpora.custom.columns.text"
            )
        if all(_DECIMAL_NUMBER.fullmatch(cells[-1]) for cells in data_rows):
            return None  # the last column holds durations or scores
        positions["text"] = width - 1
    names = [f"column {number}" for number in range(1, width + 1)]
    return TableColumns(names, positions, first_data_row, has_header=False)


def find_paths_alone(rows: list[TableRow], configured: Columns) -> TableColumns | None:
    """Find the columns of a list without transcripts: under a header, or a path on each line."""
    for index, (_, cells) in enumerate(rows):
        if not cells:
            continue
        if len(cells) == 1 and is_audio(cells[0]) and "\t" not in cells[0]:
            return TableColumns(["column 1"], {"path": 0}, index, has_header=False)
        if any(is_audio(cell) for cell in cells):
            return None
        positions = find_columns(cells, configured)
        if "path" in positions:
            return TableColumns(cells, positions, index + 1, has_header=True)
    return None


def _count_title_rows(rows: list[TableRow], width: int) -> int:
    """Count the leading rows that have fewer cells than the table's `width`."""
    for index, row in enumerate(rows):
        if row.cells is None or len(row.cells) >= width:
            return index
    return len(rows)


def _is_ljspeech(data_rows: list[list[str]], width: int) -> bool:
    """Tell whether the rows are like LJSpeech's, which have nearly the same text twice."""
    if width != _LJSPEECH_COLUMNS:
        return False
    return any(
        difflib.get_close_matches(cells[1], cells[2:], n=1, cutoff=_LJSPEECH_MIN_SIMILARITY)
        for cells in data_rows
    )
