"""How sure an error rate is, and a difference between two: 95% intervals from resampling.

A speaker's errors go together, so whole speakers are resampled. With 8 or 10 of them the plain
percentile bootstrap is far too narrow, and each function here says what it does instead.
Counts come one per utterance; results are in percent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
MIN_UNITS = 5  # with fewer, not even a win on every one of them is rarer than ALPHA
_MAX_UNITS = 500  # more are dealt at random into this many groups, which bounds the work
_MAX_SHUFFLED = 50  # likewise for a ranking, whose work grows with the square of its systems
_RESAMPLES = 4000
_FLIP_BITS = 13  # 2**13 patterns of swaps, which is all of them for up to 13 units

Floats = NDArray[np.float64]
Unit = Literal["speaker", "utterance"]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None with too few utterances
    resampled: Unit


@dataclass(frozen=True)
class Difference(Estimate):
    p_value: float | None  # two-sided


def estimate_rate(errors: ArrayLike, sizes: ArrayLike, speakers: Sequence[str]) -> Estimate:
    """A symmetric studentised bootstrap of the rate's logarithm. "" is an unknown speaker."""
    unit, wrong, size = _totals(errors, sizes, speakers)
    rate, value = wrong.sum() / max(1, size.sum()), percent(wrong.sum(), size.sum())
    if len(size) < MIN_UNITS or not size.any():
        return Estimate(value, None, unit)
    if not rate:  # nothing to resample: the Poisson bound for a count of 0
        return Estimate(0.0, (0.0, percent(min(1, -np.log(ALPHA / 2) / size.sum()))), unit)
    with np.errstate(divide="ignore", invalid="ignore"):
        (centre,), (spread,) = _log_rates(np.ones((1, len(size))), wrong, size)
        centres, spreads = _log_rates(_draws(len(size)), wrong, size)
        distances = np.abs(centres - centre) / spreads
    distances = distances[np.isfinite(distances)]  # a resample may have no error, or no spread
    reach = spread * np.quantile(distances, 1 - ALPHA) if len(distances) else 0.0
    # A few units can agree by luck, so never claim more than independent words would allow.
    least = np.sqrt(max(abs(1 - rate), 1 / size.sum()) / wrong.sum())
    reach = max(reach, NormalDist().inv_cdf(1 - ALPHA / 2) * least)
    # Only insertions take a rate past 100, so the bound stops at the worst that a unit shows.
    ceiling = max(1, rate, (wrong / np.maximum(1, size)).max())
    high = np.exp(min(centre + reach, np.log(ceiling)))
    return Estimate(value, (percent(np.exp(centre - reach)), percent(high)), unit)


def estimate_difference(
    first: ArrayLike, second: ArrayLike, sizes: ArrayLike, speakers: Sequence[str]
) -> Difference:
    """The rate of `second` less that of `first`, from their errors on the same utterances.

    A paired wild bootstrap: if two systems are equally good, swapping them for any group of
    speakers gives as likely a result. The swap leaves the total as it is when that group's own
    difference is 0. So the differences of all groups give both the p-value, as the share of them
    beyond 0 (a tie counts half), and the interval, as the values that this test would accept.
    """
    unit, change, size = _totals(np.subtract(second, first), sizes, speakers)
    value = percent(change.sum(), size.sum())
    if np.count_nonzero(size) < MIN_UNITS:
        return Difference(value, None, unit, None)
    groups = _swaps(len(size))
    changes, words = groups @ change, groups @ size
    p_value = 1 - abs(float(np.sign(changes).mean()))
    differences = np.sort(changes[words > 0] / words[words > 0])
    wordless = len(groups) - len(differences)  # such as the empty group; half lie at each end
    beyond = max(0, int(np.ceil(len(groups) * ALPHA / 2 - wordless / 2)) - 1)
    interval = percent(differences[beyond]), percent(differences[-1 - beyond])
    return Difference(value, interval, unit, p_value)


