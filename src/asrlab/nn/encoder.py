"""The acoustic encoder of the Conformer families: 4x subsampling, then blocks."""

from dataclasses import dataclass, field
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from asrlab.core.config import option
from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockConfig, BlockStack, Pattern
from asrlab.nn.layers import Dropout, sinusoids
from asrlab.nn.masks import attention_mask, valid_mask

SUBSAMPLING = 4
_REACH = 7  # feature frames behind one encoder frame


@dataclass(frozen=True)
class Encoded:
    frames: Tensor  # (batch, time, width)
    lengths: Tensor  # (batch,)
    middle: Tensor | None = None  # frames from an inner block, for the intermediate CTC loss
    sources: Tensor | None = None  # (batch, time): the encoder frame behind each picked frame
    heads: dict[str, "Encoded"] = field(default_factory=dict)  # heads that read other frames

    def of(self, head: str) -> "Encoded":
        return self.heads.get(head, self)

    def clip(self, index: int) -> "Encoded":
        """One clip as a batch of its own, without padding."""
        rows, kept = slice(index, index + 1), slice(max(1, int(self.lengths[index])))
        sources = None if self.sources is None else self.sources[rows, kept]
        heads = {name: head.clip(index) for name, head in self.heads.items()}
        return Encoded(self.frames[rows, kept], self.lengths[rows], None, sources, heads)

    def repeat(self, count: int) -> "Encoded":
        """A batch of one clip as a batch of `count`, for scoring several texts."""
        return Encoded(self.frames.expand(count, -1, -1), self.lengths.expand(count))


class EncoderConfig(BlockConfig):
    blocks: int = option(4, ge=1)
    subsampling_channels: list[PositiveInt] = option([16, 32], min_length=2, max_length=2)
    middle_block: int | None = option(2, "a second CTC loss after this block; null: none", ge=1)
    middle_weight: float = option(0.3, "its share of the CTC loss", ge=0, lt=1)

    @model_validator(mode="after")
    def _check_middle(self) -> Self:
        if self.middle_block and self.middle_block >= self.blocks:
            raise ValueError(f"middle_block must be below blocks ({self.blocks}), or null")
        return self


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
        self.project = nn.Linear(second * ((feature_dim - 3) // SUBSAMPLING), config.width)
        self.dropout = Dropout(config.dropout)
        self.blocks = BlockStack(config, config.blocks)
        self.norm = nn.LayerNorm(config.width)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """A clip shorter than the convolutions is padded, and gives one frame."""
        return ((lengths + self.left_padding - 3) // SUBSAMPLING).clamp(min=1)

    def forward(self, features: Tensor, lengths: Tensor, pattern: Pattern | None = None) -> Encoded:
        """`features` (batch, time, bins), zero where padded. `pattern(frames)` limits attention."""
        missing = max(0, _REACH - self.left_padding - features.shape[1])
        x = self._subsample(F.pad(features, (0, 0, self.left_padding, missing)))
        x = self.dropout(self._add_positions(x, 0))
        lengths = self.output_lengths(lengths)
        valid = valid_mask(lengths, x.shape[1])
        mask = attention_mask(valid, pattern(x.shape[1]) if pattern else None)
        middle = None
        for number, block in enumerate(self.blocks, 1):
            x = block(x, valid, mask)
            if number == self.config.middle_block:
                middle = self.norm(x)
        return Encoded(self.norm(x), lengths, middle)

    def stream(self, features: Tensor, cache: Cache, chunk: int, pattern: Pattern) -> Tensor:
        """The frames of each whole `chunk` that these features complete."""
        stride = chunk * SUBSAMPLING
        size = stride + _REACH - SUBSAMPLING
        features = cache.windows(self, features, size, stride, self.left_padding)
        if features.shape[1] < _REACH:
            return features.new_zeros(1, 0, self.config.width)
        x = self._subsample(features)
        x = self._add_positions(x, cache.count(self, x.shape[1]))
        result: Tensor = self.norm(self.blocks.stream(x, cache, pattern))
        return result

    def _add_positions(self, x: Tensor, first: int) -> Tensor:
        if self.config.positions != "none":
            x = x * self.config.width**0.5
        return x + sinusoids(x, first) if self.config.positions == "absolute" else x

    def _subsample(self, features: Tensor) -> Tensor:
        image = features.unsqueeze(3).permute(0, 3, 1, 2)
        image = self.first(image).contiguous(memory_format=torch.channels_last).relu_()
        image = self.second(image).relu_()
        result: Tensor = self.project(image.permute(0, 2, 3, 1).flatten(2))
        return result
