"""The Conformer encoder: convolutions that subsample time, then Conformer blocks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.base import AcousticEncoder
from asrlab.nn.encoders.conformer.config import Config
from asrlab.nn.layers import Dropout, sinusoids
from asrlab.nn.linear import Linear, linear
from asrlab.nn.masks import AttentionSpan, attention_mask, valid_mask
from asrlab.nn.packing import FramePacker
from asrlab.nn.tracing import at_least

_KERNEL = 3  # of each subsampling convolution, in both time and frequency
_BIN_STRIDE = 2  # of each convolution
_TIME_STRIDES = {2: (2, 1), 3: (3, 1), 4: (2, 2), 6: (2, 3)}  # of the two, by their product
_MIN_CHANNELS_FOR_MATMUL = 64  # from here on, `_convolve_by_matmul` trains faster on a CPU


def _convolved(size: int, strides: tuple[int, int]) -> int:
    """Return what the two convolutions, with these strides, leave of `size` frames or bins."""
    stride = math.prod(strides)
    return (size - _receptive_field(strides) + stride) // stride


def _receptive_field(strides: tuple[int, int]) -> int:
    """Return how many frames or bins the two convolutions read for one output."""
    return _KERNEL + (_KERNEL - 1) * strides[0]


class Encoder(AcousticEncoder):
    """Two unpadded, strided 3x3 convolutions, a linear layer, and the blocks."""

    def __init__(self, config: Config, feature_dim: int, pad_left: bool = False) -> None:
        super().__init__()
        self.config = config
        self.subsampling = config.subsampling
        self.strides = _TIME_STRIDES[self.subsampling]
        self.receptive_field = _receptive_field(self.strides)
        # The feature frames that an encoder frame shares with later ones, and the whole groups of
        # `subsampling` feature frames that hold those.
        self.overlap = self.receptive_field - self.subsampling
        self.overlap_groups = math.ceil(self.overlap / self.subsampling)
        self.left_padding = self.overlap_groups * self.subsampling if pad_left else 0
        self.min_features = self.receptive_field - self.left_padding
        self.first_centre = max(0, self.receptive_field // 2 - self.left_padding)
        first_channels, second_channels = config.subsampling_channels
        first_stride, second_stride = ((stride, _BIN_STRIDE) for stride in self.strides)
        self.first = nn.Conv2d(1, first_channels, _KERNEL, first_stride)
        self.second = nn.Conv2d(first_channels, second_channels, _KERNEL, second_stride)
        bins = _convolved(feature_dim, (_BIN_STRIDE, _BIN_STRIDE))
        self.project = Linear(second_channels * bins, config.width)
        self.dropout = Dropout(config.dropout)
        self.blocks = BlockStack(config, config.blocks)
        self.norm = nn.LayerNorm(config.width)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Count each clip's frames. A clip too short for the convolutions is padded to give one."""
        return ((lengths + self.left_padding - self.overlap) // self.subsampling).clamp(min=1)

    def forward(
        self, features: Tensor, lengths: Tensor, span: AttentionSpan | None = None
    ) -> Encoded:
        """Encode zero-padded `features` (batch, time, bins), with attention limited to `span`."""
        missing = at_least(self.min_features - features.shape[1], 0)
        features = F.pad(features, (0, 0, self.left_padding, missing))
        frame_counts = self.output_lengths(lengths)
        valid = valid_mask(frame_counts, _convolved(features.shape[1], self.strides))
        if features.is_cpu:
            packer = FramePacker(valid)
        else:  # an empty row keeps one frame to attend to, but batch norm must not count that
            packer = FramePacker(valid & (lengths > 0).unsqueeze(1))
        if packer.packs:
            x = self._subsample_packed(features, packer.valid)
        else:
            x = self._subsample(features)
        if self.config.positions == "absolute":  # packed frames have no time axis to count along
            x = self._add_positions(packer.unpack(x), 0)
            x = packer.pack(x)
        else:
            x = self._add_positions(x, 0)
        x = self.dropout(x)
        mask = attention_mask(valid, span)
        middle = None
        for number, block in enumerate(self.blocks, 1):
            x = block(x, packer, mask)
            if number == self.config.middle_block:
                middle = packer.unpack(self.norm(x))
        return Encoded(packer.unpack(self.norm(x)), frame_counts, middle)

    def stream(self, features: Tensor, cache: Cache, span: AttentionSpan) -> Tensor:
        """Return the frames (1, time, width) of each chunk that these features complete."""
        stride = span.chunk * self.subsampling
        features = cache.windows(self, features, stride + self.overlap, stride, self.left_padding)
        ready = cache.enough(features, self.receptive_field)
        if ready is None:
            return features.new_zeros(1, 0, self.config.width)
        x = self._subsample(ready)
        frames_before = cache.count(self, x.shape[1])
        x = self._add_positions(x, frames_before, cache.lags)
        result: Tensor = self.norm(self.blocks.stream(x, cache, span))
        return result

    def _add_positions(self, x: Tensor, first: int, lags: Tensor | None = None) -> Tensor:
        """Scale frames as a Transformer does, and add absolute positions from index `first` on.

        Relative positions get the scale alone, because each attention layer adds them itself.
        """
        if self.config.positions != "none":
            x = x * self.config.width**0.5
        if self.config.positions == "absolute":
            x = x + sinusoids(x, first, lags)
        return x

    def _subsample(self, features: Tensor) -> Tensor:
        """Map (batch, time, bins) to (batch, about time / subsampling, width)."""
        is_wide = self.second.in_channels >= _MIN_CHANNELS_FOR_MATMUL
        if is_wide and features.is_cpu and self.training:
            x = self._convolve_by_matmul(features)
        else:
            image = features.unsqueeze(3).permute(0, 3, 1, 2)  # (batch, 1, time, bins)
            image = self.first(image).contiguous(memory_format=torch.channels_last).relu_()
            x = self.second(image).permute(0, 2, 3, 1)
        result: Tensor = self.project(x.relu().flatten(2))
        return result

    def _subsample_packed(self, features: Tensor, valid: Tensor) -> Tensor:
        """Subsample without the padding, giving (real frames, width).

        `valid` (batch, frames) marks the real encoder frames. Features are taken in groups of
        `subsampling`, and frame t reads group t and the `overlap_groups` after it. The groups that
        clips need are joined into one clip, and each output that straddles two clips is dropped.
        """
        starts_frame = F.pad(valid, (0, self.overlap_groups))  # (batch, groups)
        is_needed = F.pad(valid, (self.overlap_groups, 0), value=True)
        missing = starts_frame.shape[1] * self.subsampling - features.shape[1]
        groups = F.pad(features, (0, 0, 0, missing)).unflatten(1, (-1, self.subsampling))
        joined = groups[is_needed].flatten(0, 1)
        frames = self._subsample(joined.unsqueeze(0))[0]
        within_one_clip = starts_frame[is_needed].nonzero()[:, 0]
        return frames.index_select(0, within_one_clip)

    def _convolve_by_matmul(self, features: Tensor) -> Tensor:
        """Compute both convolutions as matrix products, giving (batch, time, bins, channels).

        The first layer is computed anew for each 3x3 patch that the second reads. That repeats
        some work, but avoids the gradient of a strided convolution, which is slow on a CPU.
        """
        patches = features
        for stride in self.strides:
            patches = patches.unfold(1, _KERNEL, stride).unfold(2, _KERNEL, _BIN_STRIDE)
        # To (batch, time, bins, 3, 3, 9): the second layer's patch, then the first layer's inputs.
        patches = patches.permute(0, 1, 2, 5, 6, 3, 4).flatten(5)
        patches = F.pad(patches, (0, 1), value=1.0)  # a constant input, which the bias multiplies
        assert self.first.bias is not None
        first_weight = torch.cat([self.first.weight.flatten(1).T, self.first.bias.unsqueeze(0)])
        second_weight = self.second.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = (patches.flatten(0, 4) @ first_weight).relu_()
        hidden = hidden.view(*patches.shape[:3], -1)  # (batch, time, bins, 3 x 3 x channels)
        return linear(hidden, second_weight, self.second.bias)
