"""Weights as 8-bit integers with a scale per channel, in standard operators.

onnxruntime's own quantiser gives a layer's input one scale for the whole batch, so a clip's text
would depend on its neighbours, and a stream's on its packets. Here each frame has its own scale.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node

from asrlab.export.loops import replace_nodes

LEAST_STORED = 1 << 12  # weights in a table, below which there is little to save
LEAST_MULTIPLIED = 1 << 17  # below this, rounding a layer's input costs what the product saves
_STEPS = 127
_PRODUCT_STEPS = 63  # x86 processors without VNNI add two products in 16 bits
_CONSTANTS = {
    "int8_least": np.float32(1e-12),
    "int8_step": np.float32(1 / _STEPS),
    "int8_zero": np.uint8(128),
}

Array = NDArray[Any]


def quantize(model: ModelProto) -> ModelProto:
    """Large linear layers multiply in integers. Other tables become floats again when they load."""
    graph, users = model.graph, _users(model.graph.node)
    outer = {node.output[0] for node in graph.node}
    added: dict[str, Any] = {}
    unpacking: list[NodeProto] = []
    products: dict[str, list[NodeProto]] = {}
    for tensor in graph.initializer:
        name, nodes = tensor.name, users.get(tensor.name, [])
        if not nodes or not _is_weight_table(tensor):
            continue
        weight = numpy_helper.to_array(tensor)
        linear = all(node.op_type == "MatMul" and node.input[1] == name for node in nodes)
        multiplied = linear and weight.ndim == 2 and weight.size >= LEAST_MULTIPLIED
        multiplied &= all(node.output[0] in outer for node in nodes)
        trailing = range(1, weight.ndim) if nodes[0].op_type == "Conv" else [-1]
        integers, scale = _round(
            weight, [-2] if linear else trailing, _PRODUCT_STEPS if multiplied else _STEPS
        )
        tensor.CopyFrom(numpy_helper.from_array(integers, f"{name}_int8"))
        if multiplied:
            added |= _CONSTANTS | {f"{name}_scale": scale[0] / _STEPS}
            products |= {node.output[0]: _product(node) for node in nodes}
        else:
            added[f"{name}_scale"] = scale
            unpacking += [
                make_node("Cast", [f"{name}_int8"], [f"{name}_steps"], to=TensorProto.FLOAT),
                make_node("Mul", [f"{name}_steps", f"{name}_scale"], [name]),
            ]
    graph.initializer.extend(numpy_helper.from_array(np.array(x), n) for n, x in added.items())
    rest = [new for node in graph.node for new in products.get(node.output[0], [node])]
    replace_nodes(graph, [*unpacking, *rest])
    return model


def _is_weight_table(tensor: TensorProto) -> bool:
    """The front end's tables are constants of the trace and not weights, so they stay exact."""
    large = len(tensor.dims) > 1 and math.prod(tensor.dims) >= LEAST_STORED
    return large and tensor.data_type == TensorProto.FLOAT


def _users(nodes: Iterable[NodeProto]) -> dict[str, list[NodeProto]]:
    users: dict[str, list[NodeProto]] = {}
    for node in _with_loop_bodies(nodes):
        for name in node.input:
            users.setdefault(name, []).append(node)
    return users


def _with_loop_bodies(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_loop_bodies(attribute.g.node)


def _round(weight: Array, axes: Iterable[int], steps: int) -> tuple[Array, Array]:
    """Integers, and the scale that those along `axes` share."""
    scale = np.abs(weight).max(axis=tuple(axes), keepdims=True).clip(min=1e-12) / steps
    return np.round(weight / scale).astype(np.int8), scale


def _product(node: NodeProto) -> list[NodeProto]:
    """A MatMul in integers: each frame is divided by its largest value, which is put back after."""
    (x, weight), y = node.input, node.output[0]
    return [
        make_node("Abs", [x], [f"{y}_sizes"]),
        make_node("ReduceMax", [f"{y}_sizes"], [f"{y}_largest"], axes=[-1]),
        make_node("Max", [f"{y}_largest", "int8_least"], [f"{y}_range"]),
        make_node("Div", [x, f"{y}_range"], [f"{y}_unit"]),
        make_node("QuantizeLinear", [f"{y}_unit", "int8_step", "int8_zero"], [f"{y}_bytes"]),
        make_node("MatMulInteger", [f"{y}_bytes", f"{weight}_int8", "int8_zero"], [f"{y}_sums"]),
        make_node("Cast", [f"{y}_sums"], [f"{y}_steps"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{y}_steps", f"{weight}_scale"], [f"{y}_scaled"]),
        make_node("Mul", [f"{y}_scaled", f"{y}_range"], [y]),
    ]
