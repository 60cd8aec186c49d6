"""The decoding defaults that a bundle stores: its searches' settings, and the length of a piece."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asrlab.core.config import merge

TUNED_KEYS = ("lm_weight", "word_bonus", "blank_penalty")  # the settings that tuning can choose
_SHORTEST_PIECE_SECONDS = 5.0
_LONGEST_PIECE_SECONDS = 30.0


def with_tuned_values(searches: Mapping[str, Any], tuning: Mapping[str, Any]) -> dict[str, Any]:
    """Return the params section `searches`, with the values that `tune.json` chose filled in."""
    tuned = {
        name: {key: result[key] for key in TUNED_KEYS if key in result}
        for name, result in tuning.items()
    }
    merged: dict[str, Any] = merge(searches, tuned)
    return merged


def usual_piece_seconds(training_durations: Sequence[float]) -> float:
    """Return the longest piece to cut a recording into, from the training clips' seconds.

    A model does best on clips no longer than those that it was trained on.
    """
    if not training_durations:
        return _LONGEST_PIECE_SECONDS
    seconds = np.ceil(np.percentile(training_durations, 99))
    return float(seconds.clip(_SHORTEST_PIECE_SECONDS, _LONGEST_PIECE_SECONDS))
