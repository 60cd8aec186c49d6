"""The Zipformer block, which computes its attention weights once and uses them three times."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import ATTENTION_HISTORY, Cache
from asrlab.nn.encoders.zipformer.config import StackConfig, round_channels
from asrlab.nn.encoders.zipformer.layers import BiasNorm, Bypass, scaled_linear, swoosh_l, swoosh_r
from asrlab.nn.encoders.zipformer.skipping import Kept
from asrlab.nn.layers import Dropout, TimeConv
from asrlab.nn.linear import Linear

# Channels of each attention head.
_KEY_SIZE = 32
_POSITION_QUERY_SIZE = 4
_VALUE_SIZE = 12
_POSITION_CHANNELS = 48  # of the encoding of a distance
# Factors on the first weights of the layers that end a module, so that a new block changes little.
_FEED_FORWARD_GAIN = 0.1
_MODULE_GAIN = 0.05


class StreamStep(NamedTuple):
    """One call of a stream, as the blocks of a stack see it. Counts are of that stack's frames.

    A short chunk may complete no frame of a downsampled stack. An export cannot leave the blocks
    out then, so they run on one frame of padding, which no cache keeps.
    """

    cache: Cache
    frames: int  # the real frames of this call
    expired: int  # how many of the oldest keys no later call attends to

    def with_keys_before(self, layer: nn.Module, x: Tensor) -> Tensor:
        """Return `x` (batch, time, channels) after the earlier frames that attention sees."""
        key = (layer, ATTENTION_HISTORY)
        joined = self.cache.append(key, x[:, : self.frames], forget=self.expired)
        return torch.cat([joined, x[:, self.frames :]], dim=1)

    def with_frames_before(self, layer: nn.Module, x: Tensor, count: int) -> Tensor:
        """Return `x` after the `count` frames before it, which at a stream's start are zeros."""
        joined = self.cache.append(layer, x[:, : self.frames], before=count, forget=self.frames)
        return torch.cat([joined, x[:, self.frames :]], dim=1)


class BlockContext(NamedTuple):
    """What all blocks of a stack share in one pass. The queries are the last of the keys."""

    blocked: Tensor  # broadcasts to (batch, heads, queries, keys); true where attention may not go
    distances: Tensor  # (keys + queries, 48), from `encode_distances`
    least_bypass_share: Tensor
    valid: Tensor | None = None  # (batch, time, 1), true on real frames; None in a stream
    stream: StreamStep | None = None


