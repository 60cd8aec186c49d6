"""Which clips share a batch, and in what order batches come. Clips are indices here."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asrlab.core.seeds import derive_seed
from asrlab.data.config import BatchConfig, SamplerConfig

Plan = list[list[int]]

_BUCKET_RATIO = 1.12  # longest over shortest clip of a bucket, which bounds the padding


def sorted_batches(durations: Sequence[float], config: BatchConfig) -> Plan:
    """Every clip once, shortest first: the plan for anything but training."""
    return _cut(np.argsort(durations, kind="stable"), durations, config)


def plan_epoch(durations: Sequence[float], config: SamplerConfig, seed: int, epoch: int) -> Plan:
    """The batches of one training epoch, counted from 0. They depend on nothing else."""
    random = np.random.default_rng(derive_seed(seed, "batches", epoch))
    order = random.permutation(len(durations))
    if config.drop_last:
        order = order[: len(order) - _remainder(order, durations, config)]
    seconds = np.asarray(durations)[order]
    if config.sortagrad and epoch == 0:
        return _cut(order[np.argsort(seconds, kind="stable")], durations, config)
    if config.sampler == "instance_shuffle":
        return _cut(order, durations, config)
    if config.sampler == "buckets":
        buckets = np.floor(np.log(seconds) / np.log(_BUCKET_RATIO))
        batches = _cut(order[np.argsort(buckets, kind="stable")], durations, config)
        return [batches[i] for i in random.permutation(len(batches))]
    return _batch_shuffle(order[np.argsort(seconds, kind="stable")], durations, config, random)


def _batch_shuffle(
    order: NDArray[np.int64],
    durations: Sequence[float],
    config: SamplerConfig,
    random: np.random.Generator,
) -> Plan:
    """Cut sorted clips at a random offset, so that batches differ between epochs, and shuffle."""
    first = _cut(order, durations, config)
    if len(first) < 2:
        return first
    skip = int(random.integers(len(first[0])))
    end = len(order) - _remainder(order[skip:], durations, config)
    batches = _cut(order[skip:end], durations, config)
    batches = [batches[i] for i in random.permutation(len(batches))]
    if config.sampler == "batch_shuffle_clipped":
        return batches
    return batches + _cut(np.concatenate([order[end:], order[:skip]]), durations, config)


def _remainder(order: NDArray[np.int64], durations: Sequence[float], config: BatchConfig) -> int:
    """How many clips at the end of `order` do not fill a batch. An only batch is never dropped.

    `drop_last` takes these from a shuffled order, or it would always lose the longest clips.
    """
    batches = _cut(order, durations, config)
    if len(batches) < 2:
        return 0
    last = batches[-1]
    has_room = _fits(len(last) + 1, max(durations[i] for i in last), config)
    return len(last) if has_room else 0


def _fits(count: int, longest: float, config: BatchConfig) -> bool:
    return count * (longest if config.unit == "seconds" else 1) <= config.size


def _cut(order: NDArray[np.int64], durations: Sequence[float], config: BatchConfig) -> Plan:
    """Consecutive batches. A clip longer than the cap gets a batch of its own."""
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
