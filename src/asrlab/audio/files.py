"""An open audio file, and what its two decoders, libsndfile and FFmpeg, have in common."""

import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.float32]  # (samples, channels), with full scale 1

MAX_CHANNELS = 64
BLOCK_SAMPLES = 1 << 20  # per channel, in one read
NEGLIGIBLE_SECONDS = 0.5  # between a compressed file's stated length and its real one
_UINT8_ZERO = 128  # 8-bit PCM is unsigned, with silence in the middle


class Flaw(NamedTuple):
    """Something wrong with a recording that can still be read."""

    text: str  # what is wrong and what was done about it, worded to follow the file's name
    loses_speech: bool = False  # a transcript may then have words that the samples lack


DAMAGED = Flaw("is damaged in places, which are passed over", loses_speech=True)


def cut_short(declared: float, seconds: float, loses_speech: bool = False) -> Flaw:
    """Return the flaw of a recording of `seconds` whose header has `declared` more."""
    text = f"is cut short: its header says {declared:.1f} s, but it has {seconds:.1f} s"
    return Flaw(text, loses_speech)


class Recording(Protocol):
    """An open audio file."""

    rate: int
    channels: int
    is_float: bool  # its samples may be NaN
    has_free_scale: bool  # it stores floats, so nothing holds its samples to full scale 1
    flaws: list[Flaw]  # grows while the file is read

    def read(self, start: int, count: int) -> Iterator[Frames]:
        """Yield up to `count` samples from index `start` on, in blocks. Call it only once.

        There is no block if the recording ends before `start`, and otherwise at least one.
        """

    def close(self) -> None: ...


class ByteRanges(io.RawIOBase):
    """Stretches of an open file, joined, which a decoder takes for a whole file.

    A stretch is a range of the file's bytes, or else bytes that stand in for some. The whole has
    no name, so a decoder can only go by its content.
    """

    def __init__(self, file: BinaryIO, *ranges: range | bytes) -> None:
        self._file = file
        self._ranges = ranges
        self._size = sum(map(len, ranges))
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unfilled = memoryview(buffer)
        first_position = self._position
        range_position = 0
        for stretch in self._ranges:
            wanted = stretch[max(0, self._position - range_position) :][: len(unfilled)]
            range_position += len(stretch)
            if not wanted:
                continue
            if isinstance(wanted, range):
                self._file.seek(wanted.start)
                wanted = self._file.read(len(wanted))
            unfilled[: len(wanted)] = wanted
            unfilled = unfilled[len(wanted) :]
            self._position += len(wanted)
        return self._position - first_position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins.get(whence, 0) + offset)
        return self._position

    def tell(self) -> int:
        return self._position


def scale_pcm(samples: NDArray[Any]) -> NDArray[np.float32]:
    """Copy floats or PCM integers of any shape to float32 with full scale 1."""
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - _UINT8_ZERO) / np.float32(_UINT8_ZERO)
    if samples.dtype.kind == "i":
        scaled = samples.astype(np.float32)
        scaled *= 0.5 ** (8 * samples.itemsize - 1)
        return scaled
    with np.errstate(over="ignore"):  # the loader refuses infinite samples
        return samples.astype(np.float32)
