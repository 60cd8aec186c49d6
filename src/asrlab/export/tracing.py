"""From a function of tensors to an ONNX graph.

The exporter is the one that traces. Unlike `torch.export`, it makes no case of sizes 0 and 1, which
short clips and streams are full of, and it takes seconds.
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

from asrlab.export.loops import DOMAIN, close_loops
from asrlab.export.operators import Portable

OPSET = 17


class Input(NamedTuple):
    example: Tensor
    axes: tuple[str | None, ...] = ()  # the names of its first axes; the others have fixed sizes


@dataclass(frozen=True)
class Graph:
    run: Callable[..., Mapping[str, Tensor]]  # takes the inputs by name
    inputs: Mapping[str, Input]
    outputs: Mapping[str, tuple[str | None, ...]]  # the axes of all that `run` may give


class _Call(nn.Module):
    def __init__(self, graph: Graph, weights: nn.Module) -> None:
        super().__init__()
        self.graph, self.weights = graph, weights

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with Portable():
            results = self.graph.run(**dict(zip(self.graph.inputs, inputs, strict=True)))
        return tuple(result.clone() for result in results.values())


@torch.no_grad()
def trace(graph: Graph, weights: nn.Module) -> ModelProto:
    """`weights` holds all that the graph's function uses."""
    examples = {name: given.example for name, given in graph.inputs.items()}
    results = graph.run(**examples)
    with tempfile.TemporaryDirectory(prefix="asrlab-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what a trace may get wrong, which parity finds out
        path = Path(folder, "graph.onnx")  # over 2 GB, the weights go to files beside it
        torch.onnx.export(
            _Call(graph, weights).eval(),
            tuple(examples.values()),
            str(path),
            input_names=list(examples),
            output_names=list(results),
            dynamic_axes={
                name: {axis: size for axis, size in enumerate(given.axes) if size}
                for name, given in graph.inputs.items()
            },
            opset_version=OPSET,
            dynamo=False,
        )
        model = onnx.load(path)
    close_loops(model.graph)
    for entry in [entry for entry in model.opset_import if entry.domain == DOMAIN]:
        model.opset_import.remove(entry)
    # The exporter leaves out inputs that this model ignores, and guesses at the outputs' sizes.
    del model.graph.input[:], model.graph.output[:], model.graph.value_info[:]
    model.graph.input.extend(_declare(name, *given) for name, given in graph.inputs.items())
    model.graph.output.extend(_declare(name, x, graph.outputs[name]) for name, x in results.items())
    return model


def _declare(name: str, example: Tensor, axes: tuple[str | None, ...]) -> ValueInfoProto:
    named = dict(enumerate(axes))
    shape = [named.get(axis) or size for axis, size in enumerate(example.shape)]
    kind = helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
    return helper.make_tensor_value_info(name, kind, shape)
