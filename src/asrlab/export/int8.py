"""Quantising a graph's weights to 8-bit integers with a scale per channel, in standard operators.

onnxruntime's own quantiser gives a layer's input one scale for the whole batch, so a clip's text
would depend on its neighbours, and a stream's on its packets. Here each frame has its own scale.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node

from asrlab.export.nodes import all_nodes, replace_nodes

LEAST_STORED = 1 << 12  # weights in a tensor, below which there is little to save
LEAST_MULTIPLIED = 1 << 17  # below this, rounding a layer's input costs what the product saves
_STEPS = 127  # the largest integer that a stored weight, or a layer's input, is rounded to
_PRODUCT_STEPS = 63  # for a multiplied weight: x86 without VNNI adds two products in 16 bits
_SMALLEST_RANGE = 1e-12  # keeps a channel or frame of zeros from being divided by zero
_PRODUCT_CONSTANTS = {
    "int8_least": np.float32(_SMALLEST_RANGE),
    "int8_step": np.float32(1 / _STEPS),
    "int8_zero": np.uint8(128),
}

Array = NDArray[Any]


def quantize(model: ModelProto) -> ModelProto:
    """Replace the large float weights of `model` with int8 ones, in place, and return it.

    The largest linear layers then multiply in integers. Other weights are only stored as integers,
    and become floats again when the graph is loaded.
    """
    graph = model.graph
    consumers = _consumers(graph.node)
    outside_loops = {node.output[0] for node in graph.node}
    new_constants: dict[str, Any] = {}
    dequantizers: list[NodeProto] = []
    integer_products: dict[str, list[NodeProto]] = {}  # by the output of the MatMul they replace
    for tensor in graph.initializer:
        name = tensor.name
        nodes = consumers.get(name, [])
        if not nodes or not _is_large_weight(tensor):
            continue
        weight = numpy_helper.to_array(tensor)
        axes = _axes_within_channel(name, weight, nodes)
        multiplies_in_integers = (
            _is_linear_weight(name, nodes)
            and weight.ndim == 2
            and weight.size >= LEAST_MULTIPLIED
            and all(node.output[0] in outside_loops for node in nodes)
        )
        if multiplies_in_integers:
            integers, scale = _round(weight, axes, _PRODUCT_STEPS)
            new_constants |= _PRODUCT_CONSTANTS
            new_constants[f"{name}_scale"] = scale[0]
            integer_products |= {node.output[0]: _integer_product(node) for node in nodes}
        else:
            integers, scale = _round(weight, axes, _STEPS)
            new_constants[f"{name}_scale"] = scale
            dequantizers += _dequantizer(name)
        tensor.CopyFrom(numpy_helper.from_array(integers, f"{name}_int8"))
    for name, value in new_constants.items():
        graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    new_nodes = list(dequantizers)
    for node in graph.node:
        new_nodes += integer_products.get(node.output[0], [node])
    replace_nodes(graph, new_nodes)
    return model


def _is_large_weight(tensor: TensorProto) -> bool:
    """Return whether an initializer is a float matrix or kernel that is worth quantising.

    The front end's matrices are constants of the trace and not initializers, so they stay exact.
    """
    is_large = len(tensor.dims) > 1 and math.prod(tensor.dims) >= LEAST_STORED
    return is_large and tensor.data_type == TensorProto.FLOAT


def _is_linear_weight(name: str, consumers: Sequence[NodeProto]) -> bool:
    """Return whether the weight `name` is only ever the right operand of a MatMul."""
    return all(node.op_type == "MatMul" and node.input[1] == name for node in consumers)


def _axes_within_channel(name: str, weight: Array, consumers: Sequence[NodeProto]) -> Iterable[int]:
    """Return the axes along which the values of the weight `name` share one scale."""
    if _is_linear_weight(name, consumers):
        return [-2]  # the weight is (inputs, outputs)
    if consumers[0].op_type == "Conv":
        return range(1, weight.ndim)  # it is (outputs, inputs, *kernel)
    return [-1]  # one scale for each row, as of an embedding


def _consumers(nodes: Iterable[NodeProto]) -> dict[str, list[NodeProto]]:
    """Return the nodes that read each value, by its name. Nodes inside loops count too."""
    consumers: dict[str, list[NodeProto]] = {}
    for node in all_nodes(nodes):
        for name in node.input:
            consumers.setdefault(name, []).append(node)
    return consumers


def _round(weight: Array, axes: Iterable[int], steps: int) -> tuple[Array, Array]:
    """Return integers within +-`steps`, and the scale that those along `axes` share."""
    largest = np.abs(weight).max(axis=tuple(axes), keepdims=True)
    scale = largest.clip(min=_SMALLEST_RANGE) / steps
    return np.round(weight / scale).astype(np.int8), scale


def _dequantizer(name: str) -> list[NodeProto]:
    """Return the nodes that compute the float weight `name` from its integers and its scale."""
    return [
        make_node("Cast", [f"{name}_int8"], [f"{name}_steps"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{name}_steps", f"{name}_scale"], [name]),
    ]


def _integer_product(matmul: NodeProto) -> list[NodeProto]:
    """Return the nodes that compute a MatMul, `y = x @ weight`, in integers.

    Each frame of `x` is divided by its largest magnitude and rounded to bytes. That magnitude and
    the weight's scale are multiplied back into the product.
    """
    x, weight = matmul.input
    y = matmul.output[0]
    return [
        make_node("ReduceMax", [x], [f"{y}_highest"], axes=[-1]),
        make_node("ReduceMin", [x], [f"{y}_lowest"], axes=[-1]),
        make_node("Neg", [f"{y}_lowest"], [f"{y}_depth"]),
        make_node("Max", [f"{y}_highest", f"{y}_depth", "int8_least"], [f"{y}_range"]),
        make_node("Reciprocal", [f"{y}_range"], [f"{y}_gain"]),
        make_node("Mul", [x, f"{y}_gain"], [f"{y}_unit"]),
        make_node("QuantizeLinear", [f"{y}_unit", "int8_step", "int8_zero"], [f"{y}_bytes"]),
        # onnxruntime fuses the last four of these six into one kernel, but only if the input's step
        # is not a constant. So the first two compute it, as any number clipped to that step.
        make_node("ReduceMax", [f"{y}_range"], [f"{y}_any"], keepdims=0),
        make_node("Clip", [f"{y}_any", "int8_step", "int8_step"], [f"{y}_step"]),
        make_node("Mul", [f"{y}_step", f"{weight}_scale"], [f"{y}_scale"]),
        make_node("MatMulInteger", [f"{y}_bytes", f"{weight}_int8", "int8_zero"], [f"{y}_sums"]),
        make_node("Cast", [f"{y}_sums"], [f"{y}_steps"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{y}_steps", f"{y}_scale"], [f"{y}_scaled"]),
        make_node("Mul", [f"{y}_scaled", f"{y}_range"], [y]),
    ]
