"""ONNX nodes for elementwise functions and for reductions, with torch's rules for types."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from asrlab.export.builder import GraphBuilder, Value

Number = Value | float
Axes = int | Sequence[int] | None


def promote(graph: GraphBuilder, first: Number, second: Number) -> tuple[Value, Value]:
    """Cast two operands to the type that torch would compute with."""
    stand_ins: list[Any] = [
        torch.empty((0,) * min(x.ndim, 1), dtype=x.dtype) if isinstance(x, Value) else x
        for x in (first, second)
    ]
    dtype = torch.result_type(*stand_ins)
    return graph.cast(first, dtype), graph.cast(second, dtype)


def _as_float(graph: GraphBuilder, x: Value) -> Value:
    return x if x.dtype.is_floating_point else graph.cast(x, torch.float32)


def _unary(op: str, graph: GraphBuilder, x: Value, inplace: bool = False) -> Value:
    return graph.node(op, x)


def _unary_on_floats(op: str, graph: GraphBuilder, x: Value) -> Value:
    return graph.node(op, _as_float(graph, x))


def _binary(op: str, graph: GraphBuilder, x: Number, other: Number) -> Value:
    return graph.node(op, *promote(graph, x, other))


def _with_alpha(op: str, graph: GraphBuilder, x: Value, other: Number, alpha: float = 1) -> Value:
    """Add or subtract `alpha * other`."""
    if alpha != 1:
        other = _binary("Mul", graph, other, alpha)
    return _binary(op, graph, x, other)


def _floor_divide(graph: GraphBuilder, x: Number, other: Number) -> Value:
    """Divide integers, rounding down. ONNX's Div rounds towards zero, but its Mod is Python's."""
    dividend, divisor = promote(graph, x, other)
    multiple = graph.node("Sub", dividend, graph.node("Mod", dividend, divisor))
    return graph.node("Div", multiple, divisor)


def _divide(graph: GraphBuilder, x: Number, other: Number) -> Value:
    return graph.node("Div", *(_as_float(graph, each) for each in promote(graph, x, other)))


def _reflected(function: Callable[..., Value]) -> Callable[..., Value]:
    """Return `function` with its operands swapped, as `1 - x` calls `x.__rsub__(1)`."""
    return lambda graph, x, other: function(graph, other, x)


def _where(graph: GraphBuilder, condition: Value, x: Number, other: Number) -> Value:
    return graph.node("Where", condition, *promote(graph, x, other))


def _clamp(
    graph: GraphBuilder, x: Value, min: Number | None = None, max: Number | None = None
) -> Value:
    if min is not None:
        x = _binary("Max", graph, x, min)
    if max is not None:
        x = _binary("Min", graph, x, max)
    return x


def _hardtanh(
    graph: GraphBuilder, x: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return graph.node("Clip", x, graph.cast(min_val, x.dtype), graph.cast(max_val, x.dtype))


def _axes(x: Value, dim: Axes) -> list[int]:
    """Return the axes that a reduction over `dim` covers."""
    if dim is None:
        return list(range(x.ndim))
    return [axis % x.ndim for axis in ([dim] if isinstance(dim, int) else dim)]


def _reduce(
    op: str, graph: GraphBuilder, x: Value, dim: Axes = None, keepdim: bool = False
) -> Value:
    return graph.node(op, x, axes=_axes(x, dim), keepdims=int(keepdim))


def _sum(
    graph: GraphBuilder,
    x: Value,
    dim: Axes = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Value:
    counted = dtype or (x.dtype if x.dtype.is_floating_point else torch.int64)
    return graph.node("ReduceSum", graph.cast(x, counted), _axes(x, dim), keepdims=int(keepdim))


def _extreme(op: str, graph: GraphBuilder, x: Value, other: Value | None = None) -> Value:
    """Translate `max` or `min`, of all of `x` or of two tensors. `amax` serves for one axis."""
    if other is None:
        return _reduce(f"Reduce{op}", graph, x)
    return _binary(op, graph, x, other)


def _softplus(graph: GraphBuilder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """Translate `F.softplus`. Its `threshold` only avoids an overflow, as onnxruntime does too."""
    if beta == 1:
        return graph.node("Softplus", x)
    return _divide(graph, graph.node("Softplus", _binary("Mul", graph, x, beta)), beta)


def _argmax(graph: GraphBuilder, x: Value, dim: int, keepdim: bool = False) -> Value:
    return graph.node("ArgMax", x, axis=dim, keepdims=int(keepdim))


def _argsort(graph: GraphBuilder, x: Value, dim: int, stable: bool) -> Value:
    """Translate `argsort` of integers. ONNX always sorts stably."""
    inputs = [graph.cast(x, torch.int64), graph.vector([graph.size(x, dim)])]
    outputs = [(torch.int64, x.dims)] * 2
    return graph.node_with_outputs("TopK", inputs, outputs, axis=dim, largest=0)[1]


def _cumsum(graph: GraphBuilder, x: Value, dim: int) -> Value:
    counted = x if x.dtype.is_floating_point else graph.cast(x, torch.int64)
    return graph.node("CumSum", counted, graph.cast(dim, torch.int64))


def _softmax(op: str, graph: GraphBuilder, x: Value, dim: int, **unused: Any) -> Value:
    return graph.node(op, x, axis=dim)


def _unchanged(graph: GraphBuilder, x: Value, *unused: Any, **options: Any) -> Value:
    """Translate a copy or a conversion. The recorder casts each result to torch's type for it."""
    return x


