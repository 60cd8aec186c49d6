"""ONNX nodes for the functions that reshape, pad and index, and so take sizes that may vary."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from asrlab.export.builder import Dim, GraphBuilder, Size, Value

_END = torch.iinfo(torch.int64).max  # a slice's bound that lies past any axis


def listed(sizes: Sequence[Any]) -> list[Any]:
    """Return the sizes of a call that takes them one by one or as a sequence, as `view` does."""
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        return list(sizes[0])
    return list(sizes)


def _reshape(graph: GraphBuilder, x: Value, *shape: Any) -> Value:
    sizes = listed(shape)
    dims: list[Dim | None] = [graph.dim(size) for size in sizes]
    if -1 in sizes:
        axis = sizes.index(-1)
        others = [graph.dim(size) for size in sizes if size != -1]
        dims[axis] = _remaining_size(x.dims, others)
        sizes[axis] = dims[axis] or -1
    if tuple(dims) == x.dims:
        return x
    return graph.node("Reshape", x, graph.vector(sizes), dims=dims, allowzero=1)


def _remaining_size(before: Sequence[Dim], others: Sequence[Dim]) -> int | None:
    """Return the size that -1 stands for in a reshape, or None if it varies."""
    varying = [Counter(dim for dim in dims if isinstance(dim, str)) for dims in (before, others)]
    if varying[0] != varying[1]:
        return None
    total, part = (math.prod(d for d in dims if isinstance(d, int)) for dims in (before, others))
    return total // part


def _expand(graph: GraphBuilder, x: Value, *shape: Any) -> Value:
    sizes = listed(shape)
    present = (1,) * (len(sizes) - x.ndim) + x.dims
    dims = [
        old if size == -1 else graph.dim(size) for old, size in zip(present, sizes, strict=True)
    ]
    target = graph.vector(1 if size == -1 else size for size in sizes)
    return graph.node("Expand", x, target, dims=dims)


def _repeat(graph: GraphBuilder, x: Value, *repeats: Any) -> Value:
    counts = listed(repeats)
    x = _reshape(graph, x, [1] * (len(counts) - x.ndim) + [graph.size(x, a) for a in range(x.ndim)])
    dims = [dim if count == 1 else None for dim, count in zip(x.dims, counts, strict=True)]
    return graph.node("Tile", x, graph.vector(counts), dims=dims)


def _permute(graph: GraphBuilder, x: Value, *order: Any) -> Value:
    return graph.node("Transpose", x, perm=[axis % x.ndim for axis in listed(order)])


def _unsqueeze(graph: GraphBuilder, x: Value, dim: int) -> Value:
    return graph.node("Unsqueeze", x, [dim % (x.ndim + 1)])


def _squeeze(graph: GraphBuilder, x: Value, dim: int) -> Value:
    size = x.dims[dim]
    if isinstance(size, int) and size != 1:
        return x
    return graph.node("Squeeze", x, [dim % x.ndim])


def _flip(graph: GraphBuilder, x: Value, *dims: Any) -> Value:
    axes = listed(dims)
    starts, ends, steps = ([bound] * len(axes) for bound in (-1, -_END, -1))
    return graph.node("Slice", x, starts, ends, axes, steps, dims=x.dims)


def _pad(
    graph: GraphBuilder,
    x: Value,
    pad: Sequence[Size],
    mode: str = "constant",
    value: float | None = None,
) -> Value:
    """Translate `F.pad`, whose amounts come in pairs (before, after), from the last axis back."""
    if all(amount == 0 for amount in pad):
        return x
    unpadded = [0] * (x.ndim - len(pad) // 2)
    before = [*unpadded, *pad[-2::-2]]
    after = [*unpadded, *pad[::-2]]
    dims: list[Dim | None] = []
    for dim, start, end in zip(x.dims, before, after, strict=True):
        if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int):
            dims.append(start + dim + end)
        else:
            dims.append(dim if start == end == 0 else None)
    amounts = graph.vector(before + after)
    onnx_mode = "edge" if mode == "replicate" else mode
    return graph.node("Pad", x, amounts, graph.cast(value or 0, x.dtype), dims=dims, mode=onnx_mode)


def _arange(graph: GraphBuilder, *bounds: Size, **options: Any) -> Value:
    """Translate `torch.arange` of integers."""
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dim = graph.dim(end) if (start, step) == (0, 1) else None
    return graph.node(
        "Range", *(graph.cast(x, torch.int64) for x in (start, end, step)), dims=[dim]
    )


def _slice(graph: GraphBuilder, x: Value, axis: int, part: slice) -> Value:
    """Return a slice of one axis. ONNX clips its bounds to the axis as Python does."""
    start = part.start or 0
    stop = _END if part.stop is None else part.stop
    step = part.step or 1
    if (start, stop, step) == (0, _END, 1):
        return x
    dims: list[Dim | None] = list(x.dims)
    size = x.dims[axis]
    if isinstance(size, int) and all(isinstance(bound, int) for bound in (start, stop, step)):
        dims[axis] = len(range(size)[part])
    else:
        dims[axis] = None
    starts, ends, steps = (graph.vector([bound]) for bound in (start, stop, step))
    return graph.node("Slice", x, starts, ends, [axis], steps, dims=dims)


def _index(graph: GraphBuilder, x: Value, index: Any) -> Value:
    """Translate `x[index]`: a boolean mask alone, or else items with at most one index tensor."""
    if isinstance(index, Value) and index.dtype == torch.bool:
        return graph.node("GatherND", x, _nonzero(graph, index))
    items = list(index) if isinstance(index, tuple) else [index]
    if ... in items:
        named_axes = sum(item is not None and item is not ... for item in items)
        place = items.index(...)
        items[place : place + 1] = [slice(None)] * (x.ndim - named_axes)
    axis = 0
    for item in items:
        if item is None:
            x = _unsqueeze(graph, x, axis)
            axis += 1
        elif isinstance(item, slice):
            x = _slice(graph, x, axis, item)
            axis += 1
        else:
            positions = graph.cast(item, torch.int64)
            x = _index_select(graph, x, axis, positions)
            axis += positions.ndim
    return x


def _nonzero(graph: GraphBuilder, x: Value) -> Value:
    (by_axis,) = graph.node_with_outputs("NonZero", [x], [(torch.int64, [x.ndim, None])])
    return graph.node("Transpose", by_axis, perm=[1, 0])


def _put_where(graph: GraphBuilder, x: Value, indices: Sequence[Value], values: Value) -> Value:
    """Translate `index_put` with one boolean mask."""
    (mask,) = indices
    return graph.node("ScatterND", x, _nonzero(graph, mask), values)


def _index_select(graph: GraphBuilder, x: Value, dim: int, index: Value) -> Value:
    return graph.node("Gather", x, index, axis=dim)


def _gather(graph: GraphBuilder, x: Value, dim: int, index: Value) -> Value:
    return graph.node("GatherElements", x, index, axis=dim)


def _scatter(graph: GraphBuilder, x: Value, dim: int, index: Value, src: Value) -> Value:
    return graph.node("ScatterElements", x, index, src, axis=dim)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "reshape": _reshape,
    "expand": _expand,
    "repeat": _repeat,
    "permute": _permute,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "flip": _flip,
    "pad": _pad,
    "arange": _arange,
    "getitem": _index,
    "nonzero": _nonzero,
    "index_put": _put_where,
    "index_select": _index_select,
    "gather": _gather,
    "scatter": _scatter,
}
