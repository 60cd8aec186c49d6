"""The tree of prefixes for searches that call the network at each step, and so run in Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from asrlab.search._fusion import Fusion, State, extend_each
from asrlab.search.config import BeamConfig


@dataclass(eq=False, slots=True)
class Prefix:
    tokens: tuple[int, ...]
    state: State
    language: float
    children: dict[int, "Prefix"] = field(default_factory=dict)


def best_extensions(
    prefixes: Sequence[Prefix],
    acoustic: Sequence[float],
    log_probs: Tensor,
    least: float,
    config: BeamConfig,
    fusion: Fusion,
) -> list[tuple[int, Prefix, float]]:
    """The best of `prefixes` plus one token, by (prefixes, units) `log_probs`, that beat `least`.

    Each comes with its parent's index and the token's log-probability.
    """
    values, tokens = log_probs[:, 1:].topk(min(config.size, log_probs.shape[1] - 1))
    likely = values >= log_probs.amax(dim=1, keepdim=True) - config.margin
    parents = likely.nonzero()[:, 0].tolist()
    steps = list(zip(parents, (tokens[likely] + 1).tolist(), values[likely].tolist(), strict=True))
    if new := [(prefixes[i], t) for i, t, _ in steps if t not in prefixes[i].children]:
        scored = extend_each(fusion, np.array([(*parent.state, token) for parent, token in new]))
        for (parent, token), (gain, state) in zip(new, scored, strict=True):
            parent.children[token] = Prefix((*parent.tokens, token), state, parent.language + gain)
    ranked = []
    for index, token, log_prob in steps:
        prefix = prefixes[index].children[token]
        if (total := acoustic[index] + log_prob + prefix.language) > least:
            ranked.append((total, (index, prefix, log_prob)))
    return [step for _, step in sorted(ranked, key=lambda pair: -pair[0])[: config.size]]


def entry_score(totals: Sequence[float], config: BeamConfig) -> float:
    """What a text must beat to be worth keeping beside those with these scores."""
    ranked = sorted(totals, reverse=True)
    last = ranked[config.size - 1] if len(ranked) >= config.size else -np.inf
    return max(last, ranked[0] - 2 * config.margin)
