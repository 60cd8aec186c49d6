"""The one audio loader. Every stage gets mono float32 samples, full scale 1, at the asked rate.

soundfile and soxr are imported where they are used, so that the training loop can be imported on
a host that lacks them.
"""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.containers import open_audio
from asrlab.core.errors import AsrlabError, blame

Samples = NDArray[np.float32]

MAX_CHANNELS = 64
_BLOCK_FRAMES = 1 << 20


def load_audio(
    path: Path,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> Samples:
    """Read `duration` seconds from `offset` on. Channels are averaged unless one is named."""
    samples, source_rate = decode_audio(path, offset, duration, channel)
    return resample(samples, source_rate, rate)


def decode_audio(
    path: Path, offset: float = 0.0, duration: float | None = None, channel: int | None = None
) -> tuple[Samples, int]:
    """Mono samples at the file's own rate, and that rate. The length in a header is not trusted."""
    blocks, rates = zip(*_read_blocks(path, offset, duration, channel), strict=True)
    return np.concatenate(blocks), rates[0]


def stream_audio(
    path: Path,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> Iterator[Samples]:
    """The samples of `load_audio` in blocks, so that a recording of any length fits in memory."""
    blocks = _read_blocks(path, offset, duration, channel)
    first, source_rate = next(blocks)
    with blame(path):
        resampler = Resampler(source_rate, rate)
    yield resampler.convert(first)
    yield from (resampler.convert(block) for block, _ in blocks)
    yield resampler.flush()


def measure_seconds(path: Path, offset: float = 0.0, duration: float | None = None) -> float:
    """By decoding, in bounded memory."""
    return sum(len(block) / rate for block, rate in _read_blocks(path, offset, duration, None))


def count_channels(path: Path) -> int:
    with open_audio(path) as parts:
        return int(next(parts).channels)


def _read_blocks(
    path: Path, offset: float, duration: float | None, channel: int | None
) -> Iterator[tuple[Samples, int]]:
    """At least one block, which may be empty, each with the file's rate."""
    with open_audio(path) as parts:
        first = next(parts)
        rate = int(first.samplerate)
        skip, left = (
            round(offset * rate),
            sys.maxsize if duration is None else round(duration * rate),
        )
        for file in chain([first], parts):
            if channel is not None and not 0 <= channel < file.channels:
                raise AsrlabError(f"{path}: has {file.channels} channels, so no channel {channel}")
            if file.samplerate != rate:
                raise AsrlabError(f"{path}: its sample rate changes part of the way through")
            if 0 < skip < file.frames:
                skip -= file.seek(skip)
            while skip and (passed := len(file.read(min(_BLOCK_FRAMES, skip), dtype="int16"))):
                skip -= passed  # only reading finds the byte at which the next part starts
            full = not skip
            while full:
                block = file.read(min(_BLOCK_FRAMES, left), dtype="float32", always_2d=True)
                samples = _mix(block) if channel is None else block[:, channel]
                if not np.isfinite(samples).all():
                    raise AsrlabError(f"{path}: has NaN or infinite samples")
                yield samples, rate
                left, full = left - len(block), len(block) == _BLOCK_FRAMES
                if not left:
                    return
        if skip:
            raise AsrlabError(f"{path}: ends before the clip starts, at {offset:g} s")


def _mix(samples: Samples) -> Samples:
    """(time, channels) to (time,)."""
    return samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1, dtype=np.float32)


def from_array(array: object, channel: int | None = None, time_first: bool = False) -> Samples:
    """Treat an array like a file: floats of full scale 1 or PCM integers, mono or multichannel."""
    try:
        samples = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    except (ValueError, TypeError) as error:
        raise AsrlabError(f"audio must be a path or an array of samples ({error})") from None
    if samples.dtype == np.uint8:
        samples = (samples.astype(np.float32) - 128) / 128
    elif samples.dtype in (np.int8, np.int16, np.int32):
        samples = samples / -float(np.iinfo(samples.dtype).min)
    elif samples.dtype.kind != "f":
        raise AsrlabError(
            f"audio must be float, int16, int32 or 8-bit samples, not {samples.dtype}"
        )
    samples = samples.astype(np.float32)
    if samples.ndim == 2 and min(samples.shape) <= MAX_CHANNELS:
        # The longer axis is time: soundfile puts it first, torchaudio and librosa last.
        # In a packet it can be the shorter one, and the second axis is time only if it must be.
        if samples.shape[1] > (8 if time_first else samples.shape[0]):
            samples = samples.T
        if channel is not None and 0 <= channel < samples.shape[1]:
            samples, channel = samples[:, [channel]], None
        samples = _mix(samples) if samples.size else samples.ravel()
    elif channel == 0:
        channel = None
    if samples.ndim != 1:
        raise AsrlabError(
            f"audio must be one clip of at most {MAX_CHANNELS} channels, not shape {samples.shape}"
        )
    if channel is not None:
        raise AsrlabError(f"audio has no channel {channel}")
    if not np.isfinite(samples).all():
        raise AsrlabError("audio has NaN or infinite samples")
    return samples


def resample(samples: Samples, source_rate: float, rate: float) -> Samples:
    if source_rate == rate or not len(samples):
        return samples
    import soxr

    return np.asarray(soxr.resample(samples, source_rate, rate), dtype=np.float32)


class Resampler:
    """`resample` for audio that comes in blocks."""

    def __init__(self, source_rate: float, rate: float) -> None:
        if not 1000 <= source_rate <= 1e6:
            raise AsrlabError(f"the sample rate must be 1,000 to 1,000,000 Hz, not {source_rate}")
        self._stream = None
        if source_rate != rate:
            import soxr

            self._stream = soxr.ResampleStream(source_rate, rate, 1)

    def convert(self, samples: Samples, last: bool = False) -> Samples:
        if self._stream is None:
            return samples
        return np.asarray(self._stream.resample_chunk(np.ascontiguousarray(samples), last))

    def flush(self) -> Samples:
        return self.convert(np.zeros(0, np.float32), last=True)
