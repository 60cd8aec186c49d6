"""CTC-CRF as the loss of one of a model's CTC heads."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asrlab.nn.devices import send
from asrlab.nn.losses.crf import ctc_crf_loss, viterbi_path
from asrlab.nn.losses.crf_graph import DenominatorGraph
from asrlab.nn.losses.ctc import Tokens


class CtcCrf:
    """The loss and the best path of `head` under an n-gram. It has no weights, and is not stored.

    The training loop gives one to a model as `ctc_crf`, from the step at which the loss starts.
    """

    def __init__(
        self,
        head: str,
        ngram: NDArray[np.float64],
        order: int,
        blank_id: int,
        ctc_weight: float,
        device: torch.device,
    ) -> None:
        self.head = head
        self._ctc_weight = ctc_weight
        self._host_graph = DenominatorGraph.from_ngram(ngram, order, blank_id, torch.device("cpu"))
        self._graph = self._host_graph
        if device.type != "cpu":
            self._graph = DenominatorGraph.from_ngram(ngram, order, blank_id, device)

    def loss(self, log_probs: Tensor, lengths: Tensor, targets: Tokens) -> Tensor:
        """Return the loss per clip of `log_probs` (batch, time, units), with its share of CTC."""
        return ctc_crf_loss(log_probs, lengths, targets, self._graph, self._ctc_weight)

    def best_path(self, log_probs: Tensor, lengths: Tensor) -> Tensor:
        """Return the unit (batch, time) at each frame of the Viterbi path with the n-gram."""
        path = viterbi_path(log_probs, lengths, self._host_graph)
        return send(path, log_probs.device)
