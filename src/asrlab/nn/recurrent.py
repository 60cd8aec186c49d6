"""DeepSpeech2's recurrent layer.

PyTorch's own layers offer neither batch norm on the input projection nor clipped ReLUs. The cells
are defined here, as a loop over frames in which both directions take their step together. That loop
runs in fp32 on a CPU, and is what an export holds. On a GPU or under autocast, `clipped_cells.py`
and `fused_cells.py` compute the same with fewer operations.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.clipped_cells import RELU_CEILING, run_clipped_cell
from asrlab.nn.config import Cell
from asrlab.nn.fused_cells import StandardGruLayer, run_lstm
from asrlab.nn.layers import MaskedBatchNorm
from asrlab.nn.linear import Linear
from asrlab.nn.masks import reverse_each, valid_mask
from asrlab.nn.tracing import Tensors, loop_over

# A cell's pre-activations are this many blocks of `width` channels: its gates, then its candidate
# state. The GRU's gates are update and reset, and the LSTM's are forget, input and output.
_BLOCKS = {"rnn": 1, "gru": 3, "lstm": 4}


def clipped_relu(x: Tensor) -> Tensor:
    """Return DeepSpeech2's activation, min(max(x, 0), 24)."""
    return F.hardtanh(x, 0.0, RELU_CEILING)


def build_recurrent_layer(cell: Cell, inputs: int, width: int, bidirectional: bool) -> nn.Module:
    """Return a layer that maps (batch, time, inputs) to (batch, time, directions x width)."""
    if cell == "standard_gru":
        return StandardGruLayer(inputs, width, bidirectional)
    return RecurrentLayer(cell, inputs, width, bidirectional)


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
        # The hidden and the cell state together, as (directions, 2, batch, width).
        initial = inputs.new_zeros(inputs.shape[0], 2, inputs.shape[1], self.width)
        if cache is not None:
            initial = cache.get(self, initial)
        state = (initial[:, 0], initial[:, 1])
        if inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
            final, outputs = self._loop(inputs, state)
        elif self.cell == "lstm":
            final, outputs = self._fused_lstm(inputs, state)
        else:
            outputs = run_clipped_cell(inputs, self._stacked_weights(), state[0])
            final = (outputs[:, :, -1], state[1])
        if cache is not None:
            cache.put(self, torch.stack(final, dim=1))
        return outputs

    def _stacked_weights(self) -> Tensor:
        """Return the recurrent weights as (directions, width, blocks x width)."""
        return torch.stack([weight.T for weight in self.recurrent.parameters()])

    def _loop(self, inputs: Tensor, state: Tensors) -> tuple[Tensors, Tensor]:
        """Do `_recur` frame by frame. Returns the last hidden and cell state, and the outputs."""
        weights = self._stacked_weights()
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
                hidden = hidden.lerp(candidate, update_gate)
            else:
                gates = gate_inputs.baddbmm(hidden, gate_weights).sigmoid()
                forget_gate, input_gate, output_gate = gates.chunk(3, dim=2)
                candidate = candidate_inputs.baddbmm(hidden, candidate_weights).tanh()
                cell_state = (forget_gate * cell_state).addcmul(input_gate, candidate)
                hidden = output_gate * cell_state.tanh()
            return (hidden, cell_state), hidden

        sequences: Tensors = (inputs,)
        if self.cell != "rnn":
            sequences = inputs.tensor_split([-self.width], dim=3)  # gates, candidate
        return loop_over(step, state, sequences, 2)

    def _fused_lstm(self, inputs: Tensor, state: Tensors) -> tuple[Tensors, Tensor]:
        """Do what `_loop` does for an LSTM, with one call for each direction."""
        directions = zip(inputs.unbind(), self.recurrent.parameters(), *state, strict=True)
        results = [run_lstm(*direction) for direction in directions]
        outputs, hidden, cell_state = (torch.stack(each) for each in zip(*results, strict=True))
        return (hidden, cell_state), outputs
