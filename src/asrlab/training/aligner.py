"""Forced alignment from transcripts alone: a monophone HMM, Viterbi-trained from a flat start.

A CTC model marks a word with one spike, anywhere near it, and must be trained first. This model
trains in seconds and accounts for every frame. It has one state for silence and three for each
phone. Each state is one diagonal Gaussian, and transitions cost nothing.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.core.progress import progress

Features = NDArray[np.float32]  # (frames, dimension); the first column grows with loudness
StatePath = NDArray[np.int64]  # for each frame, its index in a `StateSequence`

_STATES_PER_PHONE = 3
_SILENCE = 0  # its state
_NO_WORD = -1
_ITERATIONS = 12
_PRIOR_FRAMES = 5  # of the mean over all states, added to each, so that rare states stay sane
_VARIANCE_FLOOR = 1e-6
_QUIET_PERCENTILE = 5
_LOUD_PERCENTILE = 95
_SPEECH_THRESHOLD = 0.3  # of the way from quiet to loud, in the flat start


class StateSequence(NamedTuple):
    """HMM states in order: those that spell a text, or one for each frame of an aligned clip."""

    states: NDArray[np.int64]
    words: NDArray[np.int64]  # the index of the word that each state belongs to; -1 for silence


class Aligner:
    """The HMM for a set of phones. Call `fit` before `align`."""

    def __init__(self, phones: Sequence[str]) -> None:
        self._first_states = {phone: 1 + n * _STATES_PER_PHONE for n, phone in enumerate(phones)}
        self._state_count = 1 + len(phones) * _STATES_PER_PHONE

    def text_states(self, words: Sequence[Sequence[str]]) -> StateSequence:
        """Return the states of a text, given each word's phones. Silence surrounds each word."""
        states = [_SILENCE]
        word_indices = [_NO_WORD]
        for index, phones in enumerate(words):
            for phone in phones:
                first = self._first_states[phone]
                states += range(first, first + _STATES_PER_PHONE)
                word_indices += [index] * _STATES_PER_PHONE
            states.append(_SILENCE)
            word_indices.append(_NO_WORD)
        return StateSequence(np.array(states, np.int64), np.array(word_indices, np.int64))

    def fit(self, clips: Iterable[tuple[Features, StateSequence]]) -> None:
        """Train on clips and their texts' states, by estimating and realigning in turn."""
        prepared = [(_moments(features), text) for features, text in clips]
        paths = [_flat_start(moments[:, 0], text) for moments, text in prepared]
        with progress("fitting the aligner", _ITERATIONS) as report:
            self._estimate(prepared, paths)
            for done in range(1, _ITERATIONS):
                report(done)
                paths = [self._best_path(moments, text) for moments, text in prepared]
                self._estimate(prepared, paths)

    def align(self, features: Features, text: StateSequence) -> StateSequence:
        """Return the state and the word of each frame. Both are empty if the text cannot fit."""
        path = self._best_path(_moments(features), text)
        return StateSequence(text.states[path], text.words[path])

    def _estimate(
        self, clips: Sequence[tuple[Features, StateSequence]], paths: Sequence[StatePath]
    ) -> None:
        """Fit each state's Gaussian to its frames. `clips` have moments in place of features."""
        sums = np.zeros((self._state_count, clips[0][0].shape[1]))  # the last column counts frames
        for (moments, text), path in zip(clips, paths, strict=True):
            _add_by_state(sums, moments, text.states[path])
        sums += _PRIOR_FRAMES * sums.sum(axis=0) / max(1, sums[:, -1].sum())
        mean, mean_square = np.split(sums[:, :-1] / sums[:, -1:].clip(min=1), 2, axis=1)
        variance = (mean_square - mean**2).clip(min=_VARIANCE_FLOOR)
        constant = (mean**2 / variance + np.log(variance)).sum(axis=1, keepdims=True)
        weights = np.hstack([mean / variance, -0.5 / variance, -0.5 * constant])
        self._weights = weights.astype(np.float32)  # (states, moments)

    def _best_path(self, moments: Features, text: StateSequence) -> StatePath:
        """Score each frame under every state's Gaussian, and return the text's Viterbi path."""
        return best_path(moments @ self._weights.T, text.states)


def _moments(features: Features) -> Features:
    """Return x, x squared and 1 for each frame x. A Gaussian's log-density is linear in these."""
    return np.hstack([features, features**2, np.ones_like(features[:, :1])])


def _flat_start(loudness: Features, text: StateSequence) -> StatePath:
    """Return a first path: quiet frames are silence, and the phones share the others evenly."""
    phone_states = np.flatnonzero(text.words != _NO_WORD)
    quiet, loud = np.percentile(loudness, [_QUIET_PERCENTILE, _LOUD_PERCENTILE])
    speech = np.flatnonzero(loudness >= quiet + _SPEECH_THRESHOLD * (loud - quiet))
    path = np.zeros(len(loudness), np.int64)
    path[speech] = phone_states[np.arange(len(speech)) * len(phone_states) // len(speech)]
    return path


@compiled
def _add_by_state(sums: NDArray[np.float64], moments: Features, states: NDArray[np.int64]) -> None:
    """Add each frame's moments to the row of `sums` (states, moments) that its state names."""
    for frame in range(len(states)):
        sums[states[frame]] += moments[frame]


@compiled
def best_path(scores: Features, states: NDArray[np.int64]) -> StatePath:
    """Return the Viterbi path through `states`, in order, or an empty one if there is none.

    `scores` are log-likelihoods (frames, states of the model). Any silence may be skipped.
    """
    frames = len(scores)
    size = len(states)
    best = np.full(size, -math.inf)  # the score of the best path that ends at each index
    best[0] = 0.0
    moves = np.zeros((frames, size), np.int8)  # how far that path advanced in each frame
    for frame in range(frames):
        for index in range(size - 1, -1, -1):  # backwards, so that `best` is updated in place
            longest_move = 2 if states[index - 1] == _SILENCE else 1
            for move in range(1, min(index, longest_move) + 1):
                if best[index - move] > best[index]:
                    best[index] = best[index - move]
                    moves[frame, index] = move
            best[index] += scores[frame, states[index]]

    index = size - 1
    if best[size - 2] > best[size - 1]:  # the clip ends without silence
        index = size - 2
    if best[index] == -math.inf:
        return np.zeros(0, np.int64)
    path = np.zeros(frames, np.int64)
    for frame in range(frames - 1, -1, -1):
        path[frame] = index
        index -= moves[frame, index]
    return path
