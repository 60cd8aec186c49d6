"""Parquet files as Hugging Face's `datasets` writes them, with a clip in each row.

The audio column is a struct of `bytes`, which is a whole encoded file, and `path`. Either may be
null; without bytes, the path names a file of the corpus. A column of plain bytes or of plain paths
is read too. Listing reads no audio, unless a row group may have rows without bytes.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from asrlab.audio.row_groups import (
    explain_damage,
    leaf_of_audio,
    open_parquet,
    read_audio_column,
    require_small_group,
)
from asrlab.audio.shards import Location
from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.columns import MAX_NAMES_IN_MESSAGE
from asrlab.corpora.layouts.config import Columns, CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio, strip_audio_extension
from asrlab.corpora.layouts.rows import extract_fields
from asrlab.corpora.layouts.shards.clips import (
    explain_no_text,
    find_clip_columns,
    make_clip,
    reject_shard,
)
from asrlab.corpora.layouts.shards.finding import Shard, id_prefix
from asrlab.data.manifest import Rejected, Utterance


class _Row(NamedTuple):
    """One row of a parquet file, without its audio."""

    number: int  # from 0
    values: dict[str, Any]  # by field; `path` is the audio's stated path, or None
    has_bytes: bool


def read_parquet(
    folder: CorpusFolder, shard: Shard, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    """Yield the clip of each row in order, and then any damage to the file."""
    damage: list[str] = []
    try:
        with open_parquet(folder.use(shard.name)) as parquet:
            names = tuple(parquet.schema_arrow.names)
            columns = _choose_columns(parquet, names, config.columns)
            rows = _read_rows(parquet, columns, damage)
            lost_rows = parquet.metadata.num_rows - len(rows)
    except AsrlabError as error:
        yield reject_shard(shard, error)
        return
    except OSError as error:
        yield reject_shard(shard, f"cannot be read ({error.strerror})")
        return

    no_text = explain_no_text(() if "text" in columns else names)
    column_names = list(columns.values())
    positions = {field: position for position, field in enumerate(columns)}
    for row, clip_id in zip(rows, _choose_ids(shard, rows, config.columns), strict=True):
        try:
            values = [row.values[field] for field in columns]
            fields = extract_fields(values, column_names, positions, config.first_channel or 0)
            audio_file = _audio_file(folder, shard, columns["path"], row, clip_id)
        except AsrlabError as error:
            where = f"{shard.name}, row {row.number}"
            yield Rejected(where, folder.error_text(error), split=shard.subset)
        else:
            yield make_clip(folder, shard, audio_file, fields | {"id": clip_id}, no_text)
    if damage:
        yield reject_shard(shard, f"{damage[0]}; rows lost: {lost_rows:,}")


def names_files(folder: CorpusFolder, shard: Shard, config: CustomConfig) -> bool:
    """Tell whether any row has a file's path in place of its audio. The footer usually says."""
    with suppress(AsrlabError, OSError), open_parquet(folder.use(shard.name)) as parquet:
        column = _choose_columns(parquet, tuple(parquet.schema_arrow.names), config.columns)["path"]
        groups = range(parquet.num_row_groups)
        return not all(all(_rows_with_bytes(parquet, column, group)) for group in groups)
    return False


def _choose_columns(parquet: Any, names: tuple[str, ...], configured: Columns) -> dict[str, str]:
    """Return the column of each field. That of `path` is the one with the audio."""
    positions = find_clip_columns(names, configured)
    columns = {field: names[position] for field, position in positions.items()}
    listed = first_few(names, MAX_NAMES_IN_MESSAGE)
    for field, setting in configured.model_dump().items():
        if setting is not None and field not in columns:
            raise AsrlabError(f"has no column '{setting}' among {listed}")
    if configured.path is None:
        # A column such as `file` often has the path on the publisher's machine, beside the audio.
        with_bytes = tuple(name for name in names if leaf_of_audio(parquet, name))
        if len(with_bytes) == 1:
            columns["path"] = with_bytes[0]
        elif with_bytes:
            position = find_clip_columns(with_bytes, Columns()).get("path")
            columns["path"] = "" if position is None else with_bytes[position]
        elif positions.get("path") == positions.get("id"):
            columns["path"] = ""
    audio_column = columns.get("path", "")
    if not leaf_of_audio(parquet, audio_column) and not _leaf_of_path(parquet, audio_column):
        raise AsrlabError(
            f"has no one column of audio files among {listed}; name it in "
            "corpora.custom.columns.path. Arrays of samples are not read"
        )
    return columns


