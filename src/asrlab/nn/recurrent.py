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

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def clipped_relu(x: Tensor) -> Tensor:
    return F.hardtanh(x, 0.0, 24.0)


class RecurrentLayer(nn.Module):
    """(batch, time, inputs) to (batch, time, directions x width).

    The plain `rnn` shares its input projection between directions. The GRU's candidate is a
    clipped ReLU.
    """

    compiles = False  # its loop would be unrolled anew for each length

    def __init__(self, cell: Cell, inputs: int, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.cell = cell
        self.width = width
        directions = 2 if bidirectional else 1
        gates = _GATES[cell] * width
        projected = gates if cell == "rnn" else gates * directions
        self.project = Linear(inputs, projected, bias=False)
        self.norm = MaskedBatchNorm(projected)
        self.recurrent = nn.ModuleList(Linear(width, gates, bias=False) for _ in range(directions))
        if cell == "lstm":  # start by remembering: forget gates are each direction's first quarter
            self.norm.bias.data.view(directions, 4, width)[:, 0] = 1.0

    def forward(self, x: Tensor, lengths: Tensor, cache: Cache | None = None) -> Tensor:
        projected = self.norm(self.project(x), valid_mask(lengths, x.shape[1]))
        if len(self.recurrent) == 1:
            return self._run(projected.unsqueeze(0), cache)[0]
        ahead, back = (projected, projected) if self.cell == "rnn" else projected.chunk(2, dim=2)
        ahead, back = self._run(torch.stack([ahead, reverse_each(back, lengths)]))
        return torch.cat([ahead, reverse_each(back, lengths)], dim=2)

    def _run(self, inputs: Tensor, cache: Cache | None = None) -> Tensor:
        """(directions, batch, time, gates) to (directions, batch, time, width)."""
        weights = torch.stack([weight.T for weight in self.recurrent.parameters()])
        gate_weights, candidate_weights = weights.tensor_split([-self.width], dim=2)

        def step(state: Tensors, now: Tensors) -> tuple[Tensors, Tensor]:
            (hidden, memory), gate, candidate = state, now[0], now[-1]
            if self.cell == "rnn":
                hidden = clipped_relu(candidate.baddbmm(hidden, candidate_weights))
            elif self.cell == "gru":
                update, reset = gate.baddbmm(hidden, gate_weights).sigmoid().chunk(2, dim=2)
                new = clipped_relu(candidate.baddbmm(reset * hidden, candidate_weights))
                hidden = hidden.lerp(new.to(hidden.dtype), update.to(hidden.dtype))
            else:
                forget, write, read = gate.baddbmm(hidden, gate_weights).sigmoid().chunk(3, dim=2)
                new = candidate.baddbmm(hidden, candidate_weights).tanh()
                memory = (forget * memory).addcmul(write, new)
                hidden = read * memory.tanh()
            return (hidden, memory), hidden

        first = inputs.new_zeros(inputs.shape[0], 2, inputs.shape[1], self.width)
        first = cache.get(self, first) if cache else first
        parts = (inputs,) if self.cell == "rnn" else inputs.tensor_split([-self.width], dim=3)
        last, outputs = loop_over(step, (first[:, 0], first[:, 1]), parts, 2)
        if cache:
            cache.put(self, torch.stack(last, dim=1))
        return outputs
