"""Checking each quantised layer of an int8 graph by itself.

The check of the whole network must be loose, since a deep one amplifies even correct rounding, and
so it can miss a layer of zeros. The rounding error of one layer has a known bound.
"""

from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from asrlab.core.errors import AsrlabError
from asrlab.export.int8 import Array
from asrlab.export.nodes import names_read, needed_nodes
from asrlab.runtime.onnx_session import open_session

TOLERANCE = 0.01  # of a tensor's largest weight; half a step of 7 bits is 0.008
# Input values of both signs and very different sizes, which only a scale per frame can serve.
_INPUT_LEVELS = np.array([1, -0.01, 30, -3], np.float32)


def check_layers(exact: ModelProto, quantized: ModelProto) -> None:
    """Raise unless each weight that `quantized` replaced acts as in `exact`, on onnxruntime."""
    unchanged = {tensor.name for tensor in quantized.graph.initializer}
    for tensor in exact.graph.initializer:
        if tensor.name in unchanged:
            continue
        expected = numpy_helper.to_array(tensor)
        largest = max(np.abs(expected).max(), 1e-9)
        for actual in _effective_weights(tensor, exact.graph, quantized):
            error = np.abs(actual - expected).max() / largest
            if not error <= TOLERANCE:  # also true for NaN
                raise AsrlabError(f"{tensor.name}: is off by {error:.2g} of its largest weight")


def _effective_weights(
    weight: TensorProto, exact: GraphProto, quantized: ModelProto
) -> Iterator[Array]:
    """Yield the float values that `quantized` in effect uses for a weight of the `exact` graph.

    A weight that is only stored as integers is read where it becomes float again. One that is
    multiplied in integers is recovered from each product, by giving it a diagonal matrix as input.
    """
    if any(weight.name in node.output for node in quantized.graph.node):
        yield _run_subgraph(quantized, weight.name, {})
        return
    levels = np.resize(_INPUT_LEVELS, weight.dims[0])
    for node in exact.node:
        if weight.name in node.input:
            product = _run_subgraph(quantized, node.output[0], {node.input[0]: np.diag(levels)})
            yield product / levels[:, np.newaxis]


def _run_subgraph(model: ModelProto, output: str, inputs: dict[str, Array]) -> Array:
    """Compute a graph's value `output` from its values `inputs`, with only the nodes between."""
    nodes = needed_nodes(model.graph.node, [output], given=inputs)
    needed = names_read(nodes)
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    (result,) = open_session(part.SerializeToString()).run(None, inputs)
    return np.asarray(result)
