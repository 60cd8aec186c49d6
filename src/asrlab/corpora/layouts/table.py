"""The `table` layout: CSV, TSV and XLSX files, and lists with tabs, pipes or `name: text`."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.corpora.layouts.cells import (
    COLON,
    DELIMITERS,
    TableRow,
    read_colon_rows,
    read_delimited_rows,
    read_workbook,
)
from asrlab.corpora.layouts.columns import (
    MAX_NAMES_IN_MESSAGE,
    TIME_FIELDS,
    find_columns,
    require_columns,
)
from asrlab.corpora.layouts.config import Columns, CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio
from asrlab.corpora.layouts.headers import (
    MIN_COLUMNS,
    TableColumns,
    find_header,
    find_paths_alone,
    infer_columns,
)
from asrlab.corpora.layouts.label_studio import expand_regions
from asrlab.corpora.layouts.rows import extract_fields, make_utterance, reject_row
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import standard_set

UNKNOWN_FORM = (
    "its form is unknown. A list is a table with a path and a text in each row, `name: text` "
    "lines, JSON lines, STM, a Label Studio export, a Lhotse manifest or Kaldi's wav.scp"
)

_ROWS_SEARCHED = 30  # for the header
_ROWS_FOR_MESSAGE = 3  # among which the likeliest header is chosen, for an error message


@dataclass
class TranscriptTable:
    """A text file or a sheet whose columns are known, with its data rows still to be read."""

    list_file: str  # the path of the table, relative to the corpus
    delimiter: str  # empty for a sheet
    sheet: str  # the sheet's title; empty for a text file
    column_names: list[str]
    positions: dict[str, int]  # each field's column, from 0
    has_header: bool
    rows: Iterable[TableRow]

    def describe(self) -> str:
        """Say which column each field is read from, for the log."""
        if self.delimiter == COLON:
            return "a list of `name: text` lines"
        sources = [
            f"{field} from '{self.column_names[index]}'" for field, index in self.positions.items()
        ]
        return f"a table ({', '.join(sources)})"


class _Candidate(NamedTuple):
    """Rows that may form a table: a text file split at one delimiter, or one sheet."""

    delimiter: str
    sheet: str
    first_rows: list[TableRow]
    later_rows: Iterator[TableRow]


def open_tables(
    folder: CorpusFolder, list_file: str, config: CustomConfig
) -> list[TranscriptTable]:
    """Detect the delimiter and the columns of a list, or raise an error that says what it lacks.

    A text file gives one table, and a workbook one for each sheet that has a path and a text.
    """
    candidates = _read_candidates(folder, list_file)
    with blame(list_file):
        for expect_header in (True, False):
            tables = _find_tables(candidates, expect_header, folder, list_file, config.columns)
            if tables:
                _require_no_skipped_sheet(candidates, tables)
                _require_segment_ends(tables)
                return tables
        tables = [] if folder.needs_text else _find_path_tables(candidates, list_file, config)
        if tables:
            _require_segment_ends(tables)
            return tables
        # There is no table. If a column is missing, that makes the more helpful message.
        names = _likeliest_header(candidates)
        positions = find_columns(names, config.columns)
        if len(names) < MIN_COLUMNS or not (
            positions or _names_audio(candidates, folder, list_file)
        ):
            raise AsrlabError(UNKNOWN_FORM)
        require_columns(positions, names, config.columns, folder.needs_text)
        raise AsrlabError("has no rows that name audio files")


def _read_candidates(folder: CorpusFolder, list_file: str) -> list[_Candidate]:
    """Start reading each sheet of a workbook, or a text file with each possible delimiter."""
    if list_file.lower().endswith(".xlsx"):
        sheets = read_workbook(folder.use(list_file))
        return [_start_reading(rows, sheet=title) for title, rows in sheets.items()]
    candidates = []
    for delimiter in DELIMITERS:
        rows = read_delimited_rows(folder.read_lines(list_file, keep="\t"), delimiter)
        candidates.append(_start_reading(rows, delimiter))
    return [*candidates, _start_reading(read_colon_rows(folder.read_lines(list_file)), COLON)]


def _names_audio(candidates: list[_Candidate], folder: CorpusFolder, list_file: str) -> bool:
    """Tell whether one of the first rows has an audio file in a cell, and other cells too."""
    for candidate in candidates:
        for _, cells in candidate.first_rows:
            if not cells or len(cells) < MIN_COLUMNS:
                continue
            if any(folder.names_clip(cell, list_file) for cell in cells):
                return True
    return False


def _start_reading(rows: Iterable[TableRow], delimiter: str = "", sheet: str = "") -> _Candidate:
    """Read as many rows as the search for a header needs. Blank rows are dropped."""
    filled_rows = (row for row in rows if row.cells is None or any(row.cells))
    first_rows = list(islice(filled_rows, _ROWS_SEARCHED))
    return _Candidate(delimiter, sheet, first_rows, later_rows=filled_rows)


def _find_tables(
    candidates: list[_Candidate],
    expect_header: bool,
    folder: CorpusFolder,
    list_file: str,
    configured: Columns,
) -> list[TranscriptTable]:
    """Return every sheet whose columns can be told, or a text file at its first such delimiter."""
    tables = []
    for candidate in candidates:
        if expect_header and candidate.delimiter == COLON:
            continue
        if expect_header:
            columns = find_header(candidate.first_rows, configured)
        else:
            columns = infer_columns(candidate.first_rows, configured, folder, list_file)
        if columns is None:
            continue
        require_columns(columns.positions, columns.names, configured)
        tables.append(_make_table(candidate, columns, list_file))
        if candidate.delimiter:
            break
    return tables


def _find_path_tables(
    candidates: list[_Candidate], list_file: str, config: CustomConfig
) -> list[TranscriptTable]:
    """Return each sheet that has paths and no texts, or a text file at its best delimiter."""
    tables = []
    for candidate in candidates:
        columns = find_paths_alone(candidate.first_rows, config.columns)
        if columns and candidate.delimiter != COLON:
            require_columns(columns.positions, columns.names, config.columns, needs_text=False)
            tables.append(_make_table(candidate, columns, list_file))
    if tables and tables[0].delimiter:
        return [max(tables, key=lambda table: (table.has_header, len(table.column_names)))]
    return tables


def _make_table(candidate: _Candidate, columns: TableColumns, list_file: str) -> TranscriptTable:
    return TranscriptTable(
        list_file=list_file,
        delimiter=candidate.delimiter,
        sheet=candidate.sheet,
        column_names=columns.names,
        positions=columns.positions,
        has_header=columns.has_header,
        rows=chain(candidate.first_rows[columns.first_data_row :], candidate.later_rows),
    )


def _require_no_skipped_sheet(candidates: list[_Candidate], tables: list[TranscriptTable]) -> None:
    """Refuse a workbook with a sheet that names audio files but did not become a table."""
    sheets_read = {table.sheet for table in tables}
    for candidate in candidates:
        if candidate.sheet in sheets_read:
            continue
        cells = chain.from_iterable(row.cells or () for row in candidate.first_rows)
        if any(is_audio(cell) for cell in cells):
            raise AsrlabError(
                f"sheet '{candidate.sheet}' names audio, but has no path or no text column"
            )


def _require_segment_ends(tables: list[TranscriptTable]) -> None:
    """Refuse a table that says where its segments start, but not where they end."""
    for table in tables:
        has_end = "end" in table.positions or "duration" in table.positions
        if "start" in table.positions and not has_end:
            names = first_few(table.column_names, MAX_NAMES_IN_MESSAGE)
            raise AsrlabError(
                f"has a start, but no end or duration among {names}; "
                "name it in corpora.custom.columns.end"
            )


def _likeliest_header(candidates: list[_Candidate]) -> list[str]:
    """Return the cells of the widest row near the top, under any delimiter or in any sheet."""
    top_rows = []
    for candidate in candidates:
        if candidate.delimiter == COLON:
            continue
        top_rows += [row.cells for row in candidate.first_rows[:_ROWS_FOR_MESSAGE] if row.cells]
    return max(top_rows, key=len, default=["nothing"])


def read_table(
    folder: CorpusFolder, table: TranscriptTable, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    """Yield an utterance for each data row of a table, or the reason why the row is bad."""
    rows = table.rows
    first_channel: int = config.first_channel or 0  # whether channels count from 0 or from 1
    if "channel" in table.positions and config.first_channel is None:
        rows = list(rows)
        first_channel = _detect_first_channel(folder, table, rows)

    for number, cells in rows:  # `cells` is None for a row with a quote that is never closed
        if cells and table.has_header and sorted(cells) == sorted(table.column_names):
            # Files that were concatenated repeat the header, perhaps in another order.
            positions = find_columns(cells, config.columns)
            table = replace(table, column_names=cells, positions=positions)
            continue
        try:
            fields = _row_fields(table, cells, first_channel)
            audio_file = folder.resolve(fields["path"], table.list_file)
            regions = expand_regions(
                fields, dict(zip(table.column_names, cells or (), strict=False))
            )
            regions = [folder.adapt_row(region) for region in regions]
            yield from [make_utterance(audio_file, table.list_file, each) for each in regions]
        except AsrlabError as error:
            subset = _subset_of_bad_row(table, cells)
            yield reject_row(_row_location(table, number), error, table.list_file, subset)


def _row_fields(
    table: TranscriptTable, cells: list[str] | None, first_channel: int
) -> dict[str, Any]:
    """Return a row's values by field. A sheet that is named after a set gives the subset."""
    if cells is None:
        raise AsrlabError("a quote is never closed")
    if len(cells) > len(table.column_names):
        cells = _rejoin_unquoted_text(table, cells)
    fields = extract_fields(cells, table.column_names, table.positions, first_channel)
    if not fields.get("path"):
        raise AsrlabError("names no audio file")
    if standard_set(table.sheet):
        fields.setdefault("split", table.sheet)
    return fields


