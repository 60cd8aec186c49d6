"""The acoustic encoder of the Conformer families: 4x subsampling, then blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.conformer.config import EncoderConfig
from asrlab.nn.layers import Dropout, sinusoids
from asrlab.nn.linear import Linear, linear
from asrlab.nn.masks import Pattern, attention_mask, valid_mask
from asrlab.nn.packing import Rows
from asrlab.nn.tracing import at_least

SUBSAMPLING = 4
_REACH = 7  # feature frames behind one encoder frame
_WIDE = 64  # channels


class Encoder(nn.Module):
    """Two unpadded 3x3 stride-2 convolutions and a linear layer, then the blocks.

    With `left_padding` of 4 frames, n features give about n / 4 outputs that see no later feature.
    """

    def __init__(self, config: EncoderConfig, feature_dim: int, left_padding: int = 0) -> None:
        super().__init__()
        self.config = config
        self.left_padding = left_padding
        first, second = config.subsampling_channels
        self.first = nn.Conv2d(1, first, 3, stride=2)
        self.second = nn.Conv2d(first, second, 3, stride=2)
        self.project = Linear(second * ((feature_dim - 3) // SUBSAMPLING), config.width)
        self.dropout = Dropout(config.dropout)
        self.blocks = BlockStack(config, config.blocks)
        self.norm = nn.LayerNorm(config.width)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """A clip shorter than the convolutions is padded, and gives one frame."""
        return ((lengths + self.left_padding - 3) // SUBSAMPLING).clamp(min=1)

    def forward(self, features: Tensor, lengths: Tensor, pattern: Pattern | None = None) -> Encoded:
        """`features` (batch, time, bins), zero where padded. `pattern(frames)` limits attention."""
        missing = at_least(_REACH - self.left_padding - features.shape[1], 0)
        features = F.pad(features, (0, 0, self.left_padding, missing))
        lengths, size = self.output_lengths(lengths), (features.shape[1] - 3) // SUBSAMPLING
        rows = Rows(valid_mask(lengths, size))
        x = (
            self._subsample(features)
            if rows.index is None
            else self._subsample_real(features, rows)
        )
        if self.config.positions == "absolute":
            x = rows.pack(self._add_positions(rows.unpack(x), 0))
        else:
            x = self._add_positions(x, 0)
        x, mask = self.dropout(x), attention_mask(rows.valid, pattern(size) if pattern else None)
        middle = None
        for number, block in enumerate(self.blocks, 1):
            x = block(x, rows, mask)
            if number == self.config.middle_block:
                middle = rows.unpack(self.norm(x))
        return Encoded(rows.unpack(self.norm(x)), lengths, middle)

    def stream(self, features: Tensor, cache: Cache, chunk: int, pattern: Pattern) -> Tensor:
        """The frames of each whole `chunk` that these features complete."""
        stride = chunk * SUBSAMPLING
        size = stride + _REACH - SUBSAMPLING
        features = cache.windows(self, features, size, stride, self.left_padding)
        if (ready := cache.enough(features, _REACH)) is None:
            return features.new_zeros(1, 0, self.config.width)
        x = self._subsample(ready)
        x = self._add_positions(x, cache.count(self, x.shape[1]))
        result: Tensor = self.norm(self.blocks.stream(x, cache, pattern))
        return result

    def _add_positions(self, x: Tensor, first: int) -> Tensor:
        if self.config.positions != "none":
            x = x * self.config.width**0.5
        return x + sinusoids(x, first) if self.config.positions == "absolute" else x

    def _subsample_real(self, features: Tensor, rows: Rows) -> Tensor:
        """The clips go end to end as one, and the output that straddles two of them is dropped."""
        own, needed = F.pad(rows.valid, (0, 1)), F.pad(rows.valid, (1, 0), value=True)
        features = F.pad(features, (0, 0, 0, own.shape[1] * SUBSAMPLING - features.shape[1]))
        joined = features.unflatten(1, (-1, SUBSAMPLING))[needed].flatten(0, 1)
        return self._subsample(joined.unsqueeze(0))[0].index_select(0, own[needed].nonzero()[:, 0])

    def _subsample(self, features: Tensor) -> Tensor:
        if features.is_cpu and self.training and self.second.in_channels >= _WIDE:
            x = self._convolve_by_products(features)
        else:
            image = features.unsqueeze(3).permute(0, 3, 1, 2)
            image = self.first(image).contiguous(memory_format=torch.channels_last).relu_()
            x = self.second(image).permute(0, 2, 3, 1)
        result: Tensor = self.project(x.relu().flatten(2))
        return result

    def _convolve_by_products(self, features: Tensor) -> Tensor:
        """The same two layers, as (batch, time, bins, channels). The first is computed anew for
        each patch of the second, which spares a strided convolution's slow gradient on a CPU."""
        patches = features.unfold(1, 3, 2).unfold(2, 3, 2).unfold(1, 3, 2).unfold(2, 3, 2)
        patches = F.pad(patches.permute(0, 1, 2, 5, 6, 3, 4).flatten(5), (0, 1), value=1.0)
        assert self.first.bias is not None
        first = torch.cat([self.first.weight.flatten(1).T, self.first.bias.unsqueeze(0)])
        second = self.second.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = (patches.flatten(0, 4) @ first).relu_().view(*patches.shape[:3], -1)
        return linear(hidden, second, self.second.bias)