def _concatenate(graph: GraphBuilder, tensors: Sequence[Value], dim: int = 0) -> Value:
    dtype = reduce(torch.promote_types, [x.dtype for x in tensors])
    return graph.node("Concat", *(graph.cast(x, dtype) for x in tensors), axis=dim)


_UNARY = {"neg": "Neg", "abs": "Abs", "relu": "Relu", "invert": "Not", "logical_not": "Not"}
_ON_FLOATS = ["Cos", "Erf", "Exp", "Floor", "Log", "Sigmoid", "Sin", "Sqrt", "Tanh"]
_BINARY = {
    "mul": "Mul",
    "pow": "Pow",
    "mod": "Mod",
    "remainder": "Mod",
    "maximum": "Max",
    "minimum": "Min",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "and": "And",
    "or": "Or",
    "matmul": "MatMul",
    "bmm": "MatMul",
}
_COPIES = ["as_tensor", "clone", "contiguous", "detach", "dropout"]
_CONVERSIONS = ["bool", "byte", "double", "float", "long", "to", "type_as"]

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{op.lower(): partial(_unary_on_floats, op) for op in _ON_FLOATS},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **dict.fromkeys([*_COPIES, *_CONVERSIONS], _unchanged),
    "atan": partial(_unary_on_floats, "Atan"),
    "sign": partial(_unary, "Sign"),
    "add": partial(_with_alpha, "Add"),
    "sub": partial(_with_alpha, "Sub"),
    "div": _divide,
    "floordiv": _floor_divide,
    "floor_divide": _floor_divide,
    "rsub": _reflected(partial(_binary, "Sub")),
    "rdiv": _reflected(_divide),
    "rfloordiv": _reflected(_floor_divide),
    "rmod": _reflected(partial(_binary, "Mod")),
    "rpow": _reflected(partial(_binary, "Pow")),
    "where": _where,
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": _hardtanh,
    "softplus": _softplus,
    "sum": _sum,
    "mean": partial(_reduce, "ReduceMean"),
    "amax": partial(_reduce, "ReduceMax"),
    "amin": partial(_reduce, "ReduceMin"),
    "max": partial(_extreme, "Max"),
    "min": partial(_extreme, "Min"),
    "argmax": _argmax,
    "argsort": _argsort,
    "cumsum": _cumsum,
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "cat": _concatenate,
}
