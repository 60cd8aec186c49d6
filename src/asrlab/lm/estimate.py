"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in numpy."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import END, NEVER, START, UNKNOWN, Arpa, Ngrams
from asrlab.lm.config import LmConfig
from asrlab.text.vocab import SPACE

FIXED_DISCOUNTS = (0.5, 1.0, 1.5)

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class _Level:
    """The distinct n-grams of one order. `context` and `suffix` are rows of the order below."""

    context: Indices
    suffix: Indices
    words: NDArray[np.int32]  # (n-grams, order)
    counts: Indices


def estimate(sentences: Iterable[Sequence[str]], config: LmConfig) -> Arpa:
    """The mass of a pruned n-gram goes to its context's back-off, so every context sums to 1."""
    ids = {UNKNOWN: 0, START: 1, END: 2} | ({SPACE: 3} if config.unit == "char" else {})
    text = array("i")
    for sentence in filter(None, sentences):
        words = (word for word in sentence if word not in (START, END))
        text.extend([1, *(ids.setdefault(word, len(ids)) for word in words), 2])
    if not text:
        raise AsrlabError("there is no text to estimate a language model from")
    levels = list(_count(np.asarray(text), len(ids), config.order))

    lower = np.array([1 / (len(ids) - 1)])  # below the 1-grams, every word but <s> is as likely
    backoffs: list[NDArray[np.floating]] = []
    probabilities, kept = [], []
    for order, level in enumerate(levels, 1):
        counts = _adjusted_counts(level, levels[order] if order < len(levels) else None)
        kept.append((level.counts > config.threshold(order)) | (order == 1))
        totals = np.bincount(level.context, counts, len(lower))
        own = kept[-1] * (counts - _discounts(counts, order)[counts.clip(max=3)])
        own /= totals[level.context]
        backoffs.append(1.0 - np.bincount(level.context, own, len(lower)))
        lower = own + backoffs[-1][level.context] * lower[level.suffix]
        probabilities.append(np.log10(lower))
    probabilities[0][ids[START]] = NEVER
    backoffs = [*backoffs[1:], np.ones(len(lower))]
    rows = zip(levels, probabilities, backoffs, kept, strict=True)
    orders = [Ngrams(n.words[keep], p[keep], np.log10(b[keep])) for n, p, b, keep in rows]
    # KenLM opens no model without 2-grams, so that section stays even if it is empty.
    return Arpa(list(ids), orders[:2] + [ngrams for ngrams in orders[2:] if len(ngrams.words)])


def _count(text: NDArray[np.int32], size: int, highest: int) -> Iterator[_Level]:
    none, words = np.zeros(size, np.int64), np.arange(size, dtype=np.int32)[:, None]
    yield _Level(none, none, words, np.bincount(text, minlength=size))
    rows = text.astype(np.int64)  # at each position, the row of the n-gram that ends there, or -1
    for _ in range(1, highest):
        ends = np.flatnonzero((rows[:-1] >= 0) & (text[1:] != 1)) + 1
        if not len(ends):
            return
        keys, first, inverse, counts = np.unique(
            rows[ends - 1] * size + text[ends], True, True, True
        )
        words = np.column_stack([words[keys // size], text[ends[first]]])
        yield _Level(keys // size, rows[ends[first]], words, counts)
        rows = np.full(len(text), -1)
        rows[ends] = inverse


def _adjusted_counts(level: _Level, above: _Level | None) -> Indices:
    """How many different words come before each n-gram; its plain count where none can."""
    if above is None:
        return level.counts
    preceded = np.bincount(above.suffix, minlength=len(level.counts))
    if level.words.shape[1] == 1:
        return preceded  # which is 0 for <s>, a word that is never predicted
    return np.where(level.words[:, 0] == 1, level.counts, preceded)


def _discounts(counts: Indices, order: int) -> NDArray[np.float64]:
    """For counts of 0, 1, 2, and 3 or more."""
    seen, times = np.bincount(counts.clip(max=5), minlength=5)[1:5], np.arange(1, 4)
    if seen.all():
        found = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
        if (found > 0).all():
            return np.array([0.0, *found])
    log.info("%d-grams: their counts give no discounts, so fixed ones are used", order)
    return np.array([0.0, *FIXED_DISCOUNTS])
