"""Forced alignment from transcripts alone: a monophone HMM, Viterbi-trained from a flat start.

A CTC model marks a word with one spike, anywhere near it, and must be trained first. This model
trains in seconds and accounts for every frame. It has one state for silence and three for each
phone. Each state is one diagonal Gaussian, and transitions cost nothing. Where a word has several
pronunciations, the best path picks one.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.core.progress import progress

Features = NDArray[np.float32]  # (frames, dimension); the first column grows with loudness
StatePath = NDArray[np.int64]  # for each frame, its index in a `TextGraph`

STATES_PER_PHONE = 3
_SILENCE = 0  # its state
_NO_WORD = -1
_ITERATIONS = 12
_PRIOR_FRAMES = 5  # of the mean over all states, added to each, so that rare states stay sane
_VARIANCE_FLOOR = 1e-6
_QUIET_PERCENTILE = 5
_LOUD_PERCENTILE = 95
_SPEECH_THRESHOLD = 0.3  # of the way from quiet to loud, in the flat start


class TextGraph(NamedTuple):
    """The HMM states that can spell a text: silence, each variant of a word in turn, silence...

    A path starts at index 0, and in each frame it stays, steps to the next index or jumps.
    """

    states: NDArray[np.int64]  # (size,) the state at each index
    words: NDArray[np.int64]  # (size,) the word that it belongs to; -1 for silence
    variants: NDArray[np.int64]  # (size,) the variant of that word; 0 for silence
    step_scores: NDArray[np.float64]  # (size,) 0 if it may follow the index before, else -inf
    jumps: NDArray[np.int64]  # (jumps, 2) all other arcs, as from and to
    ends: NDArray[np.int64]  # where a path may end: the last silence, or a variant before it


class AlignedFrames(NamedTuple):
    """The state, word and variant (frames,) of each frame of a clip, numbered as in `TextGraph`."""

    states: NDArray[np.int64]
    words: NDArray[np.int64]
    variants: NDArray[np.int64]


class Aligner:
    """The HMM for a set of phones. Call `fit` before `align`."""

    def __init__(self, phones: Sequence[str]) -> None:
        self._first_states = {phone: 1 + n * STATES_PER_PHONE for n, phone in enumerate(phones)}
        self._state_count = 1 + len(phones) * STATES_PER_PHONE

    def text_graph(self, words: Sequence[Sequence[Sequence[str]]]) -> TextGraph:
        """Return the graph of a text, given the phones of each variant of each word.

        Silence may surround each word.
        """
        nodes = [(_SILENCE, _NO_WORD, 0)]  # the state, word and variant at each index
        arcs: list[tuple[int, int]] = []  # into the variants and silences
        ends = [0]  # of the text so far
        for word, variants in enumerate(words):
            variant_ends = []
            for variant, phones in enumerate(variants):
                arcs += [(end, len(nodes)) for end in ends]
                for phone in phones:
                    first = self._first_states[phone]
                    nodes += [(first + n, word, variant) for n in range(STATES_PER_PHONE)]
                variant_ends.append(len(nodes) - 1)
            arcs += [(end, len(nodes)) for end in variant_ends]
            ends = [len(nodes), *variant_ends]
            nodes.append((_SILENCE, _NO_WORD, 0))

        sources, targets = np.array(arcs, np.int64).reshape(-1, 2).T
        is_step = targets == sources + 1
        step_scores = np.zeros(len(nodes))
        step_scores[targets] = -math.inf
        step_scores[targets[is_step]] = 0
        jumps = np.stack([sources[~is_step], targets[~is_step]], axis=1)
        states, word_indices, variant_indices = np.array(nodes, np.int64).T.copy()
        return TextGraph(states, word_indices, variant_indices, step_scores, jumps, np.array(ends))

    def fit(self, clips: Iterable[tuple[Features, TextGraph]]) -> None:
        """Train on clips and their texts' graphs, by estimating and realigning in turn."""
        prepared = [(_moments(features), text) for features, text in clips]
        paths = [_flat_start(moments[:, 0], text) for moments, text in prepared]
        with progress("fitting the aligner", _ITERATIONS) as report:
            self._estimate(prepared, paths)
            for done in range(1, _ITERATIONS):
                report(done)
                paths = [self._best_path(moments, text) for moments, text in prepared]
                self._estimate(prepared, paths)

    def align(self, features: Features, text: TextGraph) -> AlignedFrames:
        """Return what each frame belongs to. There are no frames if the text cannot fit."""
        path = self._best_path(_moments(features), text)
        return AlignedFrames(text.states[path], text.words[path], text.variants[path])

    def _estimate(
        self, clips: Sequence[tuple[Features, TextGraph]], paths: Sequence[StatePath]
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

    def _best_path(self, moments: Features, text: TextGraph) -> StatePath:
        """Score each frame under every state's Gaussian, and return the text's Viterbi path."""
        return best_path(moments @ self._weights.T, text)


def phone_durations(states: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the frames of each phone, given the state of each frame of an aligned clip."""
    spoken = states[states != _SILENCE]
    is_first_state = spoken % STATES_PER_PHONE == 1
    is_new_state = np.diff(spoken, prepend=_SILENCE) != 0
    starts = np.flatnonzero(is_first_state & is_new_state)
    return np.diff(starts, append=len(spoken))


def _moments(features: Features) -> Features:
    """Return x, x squared and 1 for each frame x. A Gaussian's log-density is linear in these."""
    return np.hstack([features, features**2, np.ones_like(features[:, :1])])


def _flat_start(loudness: Features, text: TextGraph) -> StatePath:
    """Return a first path: quiet frames are silence, and the main variants share the rest."""
    phone_states = np.flatnonzero((text.words != _NO_WORD) & (text.variants == 0))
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
def best_path(scores: Features, text: TextGraph) -> StatePath:
    """Return the Viterbi path through a text's graph, or an empty one if there is none.

    `scores` are log-likelihoods (frames, states of the model).
    """
    frames = len(scores)
    size = len(text.states)
    best = np.full(size, -math.inf)  # the score of the best path that ends at each index
    best[0] = 0.0
    arriving = best.copy()  # the same after a frame's move, and before its score
    moves = np.zeros((frames, size), np.int32)  # how far that path advanced in each frame
    for frame in range(frames):
        arriving[0] = best[0]
        _stay_or_step(best, text.step_scores, arriving, moves[frame])
        for jump in range(len(text.jumps)):
            source = text.jumps[jump, 0]
            target = text.jumps[jump, 1]
            if best[source] > arriving[target]:
                arriving[target] = best[source]
                moves[frame, target] = target - source
        for index in range(size):
            best[index] = arriving[index] + scores[frame, text.states[index]]

    index = text.ends[np.argmax(best[text.ends])]
    if best[index] == -math.inf:
        return np.zeros(0, np.int64)
    path = np.zeros(frames, np.int64)
    for frame in range(frames - 1, -1, -1):
        path[frame] = index
        index -= moves[frame, index]
    return path


@inlined
def _stay_or_step(
    best: NDArray[np.float64],
    step_scores: NDArray[np.float64],
    arriving: NDArray[np.float64],
    moves: NDArray[np.int32],
) -> None:
    """Set `arriving` and `moves` from index 1 on. The loop has no branch, so it is vectorised."""
    for before in range(len(best) - 1):
        staying = best[before + 1]
        stepping = best[before] + step_scores[before + 1]
        moves[before + 1] = stepping > staying
        arriving[before + 1] = stepping if stepping > staying else staying