def _leaf_of_path(parquet: Any, column: str) -> str | None:
    """Return the name of the leaf column with the paths of an audio column, if it has any."""
    for leaf in parquet.schema:
        if leaf.logical_type.type == "STRING" and leaf.path in (column, f"{column}.path"):
            return str(leaf.path)
    return None


def _read_rows(parquet: Any, columns: Mapping[str, str], damage: list[str]) -> list[_Row]:
    """Return the rows of all readable row groups, and add the others' errors to `damage`."""
    audio_column = columns["path"]
    leaves = {**columns, "path": _leaf_of_path(parquet, audio_column)}
    rows = []
    first_row = 0
    for group in range(parquet.num_row_groups):
        count = parquet.metadata.row_group(group).num_rows
        try:
            with explain_damage():
                require_small_group(parquet, group)
                has_bytes = _rows_with_bytes(parquet, audio_column, group)
                cells = [_read_cells(parquet, leaf, group) for leaf in leaves.values()]
        except AsrlabError as error:
            damage.append(str(error))
        else:
            for index, values in enumerate(zip(*cells, strict=True)):
                by_field = dict(zip(leaves, values, strict=True))
                rows.append(_Row(first_row + index, by_field, has_bytes[index]))
        first_row += count
    return rows


def _read_cells(parquet: Any, leaf: str | None, group: int) -> list[Any]:
    """Return one column's values in a row group. With no column, they are all None."""
    count = parquet.metadata.row_group(group).num_rows
    if leaf is None:
        return [None] * count
    table = parquet.read_row_group(group, [leaf], use_threads=False)
    if leaf not in table.column_names:
        table = table.flatten()
    if table.num_rows != count or not table.num_columns:
        raise AsrlabError("the parquet file is damaged (a row group lacks rows)")
    return list(table.column(0).to_pylist())


def _rows_with_bytes(parquet: Any, column: str, group: int) -> list[bool]:
    """Tell for each row of a group whether it holds its audio, by the statistics if they say."""
    metadata = parquet.metadata.row_group(group)
    leaf = leaf_of_audio(parquet, column)
    if leaf is None:
        return [False] * metadata.num_rows
    leaf_paths = [each.path for each in parquet.schema]
    statistics = metadata.column(leaf_paths.index(leaf)).statistics
    if statistics is not None and statistics.null_count == 0:
        return [True] * metadata.num_rows
    files = read_audio_column(parquet, column, group)
    if len(files) != metadata.num_rows:
        raise AsrlabError("the parquet file is damaged (a row group lacks rows)")
    return [file.is_valid for file in files]


def _stated_name(row: _Row) -> str:
    """Return the file name in a row's path, or ""."""
    return posixpath.basename((row.values["path"] or "").replace("\\", "/"))


def _choose_ids(shard: Shard, rows: Sequence[_Row], configured: Columns) -> list[str]:
    """Return each row's id: from the id column, its file's name, or else its shard and number.

    The first that differs for all rows counts. FLEURS's `id`, for one, numbers the sentences.
    """
    stated = ["" if row.values.get("id") is None else str(row.values["id"]) for row in rows]
    named = ["_".join(strip_audio_extension(_stated_name(row)).split()) for row in rows]
    prefix = id_prefix(shard)
    numbered = [f"{prefix}{row.number:06}" for row in rows]
    if configured.id is not None:
        return [own or fallback for own, fallback in zip(stated, numbered, strict=True)]
    for ids in (stated, named):
        if all(map(str.strip, ids)) and len(set(ids)) == len(ids):
            return ids
    return numbered


def _audio_file(folder: CorpusFolder, shard: Shard, column: str, row: _Row, clip_id: str) -> str:
    """Return the path by which the loader reads a row's audio."""
    if not row.has_bytes:
        if not row.values["path"]:
            raise AsrlabError("has no audio")
        return folder.resolve(row.values["path"], shard.name)
    file_name = _stated_name(row)
    if strip_audio_extension(file_name) != clip_id:  # clips of one name count as one recording
        file_name = clip_id + (posixpath.splitext(file_name)[1] if is_audio(file_name) else "")
    return Location(shard.name, row.number, file_name, column=column).path
