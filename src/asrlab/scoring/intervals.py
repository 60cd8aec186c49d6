"""95% confidence intervals and p-values for error rates and their differences, by resampling.

A speaker's errors are correlated, so whole speakers are resampled. What is resampled is called a
block: a speaker, or an utterance where too few speakers are known. With 8 or 10 blocks the plain
percentile bootstrap is far too narrow, and each function here says what it does instead.

The arguments have one entry per utterance: its errors, its size in reference words or characters,
and its speaker, which is "" if unknown. Results are in percent, and the same at every call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05  # the significance level
MIN_UNITS = 5  # with fewer blocks, not even a win on every one of them is rarer than ALPHA
_MAX_BLOCKS = 500  # more are merged at random into this many, which bounds the work
_MAX_RANKING_BLOCKS = 50  # likewise for a ranking, whose work grows with the square of its systems
_RESAMPLES = 4000
_MAX_EXACT_BLOCKS = 13  # up to this many, a paired test tries every pattern of swaps
_SWAP_PATTERNS = 2**_MAX_EXACT_BLOCKS
_ROUNDING_TOLERANCE = 1e-12
_SEED = 0

Floats = NDArray[np.float64]
BlockKind = Literal["speaker", "utterance"]


@dataclass(frozen=True)
class Estimate:
    """An error rate in percent, with its confidence interval."""

    value: float
    interval: tuple[float, float] | None  # None with too few utterances
    resampled: BlockKind


@dataclass(frozen=True)
class Difference(Estimate):
    """A difference between two error rates in percentage points, with its interval and p-value."""

    p_value: float | None  # two-sided; None with too few utterances


def estimate_rate(errors: ArrayLike, sizes: ArrayLike, speakers: Sequence[str]) -> Estimate:
    """Return an error rate, with an interval from a symmetric studentised bootstrap of its log."""
    kind, blocks = _assign_blocks(speakers, _MAX_BLOCKS)
    block_errors = _sum_by_block(errors, blocks)
    block_sizes = _sum_by_block(sizes, blocks)
    total_errors = block_errors.sum()
    total_size = block_sizes.sum()
    value = percent(total_errors, total_size)
    if len(block_sizes) < MIN_UNITS or not total_size:
        return Estimate(value, None, kind)
    if not total_errors:  # nothing to resample, so use the Poisson bound for a count of 0
        high = min(1, -np.log(ALPHA / 2) / total_size)
        return Estimate(0.0, (0.0, percent(high)), kind)

    rate = total_errors / total_size
    log_rate, half_width = _bootstrap_log_rate(block_errors, block_sizes)
    # A few blocks can agree by luck, so never claim more than independent words would allow.
    binomial_error = np.sqrt(max(abs(1 - rate), 1 / total_size) / total_errors)
    half_width = max(half_width, NormalDist().inv_cdf(1 - ALPHA / 2) * binomial_error)
    # Only insertions take a rate past 100%, so the bound stops at the worst that a block shows.
    worst_block_rate = (block_errors / np.maximum(1, block_sizes)).max()
    ceiling = max(1, rate, worst_block_rate)
    low = np.exp(log_rate - half_width)
    high = np.exp(min(log_rate + half_width, np.log(ceiling)))
    return Estimate(value, (percent(low), percent(high)), kind)


def estimate_difference(
    first: ArrayLike, second: ArrayLike, sizes: ArrayLike, speakers: Sequence[str]
) -> Difference:
    """Return the error rate of `second` less that of `first`, from errors on the same utterances.

    This is a paired sign-flip test. If two systems are equally good, swapping them on any subset of
    blocks gives as likely a result. A swap leaves the total as it is when the subset's own
    difference is 0. So the differences of all subsets give both the p-value, from the share of
    them beyond 0 (a tie counts half), and the interval, as the values that this test would accept.
    """
    kind, blocks = _assign_blocks(speakers, _MAX_BLOCKS)
    block_changes = _sum_by_block(np.subtract(second, first), blocks)
    block_sizes = _sum_by_block(sizes, blocks)
    value = percent(block_changes.sum(), block_sizes.sum())
    if np.count_nonzero(block_sizes) < MIN_UNITS:
        return Difference(value, None, kind, None)

    subsets = _swap_patterns(len(block_sizes))
    subset_changes = subsets @ block_changes
    subset_sizes = subsets @ block_sizes
    p_value = 1 - abs(float(np.sign(subset_changes).mean()))
    has_words = subset_sizes > 0
    differences = np.sort(subset_changes[has_words] / subset_sizes[has_words])
    # A subset with no words, such as the empty one, counts half in each tail.
    without_words = len(subsets) - len(differences)
    tail_count = int(np.ceil(len(subsets) * ALPHA / 2 - without_words / 2))
    trimmed = max(0, tail_count - 1)
    interval = percent(differences[trimmed]), percent(differences[-1 - trimmed])
    return Difference(value, interval, kind, p_value)


def ranking_p_values(errors: Sequence[ArrayLike], speakers: Sequence[str]) -> list[float]:
    """Return the adjusted p-value of each later system against the first, which is the best.

    `errors` is (systems, utterances). The best of many equal systems leads by luck, which a
    correction for the number of tests alone ignores. So this is a step-down permutation test of
    the range: a gap is held against the widest gap between any two systems, with the systems
    shuffled in each block. The farthest system is then set aside, and the rest are tested likewise.
    """
    _, blocks = _assign_blocks(speakers, _MAX_RANKING_BLOCKS)
    block_errors = np.stack([_sum_by_block(system, blocks) for system in errors], axis=1)
    totals = block_errors.sum(axis=0)  # (systems,)
    gaps = np.abs(totals - totals[0])
    nearest_first = np.argsort(gaps, kind="stable")
    rng = np.random.default_rng(_SEED)
    p_values = np.ones(len(errors))
    p_value = 0.0
    for remaining in range(len(errors), 1, -1):
        systems = nearest_first[:remaining]
        farthest = systems[-1]
        copies = np.tile(block_errors[:, systems], (_RESAMPLES, 1, 1))
        shuffled = rng.permuted(copies, axis=2)  # (resamples, blocks, systems)
        widest_gaps = np.ptp(shuffled.sum(axis=1), axis=1)
        as_extreme = (widest_gaps >= gaps[farthest]).sum()
        # A nearer system is never more significant than a farther one.
        p_value = max(p_value, (1 + as_extreme) / (1 + _RESAMPLES))
        p_values[farthest] = p_value
    return [float(p) for p in p_values[1:]]


def format_estimate(value: float, interval: Sequence[float] | None, sign: str = "") -> str:
    """Return text such as `6.08 (4.02 to 9.20)`. `sign` is "+" for a difference."""
    bounds = "no interval"
    if interval:
        bounds = " to ".join(f"{bound:{sign}.2f}" for bound in interval)
    return f"{value:{sign}.2f} ({bounds})"


def percent(part: float, whole: float = 1) -> float:
    """Return `part / whole` in percent, to two decimals. A `whole` of 0 counts as 1."""
    return round(100 * float(part) / max(1, float(whole)), 2) + 0.0  # adding 0.0 turns -0.0 to 0.0


def _assign_blocks(speakers: Sequence[str], max_blocks: int) -> tuple[BlockKind, NDArray[np.intp]]:
    """Return what a block is, and the index of each utterance's block, as (utterances,).

    An utterance whose speaker is unknown is a block of its own.
    """
    speaker_ids = {name: index for index, name in enumerate(sorted(set(speakers) - {""}))}
    kind: BlockKind = "utterance"
    labels = np.arange(len(speakers))
    if len(speaker_ids) >= MIN_UNITS:
        kind = "speaker"
        first_unused = len(speaker_ids)
        labels = np.array(
            [speaker_ids.get(name, first_unused + i) for i, name in enumerate(speakers)]
        )
    distinct, blocks = np.unique(labels, return_inverse=True)
    if len(distinct) > max_blocks:
        shuffled = np.random.default_rng(_SEED).permutation(len(distinct))
        blocks = shuffled[blocks] % max_blocks
    return kind, blocks


def _sum_by_block(counts: ArrayLike, blocks: NDArray[np.intp]) -> Floats:
    """Sum counts from (utterances,) to (blocks,)."""
    return np.bincount(blocks, weights=np.asarray(counts, float)).astype(float)


def _bootstrap_log_rate(errors: Floats, sizes: Floats) -> tuple[float, float]:
    """Return the log of the error rate and the half-width of its interval. Both take (blocks,)."""
    each_block_once = np.ones((1, len(sizes)))
    with np.errstate(divide="ignore", invalid="ignore"):
        (log_rate,), (standard_error,) = _log_rates(each_block_once, errors, sizes)
        log_rates, standard_errors = _log_rates(_bootstrap_weights(len(sizes)), errors, sizes)
        t_statistics = np.abs(log_rates - log_rate) / standard_errors
    # A resample may have no errors, or the same rate in every block.
    t_statistics = t_statistics[np.isfinite(t_statistics)]
    if not len(t_statistics):
        return log_rate, 0.0
    return log_rate, standard_error * np.quantile(t_statistics, 1 - ALPHA)


def _log_rates(weights: Floats, errors: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Return the log error rate of each resample and its standard error, both as (resamples,).

    `weights` (resamples, blocks) says how often each block is drawn. The standard error is the
    delta method's for a ratio: sqrt(sum((errors - rate * sizes) ** 2)) / sum(errors). That square
    is expanded, so that one matrix product gives all the sums.
    """
    terms = np.stack([errors, sizes, errors**2, errors * sizes, sizes**2], axis=1)
    error_sums, size_sums, error_squares, products, size_squares = (weights @ terms).T
    rates = error_sums / size_sums
    residual_squares = error_squares - 2 * rates * products + rates**2 * size_squares
    # Where all blocks have the same rate, only rounding is left.
    residual_squares[residual_squares < _ROUNDING_TOLERANCE * error_squares] = 0
    return np.log(rates), np.sqrt(residual_squares) / error_sums


@lru_cache(maxsize=2)
def _bootstrap_weights(blocks: int) -> Floats:
    """Return how often each resample draws each block, as (resamples, blocks)."""
    probabilities = np.full(blocks, 1 / blocks)
    return np.random.default_rng(_SEED).multinomial(blocks, probabilities, _RESAMPLES).astype(float)


@lru_cache(maxsize=2)
def _swap_patterns(blocks: int) -> Floats:
    """Return (patterns, blocks), with 1 where the systems are swapped. The first swaps none."""
    if blocks <= _MAX_EXACT_BLOCKS:
        numbers = np.arange(2**blocks)[:, None]
        bits = (numbers >> np.arange(blocks)) & 1
        return bits.astype(float)
    patterns = np.random.default_rng(_SEED).integers(0, 2, (_SWAP_PATTERNS, blocks), dtype=np.int8)
    patterns[0] = 0
    return patterns.astype(float)
