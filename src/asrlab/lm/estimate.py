"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in numpy.

    P(word | context) = (count - discount) / total + backoff(context) * P(word | shorter context)

Here `count` is the n-gram's adjusted count, and `total` the sum of those in its context. The
back-off weight is the probability that discounting and pruning have freed, so each context sums
to 1.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress
from asrlab.lm.arpa import END, LOG_ZERO, START, UNKNOWN, Arpa, Ngrams
from asrlab.lm.config import LmConfig
from asrlab.text.vocab import SPACE

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for counts of 1, 2, and 3 or more
_TOP_DISCOUNTED_COUNT = len(FALLBACK_DISCOUNTS)  # higher counts share the discount of this one

_UNKNOWN_ID = 0
_START_ID = 1
_END_ID = 2
_NO_NGRAM = -1

Integers = NDArray[np.int64]
Floats = NDArray[np.floating]


@dataclass(frozen=True)
class _CountedNgrams:
    """The distinct n-grams of one order. All 1-grams have index 0 as their context and suffix."""

    context: Integers  # (n-grams,): index, in the order below, of the n-gram less its last word
    suffix: Integers  # (n-grams,): index, in the order below, of the n-gram less its first word
    words: NDArray[np.int32]  # (n-grams, order): word ids
    counts: Integers  # (n-grams,): occurrences in the text


def estimate(sentences: Iterable[Sequence[str]], config: LmConfig) -> Arpa:
    """Estimate a back-off model from sentences, each a list of words or of characters."""
    words, text = _encode(sentences, config)
    counted: list[_CountedNgrams] = []
    with progress("counting the n-grams of each order", config.order) as report:
        for ngrams in _count_ngrams(text, len(words), config.order):
            counted.append(ngrams)
            report(len(counted))
    orders = _smooth(counted, config)
    # KenLM opens no model without 2-grams, so that section stays even if pruning has emptied it.
    higher_orders = [ngrams for ngrams in orders[2:] if len(ngrams.words)]
    return Arpa(words, orders[:2] + higher_orders)


def _encode(
    sentences: Iterable[Sequence[str]], config: LmConfig
) -> tuple[list[str], NDArray[np.int32]]:
    """Return the words by id, and all text as (tokens,) ids, each sentence in `<s>` and `</s>`."""
    ids = {UNKNOWN: _UNKNOWN_ID, START: _START_ID, END: _END_ID}
    if config.unit == "char":
        ids[SPACE] = len(ids)  # readers know a character model by this token
    text = array("i")
    for sentence in sentences:
        if not sentence:
            continue
        text.append(_START_ID)
        for word in sentence:
            if word not in (START, END):
                text.append(ids.setdefault(word, len(ids)))
        text.append(_END_ID)
    if not text:
        raise AsrlabError("there is no text to estimate a language model from")
    return list(ids), np.asarray(text)


