"""The one audio loader: a file or an array becomes a mono waveform at the wanted sample rate.

Throughout, a rate is in Hz, `offset` and `duration` are in seconds, and a `duration` of None means
the rest of the file. `channel` counts from 0, and None averages all channels.

The decoders and soxr are imported where they are used, so that the training loop can be imported on
a host that lacks them.
"""

import math
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.containers import open_audio
from asrlab.audio.files import MAX_CHANNELS, Flaw, scale_pcm
from asrlab.audio.levels import Mixer, integer_bits, peak
from asrlab.audio.shards import version_of
from asrlab.audio.versions import FileVersion
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError

Samples = NDArray[np.float32]  # a waveform: (samples,), with full scale 1

_MAX_PACKET_CHANNELS = 8  # in a stream's packet, a longer second axis must be time
_INT16_PEAK = 1 << 15
_FILES_REMEMBERED = 1 << 12
_MIN_RATE = 1000
_MAX_RATE = 1_000_000

CHANNELS_CANCEL = Flaw("has channels that cancel each other when mixed, so one of them is read")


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
    path: Path,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
    flaws: list[Flaw] | None = None,
) -> tuple[Samples, int]:
    """Return a segment as a mono waveform at the file's own sample rate, and that rate.

    What was wrong with the file, but did not stop it from being read, is added to `flaws`.
    """
    blocks, rates = zip(*read_blocks(path, offset, duration, channel, flaws), strict=True)
    if len(blocks) == 1:
        return np.ascontiguousarray(blocks[0]), rates[0]
    return np.concatenate(blocks), rates[0]


