"""Tracing a function of tensors into an ONNX graph.

This uses PyTorch's TorchScript exporter, which records the operations of one example call. Unlike
`torch.export`, it needs no special case for sizes 0 and 1, which short clips and streams are full
of, and it takes seconds.
"""

import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from onnx import ModelProto, ValueInfoProto, helper
from torch import Tensor, nn

from asrlab.export.loops import MARKER_DOMAIN, close_loops
from asrlab.export.operators import PortableOperators

OPSET = 17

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


class _GraphModule(nn.Module):
    """A `Graph` as the exporter wants it: a module that owns the weights, with positional I/O."""

    def __init__(self, graph: Graph, weights: nn.Module) -> None:
        super().__init__()
        self.graph = graph
        self.weights = weights

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named_inputs = dict(zip(self.graph.inputs, inputs, strict=True))
        with PortableOperators():
            outputs = self.graph.run(**named_inputs)
        # An output that is also an input or another output needs a copy, to have its own name.
        return tuple(output.clone() for output in outputs.values())


@torch.no_grad()
def trace(graph: Graph, weights: nn.Module) -> ModelProto:
    """Return `graph` as an ONNX model. `weights` holds every parameter that its function uses."""
    examples = {name: given.example for name, given in graph.inputs.items()}
    outputs = graph.run(**examples)
    dynamic_axes = {name: _varying_axes(given.axes) for name, given in graph.inputs.items()}
    with tempfile.TemporaryDirectory(prefix="asrlab-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what a trace may get wrong; the parity check tests it
        path = Path(folder, "graph.onnx")  # over 2 GB, the weights go to files beside it
        torch.onnx.export(
            _GraphModule(graph, weights).eval(),
            tuple(examples.values()),
            str(path),
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_axes=dynamic_axes,
            opset_version=OPSET,
            dynamo=False,
        )
        model = onnx.load(path)
    close_loops(model.graph)
    for entry in list(model.opset_import):
        if entry.domain == MARKER_DOMAIN:
            model.opset_import.remove(entry)
    # The exporter leaves out inputs that this model ignores, and guesses at the outputs' sizes.
    del model.graph.input[:], model.graph.output[:], model.graph.value_info[:]
    for name, given in graph.inputs.items():
        model.graph.input.append(_declare(name, given.example, given.axes))
    for name, example in outputs.items():
        model.graph.output.append(_declare(name, example, graph.outputs[name]))
    return model


def _varying_axes(axes: Axes) -> dict[int, str]:
    """Return the names of the axes whose sizes vary, by the axis's number."""
    return {number: name for number, name in enumerate(axes) if name}


def _declare(name: str, example: Tensor, axes: Axes) -> ValueInfoProto:
    """Describe an input or output that has the type and shape of `example`, but for `axes`."""
    varying = _varying_axes(axes)
    shape = [varying.get(number, size) for number, size in enumerate(example.shape)]
    element_type = helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
    return helper.make_tensor_value_info(name, element_type, shape)
