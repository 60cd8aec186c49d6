"""ONNX nodes for convolutions, pooling, norms, embeddings and GELU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asrlab.export.builder import GraphBuilder, Size, Value

PerAxis = int | Sequence[int]


def _per_axis(x: Value, setting: PerAxis) -> list[int]:
    """Return a setting for each axis of `x` after its batch and channels."""
    settings: list[int] = np.broadcast_to(setting, x.ndim - 2).tolist()
    return settings


def _convolve(
    graph: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Value:
    kernel = weight.dims[2:]
    dilations = _per_axis(x, dilation)
    if padding == "same":
        totals = np.multiply(dilations, np.subtract(kernel, 1))
        pads = np.concatenate([totals // 2, totals - totals // 2]).tolist()
    else:
        pads = _per_axis(x, 0 if isinstance(padding, str) else padding) * 2
    inputs = [x, weight] if bias is None else [x, weight, bias]
    return graph.node(
        "Conv",
        *inputs,
        kernel_shape=kernel,
        strides=_per_axis(x, stride),
        pads=pads,
        dilations=dilations,
        group=groups,
    )


def _window(
    x: Value, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool
) -> dict[str, Any]:
    """Return the attributes that ONNX's pooling operators share."""
    return {
        "kernel_shape": _per_axis(x, kernel_size),
        "strides": _per_axis(x, stride or kernel_size),
        "pads": _per_axis(x, padding) * 2,
        "ceil_mode": int(ceil_mode),
    }


def _max_pool(
    graph: GraphBuilder,
    x: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    window = _window(x, kernel_size, stride, padding, ceil_mode)
    return graph.node("MaxPool", x, dilations=_per_axis(x, dilation), **window)


def _average_pool(
    graph: GraphBuilder,
    x: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> Value:
    window = _window(x, kernel_size, stride, padding, ceil_mode)
    return graph.node("AveragePool", x, count_include_pad=int(count_include_pad), **window)


def _layer_norm(
    graph: GraphBuilder,
    x: Value,
    shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value:
    """Translate `F.layer_norm`. Without a weight, its size may vary, as a waveform's does."""
    if weight is not None:
        inputs = [x, weight] if bias is None else [x, weight, bias]
        return graph.node("LayerNormalization", *inputs, dims=x.dims, axis=-len(shape), epsilon=eps)
    axes = list(range(-len(shape), 0))
    centred = graph.node("Sub", x, graph.node("ReduceMean", x, axes=axes))
    variance = graph.node("ReduceMean", graph.node("Mul", centred, centred), axes=axes)
    deviation = graph.node("Sqrt", graph.node("Add", variance, graph.cast(eps, x.dtype)))
    return graph.node("Div", centred, deviation)


def _group_norm(
    graph: GraphBuilder, x: Value, groups: int, weight: Value, bias: Value, eps: float
) -> Value:
    """Translate `F.group_norm`. It is one node if each group is one channel, as in wav2vec2."""
    if groups == x.dims[1]:
        return graph.node("InstanceNormalization", x, weight, bias, epsilon=eps)
    grouped = graph.node("Reshape", x, [0, groups, -1], dims=[x.dims[0], groups, None])
    normalized = _layer_norm(graph, grouped, [graph.size(grouped, 2)], None, None, eps)
    normalized = graph.node("Reshape", normalized, graph.node("Shape", x), dims=x.dims)
    by_channel = [-1] + [1] * (x.ndim - 2)
    scaled = graph.node("Mul", normalized, graph.node("Reshape", weight, by_channel))
    return graph.node("Add", scaled, graph.node("Reshape", bias, by_channel))


def _embed(graph: GraphBuilder, ids: Value, weight: Value, **unused: Any) -> Value:
    return graph.node("Gather", weight, ids)


def _gelu(graph: GraphBuilder, x: Value, approximate: str = "none") -> Value:
    """Translate `F.gelu`. Its exact form has the order of nodes that onnxruntime fuses into one."""
    root_two, one, half = (graph.cast(number, x.dtype) for number in (math.sqrt(2), 1, 0.5))
    if approximate == "tanh":
        cube = graph.node("Mul", graph.node("Mul", x, x), x)
        cubic = graph.node("Add", x, graph.node("Mul", cube, graph.cast(0.044715, x.dtype)))
        slope = graph.cast(math.sqrt(2 / math.pi), x.dtype)
        curve = graph.node("Tanh", graph.node("Mul", cubic, slope))
    else:
        curve = graph.node("Erf", graph.node("Div", x, root_two))
    gate = graph.node("Add", curve, one)
    return graph.node("Mul", graph.node("Mul", x, gate), half)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "conv1d": _convolve,
    "conv2d": _convolve,
    "max_pool1d": _max_pool,
    "max_pool2d": _max_pool,
    "avg_pool1d": _average_pool,
    "avg_pool2d": _average_pool,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "embedding": _embed,
    "gelu": _gelu,
}
