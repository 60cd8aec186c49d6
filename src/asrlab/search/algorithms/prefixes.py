"""Extending a beam by one token, for searches that call the network at each step from Python."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from asrlab.search.config import BeamConfig
from asrlab.search.fusion.scoring import Fusion, FusionState, extend_each
from asrlab.search.interface.network import Floats


@dataclass(eq=False, slots=True)
class Prefix:
    """A node in the tree of token sequences. Equal sequences are the same object."""

    fusion_state: FusionState
    language_score: float  # of the whole sequence: language model, word bonuses and hotwords
    children: dict[int, "Prefix"] = field(default_factory=dict)  # by next token


class Extension(NamedTuple):
    """A hypothesis of the beam with one more token."""

    total: float  # acoustic and language score together
    parent: int  # the hypothesis's row in the beam
    token: int
    log_prob: float  # of the token
    prefix: Prefix  # with the token


def best_extensions(
    prefixes: Sequence[Prefix],
    acoustic_scores: Sequence[float],
    log_probs: Floats,
    excluded_id: int,
    threshold: float,
    config: BeamConfig,
    fusion: Fusion,
) -> list[Extension]:
    """Return up to `config.size` extensions whose totals beat `threshold`, best first.

    `log_probs` is (prefixes, units). `excluded_id`, the blank or the end token, extends nothing.
    """
    candidates = _likely_tokens(log_probs, excluded_id, config)
    unscored = [
        (prefixes[row], token)
        for row, token, _ in candidates
        if token not in prefixes[row].children
    ]
    if unscored:
        requests = np.array([(*parent.fusion_state, token) for parent, token in unscored])
        results = extend_each(fusion, requests)
        for (parent, token), (gain, state) in zip(unscored, results, strict=True):
            parent.children[token] = Prefix(state, parent.language_score + gain)
    extensions = []
    for row, token, log_prob in candidates:
        prefix = prefixes[row].children[token]
        total = acoustic_scores[row] + log_prob + prefix.language_score
        if total > threshold:
            extensions.append((total, row, token, log_prob, prefix))
    extensions.sort(key=lambda fields: -fields[0])
    return [Extension(*fields) for fields in extensions[: config.size]]


def _likely_tokens(
    log_probs: Floats, excluded_id: int, config: BeamConfig
) -> list[tuple[int, int, float]]:
    """List (row, token, log-probability) for each row's best `size` tokens within `margin`."""
    units = log_probs.shape[1]
    cutoffs = log_probs.max(axis=1) - config.margin
    log_probs = log_probs.copy()
    log_probs[:, excluded_id] = -math.inf
    if units > config.size:
        last_place = units - config.size
        cutoffs = np.maximum(cutoffs, np.partition(log_probs, last_place, axis=1)[:, last_place])
    rows, tokens = np.divmod(np.flatnonzero(log_probs >= cutoffs[:, np.newaxis]), units)
    return list(zip(rows.tolist(), tokens.tolist(), log_probs[rows, tokens].tolist(), strict=True))


def entry_threshold(totals: Sequence[float], config: BeamConfig) -> float:
    """Return the score that a hypothesis must beat to be kept beside those with these totals."""
    ranked = sorted(totals, reverse=True)
    threshold = ranked[0] - 2 * config.margin
    if len(ranked) < config.size:
        return threshold
    return max(threshold, ranked[config.size - 1])
