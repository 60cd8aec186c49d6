"""CTC forced alignment: the likeliest path of a known text through the frames."""

import math

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled

BAND = 2048  # states kept around the best one, two per token: exact for texts of 1,023 tokens
BLANK_FRAME = -1


@compiled
def viterbi(
    log_probs: NDArray[np.float32], tokens: NDArray[np.int64], blank: int, band: int
) -> NDArray[np.int64]:
    """Return, for each frame of (time, units) `log_probs`, its index in `tokens` or `BLANK_FRAME`.

    The result is empty if the tokens do not fit. State 2i + 1 is token i, and the even states are
    the blanks around the tokens. Only `band` states around the best one are followed.
    """
    frame_count = len(log_probs)
    state_count = 2 * len(tokens) + 1
    band = min(band, state_count)
    moves = np.zeros((frame_count, band), np.int8)  # states advanced to reach each one: 0, 1 or 2
    band_starts = np.zeros(frame_count, np.int64)
    previous = np.full(band, -math.inf)
    current = np.full(band, -math.inf)
    previous[0] = 0.0
    previous_start = 0
    best_state = 0
    for time in range(frame_count):
        start = min(max(previous_start, best_state - band // 2), state_count - band)
        band_starts[time] = start
        best_score = -math.inf
        for state in range(start, start + band):
            token = blank
            longest_move = 1
            if state % 2:
                token = tokens[state // 2]
                if state > 1 and token != tokens[state // 2 - 1]:
                    longest_move = 2  # unequal neighbours need no blank between them
            score = -math.inf
            for move in range(longest_move + 1):
                source = state - move - previous_start
                if 0 <= source < band and previous[source] > score:
                    score = previous[source]
                    moves[time, state - start] = move
            score += log_probs[time, token]
            current[state - start] = score
            if score > best_score:
                best_score = score
                best_state = state
        previous, current = current, previous
        previous_start = start
    last_state = state_count - 1  # the path ends in the last blank, or in the last token
    if state_count > 1 and previous[band - 2] > previous[band - 1]:
        last_state -= 1
    if previous_start + band < state_count or previous[last_state - previous_start] == -math.inf:
        return np.zeros(0, np.int64)
    return _trace_back(moves, band_starts, last_state)


@compiled
def _trace_back(
    moves: NDArray[np.int8], band_starts: NDArray[np.int64], state: int
) -> NDArray[np.int64]:
    """Follow the moves backwards from the last frame's `state`. Returns what `viterbi` does."""
    path = np.full(len(moves), BLANK_FRAME, np.int64)
    for time in range(len(moves) - 1, -1, -1):
        if state % 2:
            path[time] = state // 2
        state -= moves[time, state - band_starts[time]]
    return path
