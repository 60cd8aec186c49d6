"""Two faults that turn speech into silence or noise: channels that cancel, and a wrong scale."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.files import Frames

# Channels cancel if their mean has under this share of the power that unrelated channels would
# leave. For two of equal level, that is a correlation below -0.9.
_CANCELLED_SHARE = 0.1
_MEMORY_SAMPLES = 1 << 18  # over which earlier audio fades from that measure
_MIN_POWER = 1e-8  # -80 dB of full scale; quieter audio decides nothing
_MIN_INTEGER_PEAK = 32  # floats that are merely too loud stay below this
_MAX_CHANNELS_IN_ORDER = 7  # NumPy adds more than these in pairs
_PCM_BITS = (16, 24, 32)


class Mixer:
    """Averages the channels of consecutive blocks, but takes one channel while they cancel.

    They cancel if a cable or an editor has inverted one of them. The first `min_samples` are
    averaged in any case, for blocks that are too short to show it.
    """

    def __init__(self, min_samples: int = 0) -> None:
        self.has_cancelled = False
        self._samples_to_wait = min_samples
        self._mean_energy = 0.0  # of the mix
        self._channel_energy = 0.0  # of the average channel

    def mix(self, block: Frames) -> NDArray[np.float32]:
        """Reduce (samples, channels) to (samples,)."""
        channels = block.shape[1]
        if channels == 1:
            return block[:, 0]
        with np.errstate(all="ignore"):  # the loader refuses NaN and infinite samples
            mean = average_channels(block)
        fading = math.exp(-len(block) / _MEMORY_SAMPLES)
        self._mean_energy = fading * self._mean_energy + _energy(mean)
        self._channel_energy = fading * self._channel_energy + _energy(block) / channels
        is_audible = _MIN_POWER * len(block) < self._channel_energy < math.inf
        cancels = self._mean_energy < _CANCELLED_SHARE * self._channel_energy / channels
        self._samples_to_wait -= len(block)
        if self._samples_to_wait > 0 or not (is_audible and cancels):
            return mean
        self.has_cancelled = True
        energies = np.array([_energy(channel) for channel in block.T])
        first_loud_channel = np.argmax(energies >= energies.max() / 2)
        return block[:, first_loud_channel]


def _energy(samples: NDArray[np.float32]) -> float:
    flat = samples.ravel("K")
    return float(np.einsum("i,i", flat, flat))


def average_channels(block: Frames) -> NDArray[np.float32]:
    """Return the mean of (samples, channels) over its channels."""
    channels = block.shape[1]
    if channels <= _MAX_CHANNELS_IN_ORDER:  # the same bits as `mean` gives, many times as fast
        return sum(block.T, start=np.zeros(len(block), np.float32)) / np.float32(channels)
    mean: NDArray[np.float32] = block.mean(axis=1, dtype=np.float32)
    return mean


def peak(samples: NDArray[Any]) -> float:
    """Return the largest magnitude among `samples`: NaN if any is, and 0 if there are none."""
    return max(float(samples.max(initial=0)), -float(samples.min(initial=0)))


def integer_bits(blocks: Iterable[NDArray[np.float32]]) -> int:
    """Return the width of the PCM integers whose scale these floats are on, or 0 for full scale 1.

    A few wild samples do not count: on an integer scale, most that are not zero are 1 or more.
    """
    highest = 0.0
    nonzero = 0
    large = 0
    for block in blocks:
        highest = max(highest, peak(block))
        nonzero += int(np.count_nonzero(block))
        large += int(np.count_nonzero(np.abs(block) >= 1))
    if highest < _MIN_INTEGER_PEAK or 2 * large < nonzero:
        return 0
    # Processing may have left peaks somewhat beyond the integers' range.
    return next((bits for bits in _PCM_BITS if highest <= 2 ** (bits + 1)), _PCM_BITS[-1])
