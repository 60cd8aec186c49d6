"""ONNX nodes for convolutions, norms and embeddings."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asrlab.export.builder import GraphBuilder, Size, Value

PerAxis = int | Sequence[int]


def _convolve(
    graph: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Value:
    strides, pads, dilations = (
        np.broadcast_to(setting, x.ndim - 2).tolist() for setting in (stride, padding, dilation)
    )
    inputs = [x, weight] if bias is None else [x, weight, bias]
    return graph.node(
        "Conv",
        *inputs,
        kernel_shape=weight.dims[2:],
        strides=strides,
        pads=pads * 2,
        dilations=dilations,
        group=groups,
    )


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
    """Translate `F.group_norm` with one channel in each group, as wav2vec2 has it."""
    return graph.node("InstanceNormalization", x, weight, bias, epsilon=eps)


def _embed(graph: GraphBuilder, ids: Value, weight: Value, **unused: Any) -> Value:
    return graph.node("Gather", weight, ids)


def _gelu(graph: GraphBuilder, x: Value) -> Value:
    """Translate `F.gelu`, in the order of nodes that onnxruntime fuses into one."""
    root_two, one, half = (graph.cast(number, x.dtype) for number in (math.sqrt(2), 1, 0.5))
    gate = graph.node("Add", graph.node("Erf", graph.node("Div", x, root_two)), one)
    return graph.node("Mul", graph.node("Mul", x, gate), half)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "conv1d": _convolve,
    "conv2d": _convolve,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "embedding": _embed,
    "gelu": _gelu,
}