def _rejoin_unquoted_text(table: TranscriptTable, cells: list[str]) -> list[str]:
    """Mend a row with too many cells, whose text had commas or semicolons but no quotes.

    That is safe only if the text is the last column. Otherwise the row is refused.
    """
    width = len(table.column_names)
    text_is_last = table.positions.get("text") == width - 1
    if text_is_last and not any(cells[width:]):
        return cells  # only trailing delimiters
    has_times = any(field in table.positions for field in TIME_FIELDS)
    may_be_decimal_comma = table.delimiter == "," and has_times
    if not text_is_last or may_be_decimal_comma or table.delimiter not in (",", ";"):
        raise AsrlabError(f"has {len(cells)} cells, not {width}; put quotes around its text")
    text_parts = [cell for cell in cells[width - 1 :] if cell]
    return [*cells[: width - 1], f"{table.delimiter} ".join(text_parts)]


def _row_location(table: TranscriptTable, number: int) -> str:
    if table.sheet:
        return f"{table.list_file}, {table.sheet}, row {number}"
    return f"{table.list_file}, line {number}"


def _subset_of_bad_row(table: TranscriptTable, cells: list[str] | None) -> str | None:
    """Return a bad row's subset: its `split` cell if its cells line up, or else its sheet's."""
    if cells and "split" in table.positions and len(cells) == len(table.column_names):
        subset = cells[table.positions["split"]]
        if subset:
            return subset
    if standard_set(table.sheet):
        return table.sheet
    return None


def _detect_first_channel(
    folder: CorpusFolder, table: TranscriptTable, rows: list[TableRow]
) -> int:
    """Tell whether a table counts channels from 0 or from 1, and refuse it if it does not show.

    A channel 0 means from 0. A channel 2, or a channel 1 of a mono file, means from 1.
    """
    from asrlab.audio.loading import count_channels  # imports numpy

    channel_column = table.positions["channel"]
    path_column = table.positions["path"]
    example_paths = {}  # an audio path for each channel label
    for _, cells in rows:
        if cells and len(cells) > max(channel_column, path_column):
            label = cells[channel_column].removesuffix(".0")
            example_paths[label] = cells[path_column]

    if "0" in example_paths or not any(label.isdecimal() for label in example_paths):
        return 0
    if "2" in example_paths:
        return 1
    if "1" in example_paths:
        with contextlib.suppress(AsrlabError):
            audio_file = folder.resolve(example_paths["1"], table.list_file)
            if count_channels(folder.root / audio_file) == 1:
                return 1
    raise AsrlabError(
        f"{table.list_file}: its channels may count from 0 or from 1; "
        "say which in corpora.custom.first_channel"
    )
