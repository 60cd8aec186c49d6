"""How closely a result of an export must match PyTorch's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.errors import AsrlabError

# The largest accepted difference in a float result, as a share of its norm. Integers must be equal.
TOLERANCE = 1e-3
INT8_TOLERANCE = 0.5


class Comparison(NamedTuple):
    """One result from both sides."""

    subject: str  # names it in an error
    expected: NDArray[Any]  # from PyTorch
    actual: NDArray[Any]  # from the export
    unstable: bool = False  # it is from a very short clip, so its int8 form need only be finite


def largest_error(comparisons: Iterable[Comparison], int8: bool) -> float:
    """Return the largest relative difference in any result. Raises if one is too large."""
    float_tolerance = INT8_TOLERANCE if int8 else TOLERANCE
    largest = 0.0
    for subject, expected, actual, unstable in comparisons:
        if expected.shape != actual.shape:
            raise AsrlabError(f"{subject}: has shape {[*actual.shape]}, not {[*expected.shape]}")
        if int8 and unstable and np.isfinite(actual).all():
            continue
        error = _relative_error(expected, actual)
        tolerance = float_tolerance if np.issubdtype(expected.dtype, np.floating) else 0
        if not error <= tolerance:  # also true for NaN
            raise AsrlabError(f"{subject}: differs from PyTorch by {error:.2g} of its norm")
        largest = max(largest, error)
    return largest


def _relative_error(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Return the norm of the difference, over the norm of `expected` or over 1 if that is more."""
    precise = expected.astype(np.float64)
    difference = float(np.linalg.norm(precise - actual))
    return difference / max(float(np.linalg.norm(precise)), 1)
