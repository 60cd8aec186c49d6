"""ONNX nodes for `nn.LSTM` and `nn.GRU`, with one layer, one direction and `batch_first`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asrlab.export.tensors import TracedTensors

# For each of ONNX's gates, its place among torch's.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


def lstm(
    tensors: TracedTensors, x: Tensor, state: Sequence[Tensor], *options: Any
) -> tuple[Tensor, ...]:
    """Return the outputs (batch, time, width), and the last hidden and cell state."""
    with tensors.untraced():
        examples = torch.lstm(x, tuple(state), *options)
    return _record(tensors, "LSTM", x, state, options[0], examples)


def gru(tensors: TracedTensors, x: Tensor, state: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """Return the outputs (batch, time, width), and the last state."""
    with tensors.untraced():
        examples = torch.gru(x, state, *options)
    return _record(tensors, "GRU", x, [state], options[0], examples, linear_before_reset=1)


def _record(
    tensors: TracedTensors,
    op: str,
    x: Tensor,
    states: Sequence[Tensor],
    parameters: Sequence[Tensor],
    examples: Sequence[Tensor],
    **attributes: int,
) -> tuple[Tensor, ...]:
    """Add the node `op`, and return the `examples` of torch's results, standing for its outputs."""
    order = _GATE_ORDERS[op]
    input_weight, state_weight, input_bias, state_bias = (
        torch.cat([parameter.chunk(len(order))[gate] for gate in order]).unsqueeze(0)
        for parameter in parameters
    )
    biases = torch.cat([input_bias, state_bias], dim=1)
    operands = [
        tensors.value(each) for each in (x.transpose(0, 1), input_weight, state_weight, biases)
    ]
    time, batch, _ = operands[0].dims
    width = state_weight.shape[2]
    graph = tensors.graph
    by_time, *last_states = graph.node_with_outputs(
        op,
        [*operands, None, *map(tensors.value, states)],
        [(x.dtype, [time, 1, batch, width])] + [(x.dtype, [1, batch, width])] * len(states),
        hidden_size=width,
        **attributes,
    )
    outputs = graph.node("Transpose", graph.node("Squeeze", by_time, [1]), perm=[1, 0, 2])
    return tuple(map(tensors.bind, examples, [outputs, *last_states]))
