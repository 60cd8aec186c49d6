"""Exporting `nn.tracing.loop_over` as ONNX's Scan operator, so a loop has no fixed length.

A trace would unroll the loop. So `trace_loop` traces a single step between two marker nodes, Enter
and Leave, and `close_loops` then moves the nodes between them into the body of a Scan.
"""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from onnx import GraphProto, NodeProto, ValueInfoProto, helper
from torch import Tensor

from asrlab.nn.tracing import Step, Tensors

MARKER_DOMAIN = "asrlab"  # the ONNX operator domain of the markers, which no finished graph has


class _Marker(torch.autograd.Function):
    """A node named `kind` in the traced graph, which records a loop's state count and axis.

    The first half of `tensors` are the node's inputs. The second half are example values of its
    outputs, which the trace goes on with.
    """

    @staticmethod
    def forward(context: Any, kind: str, states: int, dim: int, *tensors: Tensor) -> Tensors:
        """Return copies of the example outputs."""
        examples = tensors[len(tensors) // 2 :]
        return tuple(example.clone() for example in examples)

    @staticmethod
    def symbolic(graph: Any, kind: str, states: int, dim: int, *tensors: Any) -> Any:
        """Add the node to the ONNX graph. The exporter calls this in place of `forward`."""
        count = len(tensors) // 2
        inputs, examples = tensors[:count], tensors[count:]
        results = graph.op(
            f"{MARKER_DOMAIN}::{kind}", *inputs, states_i=states, dim_i=dim, outputs=count
        )
        outputs = results if count > 1 else [results]  # a single one comes without a tuple
        for output, example in zip(outputs, examples, strict=True):
            output.setType(example.type())
        return results


def trace_loop(step: Step, state: Tensors, inputs: Tensors, dim: int) -> tuple[Tensors, Tensor]:
    """Stand in for `loop_over` during a trace: call `step` once, between the two markers.

    Returns the state and the stacked outputs. They have the right shapes but not the right values.
    """
    states = len(state)
    first_slices = [x.select(dim, 0) for x in inputs]
    entered = _Marker.apply("Enter", states, dim, *state, *inputs, *state, *first_slices)
    next_state, output = step(entered[:states], entered[states:])
    stacked_shape = (*output.shape[:dim], inputs[0].shape[dim], *output.shape[dim:])
    stacked = output.unsqueeze(dim).expand(stacked_shape)
    results = _Marker.apply("Leave", states, dim, *next_state, output, *next_state, stacked)
    return results[:states], results[states]


def close_loops(graph: GraphProto) -> None:
    """Replace each pair of markers, and the nodes between that depend on Enter, with one Scan."""
    outer: list[NodeProto] = []
    body: list[NodeProto] = []
    enter_of: dict[str, NodeProto] = {}  # for each value inside a loop, that loop's Enter marker
    for node in graph.node:
        enter = next((enter_of[name] for name in node.input if name in enter_of), None)
        is_marker = node.domain == MARKER_DOMAIN
        if is_marker and node.op_type == "Enter":
            enter_of |= dict.fromkeys(node.output, node)
        elif enter is None:
            outer.append(node)
        elif is_marker:
            outer.append(_make_scan(enter, body, leave=node))
            body = []
            enter_of = {}
        else:
            body.append(node)
            enter_of |= dict.fromkeys(node.output, enter)
    replace_nodes(graph, outer)


def replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Make `nodes` the nodes of `graph`. They may include some of its present ones."""
    copies = copy.deepcopy(nodes)
    del graph.node[:]
    graph.node.extend(copies)


def _make_scan(enter: NodeProto, nodes: list[NodeProto], leave: NodeProto) -> NodeProto:
    """Return the Scan node that repeats `nodes`, from Enter's inputs to Leave's outputs."""
    attributes = {attribute.name: attribute.i for attribute in enter.attribute}
    scanned_inputs = len(enter.input) - attributes["states"]
    # One value may be both a state and the output, or pass through, and each needs its own name.
    step_outputs = [f"{name}_step" for name in leave.output]
    renames = [
        helper.make_node("Identity", [old], [new])
        for old, new in zip(leave.input, step_outputs, strict=True)
    ]
    body = helper.make_graph(
        [*nodes, *renames], "step", _declare_untyped(enter.output), _declare_untyped(step_outputs)
    )
    return helper.make_node(
        "Scan",
        enter.input,
        leave.output,
        body=body,
        num_scan_inputs=scanned_inputs,
        scan_input_axes=[attributes["dim"]] * scanned_inputs,
        scan_output_axes=[attributes["dim"]],
    )


def _declare_untyped(names: Iterable[str]) -> list[ValueInfoProto]:
    return [helper.make_empty_tensor_value_info(name) for name in names]
