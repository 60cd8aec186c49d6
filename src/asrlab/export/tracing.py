"""Tracing a function of tensors into an ONNX graph.

`Recorder` translates the torch calls of one example run. PyTorch's own exporters are not used. The
TorchScript one is deprecated. The one built on `torch.export` takes 15 to 30 times as long for our
models, since it reasons about each size with symbols, where a trace only records how to compute it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from onnx import ModelProto, helper, numpy_helper
from torch import Tensor, nn

from asrlab.export.builder import OPSET, GraphBuilder, Value
from asrlab.export.nodes import names_read, needed_nodes
from asrlab.export.recorder import Recorder
from asrlab.export.tensors import TracedTensors
from asrlab.nn.tracing import tracing

# Names for the first axes of a tensor, whose sizes then vary. An axis with None, and any after
# these, keeps the size that it has in the example.
Axes = tuple[str | None, ...]
Outputs = dict[str, Tensor]  # by name, in the graph's order


class Input(NamedTuple):
    """One input of a graph: the tensor to trace with, and the axes that vary."""

    example: Tensor
    axes: Axes = ()


@dataclass(frozen=True)
class Graph:
    """A function to be traced, with the names and shapes of its inputs and outputs."""

    run: Callable[..., Outputs]  # takes the inputs by name
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Axes]  # may also list outputs that `run` does not give for this model


@torch.no_grad()
def trace(graph: Graph, weights: nn.Module) -> ModelProto:
    """Return `graph` as an ONNX model. `weights` holds every parameter that its function uses.

    The model's initializers are the weights. Other constants are nodes.
    """
    builder = GraphBuilder()
    tensors = TracedTensors(builder, weights)
    inputs = [_declare(name, *given) for name, given in graph.inputs.items()]
    examples = {x.name: tensors.bind(graph.inputs[x.name].example.clone(), x) for x in inputs}
    with tracing(), Recorder(tensors):
        results = graph.run(**examples)
    for name, result in results.items():
        builder.nodes.append(helper.make_node("Identity", [tensors.value(result).name], [name]))
    outputs = [_declare(name, result, graph.outputs[name]) for name, result in results.items()]
    nodes = needed_nodes(builder.nodes, results)
    onnx_graph = helper.make_graph(
        nodes,
        "asrlab",
        [x.declare() for x in inputs],
        [x.declare() for x in outputs],
        value_info=builder.describe(nodes),
    )
    model = helper.make_model_gen_version(
        onnx_graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="asrlab"
    )
    used = names_read(nodes)
    for weight, value in tensors.weights.values():
        if value.name in used:
            model.graph.initializer.append(
                numpy_helper.from_array(weight.detach().numpy(), value.name)
            )
    return model


def _declare(name: str, example: Tensor, axes: Axes) -> Value:
    """Describe an input or output that has the type and shape of `example`, but for `axes`."""
    varying = {number: axis for number, axis in enumerate(axes) if axis}
    dims = [varying.get(number, size) for number, size in enumerate(example.shape)]
    return Value(name, example.dtype, tuple(dims))