def _count_ngrams(
    text: NDArray[np.int32], vocabulary_size: int, max_order: int
) -> Iterator[_CountedNgrams]:
    """Yield the n-grams of each order from 1, up to `max_order` or the longest sentence.

    An n-gram is keyed by one integer, `context index * vocabulary_size + last word`, so that
    counting an order is one sort.
    """
    zeros = np.zeros(vocabulary_size, np.int64)
    words = np.arange(vocabulary_size, dtype=np.int32)[:, None]
    yield _CountedNgrams(zeros, zeros, words, np.bincount(text, minlength=vocabulary_size))
    ending_at = text.astype(np.int64)  # at each position, the index of the n-gram that ends there
    for _ in range(2, max_order + 1):
        # An n-gram grows by the next word, unless that word starts another sentence.
        can_grow = (ending_at[:-1] != _NO_NGRAM) & (text[1:] != _START_ID)
        ends = np.flatnonzero(can_grow) + 1
        if not len(ends):
            return
        keys, first_occurrences, indices, counts = np.unique(
            ending_at[ends - 1] * vocabulary_size + text[ends],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        first_ends = ends[first_occurrences]
        contexts = keys // vocabulary_size
        words = np.column_stack([words[contexts], text[first_ends]])
        yield _CountedNgrams(contexts, ending_at[first_ends], words, counts)
        ending_at = np.full(len(text), _NO_NGRAM)
        ending_at[ends] = indices


def _smooth(counted: list[_CountedNgrams], config: LmConfig) -> list[Ngrams]:
    """Apply the formula at the top from the 1-grams up, and return each order after pruning."""
    vocabulary_size = len(counted[0].words)
    probs = np.array([1 / (vocabulary_size - 1)])  # order 0 is uniform over all words but <s>
    log_probs: list[Floats] = []
    context_backoffs: list[Floats] = []  # for each order, indexed like the order below it
    kept: list[NDArray[np.bool_]] = []
    for order, ngrams in enumerate(counted, 1):
        lower_probs = probs
        is_kept = np.ones(len(ngrams.counts), bool)
        if order > 1:
            is_kept = ngrams.counts > config.threshold(order)
        counts = ngrams.counts
        if order < len(counted):
            counts = _adjusted_counts(ngrams, higher=counted[order])
        discounts = _discounts(counts, order)
        totals = np.bincount(ngrams.context, weights=counts, minlength=len(lower_probs))
        discounted = counts - discounts[counts.clip(max=_TOP_DISCOUNTED_COUNT)]
        discounted[~is_kept] = 0
        discounted /= totals[ngrams.context]
        backoffs = 1.0 - np.bincount(ngrams.context, weights=discounted, minlength=len(lower_probs))
        probs = discounted + backoffs[ngrams.context] * lower_probs[ngrams.suffix]
        log_probs.append(np.log10(probs))
        context_backoffs.append(backoffs)
        kept.append(is_kept)
    log_probs[0][_START_ID] = LOG_ZERO
    # ARPA lists a back-off weight beside its context, one order down. The top order has none.
    listed_backoffs = [*context_backoffs[1:], np.ones(len(probs))]
    per_order = zip(counted, log_probs, listed_backoffs, kept, strict=True)
    return [
        Ngrams(ngrams.words[is_kept], log_prob[is_kept], np.log10(backoff[is_kept]))
        for ngrams, log_prob, backoff, is_kept in per_order
    ]


def _adjusted_counts(ngrams: _CountedNgrams, higher: _CountedNgrams) -> Integers:
    """Return each n-gram's continuation count: how many different words come before it.

    `higher` is the next order up. Nothing can come before `<s>`, so a longer n-gram that starts
    with it keeps its plain count. `<s>` alone gets 0, since it is never predicted.
    """
    continuations = np.bincount(higher.suffix, minlength=len(ngrams.counts))
    if ngrams.words.shape[1] == 1:
        return continuations
    starts_sentence = ngrams.words[:, 0] == _START_ID
    return np.where(starts_sentence, ngrams.counts, continuations)


def _discounts(counts: Integers, order: int) -> Floats:
    """Return one order's discounts for counts of 0, 1, 2, and 3 or more, as (4,).

    With n[k] n-grams of count k, the discount of k is k - (k + 1) * Y * n[k + 1] / n[k], where
    Y = n[1] / (n[1] + 2 * n[2]). On little text that can fail, and fixed discounts are used.
    """
    k = np.arange(1, _TOP_DISCOUNTED_COUNT + 1)
    too_high = _TOP_DISCOUNTED_COUNT + 2  # the formula needs no n[k] from this k on
    n = np.bincount(counts.clip(max=too_high), minlength=too_high)
    if n[1:too_high].all():
        discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if (discounts > 0).all():
            return np.array([0.0, *discounts])
    log.debug("%d-grams: their counts give no discounts, so fixed ones are used", order)
    return np.array([0.0, *FALLBACK_DISCOUNTS])
