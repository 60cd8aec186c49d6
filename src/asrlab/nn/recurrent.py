"""DeepSpeech2's recurrent layer.

PyTorch's fused layers offer neither batch norm on the input projection nor clipped ReLUs, so the
recurrence is a loop here, with both directions taking their step together.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.config import Cell
from asrlab.nn.layers import MaskedBatchNorm
from asrlab.nn.linear import Linear
from asrlab.nn.masks import reverse_each, valid_mask
from asrlab.nn.tracing import Tensors, loop_over

# A cell's pre-activations are this many blocks of `width` channels: its gates, then its candidate
# state. The GRU's gates are update and reset, and the LSTM's are forget, input and output.
_BLOCKS = {"rnn": 1, "gru": 3, "lstm": 4}
_RELU_CEILING = 24.0


def clipped_relu(x: Tensor) -> Tensor:
    """Return DeepSpeech2's activation, min(max(x, 0), 24)."""
    return F.hardtanh(x, 0.0, _RELU_CEILING)


class RecurrentLayer(nn.Module):
    """One RNN, GRU or LSTM layer of `width` units in each direction.

    The plain `rnn` shares its input projection between directions. Its activation, and that of the
    GRU's candidate state, is a clipped ReLU.
    """

    compiles = False  # torch.compile would unroll the loop anew for each length

    def __init__(self, cell: Cell, inputs: int, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.cell = cell
        self.width = width
        directions = 2 if bidirectional else 1
        channels = _BLOCKS[cell] * width  # of one direction's pre-activations
        projected = channels if cell == "rnn" else channels * directions
        self.project = Linear(inputs, projected, bias=False)
        self.norm = MaskedBatchNorm(projected)
        self.recurrent = nn.ModuleList(
            Linear(width, channels, bias=False) for _ in range(directions)
        )
        if cell == "lstm":  # a forget-gate bias of 1 makes the untrained cell keep its state
            biases = self.norm.bias.data.view(directions, _BLOCKS[cell], width)
            biases[:, 0] = 1.0

    def forward(self, x: Tensor, lengths: Tensor, cache: Cache | None = None) -> Tensor:
        """Map (batch, time, inputs) to (batch, time, directions x width).

        `lengths` is (batch,), in frames, and outputs past a length are not zeroed. A layer with one
        direction can stream; `cache` then carries its state between chunks.
        """
        projected = self.norm(self.project(x), valid_mask(lengths, x.shape[1]))
        if len(self.recurrent) == 1:  # one direction
            return self._recur(projected.unsqueeze(0), cache)[0]
        if self.cell == "rnn":
            forward_inputs = backward_inputs = projected
        else:
            forward_inputs, backward_inputs = projected.chunk(2, dim=2)
        inputs = torch.stack([forward_inputs, reverse_each(backward_inputs, lengths)])
        forward_outputs, backward_outputs = self._recur(inputs)
        return torch.cat([forward_outputs, reverse_each(backward_outputs, lengths)], dim=2)

    def _recur(self, inputs: Tensor, cache: Cache | None = None) -> Tensor:
        """Run the recurrence over projected inputs, (directions, batch, time, blocks x width).

        Returns the hidden states, (directions, batch, time, width).
        """
        weights = torch.stack([weight.T for weight in self.recurrent.parameters()])
        gate_weights, candidate_weights = weights.tensor_split([-self.width], dim=2)

        def step(state: Tensors, frame: Tensors) -> tuple[Tensors, Tensor]:
            """Advance by one frame. `a.baddbmm(h, w)` is a + h @ w, in each direction."""
            hidden, cell_state = state  # only the LSTM uses its cell state
            gate_inputs = frame[0]  # the plain RNN has no gates, and does not read this
            candidate_inputs = frame[-1]
            if self.cell == "rnn":
                hidden = clipped_relu(candidate_inputs.baddbmm(hidden, candidate_weights))
            elif self.cell == "gru":
                gates = gate_inputs.baddbmm(hidden, gate_weights).sigmoid()
                update_gate, reset_gate = gates.chunk(2, dim=2)
                candidate = candidate_inputs.baddbmm(reset_gate * hidden, candidate_weights)
                candidate = clipped_relu(candidate)
                hidden = hidden.lerp(candidate.to(hidden.dtype), update_gate.to(hidden.dtype))
            else:
                gates = gate_inputs.baddbmm(hidden, gate_weights).sigmoid()
                forget_gate, input_gate, output_gate = gates.chunk(3, dim=2)
                candidate = candidate_inputs.baddbmm(hidden, candidate_weights).tanh()
                cell_state = (forget_gate * cell_state).addcmul(input_gate, candidate)
                hidden = output_gate * cell_state.tanh()
            return (hidden, cell_state), hidden

        # The hidden and the cell state together, as (directions, 2, batch, width).
        initial = inputs.new_zeros(inputs.shape[0], 2, inputs.shape[1], self.width)
        if cache is not None:
            initial = cache.get(self, initial)
        sequences: Tensors = (inputs,)
        if self.cell != "rnn":
            sequences = inputs.tensor_split([-self.width], dim=3)  # gates, candidate
        final, outputs = loop_over(step, (initial[:, 0], initial[:, 1]), sequences, 2)
        if cache is not None:
            cache.put(self, torch.stack(final, dim=1))
        return outputs
