"""The likeliest CTC alignment of a known text."""

import math

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled

BAND = 2048  # states kept around the best one, two per token: exact for texts of 1,023 tokens


@compiled
def viterbi(
    log_probs: NDArray[np.float32], tokens: NDArray[np.int64], band: int
) -> NDArray[np.int64]:
    """The index in `tokens` that each frame belongs to, -1 for a blank. Empty if none fits."""
    frames, states = len(log_probs), 2 * len(tokens) + 1
    band = min(band, states)
    moves, lows = np.zeros((frames, band), np.int8), np.zeros(frames, np.int64)
    before, now = np.full(band, -math.inf), np.full(band, -math.inf)
    before[0], previous_low, best = 0.0, 0, 0
    for time in range(frames):
        low = lows[time] = min(max(previous_low, best - band // 2), states - band)
        top = -math.inf
        for state in range(low, low + band):
            token = tokens[state // 2] if state % 2 else 0
            can_skip = state % 2 == 1 and state > 1 and token != tokens[state // 2 - 1]
            score = -math.inf
            for move in range(2 + can_skip):
                source = state - move - previous_low
                if 0 <= source < band and before[source] > score:
                    score, moves[time, state - low] = before[source], move
            now[state - low] = score + log_probs[time, token]
            if now[state - low] > top:
                top, best = now[state - low], state
        before, now, previous_low = now, before, low
    if previous_low + band < states:
        return np.zeros(0, np.int64)
    state = states - 2 if states > 1 and before[band - 2] > before[band - 1] else states - 1
    if before[state - previous_low] == -math.inf:
        return np.zeros(0, np.int64)
    path = np.zeros(frames, np.int64)
    for time in range(frames - 1, -1, -1):
        path[time] = state // 2 if state % 2 else -1
        state -= moves[time, state - lows[time]]
    return path
