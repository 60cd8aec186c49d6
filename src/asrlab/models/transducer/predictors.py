"""The transducer's prediction networks.

Each takes embedded tokens (batch, n, embedding) and the state after the earlier tokens, which is
None at the start of a text. It returns outputs (batch, n, predictor_width) and the new state.
"""

import torch
from torch import Tensor, nn

from asrlab.models.transducer.config import Config


class LstmPredictor(nn.Module):
    """One LSTM layer. Its state is (batch, 2, width): the hidden and the cell vector."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.embedding, config.predictor_width, batch_first=True)

    def forward(self, embedded: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden_and_cell = None  # as the LSTM wants them: two tensors (1, batch, width)
        if state is not None:
            hidden_and_cell = state.transpose(0, 1).contiguous().split(1)
        with torch.autocast(embedded.device.type, enabled=False):  # many CPUs lack a 16-bit LSTM
            outputs, hidden_and_cell = self.lstm(embedded, hidden_and_cell)
        return outputs, torch.cat(hidden_and_cell).transpose(0, 1)


class StatelessPredictor(nn.Module):
    """A linear layer and a ReLU over the last `context` tokens; there is no recurrence.

    Its state is (batch, context - 1, embedding): the latest tokens, which the next one needs.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.context = config.context
        self.mix = nn.Linear(config.context * config.embedding, config.predictor_width)

    def forward(self, embedded: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = embedded.new_zeros(len(embedded), self.context - 1, embedded.shape[2])
        history = torch.cat([state, embedded], dim=1)
        windows = history.unfold(1, self.context, 1).flatten(2)  # (batch, n, embedding x context)
        return self.mix(windows).relu(), history[:, embedded.shape[1] :]


PREDICTORS = {"lstm": LstmPredictor, "stateless": StatelessPredictor}
