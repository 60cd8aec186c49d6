"""Linear interpolation of back-off models into one, with weights chosen on held-out text.

A listed n-gram gets exactly the weighted sum of the models' probabilities. Any other backs off,
with weights that make each context sum to 1 again. This is the usual static interpolation.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import LOG_ZERO
from asrlab.lm.formatting import all_as_written
from asrlab.lm.sorted_model import Floats, Ints, Scores, SortedModel, SortedNgrams
from asrlab.lm.word_ids import END_ID, START_ID, UNKNOWN_ID

Doubles = NDArray[np.float64]

_MAX_ITERATIONS = 1000
_WEIGHT_TOLERANCE = 1e-7  # the weights have converged when none changes by more
_MIN_MASS = 1e-7  # probability that is left over; less than this is rounding error
_ABSENT = -1


def choose_weights(models: Sequence[SortedModel], sentences: Iterable[Sequence[str]]) -> Doubles:
    """Return the weights, as (models,), under which the mixture finds `sentences` likeliest.

    They are found by expectation maximisation. Words that no model knows take no part.
    """
    tokens = _encode(sentences, models[0].words)
    is_scored = (tokens != START_ID) & (tokens != UNKNOWN_ID)
    if not (is_scored & (tokens != END_ID)).any():
        raise AsrlabError("it has no word of the language model, so it cannot choose weights")
    probs = np.array([10 ** _log_probs(model, tokens)[is_scored] for model in models])
    weights = np.full(len(models), 1 / len(models))
    for _ in range(_MAX_ITERATIONS):
        joint = weights[:, None] * probs
        previous = weights
        weights = (joint / joint.sum(axis=0)).mean(axis=1)
        if np.abs(weights - previous).max() < _WEIGHT_TOLERANCE:
            break
    return weights


def interpolate(models: Sequence[SortedModel], weights: Doubles) -> SortedModel:
    """Mix models that list the same n-grams, as those of `estimate_each` do, into one."""
    orders = models[0].orders
    log_probs = []
    for level, ngrams in enumerate(orders):
        probs = np.zeros(len(ngrams.word))
        for model, weight in zip(models, weights, strict=True):
            _add_probs(probs, model.scores[level].log_probs, weight)
        log_probs.append(all_as_written(np.log10(probs, out=probs)))
    log_probs[0][START_ID] = LOG_ZERO
    scores = []
    for level, higher in enumerate(orders[1:]):
        backoffs = _log_backoffs(higher, log_probs[level + 1], log_probs[level])
        scores.append(Scores(log_probs[level], all_as_written(backoffs)))
    scores.append(Scores(log_probs[-1], np.zeros(len(log_probs[-1]), np.float32)))
    return SortedModel(models[0].words, orders, scores)


def _encode(sentences: Iterable[Sequence[str]], words: list[str]) -> Ints:
    """Return a text as (tokens,) ids, each sentence in `<s>` and `</s>`. It adds no word."""
    ids = {word: i for i, word in enumerate(words)}
    tokens = []
    for sentence in filter(None, sentences):
        tokens += [START_ID, *(ids.get(word, UNKNOWN_ID) for word in sentence), END_ID]
    return np.array(tokens, np.int32)


def _log_probs(model: SortedModel, tokens: Ints) -> Doubles:
    """Return each token's base-10 log-probability after those before it, as (tokens,)."""
    log_probs = model.scores[0].log_probs[tokens].astype(np.float64)
    ending_at = tokens  # at each position, the n-gram of the present order that ends there
    for level in range(1, len(model.orders)):
        contexts = np.append(np.int32(_ABSENT), ending_at[:-1])
        ending_at = _find(model.orders[level], contexts, tokens)
        has_context = contexts != _ABSENT
        log_probs[has_context] += model.scores[level - 1].backoffs[contexts[has_context]]
        is_listed = ending_at != _ABSENT
        log_probs[is_listed] = model.scores[level].log_probs[ending_at[is_listed]]
    return log_probs


def _find(ngrams: SortedNgrams, contexts: Ints, words: Ints) -> Ints:
    """Return the index of the n-gram with each context and last word, or -1, as (tokens,)."""
    starts = ngrams.context.searchsorted(contexts, side="left")
    ends = ngrams.context.searchsorted(contexts, side="right")
    found = np.full(len(words), _ABSENT, np.int32)
    for position in np.flatnonzero(starts < ends):
        last_words = ngrams.word[starts[position] : ends[position]]
        offset = last_words.searchsorted(words[position])
        if offset < len(last_words) and last_words[offset] == words[position]:
            found[position] = starts[position] + offset
    return found


@compiled
def _add_probs(sums: Doubles, log_probs: Floats, weight: float) -> None:
    """Add the weighted probability of each n-gram to `sums`, with no temporary array."""
    for index, log_prob in enumerate(log_probs):
        sums[index] += weight * 10.0 ** np.float64(log_prob)


@compiled
def _log_backoffs(ngrams: SortedNgrams, log_probs: Floats, lower_log_probs: Floats) -> Doubles:
    """Return the log back-off weights of the contexts of `ngrams`, indexed like the order below.

    A weight is the probability that the context's listed words leave over, divided by what the
    same words leave over in the order below.
    """
    backoffs = np.zeros(len(lower_log_probs), np.float64)
    left = 1.0
    left_below = 1.0
    for index, context in enumerate(ngrams.context):
        left -= 10.0 ** np.float64(log_probs[index])
        left_below -= 10.0 ** np.float64(lower_log_probs[ngrams.suffix[index]])
        if index + 1 == len(log_probs) or ngrams.context[index + 1] != context:
            backoffs[context] = np.log10(max(left, _MIN_MASS) / max(left_below, _MIN_MASS))
            left = 1.0
            left_below = 1.0
    return backoffs