def ranking_p_values(errors: Sequence[ArrayLike], speakers: Sequence[str]) -> list[float]:
    """Of each later system against the first, allowing for their number and for its being chosen.

    The best of many equal systems leads by luck, which a correction for the number of tests alone
    ignores. So a gap is held against the widest gap between any two, with the systems shuffled
    for each speaker. The farthest system is then set aside, and the others are tested likewise.
    """
    counts = np.stack([_totals(own, own, speakers, _MAX_SHUFFLED)[1] for own in errors], axis=1)
    gaps = np.abs(counts.sum(axis=0) - counts[:, 0].sum())
    order, draw = np.argsort(gaps, kind="stable"), np.random.default_rng(0)
    p_values, p_value = np.ones(len(errors)), 0.0
    for left in range(len(errors), 1, -1):
        shuffled = draw.permuted(np.tile(counts[:, order[:left]], (_RESAMPLES, 1, 1)), axis=2)
        as_wide = np.ptp(shuffled.sum(axis=1), axis=1) >= gaps[order[left - 1]]
        p_values[order[left - 1]] = p_value = max(p_value, (1 + as_wide.sum()) / (1 + _RESAMPLES))
    return [float(p) for p in p_values[1:]]


def format_estimate(value: float, interval: Sequence[float] | None, sign: str = "") -> str:
    """Such as `6.08 (4.02 to 9.20)`. `sign` is "+" for a difference."""
    ends = " to ".join(f"{end:{sign}.2f}" for end in interval) if interval else "no interval"
    return f"{value:{sign}.2f} ({ends})"


def _totals(
    counts: ArrayLike, sizes: ArrayLike, speakers: Sequence[str], most: int = _MAX_UNITS
) -> tuple[Unit, Floats, Floats]:
    """What is resampled, and the sums for each. A clip of no known speaker stands alone."""
    known = {name: index for index, name in enumerate(sorted(set(speakers) - {""}))}
    by_speaker = len(known) >= MIN_UNITS
    labels = np.arange(len(speakers))
    if by_speaker:
        labels = np.array([known.get(name, len(known) + i) for i, name in enumerate(speakers)])
    units, labels = np.unique(labels, return_inverse=True)
    if len(units) > most:
        labels = np.random.default_rng(0).permutation(len(units))[labels] % most
    count, size = (np.bincount(labels, np.asarray(x, float)).astype(float) for x in (counts, sizes))
    return "speaker" if by_speaker else "utterance", count, size


def _log_rates(draws: Floats, wrong: Floats, size: Floats) -> tuple[Floats, Floats]:
    """For each row of `draws` (resamples, units): the log rate and its standard error."""
    terms = np.stack([wrong, size, wrong**2, wrong * size, size**2], axis=1)
    errors, words, errors_squared, products, words_squared = (draws @ terms).T
    rates = errors / words
    scatter = errors_squared - 2 * rates * products + rates**2 * words_squared
    scatter[scatter < 1e-12 * errors_squared] = 0  # rounding, where all have the same rate
    return np.log(rates), np.sqrt(scatter) / errors


@lru_cache(maxsize=2)
def _draws(units: int) -> Floats:
    """(resamples, units): how often each is drawn."""
    chances = np.full(units, 1 / units)
    return np.random.default_rng(0).multinomial(units, chances, _RESAMPLES).astype(float)


@lru_cache(maxsize=2)
def _swaps(units: int) -> Floats:
    """(patterns, units): 1 where the systems are swapped. The first pattern swaps none."""
    if units <= _FLIP_BITS:
        return ((np.arange(2**units)[:, None] >> np.arange(units)) & 1).astype(float)
    patterns = np.random.default_rng(0).integers(0, 2, (2**_FLIP_BITS, units), dtype=np.int8)
    patterns[0] = 0
    return patterns.astype(float)


def percent(part: float, whole: float = 1) -> float:
    return round(100 * float(part) / max(1, float(whole)), 2) + 0.0  # never -0.0
