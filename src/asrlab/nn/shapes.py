"""Padded sizes that suit a GPU: few distinct ones, and none that must be read from the device.

cuDNN's convolutions and cuFFT make a plan for each input shape that they have not seen. A batch
that is padded to its longest clip nearly always has a new shape, so on a GPU it is padded a little
further, to a round size. On a CPU, where padding only costs time, sizes stay exact.
"""

import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.tracing import as_size

SAMPLE_STEP = 4096  # the least step between round numbers of samples; 0.26 s at 16 kHz
TOKEN_STEP = 16  # likewise for tokens, and for frames that stand for tokens
_SIZES_PER_OCTAVE = 16  # so that a long sequence grows by at most a sixteenth


def round_size(size: int, least_step: int) -> int:
    """Return the smallest round size that is at least `size`.

    Round sizes are `least_step` apart, a power of two, and further once that would give more than
    16 of them for each doubling.
    """
    octave_start = (1 << size.bit_length()) // 2
    step = max(least_step, octave_start // _SIZES_PER_OCTAVE)
    return size + -size % step


def pad_to_round_size(x: Tensor, least_step: int = SAMPLE_STEP) -> Tensor:
    """On a GPU, add zeros to the end of (batch, time, ...) until `time` is a round size."""
    if x.is_cpu:
        return x
    missing = round_size(x.shape[1], least_step) - x.shape[1]
    later_axes = (0, 0) * (x.ndim - 2)
    return F.pad(x, (*later_axes, 0, missing))


def size_to_hold(lengths: Tensor, upper_bound: int) -> int:
    """Return a padded size that holds sequences of `lengths` (batch,).

    On a CPU that is the longest of them. On a GPU it is `upper_bound`, which no length may exceed,
    because reading the longest would make the host wait for the device.
    """
    if lengths.is_cpu:
        return as_size(lengths.max())
    return upper_bound
