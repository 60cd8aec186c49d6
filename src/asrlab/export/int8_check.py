"""Checking each layer of an int8 graph by itself.

The check of the whole network must be loose, since a deep one amplifies sound rounding, and so it
can miss even a layer of zeros. One layer's rounding error has a known bound.
"""

from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from asrlab.core.errors import AsrlabError
from asrlab.export.int8 import Array
from asrlab.runtime.onnx_backend import open_session

TOLERANCE = 0.01  # of a table's largest weight; half a step of 7 bits is 0.008


def check_layers(exact: ModelProto, rounded: ModelProto) -> None:
    """Each table that `rounded` has replaced must act as it does in `exact`, on onnxruntime."""
    kept = {tensor.name for tensor in rounded.graph.initializer}
    for tensor in (tensor for tensor in exact.graph.initializer if tensor.name not in kept):
        wanted = numpy_helper.to_array(tensor)
        largest = max(np.abs(wanted).max(), 1e-9)
        for found in _read_back(tensor, exact.graph, rounded):
            if not (error := np.abs(found - wanted).max() / largest) <= TOLERANCE:
                raise AsrlabError(f"{tensor.name}: is off by {error:.2g} of its largest weight")


def _read_back(table: TensorProto, exact: GraphProto, rounded: ModelProto) -> Iterator[Array]:
    """The table as it is unpacked, or else as each product with it shows it, a row per frame."""
    if any(table.name in node.output for node in rounded.graph.node):
        yield _compute(rounded, table.name, {})
        return
    levels = np.resize(np.array([1, -0.01, 30, -3], np.float32), table.dims[0])
    for node in (node for node in exact.node if table.name in node.input):
        yield _compute(rounded, node.output[0], {node.input[0]: np.diag(levels)}) / levels[:, None]


def _compute(model: ModelProto, output: str, inputs: dict[str, Array]) -> Array:
    """Runs only the nodes between `inputs` and `output`."""
    needed = {output}
    nodes: list[NodeProto] = []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output).difference(inputs):
            needed.update(node.input)
            nodes.insert(0, node)
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return np.asarray(open_session(part.SerializeToString()).run(None, inputs)[0])
