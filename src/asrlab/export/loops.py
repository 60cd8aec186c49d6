"""Exporting `nn.tracing.loop_over` as ONNX's Scan operator, so a loop has no fixed length."""

from collections.abc import Sequence

import torch
from onnx import GraphProto, helper

from asrlab.export.builder import Dims, GraphBuilder, Value
from asrlab.export.nodes import needed_nodes
from asrlab.export.tensors import TracedTensors
from asrlab.nn.tracing import Step, Tensors


def trace_loop(
    tensors: TracedTensors, step: Step, state: Tensors, inputs: Tensors, dim: int
) -> tuple[Tensors, torch.Tensor]:
    """Stand in for `loop_over` during a trace: record one call of `step` as the body of a Scan.

    Returns the state and the stacked outputs. They have the right shapes but not the right values.
    """
    graph = tensors.graph
    examples = [x.clone() for x in (*state, *(x.select(dim, 0) for x in inputs))]
    example_values = [tensors.value(x) for x in examples]
    body_inputs = [graph.new_value("step", x.dtype, x.dims) for x in example_values]
    with graph.loop_body():
        entered = tuple(map(tensors.bind, examples, body_inputs))
        next_state, output = step(entered[: len(state)], entered[len(state) :])
        results = [tensors.value(x) for x in (*next_state, output)]
        body = _close_body(graph, body_inputs, results)

    steps = tensors.value(inputs[0]).dims[dim]
    # A size that the body computed has no name outside it.
    sizes = [size if isinstance(size, int) else None for size in results[-1].dims]
    declared: list[tuple[torch.dtype, Dims]] = [
        (x.dtype, x.dims) for x in body_inputs[: len(state)]
    ]
    declared.append((output.dtype, [*sizes[:dim], steps, *sizes[dim:]]))
    *last_state, stacked = graph.node_with_outputs(
        "Scan",
        [tensors.value(x) for x in (*state, *inputs)],
        declared,
        body=body,
        num_scan_inputs=len(inputs),
        scan_input_axes=[dim] * len(inputs),
        scan_output_axes=[dim],
    )
    with tensors.untraced():
        example_state = [x.clone() for x in next_state]
        example_outputs = torch.stack([output] * inputs[0].shape[dim], dim)
    return tuple(map(tensors.bind, example_state, last_state)), tensors.bind(
        example_outputs, stacked
    )


def _close_body(
    graph: GraphBuilder, inputs: Sequence[Value], results: Sequence[Value]
) -> GraphProto:
    """Return the nodes of the present loop body as a graph, from `inputs` to `results`."""
    # One value may be both a state and the output, or pass through, and each needs its own name.
    outputs = [graph.new_value("step", x.dtype, x.dims) for x in results]
    nodes = needed_nodes(graph.nodes, [x.name for x in results])
    nodes += [
        helper.make_node("Identity", [old.name], [new.name])
        for old, new in zip(results, outputs, strict=True)
    ]
    return helper.make_graph(
        nodes,
        "step",
        [x.declare() for x in inputs],
        [x.declare() for x in outputs],
        value_info=graph.describe(nodes),
    )
