"""The denominator graph of CTC-CRF: CTC's topology composed with an n-gram of the units.

A history is the last `order - 1` tokens, numbered as the digits of a number in base `units`, with
the oldest first. The blank is no token, so its id marks a text's start in a history, and its end
as the next token. A context is a history without its oldest token: the token `c` leads from the
history `(oldest, context)` to `(context, c)`.

Each history has two states. A path is in the token state while it repeats the history's last
token, and in the blank state once it has gone on to blanks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from asrlab.nn.masks import valid_mask

# Floors that keep every product of the recursions within the normal range of float32.
MIN_NGRAM_PROBABILITY = 1e-8
MIN_LOG_PROB = -30.0  # of a unit in a frame


def estimate_ngram(
    texts: Iterable[Sequence[int]], units: int, order: int, blank_id: int
) -> NDArray[np.float64]:
    """Return P(next token | history) as (histories, units), by interpolated Witten-Bell.

    Every token is possible after every history, since splicing makes n-grams that `texts` lack.
    """
    start = [blank_id] * (order - 1)
    counts = np.zeros(units**order)
    place_values = units ** np.arange(order)
    for text in texts:
        ngrams = np.convolve([*start, *text, blank_id], place_values, mode="valid")
        np.add.at(counts, ngrams, 1)

    probabilities = np.full((1, units), 1 / units)
    for length in range(1, order + 1):
        seen = counts.reshape(-1, units ** (length - 1), units).sum(axis=0)
        shorter = np.tile(probabilities, (len(seen) // len(probabilities), 1))
        followers = np.count_nonzero(seen, axis=1, keepdims=True).clip(min=1)
        probabilities = (seen + followers * shorter) / (seen.sum(axis=1, keepdims=True) + followers)
    return probabilities.clip(min=MIN_NGRAM_PROBABILITY)


@dataclass(frozen=True, eq=False)
class DenominatorGraph:
    """The graph's arcs as dense float32 tables of probabilities, on one device."""

    order: int
    blank_id: int
    start: int  # the history before the first token
    log_ngram: Tensor  # (histories, units): log P(next token | history)
    # (histories, units): the arcs that leave both states of a history. Those are for all tokens
    # but the history's last.
    arcs: Tensor
    reversed_arcs: Tensor  # the same as (units, histories)
    repeats: Tensor  # (histories,): the arc for the last token again, from the blank state only
    ends: Tensor  # (histories,): the probability that the text ends

    @classmethod
    def from_ngram(
        cls, ngram: NDArray[np.float64], order: int, blank_id: int, device: torch.device
    ) -> Self:
        """Build the graph of an n-gram (histories, units) whose order is at least 2."""
        history_count, units = ngram.shape
        histories = np.arange(history_count)
        last_tokens = histories % units
        arcs = ngram.astype(np.float32)
        ends = arcs[:, blank_id].copy()
        arcs[:, blank_id] = 0
        repeats = arcs[histories, last_tokens]
        arcs[histories, last_tokens] = 0

        def tensor(table: NDArray[np.generic]) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(table)).to(device)

        return cls(
            order=order,
            blank_id=blank_id,
            start=sum(blank_id * units**place for place in range(order - 1)),
            log_ngram=tensor(np.log(ngram).astype(np.float32)),
            arcs=tensor(arcs),
            reversed_arcs=tensor(arcs.T),
            repeats=tensor(repeats),
            ends=tensor(ends),
        )

    def text_log_probs(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the n-gram's log-probability (batch,) of padded texts (batch, n), with ends."""
        units = self.log_ngram.shape[1]
        size = ids.shape[1]
        ids = ids.masked_fill(~valid_mask(lengths, size), self.blank_id)
        padded = F.pad(ids, (self.order - 1, 1), value=self.blank_id)
        ngrams = padded[:, : size + 1]
        for place in range(1, self.order):
            ngrams = ngrams * units + padded[:, place : place + size + 1]
        scores = self.log_ngram.flatten()[ngrams]
        return (scores * valid_mask(lengths + 1, size + 1)).sum(dim=1)
