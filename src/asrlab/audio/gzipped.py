"""Reading any part of a gzipped tar shard without inflating all that comes before it.

`gzip.GzipFile` starts again from the first byte to seek backwards, so the clips of one shard would
take quadratic time. Here a process remembers the inflater's state at marks along the shard.
"""

import io
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW_BITS = 31
_INPUT_BYTES = 1 << 15  # inflated in one step
_MAX_OUTPUT_BYTES = 1 << 18  # of one step
_MARK_BYTES = 1 << 22  # from one mark to the next; a mark takes about 70 KB
_SHARDS_REMEMBERED = 16
_RECENT_MARKS = 32  # for as many threads that each read on from their last clip


class _Mark(NamedTuple):
    """A place from which inflating can go on."""

    position: int  # in the inflated bytes
    offset: int  # in the file
    inflater: Any  # only ever copied; None at the start of a gzip stream


class _Marks(NamedTuple):
    """The marks that are known of one file."""

    spaced: dict[int, _Mark]  # the first in each stretch of `_MARK_BYTES`, by the stretch's number
    recent: deque[_Mark]  # where the latest readers stopped

    def last_before(self, position: int) -> _Mark:
        """Return the nearest mark at or before `position`."""
        numbers = range(len(self.spaced))
        number = bisect_right(numbers, position, key=lambda each: self.spaced[each].position) - 1
        marks = [self.spaced[number], *self.recent.copy()]
        earlier = [mark for mark in marks if mark.position <= position]
        return max(earlier, key=lambda mark: mark.position)


@lru_cache(_SHARDS_REMEMBERED)
def _marks_of(version: FileVersion) -> _Marks:
    return _Marks({0: _Mark(0, 0, None)}, deque(maxlen=_RECENT_MARKS))


@contextmanager
def open_tar(version: FileVersion) -> Iterator["BinaryIO | InflatedFile"]:
    """Open a tar file's bytes for `seek` and `read`, inflated if the file is gzipped."""
    with open(version.path, "rb") as file:
        if file.peek(2).startswith(_GZIP_MAGIC):
            with InflatedFile(file, _marks_of(version)) as inflated:
                yield inflated
        else:
            yield file


class InflatedFile(io.BufferedIOBase):
    """The content of a gzip file. One that is cut short simply ends; damage is an error."""

    def __init__(self, file: BinaryIO, marks: _Marks) -> None:
        self._file = file
        self._marks = marks
        self._position = 0
        self._chunk = b""  # the inflated bytes from the mark `_start` to the mark `_end`
        self._start = self._end = marks.spaced[0]

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        if whence != io.SEEK_SET:
            raise io.UnsupportedOperation("a gzip file is sought only from its start")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            raise io.UnsupportedOperation("a shard is never read whole")
        pieces = []
        while size and self._find_chunk():
            skipped = self._position - self._start.position
            piece = self._chunk[skipped : skipped + size]
            pieces.append(piece)
            self._position += len(piece)
            size -= len(piece)
        return b"".join(pieces)

    def close(self) -> None:
        if not self.closed:
            self._marks.recent.append(self._start)
        super().close()

    def _find_chunk(self) -> bool:
        """Inflate the chunk that holds the current position. Return False if there is none."""
        if self._start.position <= self._position < self._end.position:
            return True
        mark = self._marks.last_before(self._position)
        if mark.position <= self._end.position <= self._position:
            mark = self._end
        while True:
            self._chunk, self._end = self._inflate(mark)
            self._start = mark
            self._marks.spaced.setdefault(mark.position // _MARK_BYTES, mark)
            if self._position < self._end.position:
                return True
            if not self._chunk and self._end.offset == mark.offset:
                return False
            mark = self._end

    def _inflate(self, mark: _Mark) -> tuple[bytes, _Mark]:
        """Return the chunk that starts at `mark`, and the mark at its end."""
        self._file.seek(mark.offset)
        packed = self._file.read(_INPUT_BYTES)
        if mark.inflater is not None:
            inflater = mark.inflater.copy()
        elif packed.startswith(_GZIP_MAGIC):
            inflater = zlib.decompressobj(_GZIP_WINDOW_BITS)
        else:  # nothing, or padding, follows the last stream
            return b"", mark
        try:
            chunk = inflater.decompress(packed, _MAX_OUTPUT_BYTES)
        except zlib.error:
            raise AsrlabError("its gzip stream is damaged") from None
        unread = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        offset = mark.offset + len(packed) - len(unread)
        return chunk, _Mark(mark.position + len(chunk), offset, None if inflater.eof else inflater)
