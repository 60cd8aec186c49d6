"""The Zipformer encoder: a convolutional front, then stacks of blocks at several frame rates."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.base import AcousticEncoder
from asrlab.nn.encoders.zipformer.config import Config
from asrlab.nn.encoders.zipformer.front import RECEPTIVE_FIELD, STRIDE, Front
from asrlab.nn.encoders.zipformer.stack import (
    FRAMES_PER_OUTPUT,
    Downsampling,
    Stack,
    resize_channels,
)
from asrlab.nn.layers import Dropout
from asrlab.nn.masks import AttentionSpan, valid_mask
from asrlab.nn.tracing import at_least

_OVERLAP = RECEPTIVE_FIELD - STRIDE  # feature frames that an encoder frame shares with later ones
# The shares of `width` that skipping never zeroes, in stacks at 40 ms or less and in the others.
_UNMASKED_IN_FAST_STACKS = 0.375
_UNMASKED_IN_SLOW_STACKS = 0.5


class Encoder(AcousticEncoder):
    """The front and the stacks work at twice the rate of the frames that the encoder gives."""

    subsampling = STRIDE * FRAMES_PER_OUTPUT

    def __init__(self, config: Config, feature_dim: int, pad_left: bool = False) -> None:
        super().__init__()
        self.config = config
        self.receptive_field = self.subsampling + _OVERLAP
        self.left_padding = _OVERLAP if pad_left else 0
        self.min_features = self.receptive_field - self.left_padding
        self.first_centre = max(0, self.receptive_field // 2 - self.left_padding)
        self.front = Front(config, feature_dim, config.stacks[0].channels(config.width))
        self.stacks = nn.ModuleList()
        for stack in config.stacks:
            is_fast = stack.downsampling <= FRAMES_PER_OUTPUT
            share = _UNMASKED_IN_FAST_STACKS if is_fast else _UNMASKED_IN_SLOW_STACKS
            self.stacks.append(Stack(config, stack, round(share * config.width)))
        self.downsampling = Downsampling(FRAMES_PER_OUTPUT)
        self.dropout = Dropout(config.dropout)

    def set_step(self, step: int) -> None:
        for stack in self._each_stack():
            stack.skipping.set_step(step)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Count each clip's frames. A clip too short for the convolutions is padded to give one."""
        return ((lengths + self.left_padding - _OVERLAP) // self.subsampling).clamp(min=1)

    def forward(
        self, features: Tensor, lengths: Tensor, span: AttentionSpan | None = None
    ) -> Encoded:
        """Encode zero-padded `features` (batch, time, bins), with attention limited to `span`."""
        missing = at_least(self.min_features - features.shape[1], 0)
        features = self._whole_frames(F.pad(features, (0, 0, self.left_padding, missing)))
        frame_counts = self.output_lengths(lengths)
        inner_counts = frame_counts * FRAMES_PER_OUTPUT
        x = self.front(features, valid_mask(inner_counts, (features.shape[1] - _OVERLAP) // STRIDE))
        outputs = []
        for stack in self.stacks:
            x = stack(x, inner_counts, span)
            outputs.append(x)
        middle = None
        if self.config.middle_stack:
            middle = self._combine(outputs[: self.config.middle_stack])
        return Encoded(self._combine(outputs), frame_counts, middle)

    def stream(self, features: Tensor, cache: Cache, span: AttentionSpan) -> Tensor:
        """Return the frames (1, time, width) of each chunk that these features complete."""
        stride = span.chunk * self.subsampling
        features = cache.windows(self, features, stride + _OVERLAP, stride, self.left_padding)
        ready = cache.enough(features, self.receptive_field)
        if ready is None:
            return features.new_zeros(1, 0, self.config.width)
        x = self.front(self._whole_frames(ready), cache=cache)
        start = cache.count(self, x.shape[1] // FRAMES_PER_OUTPUT)
        outputs = []
        for stack in self._each_stack():
            x = stack.stream(x, cache, span, start)
            outputs.append(x)
        return self._combine(outputs)

    def _each_stack(self) -> list[Stack]:
        return [stack for stack in self.stacks if isinstance(stack, Stack)]

    def _whole_frames(self, features: Tensor) -> Tensor:
        """Drop the last features (batch, time, bins) if they complete no encoder frame."""
        frame_count = (features.shape[1] - _OVERLAP) // self.subsampling
        return features[:, : frame_count * self.subsampling + _OVERLAP]

    def _combine(self, outputs: list[Tensor]) -> Tensor:
        """Make encoder frames of stacks' outputs. Each channel is from the last that has it."""
        x = outputs[-1]
        for earlier in reversed(outputs[:-1]):
            if int(earlier.shape[2]) > int(x.shape[2]):
                x = torch.cat([x, earlier[:, :, int(x.shape[2]) :]], dim=2)
        frames = resize_channels(self.downsampling(x), self.config.width)
        result: Tensor = self.dropout(frames)
        return result
