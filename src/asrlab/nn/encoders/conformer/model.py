"""The Conformer encoder: convolutions that subsample time by 4, then Conformer blocks."""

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
_STRIDE = 2  # likewise
_SUBSAMPLING = 4  # of the two convolutions together
_RECEPTIVE_FIELD = 7  # feature frames that the two convolutions read for one encoder frame
_OVERLAP = _RECEPTIVE_FIELD - _SUBSAMPLING  # feature frames that neighbouring frames both read
_MIN_CHANNELS_FOR_MATMUL = 64  # from here on, `_convolve_by_matmul` trains faster on a CPU


def _subsampled(size: int) -> int:
    """Return what the two convolutions leave of `size` frames or bins."""
    return (size - _OVERLAP) // _SUBSAMPLING


class Encoder(AcousticEncoder):
    """Two unpadded 3x3 convolutions of stride 2, a linear layer, and the blocks."""

    subsampling = _SUBSAMPLING

    def __init__(self, config: Config, feature_dim: int, pad_left: bool = False) -> None:
        super().__init__()
        self.config = config
        self.left_padding = _SUBSAMPLING if pad_left else 0  # feature frames
        self.min_features = _RECEPTIVE_FIELD - self.left_padding
        self.first_centre = max(0, _RECEPTIVE_FIELD // 2 - self.left_padding)
        first_channels, second_channels = config.subsampling_channels
        self.first = nn.Conv2d(1, first_channels, _KERNEL, _STRIDE)
        self.second = nn.Conv2d(first_channels, second_channels, _KERNEL, _STRIDE)
        self.project = Linear(second_channels * _subsampled(feature_dim), config.width)
        self.dropout = Dropout(config.dropout)
        self.blocks = BlockStack(config, config.blocks)
        self.norm = nn.LayerNorm(config.width)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Count each clip's frames. A clip too short for the convolutions is padded to give one."""
        return ((lengths + self.left_padding - _OVERLAP) // _SUBSAMPLING).clamp(min=1)

    def forward(
        self, features: Tensor, lengths: Tensor, span: AttentionSpan | None = None
    ) -> Encoded:
        """Encode zero-padded `features` (batch, time, bins), with attention limited to `span`."""
        missing = at_least(self.min_features - features.shape[1], 0)
        features = F.pad(features, (0, 0, self.left_padding, missing))
        frame_counts = self.output_lengths(lengths)
        valid = valid_mask(frame_counts, _subsampled(features.shape[1]))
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
        stride = span.chunk * _SUBSAMPLING
        features = cache.windows(self, features, stride + _OVERLAP, stride, self.left_padding)
        ready = cache.enough(features, _RECEPTIVE_FIELD)
        if ready is None:
            return features.new_zeros(1, 0, self.config.width)
        x = self._subsample(ready)
        frames_before = cache.count(self, x.shape[1])
        x = self._add_positions(x, frames_before)
        result: Tensor = self.norm(self.blocks.stream(x, cache, span))
        return result

    def _add_positions(self, x: Tensor, first: int) -> Tensor:
        """Scale frames as a Transformer does, and add absolute positions from index `first` on.

        Relative positions get the scale alone, because each attention layer adds them itself.
        """
        if self.config.positions != "none":
            x = x * self.config.width**0.5
        if self.config.positions == "absolute":
            x = x + sinusoids(x, first)
        return x

    def _subsample(self, features: Tensor) -> Tensor:
        """Map (batch, time, bins) to (batch, about time / 4, width)."""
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

        `valid` (batch, frames) marks the real encoder frames. Features are taken in groups of 4,
        and frame t reads groups t and t + 1, so a clip of n frames needs n + 1 groups. Those of all
        clips are joined into one clip, and each output that straddles two clips is dropped.
        """
        starts_frame = F.pad(valid, (0, 1))  # (batch, groups)
        is_needed = F.pad(valid, (1, 0), value=True)
        missing = starts_frame.shape[1] * _SUBSAMPLING - features.shape[1]
        groups = F.pad(features, (0, 0, 0, missing)).unflatten(1, (-1, _SUBSAMPLING))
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
        for _ in range(2):
            patches = patches.unfold(1, _KERNEL, _STRIDE).unfold(2, _KERNEL, _STRIDE)
        # To (batch, time, bins, 3, 3, 9): the second layer's patch, then the first layer's inputs.
        patches = patches.permute(0, 1, 2, 5, 6, 3, 4).flatten(5)
        patches = F.pad(patches, (0, 1), value=1.0)  # a constant input, which the bias multiplies
        assert self.first.bias is not None
        first_weight = torch.cat([self.first.weight.flatten(1).T, self.first.bias.unsqueeze(0)])
        second_weight = self.second.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = (patches.flatten(0, 4) @ first_weight).relu_()
        hidden = hidden.view(*patches.shape[:3], -1)  # (batch, time, bins, 3 x 3 x channels)
        return linear(hidden, second_weight, self.second.bias)