def stream_audio(
    path: Path,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> Iterator[Samples]:
    """Yield the waveform of `load_audio` in blocks, so that any recording fits in memory.

    At its end, warn of the file's flaws.
    """
    flaws: list[Flaw] = []
    blocks = read_blocks(path, offset, duration, channel, flaws)
    first_block, source_rate = next(blocks)
    resampler = Resampler(source_rate, rate)
    yield resampler.convert(first_block)
    for block, _ in blocks:
        yield resampler.convert(block)
    for flaw in flaws:
        _warn_once(path, flaw)
    yield resampler.flush()


@lru_cache(_FILES_REMEMBERED)
def _warn_once(path: Path, flaw: Flaw) -> None:
    log.warning("%s: %s", path, flaw.text)


def measure_seconds(path: Path, offset: float = 0.0, duration: float | None = None) -> float:
    """Return the real length of a segment by decoding it, since a header's length can be wrong."""
    return sum(len(block) / rate for block, rate in read_blocks(path, offset, duration))


def count_channels(path: Path) -> int:
    """Return the number of channels in an audio file."""
    with open_audio(path) as recording:
        return recording.channels


def read_blocks(
    path: Path,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
    flaws: list[Flaw] | None = None,
) -> Iterator[tuple[Samples, int]]:
    """Yield a segment as mono blocks, each with the file's sample rate, and add to `flaws`.

    There is always at least one block, which may be empty.
    """
    mixer = Mixer()
    samples = None
    bits = 0
    with open_audio(path) as recording:
        rate = recording.rate
        _check_rate(rate)
        count = sys.maxsize if duration is None else round(duration * rate)
        for block in recording.read(round(offset * rate), count):
            if channel is not None and not 0 <= channel < block.shape[1]:
                raise AsrlabError(f"has {block.shape[1]} channels, so no channel {channel}")
            samples = mixer.mix(block) if channel is None else block[:, channel]
            level = peak(samples) if recording.is_float else 0.0
            if not math.isfinite(level):
                raise AsrlabError("has NaN or infinite samples")
            if level >= 1 and recording.has_free_scale:
                bits = _integer_bits_of(version_of(path))
            yield (samples / np.float32(2 ** (bits - 1)) if bits else samples), rate
        if samples is None:
            raise AsrlabError(f"ends before the clip starts, at {offset:g} s")
    if flaws is not None:
        flaws += recording.flaws
        if mixer.has_cancelled:
            flaws.append(CHANNELS_CANCEL)
        if bits:
            flaws.append(Flaw(f"has floats on the scale of {bits}-bit integers, now scaled down"))


def _check_rate(rate: float) -> None:
    """Refuse a sample rate that only damage gives. At 1 Hz, a small file resamples to gigabytes."""
    if not _MIN_RATE <= rate <= _MAX_RATE:
        raise AsrlabError(f"the sample rate must be {_MIN_RATE:,} to {_MAX_RATE:,} Hz, not {rate}")


@lru_cache(_FILES_REMEMBERED)
def _integer_bits_of(version: FileVersion) -> int:
    """Return `integer_bits` of a whole file, so that all its clips get the same scale."""
    with open_audio(Path(version.path)) as recording:
        return integer_bits(recording.read(0, sys.maxsize))


def from_array(
    array: object, channel: int | None = None, time_first: bool = False, mixer: Mixer | None = None
) -> Samples:
    """Return a caller's array or tensor as a mono waveform, with the checks that a file gets.

    It may hold floats of full scale 1 or PCM integers. Of two axes, the longer is taken for time:
    soundfile puts time first, torchaudio and librosa last. A stream's packet can have fewer samples
    than channels, so with `time_first` the second axis is time only if it is too long for channels.
    The packets of one stream share a `mixer`.
    """
    samples = _to_float32(array, is_packet=time_first)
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
        mixer = mixer or Mixer()
        samples = mixer.mix(samples) if channel is None else samples[:, channel]
    if not np.isfinite(samples).all():
        raise AsrlabError("audio has NaN or infinite samples")
    return samples.ravel()


def _to_float32(array: object, is_packet: bool) -> Samples:
    """Copy an array or tensor of any shape to float32, scaling PCM integers to full scale 1."""
    try:
        if hasattr(array, "detach"):  # a torch tensor
            array = array.detach().cpu()
        given = np.asarray(array)
    except (ValueError, TypeError) as error:
        raise AsrlabError(f"audio must be a path or an array of samples ({error})") from None
    if given.dtype.kind != "f" and given.dtype not in (np.uint8, np.int8, np.int16, np.int32):
        raise AsrlabError(f"audio must be float, int16, int32 or 8-bit samples, not {given.dtype}")
    samples = scale_pcm(given)
    level = peak(given)
    bits = integer_bits([samples]) if 1 < level < math.inf else 0
    if bits:
        raise AsrlabError(
            f"audio has floats up to {level:,.0f}, on the scale of {bits}-bit integers, but floats "
            f"must have full scale 1: divide them by {2 ** (bits - 1)}"
        )
    # One packet of true 32-bit audio can be this quiet, but not a whole clip.
    if given.dtype == np.int32 and not is_packet and 0 < level <= _INT16_PEAK:
        raise AsrlabError(
            f"audio is int32, whose full scale is 2**31, but reaches only {level:,.0f}: it is on "
            "the scale of 16-bit integers, so pass it as int16"
        )
    return samples


def resample(samples: Samples, source_rate: float, rate: float) -> Samples:
    """Convert a whole waveform from `source_rate` to `rate`."""
    if source_rate == rate or not len(samples):
        return samples
    import soxr

    return np.asarray(soxr.resample(samples, source_rate, rate), dtype=np.float32)


class Resampler:
    """A streaming resampler, which keeps the filter's state from one block to the next."""

    def __init__(self, source_rate: float, rate: float) -> None:
        _check_rate(source_rate)
        self._stream = None
        if source_rate != rate:
            import soxr

            self._stream = soxr.ResampleStream(source_rate, rate, num_channels=1)

    def convert(self, samples: Samples, last: bool = False) -> Samples:
        """Resample the next block. The filter holds a few samples back, unless this is the last."""
        if self._stream is None:
            return samples
        return np.asarray(self._stream.resample_chunk(np.ascontiguousarray(samples), last))

    def convert_all(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """Resample a whole stream, block by block."""
        for block in blocks:
            yield self.convert(block)
        yield self.flush()

    def flush(self) -> Samples:
        """End the stream, and return the samples that the filter held back."""
        return self.convert(np.zeros(0, np.float32), last=True)
