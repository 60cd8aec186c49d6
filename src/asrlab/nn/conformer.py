"""The Conformer block (Gulati et al., 2020), which without its convolution is a Transformer's.

The Conformer encoder is a stack of these blocks, and some heads have a short stack of their own.
Attribute names here are the names of stored weights, so they cannot change.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.attention import WHOLE_SEQUENCE, KeyWindow, MultiHeadAttention
from asrlab.nn.cache import Cache
from asrlab.nn.config import BlockConfig
from asrlab.nn.layers import Dropout, MaskedBatchNorm, TimeConv
from asrlab.nn.linear import Linear
from asrlab.nn.masks import AttentionSpan, attention_mask, valid_mask
from asrlab.nn.packing import FramePacker


class FeedForward(nn.Sequential):
    """Layer norm, a linear layer to `inner` channels, SiLU, dropout and a linear layer back."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        widen = Linear(width, inner)
        narrow = Linear(inner, width)
        super().__init__(nn.LayerNorm(width), widen, nn.SiLU(), Dropout(dropout), narrow)

    def forward(self, input: Tensor) -> Tensor:
        """Map (..., width) to (..., width). The caller adds the residual connection."""
        # `widen` fuses the SiLU. That stays in the list because weights are named by their index.
        norm, widen, _, dropout, narrow = self
        hidden = widen(norm(input), silu=True)
        result: Tensor = narrow(dropout(hidden))
        return result


class ConvModule(nn.Module):
    """The convolution module: a gated linear unit, a depthwise convolution, a norm and SiLU."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        width = config.width
        inner = width * config.conv_expansion
        self.norm = nn.LayerNorm(width)
        self.gate = Linear(width, 2 * width)
        self.depthwise = TimeConv(width, width, config.kernel, groups=width, causal=config.causal)
        self.expand = Linear(width, inner) if inner > width else nn.Identity()
        self.inner_norm: nn.Module
        if config.conv_norm == "batch":
            self.inner_norm = MaskedBatchNorm(inner)
        else:
            self.inner_norm = nn.LayerNorm(inner)
        self.out = Linear(inner, width)

    def forward(self, x: Tensor, packer: FramePacker, cache: Cache | None) -> Tensor:
        """Transform frames that `packer` has packed. `cache` holds a stream's earlier frames."""
        x = F.glu(self.gate(self.norm(x)))
        x = self.depthwise(packer.unpack_with_zeros(x), cache)
        x = self.expand(packer.pack(x))
        if isinstance(self.inner_norm, MaskedBatchNorm) and not packer.packs:
            x = self.inner_norm(x, packer.valid)  # the padding is still there
        else:
            x = self.inner_norm(x)
        result: Tensor = self.out(F.silu(x))
        return result


class ConformerBlock(nn.Module):
    """Attention, convolution and feed-forward modules, each with a residual connection.

    `after` is the feed-forward module at the block's end. A macaron block also has `before` at its
    start, and adds half of each one's output.
    """

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        width = config.width
        self.conv_first = config.conv_first
        self.before: FeedForward | None = None
        self.feed_forward_scale = 1.0
        if config.macaron:
            self.before = FeedForward(width, config.feed_forward, config.dropout)
            self.feed_forward_scale = 0.5
        self.attention_norm = nn.LayerNorm(width)
        self.attention = MultiHeadAttention(width, config.heads, config.positions == "relative")
        self.conv = ConvModule(config) if config.kernel else None
        self.after = FeedForward(width, config.feed_forward, config.dropout)
        self.norm = nn.LayerNorm(width) if config.kernel else nn.Identity()
        self.dropout = Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        packer: FramePacker,
        mask: Tensor,
        memory: Tensor | None = None,
        cache: Cache | None = None,
        window: KeyWindow = WHOLE_SEQUENCE,
    ) -> Tensor:
        """Transform frames that `packer` has packed: (real frames, width) or (batch, time, width).

        `mask` is the attention mask. With `memory`, the block attends to that and not to `x`. In a
        stream, `cache` holds the earlier frames and `window` says where its keys lie.
        """
        if self.before is not None:
            x = x.add(self.dropout(self.before(x)), alpha=self.feed_forward_scale)
        if self.conv is not None and self.conv_first:
            x = x + self.dropout(self.conv(x, packer, cache))
        attended = self.attention(self.attention_norm(x), mask, memory, cache, packer, window)
        x = x + self.dropout(attended)
        if self.conv is not None and not self.conv_first:
            x = x + self.dropout(self.conv(x, packer, cache))
        x = x.add(self.dropout(self.after(x)), alpha=self.feed_forward_scale)
        result: Tensor = self.norm(x)
        return result


class BlockStack(nn.ModuleList):
    """`count` Conformer blocks, possibly none, over (batch, time, width) frames or tokens."""

    def __init__(self, config: BlockConfig, count: int) -> None:
        super().__init__(ConformerBlock(config) for _ in range(count))

    def forward(
        self, x: Tensor, lengths: Tensor, span: AttentionSpan | None = None, first: int = 0
    ) -> Tensor:
        """Run the blocks with self-attention, limited to `span` if one is given.

        If `x` is cut out of a longer sequence, at the edge of a chunk, `first` is its index there.
        """
        if not len(self):
            return x
        packer = FramePacker(valid_mask(lengths, x.shape[1]))
        x = packer.pack(x)
        mask = attention_mask(packer.valid, span)
        for block in self:
            x = block(x, packer, mask, window=KeyWindow(first))
        return packer.unpack(x)

    def cross_attend(
        self, x: Tensor, lengths: Tensor, memory: Tensor, memory_lengths: Tensor
    ) -> Tensor:
        """Run the blocks on `x`, attending to `memory` (batch, keys, width) and not to `x`."""
        packer = FramePacker(valid_mask(lengths, x.shape[1]), may_pack=False)
        mask = attention_mask(valid_mask(memory_lengths, memory.shape[1]))
        for block in self:
            x = block(x, packer, mask, memory)
        return x

    def stream(self, x: Tensor, cache: Cache, span: AttentionSpan) -> Tensor:
        """Run the blocks on the next frames of a stream, (1, time, width).

        `x` must end with a whole chunk unless the stream ends there, and `span` must have no right
        context. Keys that have left the span are dropped from `cache`, so with `left_chunks` the
        work and the memory do not grow as the stream goes on.
        """
        frames = cache.enough(x, 1)
        if frames is None:
            return x
        start = cache.count(self, frames.shape[1])
        end = start + frames.shape[1]
        first_key = span.first_visible(start)
        window = KeyWindow(first_key, expired=span.first_visible(end) - first_key)
        mask = span.mask(end, frames.device, start, first_key)
        if cache.lags is not None:  # the keys from before a stream's start are padding
            key_indices = torch.arange(first_key, end, device=frames.device)
            mask = mask & (key_indices >= cache.lags.view(-1, 1, 1, 1))
        all_real = torch.ones(frames.shape[:2], dtype=torch.bool, device=frames.device)
        packer = FramePacker(all_real, may_pack=False)
        x = frames
        for block in self:
            x = block(x, packer, mask, cache=cache, window=window)
        return x