def encode_distances(queries: int, keys: int, device: torch.device) -> Tensor:
    """Encode each offset of a key from a query, from -`keys` up, as (keys + queries, 48).

    An offset is compressed to a bounded angle, whose harmonics are the channels. So near frames are
    told apart finely, far ones coarsely, and no length is too long.
    """
    offsets = (torch.arange(keys + queries, device=device) - keys).float()
    knee = math.sqrt(_POSITION_CHANNELS)
    compressed = knee * offsets.sign() * (1 + offsets.abs() / knee).log()
    angles = (compressed * (2 * math.pi / _POSITION_CHANNELS)).atan()
    harmonics = angles.unsqueeze(1) * torch.arange(1, _POSITION_CHANNELS // 2 + 1, device=device)
    table = torch.stack([harmonics.cos(), harmonics.sin()], dim=2).flatten(1)
    return F.pad(table[:, :-1], (0, 1), value=1.0)  # the last channel serves as a bias


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshape (batch, time, channels) to (batch, heads, time, channels / heads)."""
    return x.reshape(x.shape[0], x.shape[1], heads, -1).transpose(1, 2)


def _by_key(scores: Tensor, keys: int) -> Tensor:
    """Turn (batch, heads, queries, offsets) into (batch, heads, queries, keys).

    Query i has its score of key j in column j - i + queries. Reading the matrix with rows that are
    one shorter moves each row by one more column, and copies nothing.
    """
    batch, heads, queries, offsets = scores.shape
    shifted = scores.flatten(2)[:, :, queries:].reshape(batch, heads, queries, offsets - 1)
    return shifted[:, :, :, :keys]


class AttentionWeights(nn.Module):
    """Scores each key by its content and by its distance from the query."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = Linear(width, heads * (2 * _KEY_SIZE + _POSITION_QUERY_SIZE))
        position_size = heads * _POSITION_QUERY_SIZE
        self.position = scaled_linear(_POSITION_CHANNELS, position_size, _MODULE_GAIN, bias=False)

    def forward(self, x: Tensor, context: BlockContext, keep_positions: Tensor | None) -> Tensor:
        """Return the weights (batch, heads, queries, keys) for `x` (batch, queries, width)."""
        sizes = [self.heads * size for size in (_KEY_SIZE, _KEY_SIZE, _POSITION_QUERY_SIZE)]
        queries, keys, position_queries = self.project(x).split(sizes, dim=2)
        if context.stream is not None:
            keys = context.stream.with_keys_before(self, keys)
        # The paper has these factors in the first weights. To ScaledAdam that is the same, but any
        # other optimiser would soon outgrow them, and make the softmax far too sharp.
        queries = _split_heads(queries * _KEY_SIZE**-0.5, self.heads)
        position_queries = position_queries * _KEY_SIZE**-0.25
        if keep_positions is not None:
            position_queries = position_queries * keep_positions
        by_content = queries @ _split_heads(keys, self.heads).transpose(2, 3)
        positions = _split_heads(self.position(context.distances).unsqueeze(0), self.heads)
        by_offset = _split_heads(position_queries, self.heads) @ positions.transpose(2, 3)
        scores = by_content + _by_key(by_offset, keys.shape[1])
        # A finite mask keeps the softmax finite for a query of padding, which may have no key.
        scores = scores.masked_fill(context.blocked, torch.finfo(scores.dtype).min)
        return scores.softmax(dim=3, dtype=scores.dtype)


class Attention(nn.Module):
    """Self-attention with given weights."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.value = Linear(width, heads * _VALUE_SIZE)
        self.out = scaled_linear(heads * _VALUE_SIZE, width, _MODULE_GAIN)

    def forward(self, x: Tensor, weights: Tensor, context: BlockContext) -> Tensor:
        values = self.value(x)
        if context.stream is not None:
            values = context.stream.with_keys_before(self, values)
        attended = weights @ _split_heads(values, self.heads)
        result: Tensor = self.out(attended.transpose(1, 2).flatten(2))
        return result


class NonlinearAttention(nn.Module):
    """Attention with the first head's weights, whose values and result are both gated."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = 3 * width // 4
        self.project = Linear(width, 3 * inner)
        self.out = scaled_linear(inner, width, _MODULE_GAIN)

    def forward(self, x: Tensor, weights: Tensor, context: BlockContext) -> Tensor:
        value_gate, values, result_gate = self.project(x).chunk(3, dim=2)
        values = value_gate.tanh() * values
        if context.stream is not None:
            values = context.stream.with_keys_before(self, values)
        result: Tensor = self.out(result_gate * (weights[:, 0] @ values))
        return result


class FeedForward(nn.Module):
    """A linear layer to `inner` channels, SwooshL, dropout and a linear layer back."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.widen = Linear(width, inner)
        self.dropout = Dropout(dropout)
        self.out = scaled_linear(inner, width, _FEED_FORWARD_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.out(self.dropout(swoosh_l(self.widen(x))))
        return result


class Convolution(nn.Module):
    """A gated linear unit, a depthwise convolution, SwooshR and a linear layer."""

    def __init__(self, width: int, kernel: int, causal: bool) -> None:
        super().__init__()
        self.gate = Linear(width, 2 * width)
        self.depthwise = TimeConv(width, width, kernel, groups=width, causal=causal)
        self.out = scaled_linear(width, width, _MODULE_GAIN)

    def forward(self, x: Tensor, context: BlockContext) -> Tensor:
        x = F.glu(self.gate(x))
        if context.stream is None:
            assert context.valid is not None
            x = self.depthwise(x * context.valid)
        else:
            x = context.stream.with_frames_before(self, x, self.depthwise.left_context)
            x = self.depthwise.convolve(x)
        result: Tensor = self.out(swoosh_r(x))
        return result


def _add(x: Tensor, change: Tensor, keep: Tensor | None) -> Tensor:
    """Add a module's output to `x`, for the clips that `keep` it."""
    if keep is None:
        return x + change
    return x + change * keep


class ZipformerBlock(nn.Module):
    """Three feed-forward, three attention and two convolution modules, with one norm at the end."""

    def __init__(self, stack: StackConfig, width: int, dropout: float, causal: bool) -> None:
        super().__init__()
        inner = round_channels(stack.feed_forward_factor * width)
        self.attention_weights = AttentionWeights(width, stack.heads)
        self.first_feed_forward = FeedForward(width, 3 * inner // 4, dropout)
        self.nonlinear_attention = NonlinearAttention(width)
        self.first_attention = Attention(width, stack.heads)
        self.first_convolution = Convolution(width, stack.kernel, causal)
        self.second_feed_forward = FeedForward(width, inner, dropout)
        self.middle_bypass = Bypass(width)
        self.second_attention = Attention(width, stack.heads)
        self.second_convolution = Convolution(width, stack.kernel, causal)
        self.third_feed_forward = FeedForward(width, 5 * inner // 4, dropout)
        self.norm = BiasNorm(width)
        self.bypass = Bypass(width)

    def forward(self, before: Tensor, context: BlockContext, kept: Kept) -> Tensor:
        """Transform (batch, time, width), with the modules that each clip has `kept`."""
        weights = self.attention_weights(before, context, kept.positions)
        x = before + self.first_feed_forward(before)
        x = _add(x, self.nonlinear_attention(x, weights, context), kept.attention)
        x = _add(x, self.first_attention(x, weights, context), kept.attention)
        x = _add(x, self.first_convolution(x, context), kept.first_convolution)
        x = _add(x, self.second_feed_forward(x), kept.second_feed_forward)
        x = self.middle_bypass(before, x, context.least_bypass_share)
        x = _add(x, self.second_attention(x, weights, context), kept.attention)
        x = _add(x, self.second_convolution(x, context), kept.second_convolution)
        x = _add(x, self.third_feed_forward(x), kept.third_feed_forward)
        result: Tensor = self.bypass(before, self.norm(x), context.least_bypass_share, kept.block)
        return result
