"""ONNX nodes for `nn.LSTM` and `nn.GRU`: one node for each layer, with both its directions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asrlab.core.errors import AsrlabError
from asrlab.export.tensors import TracedTensors

# For each of ONNX's gates, its place among torch's.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}
_ATTRIBUTES = {"LSTM": {}, "GRU": {"linear_before_reset": 1}}


def lstm(
    tensors: TracedTensors, x: Tensor, state: Sequence[Tensor], *options: Any
) -> tuple[Tensor, ...]:
    """Return the outputs at each step, and the last hidden and cell state."""
    with tensors.untraced():
        examples = torch.lstm(x, tuple(state), *options)
    return _record(tensors, "LSTM", x, state, options, examples)


def gru(tensors: TracedTensors, x: Tensor, state: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """Return the outputs at each step, and the last state."""
    with tensors.untraced():
        examples = torch.gru(x, state, *options)
    return _record(tensors, "GRU", x, [state], options, examples)


def _record(
    tensors: TracedTensors,
    op: str,
    x: Tensor,
    states: Sequence[Tensor],
    options: Sequence[Any],
    examples: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    """Add the nodes, and return the `examples` of torch's results, standing for their outputs."""
    parameters, has_biases, layer_count, _dropout, _is_training, both_ways, batch_first = options
    directions = 2 if both_ways else 1
    per_direction = 4 if has_biases else 2
    per_layer = directions * per_direction
    if len(parameters) != layer_count * per_layer:
        raise AsrlabError("an LSTM with `proj_size` has no ONNX form")
    steps = x.transpose(0, 1) if batch_first else x
    last_states = []  # by layer
    for layer in range(layer_count):
        own = parameters[layer * per_layer : (layer + 1) * per_layer]
        weights = [_stack_directions(op, own[kind::per_direction]) for kind in range(per_direction)]
        first_states = [state.narrow(0, layer * directions, directions) for state in states]
        by_direction, *layer_states = _record_layer(tensors, op, steps, weights, first_states)
        steps = by_direction.transpose(1, 2).flatten(2)
        last_states.append(layer_states)
    outputs = steps.transpose(0, 1) if batch_first else steps
    results = [outputs, *(torch.cat(by_layer) for by_layer in zip(*last_states, strict=True))]
    return tuple(map(tensors.bind, examples, map(tensors.value, results)))


def _stack_directions(op: str, parameters: Sequence[Tensor]) -> Tensor:
    """Return a parameter of each direction as (directions, ...), with its gates in ONNX's order."""
    order = _GATE_ORDERS[op]
    reordered = [torch.cat([each.chunk(len(order))[gate] for gate in order]) for each in parameters]
    return torch.stack(reordered)


def _record_layer(
    tensors: TracedTensors, op: str, x: Tensor, weights: Sequence[Tensor], states: Sequence[Tensor]
) -> list[Tensor]:
    """Add the node of one layer, which reads (time, batch, features).

    Returns its outputs (time, directions, batch, width) and its last states. They have the right
    shapes but not the right values.
    """
    input_weight, state_weight, *biases = weights
    directions, _, width = state_weight.shape
    operands = [tensors.value(each) for each in (x, input_weight, state_weight)]
    bias = tensors.value(torch.cat(biases, dim=1)) if biases else None
    time, batch, _ = tensors.value(x).dims
    state_dims = [directions, batch, width]
    values = tensors.graph.node_with_outputs(
        op,
        [*operands, bias, None, *map(tensors.value, states)],
        [(x.dtype, [time, *state_dims])] + [(x.dtype, state_dims)] * len(states),
        hidden_size=width,
        direction="bidirectional" if directions == 2 else "forward",
        **_ATTRIBUTES[op],
    )
    with tensors.untraced():
        examples = [x.new_zeros(len(x), *states[0].shape), *map(torch.zeros_like, states)]
    return list(map(tensors.bind, examples, values))
