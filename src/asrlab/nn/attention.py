"""Multi-head attention, computed by PyTorch's fused kernel."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from asrlab.nn.attention_kernel import fused_attention
from asrlab.nn.cache import Cache
from asrlab.nn.layers import sinusoids
from asrlab.nn.linear import Linear
from asrlab.nn.packing import FramePacker


class KeyWindow(NamedTuple):
    """Where the keys of one call lie in a longer sequence, such as a stream."""

    first: int = 0  # the index of the first key in that sequence
    expired: int = 0  # how many of the oldest keys no later call attends to


WHOLE_SEQUENCE = KeyWindow()


class MultiHeadAttention(nn.Module):
    """Self-attention, or cross-attention over `memory`.

    `relative` adds the position terms of WeNet's U2. They are Transformer-XL's without its shift
    step, so they depend on each key's index in the sequence and not on its distance to the query.
    """

    def __init__(self, width: int, heads: int, relative: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)
        self.position: Linear | None = None
        if relative:
            self.position = Linear(width, width, bias=False)
            self.content_bias = nn.Parameter(torch.zeros(width))
            self.position_bias = nn.Parameter(torch.zeros(width))

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        memory: Tensor | None = None,
        cache: Cache | None = None,
        packer: FramePacker | None = None,
        window: KeyWindow = WHOLE_SEQUENCE,
    ) -> Tensor:
        """Attend from `x`, which is (batch, queries, width) or packed by `packer`, like the result.

        The keys come from `memory` (batch, keys, width) if it is given, and otherwise from the
        earlier frames in `cache` followed by `x`. `mask` broadcasts to (batch, heads, queries,
        keys), and is true where attention is allowed.
        """
        queries = self.query(x)
        source = x if memory is None else memory
        keys_values = self.key_value(source)
        if packer is not None:
            queries = packer.unpack(queries)
            if memory is None:
                keys_values = packer.unpack(keys_values)
        lags = None
        if cache is not None:
            keys_values = cache.append(self, keys_values, forget=window.expired)
            lags = cache.lags
        context = self._context(queries, keys_values, mask, window.first, lags)
        if packer is not None:
            context = packer.pack(context)
        result: Tensor = self.out(context)
        return result

    def attend(self, x: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
        """Attend from `x` to keys and values that `key_value` gave before, (batch, keys, 2 width).

        A `mask` of None allows every key.
        """
        result: Tensor = self.out(self._context(self.query(x), keys_values, mask, 0))
        return result

    def _context(
        self,
        queries: Tensor,
        keys_values: Tensor,
        mask: Tensor | None,
        first_key: int,
        lags: Tensor | None = None,
    ) -> Tensor:
        """Return each query's weighted mean of the values, as (batch, queries, width)."""
        keys, values = keys_values.chunk(2, dim=2)
        if self.position is not None:
            # With content bias u, position bias v and the key's position p, a score is
            # (q + u).k + (q + v).p = q.(k + p) + (u.k + v.p). The last term does not depend on the
            # query, so the fused kernel can take it as an additive mask.
            positions = self.position(sinusoids(keys, first_key, lags))
            products = self._split_heads(keys * self.content_bias + positions * self.position_bias)
            scale = products.shape[3] ** -0.5
            key_bias = products.sum(dim=3).unsqueeze(2) * scale  # (batch, heads, 1, keys)
            mask = key_bias if mask is None else torch.where(mask, key_bias, -torch.inf)
            keys = keys + positions
        context = fused_attention(
            self._split_heads(queries), self._split_heads(keys), self._split_heads(values), mask
        )
        return context.transpose(1, 2).flatten(2)

    def _split_heads(self, x: Tensor) -> Tensor:
        """Reshape (batch, time, width) to (batch, heads, time, width / heads)."""
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)
