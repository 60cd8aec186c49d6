"""The Conformer block, which without its convolution is a Transformer block."""

from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.attention import Attention
from asrlab.nn.cache import Cache
from asrlab.nn.config import BlockConfig
from asrlab.nn.layers import Dropout, MaskedBatchNorm, TimeConv
from asrlab.nn.linear import Linear
from asrlab.nn.masks import Pattern, attention_mask, valid_mask
from asrlab.nn.packing import Rows


class FeedForward(nn.Sequential):
    """The first product applies the SiLU. Stored weights are named by their place in this list."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        widen, narrow = Linear(width, inner), Linear(inner, width)
        super().__init__(nn.LayerNorm(width), widen, nn.SiLU(), Dropout(dropout), narrow)

    def forward(self, input: Tensor) -> Tensor:
        norm, widen, _, dropout, narrow = self
        result: Tensor = narrow(dropout(widen(norm(input), silu=True)))
        return result


class ConvModule(nn.Module):
    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        width, inner = config.width, config.width * config.conv_expansion
        self.norm = nn.LayerNorm(width)
        self.gate = Linear(width, 2 * width)
        self.depthwise = TimeConv(width, width, config.kernel, groups=width, causal=config.causal)
        self.expand = Linear(width, inner) if inner > width else nn.Identity()
        self.batch_norm = config.conv_norm == "batch"
        self.inner_norm = MaskedBatchNorm(inner) if self.batch_norm else nn.LayerNorm(inner)
        self.out = Linear(inner, width)

    def forward(self, x: Tensor, rows: Rows, cache: Cache | None) -> Tensor:
        x = rows.unpack_with_zeros(F.glu(self.gate(self.norm(x))))
        x = self.expand(rows.pack(self.depthwise(x, cache)))
        masked = self.batch_norm and rows.index is None
        x = self.inner_norm(x, rows.valid) if masked else self.inner_norm(x)
        result: Tensor = self.out(F.silu(x))
        return result


class ConformerBlock(nn.Module):
    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        sizes = (config.width, config.feed_forward, config.dropout)
        self.conv_first = config.conv_first
        self.before = FeedForward(*sizes) if config.macaron else None
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = Attention(config.width, config.heads, config.positions == "relative")
        self.conv = ConvModule(config) if config.kernel else None
        self.after = FeedForward(*sizes)
        self.norm = nn.LayerNorm(config.width) if config.kernel else nn.Identity()
        self.dropout = Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        rows: Rows,
        mask: Tensor,
        memory: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """`x` as `rows` holds it. With `memory`, attention looks there and `mask` is over it."""
        if self.before is not None:
            x = x.add(self.dropout(self.before(x)), alpha=0.5)
        if self.conv is not None and self.conv_first:
            x = x + self.dropout(self.conv(x, rows, cache))
        x = x + self.dropout(self.attention(self.attention_norm(x), mask, memory, cache, rows))
        if self.conv is not None and not self.conv_first:
            x = x + self.dropout(self.conv(x, rows, cache))
        x = x.add(self.dropout(self.after(x)), alpha=1.0 if self.before is None else 0.5)
        result: Tensor = self.norm(x)
        return result


class BlockStack(nn.ModuleList):
    """Blocks over frames or over tokens."""

    def __init__(self, config: BlockConfig, count: int) -> None:
        super().__init__(ConformerBlock(config) for _ in range(count))

    def forward(self, x: Tensor, lengths: Tensor, pattern: Tensor | None = None) -> Tensor:
        if not len(self):
            return x
        rows = Rows(valid_mask(lengths, x.shape[1]))
        x, mask = rows.pack(x), attention_mask(rows.valid, pattern)
        for block in self:
            x = block(x, rows, mask)
        return rows.unpack(x)

    def stream(self, x: Tensor, cache: Cache, pattern: Pattern) -> Tensor:
        """The next frames of one stream. `pattern` must let none of them see past the last."""
        if (frames := cache.enough(x, 1)) is None:
            return x
        x, past = frames, cache.count(self, frames.shape[1])
        mask = cast(Tensor, pattern(past + x.shape[1]))[past:]
        rows = Rows(mask.new_ones(x.shape[:2]), may_pack=False)
        for block in self:
            x = block(x, rows, mask, cache=cache)
        return x
