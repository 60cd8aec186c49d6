"""Word boundaries from transcripts alone: a small hidden Markov model, trained from a flat start.

A CTC model marks a word with one spike, anywhere near it, and must be trained first. This takes
seconds and accounts for every frame. It has one Gaussian for silence, and three for each phone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import Samples
from asrlab.core.compiled import compiled
from asrlab.nn.features import FeatureExtractor

Features = NDArray[np.float32]  # (frames, dimension); the first column grows with loudness
Path = NDArray[np.int64]  # for each frame, its position in a chain

_STATES_PER_PHONE, _SILENCE, _ROUNDS = 3, 0, 12


class Chain(NamedTuple):
    """The states of a text, in order. A silence, which may be skipped, surrounds each word."""

    states: NDArray[np.int64]
    words: NDArray[np.int64]  # the word that each belongs to; -1 for silence


class Listener:
    """Cepstra with two derivatives, whose columns are independent enough for such Gaussians."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._extractor = FeatureExtractor(FeatureConfig(kind="mfcc", mels=23, deltas=2), rate)

    def features(self, samples: Samples) -> Features:
        frames = self._extractor(torch.from_numpy(samples)[None], torch.tensor([len(samples)]))[0]
        centred: Features = (frames[0] - frames[0].mean(dim=0)).numpy()
        return centred

    def word_times(self, frames: Chain) -> list[tuple[float, float]]:
        words = (np.flatnonzero(frames.words == word) for word in range(frames.words.max() + 1))
        return [(self._seconds(int(own[0])), self._seconds(int(own[-1]) + 1)) for own in words]

    def _seconds(self, frame: int) -> float:
        """Halfway between the middle of this frame and that of the one before."""
        hop, size = self._extractor.hop, self._extractor.size
        return round((frame * hop + (size - hop) / 2) / self.rate, 4)


class Aligner:
    def __init__(self, phones: Sequence[str]) -> None:
        self._first = {phone: 1 + n * _STATES_PER_PHONE for n, phone in enumerate(phones)}
        self._size = 1 + len(phones) * _STATES_PER_PHONE

    def chain(self, words: Sequence[Sequence[str]]) -> Chain:
        """From the phones of each word."""
        pairs = [(_SILENCE, -1)]
        for number, phones in enumerate(words):
            firsts = (self._first[phone] for phone in phones)
            pairs += [(first + k, number) for first in firsts for k in range(_STATES_PER_PHONE)]
            pairs.append((_SILENCE, -1))
        states, owners = np.array(pairs).T.copy()
        return Chain(states, owners)

    def fit(self, clips: Sequence[tuple[Features, Chain]]) -> None:
        paths = [_flat_start(features, chain) for features, chain in clips]
        for _ in range(_ROUNDS):
            self._estimate(clips, paths)
            paths = [self._best_path(features, chain) for features, chain in clips]

    def align(self, features: Features, chain: Chain) -> Chain:
        """The state and the word of each frame. Empty if the text cannot fit."""
        path = self._best_path(features, chain)
        return Chain(chain.states[path], chain.words[path])

    def _estimate(self, clips: Sequence[tuple[Features, Chain]], paths: Sequence[Path]) -> None:
        sums = np.zeros((self._size, 2 * clips[0][0].shape[1] + 1))
        for (features, chain), path in zip(clips, paths, strict=True):
            _add_up(sums, _moments(features), chain.states[path])
        sums += 5 * sums.sum(axis=0) / max(1, sums[:, -1].sum())  # rare states lean on the rest
        mean, square = np.split(sums[:, :-1] / sums[:, -1:].clip(min=1), 2, axis=1)
        variance = (square - mean**2).clip(min=1e-6)
        constant = (mean**2 / variance + np.log(variance)).sum(axis=1, keepdims=True)
        weights = np.hstack([mean / variance, -0.5 / variance, -0.5 * constant])
        self._weights = weights.astype(np.float32)

    def _best_path(self, features: Features, chain: Chain) -> Path:
        return best_path(_moments(features) @ self._weights.T, chain.states)


def _moments(features: Features) -> Features:
    """A Gaussian's log-density is linear in these."""
    return np.hstack([features, features**2, np.ones_like(features[:, :1])])


def _flat_start(features: Features, chain: Chain) -> Path:
    """Quiet frames are silence, and the others are shared out evenly."""
    loudness, spoken = features[:, 0], np.flatnonzero(chain.words >= 0)
    low, high = np.percentile(loudness, [5, 95])
    loud = np.flatnonzero(loudness >= low + 0.3 * (high - low))
    path = np.zeros(len(features), np.int64)
    path[loud] = spoken[np.arange(len(loud)) * len(spoken) // len(loud)]
    return path


@compiled
def _add_up(sums: NDArray[np.float64], rows: Features, states: NDArray[np.int64]) -> None:
    for frame in range(len(states)):
        sums[states[frame]] += rows[frame]


@compiled
def best_path(scores: Features, states: NDArray[np.int64]) -> Path:
    """Through `states` in order, given (frames, any state) scores. Empty if there is none."""
    frames, size = len(scores), len(states)
    moves, best = np.zeros((frames, size), np.int8), np.full(size, -math.inf)
    best[0] = 0.0
    for time in range(frames):
        for at in range(size - 1, -1, -1):
            for move in range(1, min(at, 2 if states[at - 1] == _SILENCE else 1) + 1):
                if best[at - move] > best[at]:
                    best[at], moves[time, at] = best[at - move], move
            best[at] += scores[time, states[at]]
    at = size - 2 if best[size - 2] > best[size - 1] else size - 1
    if best[at] == -math.inf:
        return np.zeros(0, np.int64)
    path = np.zeros(frames, np.int64)
    for time in range(frames - 1, -1, -1):
        path[time] = at
        at -= moves[time, at]
    return path
