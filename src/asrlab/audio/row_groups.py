"""Reading the encoded audio in one row of a parquet file.

Parquet is compressed by row groups, so a row costs its whole group. A process therefore keeps the
groups that it read last. pyarrow is imported only when a parquet file is opened.
"""

import os
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

MAX_GROUP_BYTES = 1 << 30  # uncompressed
_CACHE_BYTES = 1 << 28
_MIN_CACHED_GROUPS = 2  # threads that read in order are on both sides of a group's end
_MAX_CACHED_GROUPS = 256
_FILES_REMEMBERED = 1 << 10

# Arrays of encoded files by shard, column and row group, with the most recently used last.
_cached_groups: dict[tuple[FileVersion, str, int], Any] = {}


@contextmanager
def open_parquet(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Open a `ParquetFile`. A failure to parse it, also in the block, is an `AsrlabError`."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise AsrlabError(
            f"cannot be read without pyarrow ({error}): pip install pyarrow"
        ) from None
    # pyarrow would take a path for a URL if it looked like one, and needs it to be UTF-8.
    with open(path, "rb") as file, explain_damage():
        yield pyarrow.parquet.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)


@contextmanager
def explain_damage() -> Iterator[None]:
    """Turn what pyarrow raises in the block for a bad file into an `AsrlabError`."""
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        detail = " ".join(str(error).split()).rstrip(".")
        raise AsrlabError(f"the parquet file is damaged or cut short ({detail})") from None


def leaf_of_audio(parquet: Any, column: str) -> str | None:
    """Return the name of the leaf column with a column's encoded files, if it has any.

    That is `COLUMN.bytes` for Hugging Face's Audio feature, and the column itself if it is binary.
    """
    for leaf in parquet.schema:
        is_binary = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        if is_binary and leaf.path in (column, f"{column}.bytes"):
            return str(leaf.path)
    return None


def require_small_group(parquet: Any, group: int) -> None:
    """Refuse a row group that is too large to hold in memory."""
    if parquet.metadata.row_group(group).total_byte_size > MAX_GROUP_BYTES:
        raise AsrlabError("has a row group of over 1 GiB; write it with row_group_size=100")


def read_audio_column(parquet: Any, column: str, group: int) -> Any:
    """Return the encoded files of one row group, as an Arrow array that may have nulls."""
    leaf = leaf_of_audio(parquet, column)
    if leaf is None:
        raise AsrlabError(f"its shard has no audio in a column '{column}'")
    require_small_group(parquet, group)
    return parquet.read_row_group(group, [leaf], use_threads=False).flatten().column(0)


def read_cell(shard: FileVersion, column: str, row: int) -> bytes:
    """Return the encoded file in a row, counted from 0, of a shard's audio column."""
    first_rows = _first_rows(shard)
    if row >= first_rows[-1]:
        raise AsrlabError(f"its shard has only {first_rows[-1]:,} rows")
    group = bisect_right(first_rows, row) - 1
    with _cache_lock(os.getpid()):
        files = _load_group(shard, column, group)
    index = row - first_rows[group]
    if index >= len(files):
        raise AsrlabError("the parquet file is damaged (a row group lacks rows)")
    content: bytes | None = files[index].as_py()
    return content or b""


@lru_cache(_FILES_REMEMBERED)
def _first_rows(shard: FileVersion) -> list[int]:
    """Return the first row of each row group, and then the number of rows."""
    with open_parquet(shard.path) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        return [0, *accumulate(group.num_rows for group in groups)]


@cache
def _cache_lock(process_id: int) -> threading.Lock:
    """Return a lock for each process, since a fork may copy its parent's while that is held."""
    return threading.Lock()


def _load_group(shard: FileVersion, column: str, group: int) -> Any:
    """Return a row group's encoded files from the cache, reading them first if need be."""
    key = (shard, column, group)
    if key in _cached_groups:
        _cached_groups[key] = _cached_groups.pop(key)
        return _cached_groups[key]
    with open_parquet(shard.path) as parquet:
        files = read_audio_column(parquet, column, group)
    _cached_groups[key] = files
    if len(_cached_groups) > _MAX_CACHED_GROUPS:
        del _cached_groups[next(iter(_cached_groups))]
    total = sum(cached.get_total_buffer_size() for cached in _cached_groups.values())
    while total > _CACHE_BYTES and len(_cached_groups) > _MIN_CACHED_GROUPS:
        oldest = next(iter(_cached_groups))
        total -= _cached_groups.pop(oldest).get_total_buffer_size()
    return files
