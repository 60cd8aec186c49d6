"""Which clips share a batch, and in what order the batches come.

A clip is an index into `durations`, which are in seconds. This module imports no torch.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asrlab.core.seeds import derive_seed
from asrlab.data.config import BatchConfig, SamplerConfig

Plan = list[list[int]]  # the clips of each batch
_Order = NDArray[np.int64]  # clips, in the order in which they fill batches

_BUCKET_RATIO = 1.12  # longest over shortest clip of a bucket, which bounds the padding


def sorted_batches(durations: Sequence[float], config: BatchConfig) -> Plan:
    """Return batches with every clip once, shortest first: the plan for anything but training."""
    return _fill_batches(np.argsort(durations, kind="stable"), durations, config)


def plan_epoch(durations: Sequence[float], config: SamplerConfig, seed: int, epoch: int) -> Plan:
    """Return the batches of one training epoch, counted from 0. Only the arguments decide them."""
    rng = np.random.default_rng(derive_seed(seed, "batches", epoch))
    order = rng.permutation(len(durations))
    if config.drop_last:
        # Dropped from the shuffled order, or it would always be the longest clips that are lost.
        order = order[: len(order) - _count_leftover(order, durations, config)]
    seconds = np.asarray(durations)[order]
    shortest_first = order[np.argsort(seconds, kind="stable")]
    if config.sortagrad and epoch == 0:
        return _fill_batches(shortest_first, durations, config)
    if config.sampler == "instance_shuffle":
        return _fill_batches(order, durations, config)
    if config.sampler == "buckets":
        buckets = np.floor(np.log(seconds) / np.log(_BUCKET_RATIO))
        batches = _fill_batches(order[np.argsort(buckets, kind="stable")], durations, config)
        return [batches[i] for i in rng.permutation(len(batches))]
    return _batch_shuffle(shortest_first, durations, config, rng)


def _batch_shuffle(
    order: _Order, durations: Sequence[float], config: SamplerConfig, rng: np.random.Generator
) -> Plan:
    """Batch sorted clips from a random offset, so that epochs differ, and shuffle the batches.

    The clips before the offset and after the last full batch come last, or are dropped if the
    sampler is `batch_shuffle_clipped`.
    """
    unshifted = _fill_batches(order, durations, config)
    if len(unshifted) < 2:
        return unshifted
    start = int(rng.integers(len(unshifted[0])))
    end = len(order) - _count_leftover(order[start:], durations, config)
    batches = _fill_batches(order[start:end], durations, config)
    batches = [batches[i] for i in rng.permutation(len(batches))]
    if config.sampler == "batch_shuffle_clipped":
        return batches
    return batches + _fill_batches(np.concatenate([order[end:], order[:start]]), durations, config)


def _count_leftover(order: _Order, durations: Sequence[float], config: BatchConfig) -> int:
    """Return how many clips at the end of `order` do not fill a batch; 0 for an only batch."""
    batches = _fill_batches(order, durations, config)
    if len(batches) < 2:
        return 0
    last = batches[-1]
    has_room = _fits(len(last) + 1, max(durations[i] for i in last), config)
    return len(last) if has_room else 0


def _fits(count: int, longest: float, config: BatchConfig) -> bool:
    """Return whether a batch may hold `count` clips, the longest of `longest` seconds."""
    if config.unit == "seconds":
        return count * longest <= config.size
    return count <= config.size


def _fill_batches(order: _Order, durations: Sequence[float], config: BatchConfig) -> Plan:
    """Cut `order` into consecutive batches. A clip longer than the limit gets a batch to itself."""
    batches: Plan = []
    longest = 0.0
    for index in order.tolist():
        longest = max(longest, durations[index])
        if batches and _fits(len(batches[-1]) + 1, longest, config):
            batches[-1].append(index)
        else:
            batches.append([index])
            longest = durations[index]
    return batches
