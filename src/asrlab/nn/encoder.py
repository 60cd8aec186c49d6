"""The acoustic encoder of the Conformer families: 4x subsampling, then blocks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from asrlab.core.config import option
from asrlab.nn.conformer import BlockConfig, ConformerBlock
from asrlab.nn.layers import Dropout, sinusoids
from asrlab.nn.masks import attention_mask, valid_mask

SUBSAMPLING = 4
_REACH = 7  # feature frames behind one encoder frame

Pattern = Callable[[int], Tensor | None]


@dataclass(frozen=True)
class Encoded:
    frames: Tensor  # (batch, time, width)
    lengths: Tensor  # (batch,)
    middle: Tensor | None = None  # frames from an inner block, for the intermediate CTC loss
    sources: Tensor | None = None  # (batch, time): the encoder frame behind each picked frame
    heads: dict[str, "Encoded"] = field(default_factory=dict)  # heads that read other frames

    def of(self, head: str) -> "Encoded":
        return self.heads.get(head, self)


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
        self.blocks = nn.ModuleList(ConformerBlock(config) for _ in range(config.blocks))
        self.norm = nn.LayerNorm(config.width)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """A clip shorter than the convolutions is padded, and gives one frame."""
        return ((lengths + self.left_padding - 3) // SUBSAMPLING).clamp(min=1)

    def forward(self, features: Tensor, lengths: Tensor, pattern: Pattern | None = None) -> Encoded:
        """`features` (batch, time, bins), zero where padded. `pattern(frames)` limits attention."""
        x = self._subsample(features)
        if self.config.positions != "none":
            x = x * self.config.width**0.5
        if self.config.positions == "absolute":
            x = x + sinusoids(x)
        x = self.dropout(x)
        lengths = self.output_lengths(lengths)
        valid = valid_mask(lengths, x.shape[1])
        mask = attention_mask(valid, pattern(x.shape[1]) if pattern else None)
        middle = None
        for number, block in enumerate(self.blocks, 1):
            x = block(x, valid, mask)
            if number == self.config.middle_block:
                middle = self.norm(x)
        return Encoded(self.norm(x), lengths, middle)

    def _subsample(self, features: Tensor) -> Tensor:
        missing = max(0, _REACH - self.left_padding - features.shape[1])
        image = F.pad(features, (0, 0, self.left_padding, missing)).unsqueeze(3).permute(0, 3, 1, 2)
        image = self.first(image).contiguous(memory_format=torch.channels_last).relu_()
        image = self.second(image).relu_()
        result: Tensor = self.project(image.permute(0, 2, 3, 1).flatten(2))
        return result
