"""`scan` as ONNX's Scan. One step is traced between two marks, and then moved into a loop."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from onnx import GraphProto, NodeProto, ValueInfoProto, helper
from torch import Tensor

from asrlab.nn.tracing import Step, Tensors

DOMAIN = "asrlab"


class _Mark(torch.autograd.Function):
    """Gives back its `examples`, but in the graph as the results of a node on the other tensors."""

    @staticmethod
    def forward(context: Any, kind: str, states: int, dim: int, *tensors: Tensor) -> Tensors:
        return tuple(example.clone() for example in tensors[len(tensors) // 2 :])

    @staticmethod
    def symbolic(graph: Any, kind: str, states: int, dim: int, *tensors: Any) -> Any:
        count = len(tensors) // 2
        results = graph.op(
            f"{DOMAIN}::{kind}", *tensors[:count], states_i=states, dim_i=dim, outputs=count
        )
        for result, example in zip(
            results if count > 1 else [results], tensors[count:], strict=True
        ):
            result.setType(example.type())
        return results


def trace_scan(step: Step, state: Tensors, inputs: Tensors, dim: int) -> tuple[Tensors, Tensor]:
    states, slices = len(state), [x.select(dim, 0) for x in inputs]
    inner = _Mark.apply("Enter", states, dim, *state, *inputs, *state, *slices)
    last, output = step(inner[:states], inner[states:])
    sizes = (*output.shape[:dim], inputs[0].shape[dim], *output.shape[dim:])
    stacked = output.unsqueeze(dim).expand(sizes)
    outer = _Mark.apply("Leave", states, dim, *last, output, *last, stacked)
    return outer[:states], outer[states]


def close_loops(graph: GraphProto) -> None:
    """What depends on an Enter mark, up to the Leave mark, becomes the body of a Scan."""
    outer: list[NodeProto] = []
    body: list[NodeProto] = []
    entered: dict[str, NodeProto] = {}  # for each value inside a loop, that loop's mark
    for node in graph.node:
        enter = next((entered[name] for name in node.input if name in entered), None)
        if node.domain == DOMAIN and node.op_type == "Enter":
            entered |= dict.fromkeys(node.output, node)
        elif enter is None:
            outer.append(node)
        elif node.domain == DOMAIN:
            outer.append(_loop(enter, body, node))
            body, entered = [], {}
        else:
            body.append(node)
            entered |= dict.fromkeys(node.output, enter)
    replace_nodes(graph, outer)


def replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    copies = copy.deepcopy(nodes)  # some are the graph's own
    del graph.node[:]
    graph.node.extend(copies)


def _loop(enter: NodeProto, nodes: list[NodeProto], leave: NodeProto) -> NodeProto:
    settings = {attribute.name: attribute.i for attribute in enter.attribute}
    scanned = len(enter.input) - settings["states"]
    # One value may be both a state and the output, or pass through, and each needs its own name.
    results = [f"{name}_step" for name in leave.output]
    pairs = zip(leave.input, results, strict=True)
    copies = [helper.make_node("Identity", [old], [new]) for old, new in pairs]
    body = helper.make_graph([*nodes, *copies], "step", _untyped(enter.output), _untyped(results))
    return helper.make_node(
        "Scan",
        enter.input,
        leave.output,
        body=body,
        num_scan_inputs=scanned,
        scan_input_axes=[settings["dim"]] * scanned,
        scan_output_axes=[settings["dim"]],
    )


def _untyped(names: Iterable[str]) -> list[ValueInfoProto]:
    return [helper.make_empty_tensor_value_info(name) for name in names]
