"""Zipformer's regularisers: skipping modules, blocks and channels at random, for each clip.

Most skipping fades early in a run. The probabilities are on the device, where a CUDA graph sees
them change.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from asrlab.nn.devices import send

# Each schedule is linear between these shares of `skip_steps`, and constant after the last.
_PROGRESS = (0.0, 0.2, 0.8, 1.0)
_LEAST_BYPASS_SHARE = (0.9, 0.76, 0.34, 0.2)
# The probabilities of a skip.
_ATTENTION_OR_CONVOLUTION = (0.2, 0.05, 0.0, 0.0)
_FEED_FORWARD = (0.1, 0.01, 0.0025, 0.0)
_POSITIONS = (0.5, 0.0, 0.0, 0.0)
_FIRST_BLOCK_SKIP = 0.5
_LAST_BLOCK_SKIP = 0.035  # times the square root of the stack's downsampling
_ALL_UPPER_CHANNELS = 0.125
_HALF_OF_UPPER_CHANNELS = 0.23  # which includes the former


class Kept(NamedTuple):
    """Which parts of a block each clip gets: (batch, 1, 1) of 1 or 0, or None if all get it."""

    positions: Tensor | None = None
    attention: Tensor | None = None  # one draw serves all three attention modules
    first_convolution: Tensor | None = None
    second_convolution: Tensor | None = None
    second_feed_forward: Tensor | None = None
    third_feed_forward: Tensor | None = None
    block: Tensor | None = None


class Skipping(nn.Module):
    """The draws for a stack of `width` channels, of which the first `unmasked` are never zeroed."""

    probabilities: Tensor  # of a skip, for each field of `Kept`
    least_bypass_share: Tensor  # 0-d

    def __init__(self, steps: int | None, downsampling: int, width: int, unmasked: int) -> None:
        super().__init__()
        self._steps = steps
        self._last_block_skip = _LAST_BLOCK_SKIP * downsampling**0.5
        self._width = width
        self._unmasked = unmasked
        self.register_buffer("probabilities", torch.zeros(len(Kept._fields)), persistent=False)
        least_share = torch.tensor(_LEAST_BYPASS_SHARE[-1])
        self.register_buffer("least_bypass_share", least_share, persistent=False)

    def set_step(self, step: int) -> None:
        """Move the schedules to where they stand after `step` steps of training."""
        if self._steps is None:
            return
        schedules = [
            _POSITIONS,
            *[_ATTENTION_OR_CONVOLUTION] * 3,
            *[_FEED_FORWARD] * 2,
            (_FIRST_BLOCK_SKIP, *[self._last_block_skip] * 3),
            _LEAST_BYPASS_SHARE,
        ]
        values = [float(np.interp(step / self._steps, _PROGRESS, each)) for each in schedules]
        on_device = send(torch.tensor(values), self.probabilities.device)
        self.probabilities.copy_(on_device[:-1])
        self.least_bypass_share.copy_(on_device[-1])

    def draw_parts(self, x: Tensor) -> Kept:
        """Draw the parts of one block for each clip of `x` (batch, time, width)."""
        if not self.training or self._steps is None:
            return Kept()
        draws = torch.rand(x.shape[0], 1, len(Kept._fields), device=x.device)
        return Kept(*(draws >= self.probabilities).to(x.dtype).split(1, dim=2))

    def draw_channels(self, x: Tensor) -> Tensor | None:
        """Return a mask (batch, 1, width) of the channels that each clip keeps, or None for all."""
        if not self.training or self._steps is None or self._unmasked >= self._width:
            return None
        draws = torch.rand(x.shape[0], 1, 1, device=x.device)
        channels = torch.arange(self._width, device=x.device)
        halfway = (self._unmasked + self._width) // 2
        loses_all = (draws < _ALL_UPPER_CHANNELS) & (channels >= self._unmasked)
        loses_half = (draws < _HALF_OF_UPPER_CHANNELS) & (channels >= halfway)
        return ~(loses_all | loses_half)
