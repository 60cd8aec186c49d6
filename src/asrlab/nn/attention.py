"""Multi-head attention on PyTorch's fused kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.layers import sinusoids
from asrlab.nn.linear import Linear
from asrlab.nn.packing import Rows


class Attention(nn.Module):
    """Self-attention, or attention over `memory`.

    `relative` adds U2's position terms: those of Transformer-XL without its shift step.
    """

    def __init__(self, width: int, heads: int, relative: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)
        self.position = Linear(width, width, bias=False) if relative else None
        if relative:
            self.content_bias = nn.Parameter(torch.zeros(width))
            self.position_bias = nn.Parameter(torch.zeros(width))

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        memory: Tensor | None = None,
        cache: Cache | None = None,
        rows: Rows | None = None,
    ) -> Tensor:
        """`x` (batch, queries, width), or as `rows` holds it.

        `mask` broadcasts to (batch, heads, queries, keys).
        """
        queries, pairs = self.query(x), self.key_value(x if memory is None else memory)
        if rows:
            queries, pairs = rows.unpack(queries), rows.unpack(pairs) if memory is None else pairs
        keys, values = (cache.append(self, pairs) if cache else pairs).chunk(2, dim=2)
        if self.position is not None:
            # (q + u).k + (q + v).p = q.(k + p) + (u.k + v.p), and the last term is one per key.
            positions = self.position(sinusoids(keys))
            bias = self._split(keys * self.content_bias + positions * self.position_bias)
            bias = bias.sum(dim=3).unsqueeze(2) * bias.shape[3] ** -0.5
            mask = torch.where(mask, bias, -torch.inf)
            keys = keys + positions
        mixed = F.scaled_dot_product_attention(
            self._split(queries), self._split(keys), self._split(values), mask
        )
        mixed = mixed.transpose(1, 2).flatten(2)
        result: Tensor = self.out(rows.pack(mixed) if rows else mixed)
        return result

    def _split(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)
