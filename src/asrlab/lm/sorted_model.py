"""A back-off model as estimation leaves it: each order sorted, and linked to the order below.

An n-gram takes 20 bytes at any order. Its words are only spelt out in blocks, for writing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.lm.arpa import NGRAMS_PER_BLOCK, Arpa, Ngrams

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]


class SortedNgrams(NamedTuple):
    """The distinct n-grams of one order, sorted by their word ids from the left.

    A 1-gram's index is its word id, and its context and suffix are 0.
    """

    context: Ints  # (n-grams,): index, in the order below, of the n-gram less its last word
    word: Ints  # (n-grams,): its last word
    suffix: Ints  # (n-grams,): index, in the order below, of the n-gram less its first word


class Scores(NamedTuple):
    """The base-10 scores of one order's n-grams, rounded as in an ARPA file."""

    log_probs: Floats  # (n-grams,): of the last word, given the others
    backoffs: Floats  # (n-grams,): the log back-off weight of the n-gram as a context


@dataclass(frozen=True)
class SortedModel:
    """A back-off model in which the context and the suffix of every n-gram are listed too."""

    words: list[str]  # by id
    orders: list[SortedNgrams]  # 1-grams first
    scores: list[Scores]  # of each order

    @property
    def counts(self) -> list[int]:
        """The number of n-grams of each order."""
        return [len(ngrams.word) for ngrams in self.orders]

    def blocks(self, order: int) -> Iterator[Ngrams]:
        """Yield the n-grams of `order`, from 1, a block at a time."""
        for start in range(0, self.counts[order - 1], NGRAMS_PER_BLOCK):
            yield self._spell_out(order, slice(start, start + NGRAMS_PER_BLOCK))

    def to_arpa(self) -> Arpa:
        """Return the whole model with its n-grams spelt out, which takes more memory."""
        orders = range(1, len(self.orders) + 1)
        return Arpa(self.words, [self._spell_out(order, slice(None)) for order in orders])

    def _spell_out(self, order: int, block: slice) -> Ngrams:
        """Return some n-grams of `order`, with their words found by following their contexts."""
        ngrams = self.orders[order - 1]
        contexts = ngrams.context[block]
        words = np.empty((len(contexts), order), np.int32)
        words[:, -1] = ngrams.word[block]
        for position in reversed(range(order - 1)):
            words[:, position] = self.orders[position].word.take(contexts)
            contexts = self.orders[position].context.take(contexts)
        scores = self.scores[order - 1]
        return Ngrams(words, scores.log_probs[block], scores.backoffs[block])
