"""The one audio loader: a file or an array becomes a mono waveform at the wanted sample rate.

Throughout, a rate is in Hz, `offset` and `duration` are in seconds, and a `duration` of None means
the rest of the file. `channel` counts from 0, and None averages all channels.

soundfile and soxr are imported where they are used, so that the training loop can be imported on
a host that lacks them.
"""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.containers import open_audio
from asrlab.core.errors import AsrlabError, blame

Samples = NDArray[np.float32]  # a waveform: (samples,), with full scale 1

MAX_CHANNELS = 64
_MAX_PACKET_CHANNELS = 8  # in a stream's packet, a longer second axis must be time
_BLOCK_SAMPLES = 1 << 20  # per channel, in one read
_UINT8_ZERO = 128  # 8-bit PCM is unsigned, with silence in the middle
_MIN_RATE = 1000
_MAX_RATE = 1_000_000


def load_audio(
    path: Path,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> Samples:
    """Return a segment of an audio file as a mono waveform, resampled to `rate`."""
    samples, source_rate = decode_audio(path, offset, duration, channel)
    return resample(samples, source_rate, rate)


def decode_audio(
    path: Path, offset: float = 0.0, duration: float | None = None, channel: int | None = None
) -> tuple[Samples, int]:
    """Return a segment as a mono waveform at the file's own sample rate, and that rate."""
    blocks, rates = zip(*_read_blocks(path, offset, duration, channel), strict=True)
    return np.concatenate(blocks), rates[0]


def stream_audio(
    path: Path,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> Iterator[Samples]:
    """Yield the waveform of `load_audio` in blocks, so that any recording fits in memory."""
    blocks = _read_blocks(path, offset, duration, channel)
    first_block, source_rate = next(blocks)
    with blame(path):
        resampler = Resampler(source_rate, rate)
    yield resampler.convert(first_block)
    for block, _ in blocks:
        yield resampler.convert(block)
    yield resampler.flush()


def measure_seconds(path: Path, offset: float = 0.0, duration: float | None = None) -> float:
    """Return the real length of a segment by decoding it, since a header's length can be wrong."""
    return sum(len(block) / rate for block, rate in _read_blocks(path, offset, duration, None))


def count_channels(path: Path) -> int:
    """Return the number of channels in an audio file."""
    with open_audio(path) as parts:
        return int(next(parts).channels)


def _read_blocks(
    path: Path, offset: float, duration: float | None, channel: int | None
) -> Iterator[tuple[Samples, int]]:
    """Yield a segment as mono blocks, each with the file's sample rate.

    There is always at least one block, which may be empty. A file that was joined from several
    has several parts, and the segment may span them.
    """
    with open_audio(path) as parts:
        first_part = next(parts)
        rate = int(first_part.samplerate)
        to_skip = round(offset * rate)
        to_read = sys.maxsize
        if duration is not None:
            to_read = round(duration * rate)
        for part in chain([first_part], parts):
            if channel is not None and not 0 <= channel < part.channels:
                raise AsrlabError(f"{path}: has {part.channels} channels, so no channel {channel}")
            if part.samplerate != rate:
                raise AsrlabError(f"{path}: its sample rate changes part of the way through")
            to_skip -= _skip(part, to_skip)
            if to_skip:
                continue
            while True:
                block = part.read(min(_BLOCK_SAMPLES, to_read), dtype="float32", always_2d=True)
                samples = _to_mono(block, channel)
                if not np.isfinite(samples).all():
                    raise AsrlabError(f"{path}: has NaN or infinite samples")
                yield samples, rate
                to_read -= len(block)
                if not to_read:
                    return
                if len(block) < _BLOCK_SAMPLES:
                    break
        if to_skip:
            raise AsrlabError(f"{path}: ends before the clip starts, at {offset:g} s")


def _skip(part: Any, count: int) -> int:
    """Pass over up to `count` samples of a newly opened `SoundFile`, and return how many."""
    skipped = 0
    if 0 < count < part.frames:
        skipped = part.seek(count)
    # Past this part's end, do not seek: only reading finds the byte at which the next part starts.
    while skipped != count:
        block = part.read(min(_BLOCK_SAMPLES, count - skipped), dtype="int16")
        if not len(block):
            break
        skipped += len(block)
    return skipped


def _to_mono(samples: Samples, channel: int | None) -> Samples:
    """Reduce (samples, channels) to (samples,) by picking `channel`, or else by averaging."""
    if channel is not None:
        return samples[:, channel]
    if samples.shape[1] == 1:
        return samples[:, 0]
    mono: Samples = samples.mean(axis=1, dtype=np.float32)
    return mono


def from_array(array: object, channel: int | None = None, time_first: bool = False) -> Samples:
    """Return a caller's array or tensor as a mono waveform, with the checks that a file gets.

    It may hold floats of full scale 1 or PCM integers. Of two axes, the longer is taken for time:
    soundfile puts time first, torchaudio and librosa last. A stream's packet can have fewer samples
    than channels, so with `time_first` the second axis is time only if it is too long for channels.
    """
    samples = _to_float32(array)
    channels = 1
    if samples.ndim == 2 and min(samples.shape) <= MAX_CHANNELS:
        most_channels = _MAX_PACKET_CHANNELS if time_first else samples.shape[0]
        if samples.shape[1] > most_channels:
            samples = samples.T
        channels = samples.shape[1]
    elif samples.ndim != 1:
        raise AsrlabError(
            f"audio must be one clip of at most {MAX_CHANNELS} channels, not shape {samples.shape}"
        )
    if channel is not None and not 0 <= channel < channels:
        raise AsrlabError(f"audio has no channel {channel}")
    if samples.ndim == 2 and samples.size:
        samples = _to_mono(samples, channel)
    if not np.isfinite(samples).all():
        raise AsrlabError("audio has NaN or infinite samples")
    return samples.ravel()


def _to_float32(array: object) -> Samples:
    """Copy an array or tensor of any shape to float32, scaling PCM integers to full scale 1."""
    try:
        if hasattr(array, "detach"):  # a torch tensor
            array = array.detach().cpu()
        samples = np.asarray(array)
    except (ValueError, TypeError) as error:
        raise AsrlabError(f"audio must be a path or an array of samples ({error})") from None
    if samples.dtype == np.uint8:
        samples = (samples.astype(np.float32) - _UINT8_ZERO) / _UINT8_ZERO
    elif samples.dtype in (np.int8, np.int16, np.int32):
        full_scale = -float(np.iinfo(samples.dtype).min)
        samples = samples / full_scale
    elif samples.dtype.kind != "f":
        raise AsrlabError(
            f"audio must be float, int16, int32 or 8-bit samples, not {samples.dtype}"
        )
    return samples.astype(np.float32)


def resample(samples: Samples, source_rate: float, rate: float) -> Samples:
    """Convert a whole waveform from `source_rate` to `rate`."""
    if source_rate == rate or not len(samples):
        return samples
    import soxr

    return np.asarray(soxr.resample(samples, source_rate, rate), dtype=np.float32)


class Resampler:
    """A streaming resampler, which keeps the filter's state from one block to the next."""

    def __init__(self, source_rate: float, rate: float) -> None:
        if not _MIN_RATE <= source_rate <= _MAX_RATE:
            raise AsrlabError(
                f"the sample rate must be {_MIN_RATE:,} to {_MAX_RATE:,} Hz, not {source_rate}"
            )
        self._stream = None
        if source_rate != rate:
            import soxr

            self._stream = soxr.ResampleStream(source_rate, rate, num_channels=1)

    def convert(self, samples: Samples, last: bool = False) -> Samples:
        """Resample the next block. The filter holds a few samples back, unless this is the last."""
        if self._stream is None:
            return samples
        return np.asarray(self._stream.resample_chunk(np.ascontiguousarray(samples), last))

    def flush(self) -> Samples:
        """End the stream, and return the samples that the filter held back."""
        return self.convert(np.zeros(0, np.float32), last=True)
