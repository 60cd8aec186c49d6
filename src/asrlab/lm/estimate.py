"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998).

    P(word | context) = (count - discount) / total + backoff(context) * P(word | shorter context)

Here `count` is the n-gram's adjusted count, and `total` the sum of those in its context. The
back-off weight is the probability that discounting and pruning have freed, so each context sums
to 1.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.core.console import log
from asrlab.core.progress import progress
from asrlab.lm.arpa import LOG_ZERO, Arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.counting import Text, count_ngrams
from asrlab.lm.formatting import as_written
from asrlab.lm.sorted_model import Floats, Ints, Scores, SortedModel, SortedNgrams
from asrlab.lm.word_ids import START_ID

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for counts of 1, 2, and 3 or more
_TOP_DISCOUNTED_COUNT = len(FALLBACK_DISCOUNTS)  # higher counts share the discount of this one

Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]


def estimate(sentences: Iterable[Sequence[str]], config: LmConfig) -> Arpa:
    """Estimate a back-off model from sentences, each a list of words or of characters."""
    (model,) = estimate_each([map(" ".join, sentences)], config)
    return model.to_arpa()


def estimate_each(texts: Sequence[Text], config: LmConfig) -> list[SortedModel]:
    """Estimate a model from each text. All have the words and list the n-grams of all the texts.

    Where a model lists an n-gram that its own text lacks, that has its backed-off probability.
    """
    counts = count_ngrams(texts, config.order, of_characters=config.unit == "char")
    orders = counts.orders
    kept = [np.zeros(len(ngrams.word), bool) for ngrams in orders]
    with progress("smoothing the n-grams' counts", None):
        scores = [_smooth(orders, of_text, config, kept) for of_text in counts.by_text]
        _prune(orders, scores, kept)
    # KenLM opens no model without 2-grams, so that section stays even if pruning has emptied it.
    top_order = 2 + sum(len(ngrams.word) > 0 for ngrams in orders[2:])
    return [SortedModel(counts.words, orders[:top_order], each[:top_order]) for each in scores]


def _smooth(
    orders: list[SortedNgrams], counts: list[Ints], config: LmConfig, kept: list[Mask]
) -> list[Scores]:
    """Apply the formula at the top to one text's `counts`, from the 1-grams up.

    This empties `counts`, to free its memory, and marks in `kept` the n-grams that pruning spares.
    """
    probs = np.array([1 / (len(orders[0].word) - 1)])  # order 0 is uniform over all words but <s>
    sentence_starts = slice(START_ID, START_ID + 1)  # the n-grams whose first word is <s>
    log_probs = []
    backoffs = []  # for each order, indexed like the order below it
    for order, ngrams in enumerate(orders, 1):
        adjusted = counts.pop(0)
        if order == 1:
            is_kept = np.ones(len(adjusted), bool)
        else:
            is_kept = adjusted > config.threshold(order)
            bounds = np.array([sentence_starts.start, sentence_starts.stop], np.int32)
            sentence_starts = slice(*ngrams.context.searchsorted(bounds))
        is_top = order == len(orders)
        if not is_top:
            # Nothing can come before <s>, so a longer n-gram that starts with it keeps its count.
            plain_counts = adjusted[sentence_starts].copy()
            adjusted = _continuation_counts(orders[order].suffix, counts[0], len(adjusted))
            if order > 1:
                adjusted[sentence_starts] = plain_counts
        discounts = _discounts(adjusted, order)
        probs, *scores = _smooth_order(ngrams, adjusted, is_kept, discounts, probs, is_top)
        log_probs.append(scores[0])
        backoffs.append(scores[1])
        kept[order - 1] |= is_kept
    log_probs[0][START_ID] = LOG_ZERO
    # ARPA lists a back-off weight beside its context, one order down. The top order has none.
    listed_backoffs = [*backoffs[1:], np.zeros(len(log_probs[-1]), np.float32)]
    return [Scores(*pair) for pair in zip(log_probs, listed_backoffs, strict=True)]


@compiled
def _continuation_counts(higher_suffixes: Ints, higher_counts: Ints, size: int) -> Ints:
    """Return how many different words come before each of `size` n-grams, from the next order."""
    continuations = np.zeros(size, np.int32)
    for index, suffix in enumerate(higher_suffixes):
        continuations[suffix] += higher_counts[index] > 0
    return continuations


def _discounts(counts: Ints, order: int) -> Doubles:
    """Return one order's discounts for counts of 0, 1, 2, and 3 or more, as (4,).

    With n[k] n-grams of count k, the discount of k is k - (k + 1) * Y * n[k + 1] / n[k], where
    Y = n[1] / (n[1] + 2 * n[2]). On little text that can fail, and fixed discounts are used.
    """
    k = np.arange(1, _TOP_DISCOUNTED_COUNT + 1)
    n = np.array([np.count_nonzero(counts == count) for count in range(_TOP_DISCOUNTED_COUNT + 2)])
    if n[1:].all():
        discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if (discounts > 0).all():
            return np.array([0.0, *discounts])
    log.debug("%d-grams: their counts give no discounts, so fixed ones are used", order)
    return np.array([0.0, *FALLBACK_DISCOUNTS])


@compiled
def _smooth_order(
    ngrams: SortedNgrams,
    counts: Ints,
    is_kept: Mask,
    discounts: Doubles,
    lower_probs: Doubles,
    is_top: bool,
) -> tuple[Doubles, Floats, Floats]:
    """Return one order's probabilities, their logarithms, and its contexts' log back-off weights.

    Only the next order needs the probabilities, so for the top one they are left empty.
    """
    size = len(counts)
    probs = np.empty(0 if is_top else size, np.float64)
    log_probs = np.empty(size, np.float32)
    log_backoffs = np.zeros(len(lower_probs), np.float32)
    shares = np.empty(size, np.float64)  # of one context at a time, so few pages are touched
    start = 0
    while start < size:
        context = ngrams.context[start]
        end = start
        total = 0
        while end < size and ngrams.context[end] == context:
            total += counts[end]
            end += 1
        given_out = 0.0
        for index in range(start, end):
            count = counts[index]
            share = 0.0
            if is_kept[index] and count > 0:
                share = (count - discounts[min(count, _TOP_DISCOUNTED_COUNT)]) / total
            shares[index - start] = share
            given_out += share
        backoff = 1.0 - given_out
        log_backoffs[context] = as_written(np.log10(backoff))
        for index in range(start, end):
            prob = shares[index - start] + backoff * lower_probs[ngrams.suffix[index]]
            log_probs[index] = as_written(np.log10(prob))
            if not is_top:
                probs[index] = prob
        start = end
    return probs, log_probs, log_backoffs


def _prune(orders: list[SortedNgrams], scores: list[list[Scores]], kept: list[Mask]) -> None:
    """Replace each order, and each text's scores for it, with the part that `kept` marks.

    An n-gram is no commoner than its context and its suffix, so those are kept if it is.
    """
    for level, is_kept in enumerate(kept):
        if is_kept.all():
            continue
        orders[level] = SortedNgrams(*(column[is_kept] for column in orders[level]))
        for of_text in scores:
            of_text[level] = Scores(*(column[is_kept] for column in of_text[level]))
        if level + 1 < len(orders):
            new_index = np.cumsum(is_kept, dtype=np.int32) - 1
            higher = orders[level + 1]
            higher.context[:] = new_index[higher.context]
            higher.suffix[:] = new_index[higher.suffix]
