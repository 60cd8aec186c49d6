"""Torch functions written as simpler ones, which have ONNX nodes.

Each covers the ways in which our models call it. A size from `x.shape` is a 0-d tensor if it can
vary, so these functions use only arithmetic on sizes.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.export.operators.shapes import listed


def _size(x: Tensor, dim: int | None = None) -> Any:
    return x.shape if dim is None else x.shape[dim]


def _product(sizes: Sequence[int]) -> int:
    return reduce(operator.mul, sizes) if sizes else 1


def _filled(value: float, sizes: Sequence[Any], dtype: Any = None, device: Any = None) -> Tensor:
    """Return a tensor of `sizes` that is full of `value`."""
    return torch.tensor(value, dtype=dtype).expand(listed(sizes)).contiguous()


def _full_like(x: Tensor, value: float, dtype: Any = None) -> Tensor:
    return _filled(value, [x.shape], dtype or x.dtype)


def _new_full(x: Tensor, value: float, sizes: Sequence[Any], dtype: Any = None) -> Tensor:
    return _filled(value, sizes, dtype or x.dtype)


def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = x.shape
    start, end = start_dim % x.ndim, end_dim % x.ndim + 1
    return x.reshape(*shape[:start], _product(shape[start:end]), *shape[end:])


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _transpose(x: Tensor, dim0: int = 0, dim1: int = 1) -> Tensor:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return x.permute(order)


def _movedim(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.permute(order)


def _along(x: Tensor, dim: int, item: int | slice) -> Tensor:
    """Index one axis of `x`."""
    earlier_axes = (slice(None),) * (dim % x.ndim)
    return x[(*earlier_axes, item)]


def _tensor_split(x: Tensor, indices: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    bounds = zip([None, *indices], [*indices, None], strict=True)
    return tuple(_along(x, dim, slice(start, end)) for start, end in bounds)


def _split(x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Split an axis of fixed size into parts of one size, or of several."""
    if isinstance(sizes, int):
        return _tensor_split(x, range(sizes, x.shape[dim], sizes), dim)
    return _tensor_split(x, [sum(sizes[:end]) for end in range(1, len(sizes))], dim)


def _chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    size = (x.shape[dim] + chunks - 1) // chunks
    return _tensor_split(x, [size * part for part in range(1, chunks)], dim)


def _unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_along(x, dim, index) for index in range(x.shape[dim]))


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([x.unsqueeze(dim) for x in tensors], dim)


def _repeat_interleave(x: Tensor, repeats: int, dim: int) -> Tensor:
    dim %= x.ndim
    sizes = [-1] * (x.ndim + 1)
    sizes[dim + 1] = repeats
    return x.unsqueeze(dim + 1).expand(sizes).flatten(dim, dim + 1)


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """Return windows of `size` values, `step` apart along `dim`, on a new last axis.

    It gathers the largest blocks that all windows are made of, which is quicker than single values.
    """
    block_size = math.gcd(size, step)
    window_count = (x.shape[dim] - size) // step + 1
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    covered = x.narrow(dim, 0, (window_count - 1) * step + size)
    blocks = covered.reshape(*before, -1, block_size, *after)
    first_blocks = torch.arange(window_count).unsqueeze(1) * (step // block_size)
    index = first_blocks + torch.arange(size // block_size)  # (windows, blocks in a window)
    windows = blocks.index_select(dim, index.flatten()).reshape(*before, window_count, size, *after)
    if after:
        return windows.movedim(dim + 1, -1)
    return windows


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = x @ weight.T
    return product if bias is None else product + bias


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    """Return one value for each channel in a shape that broadcasts over (batch, channels, ...)."""
    return values.reshape((-1,) + (1,) * (x.ndim - 2))


def _batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    **unused: Any,
) -> Tensor:
    """Normalise (batch, channels, ...) by the running statistics, as one product and one sum."""
    scale = weight / (running_var + eps).sqrt()
    shift = bias - running_mean * scale
    return x * _by_channel(scale, x) + _by_channel(shift, x)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """Compute `F.scaled_dot_product_attention`. All layers share one additive form of a mask."""
    scores = queries @ keys.transpose(-2, -1) * (scale or queries.shape[-1] ** -0.5)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, torch.finfo(scores.dtype).min)
        scores = scores + attn_mask
    return scores.softmax(-1) @ values


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "size": _size,
    "numel": lambda x: _product(x.shape),
    "zeros": lambda *sizes, **options: _filled(0.0, sizes, **options),
    "ones": lambda *sizes, **options: _filled(1.0, sizes, **options),
    "full": lambda sizes, value, **options: _filled(value, [sizes], **options),
    "new_zeros": lambda x, *sizes, **options: _new_full(x, 0, sizes, **options),
    "new_ones": lambda x, *sizes, **options: _new_full(x, 1, sizes, **options),
    "zeros_like": lambda x, **options: _full_like(x, 0, **options),
    "ones_like": lambda x, **options: _full_like(x, 1, **options),
    "full_like": _full_like,
    "view": lambda x, *sizes: x.reshape(listed(sizes)),
    "view_as": lambda x, other: x.reshape(other.shape),
    "expand_as": lambda x, other: x.expand(other.shape),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "transpose": _transpose,
    "t": _transpose,
    "T": _transpose,
    "movedim": _movedim,
    "select": _along,
    "narrow": lambda x, dim, start, length: _along(x, dim, slice(start, start + length)),
    "tensor_split": _tensor_split,
    "split": _split,
    "chunk": _chunk,
    "unbind": _unbind,
    "stack": _stack,
    "repeat_interleave": _repeat_interleave,
    "unfold": _unfold,
    "view_as_real": lambda parts: parts,  # `spectrum.rfft` gives real and imaginary parts already
    "ne": lambda x, other: ~(x == other),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "log10": lambda x: x.log() / math.log(10),
    "log1p": lambda x: (1 + x).log(),
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "addcmul": lambda x, first, second: x + first * second,
    "baddbmm": lambda x, first, second: x + first @ second,
    "silu": lambda x, inplace=False: x * x.sigmoid(),
    "mish": lambda x, inplace=False: x * F.softplus(x).tanh(),
    "elu": lambda x, alpha=1.0, inplace=False: x.relu() + alpha * (x.clamp(max=0).exp() - 1),
    "leaky_relu": lambda x, negative_slope, inplace: torch.where(x > 0, x, negative_slope * x),
    "prelu": lambda x, weight: torch.where(x > 0, x, _by_channel(weight, x) * x),
    "relu6": lambda x, inplace=False: x.clamp(0, 6),
    "hardswish": lambda x, inplace=False: x * (x / 6 + 0.5).clamp(0, 1),
    "glu": _glu,
    "linear": _linear,
    "batch_norm": _batch_norm,
    "scaled_dot_product_attention": _attend,
}
