"""CTC-CRF as the loss of one of a model's CTC heads."""

from dataclasses import dataclass

from torch import Tensor

from asrlab.nn.crf_graph import DenominatorGraph
from asrlab.nn.losses.crf import ctc_crf_loss, viterbi_path
from asrlab.nn.losses.ctc import Tokens


@dataclass(frozen=True)
class CtcCrf:
    """The loss and the best path of `head` under an n-gram. It has no weights, and is not stored.

    The training loop gives one to a model as `ctc_crf`, from the step at which the loss starts.
    """

    head: str
    graph: DenominatorGraph
    ctc_weight: float  # of the plain CTC that is added

    def loss(self, log_probs: Tensor, lengths: Tensor, targets: Tokens) -> Tensor:
        """Return the loss per clip of `log_probs` (batch, time, units)."""
        return ctc_crf_loss(log_probs, lengths, targets, self.graph, self.ctc_weight)

    def best_path(self, log_probs: Tensor, lengths: Tensor) -> Tensor:
        """Return the unit (batch, time) at each frame of the Viterbi path with the n-gram."""
        return viterbi_path(log_probs, lengths, self.graph)
