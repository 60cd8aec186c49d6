"""Samplers and filters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlab.data.batching import plan_epoch
from asrlab.data.config import FilterConfig, SamplerConfig

WHOLE = ["buckets", "instance_shuffle", "batch_shuffle"]
DURATIONS = st.lists(st.floats(0.1, 20), min_size=1, max_size=60)
SPREAD = np.random.default_rng(0).uniform(1, 10, 203).tolist()


def clips(plan):
    return [index for batch in plan for index in batch]


def by_count(size, **settings):
    return SamplerConfig(size=size, unit="utterances", **settings)


@given(
    DURATIONS,
    st.sampled_from(WHOLE),
    st.sampled_from(["seconds", "utterances"]),
    st.integers(1, 30),
    st.booleans(),
    st.integers(0, 2),
)
def test_an_epoch_has_each_clip_once_within_the_cap(durations, sampler, unit, size, sort, epoch):
    config = SamplerConfig(sampler=sampler, unit=unit, size=size, sortagrad=sort)
    plan = plan_epoch(durations, config, 1, epoch)
    assert sorted(clips(plan)) == list(range(len(durations)))
    for batch in plan:
        each = max(durations[i] for i in batch) if unit == "seconds" else 1
        assert len(batch) == 1 or len(batch) * each <= size


@given(DURATIONS, st.integers(1, 9))
def test_the_clipped_shuffle_drops_at_most_two_part_batches(durations, size):
    kept = clips(plan_epoch(durations, by_count(size, sampler="batch_shuffle_clipped"), 1, 0))
    assert len(set(kept)) == len(kept) >= max(1, len(durations) - (2 * size - 2))


@pytest.mark.parametrize("sampler", [*WHOLE, "batch_shuffle_clipped"])
def test_order_depends_on_seed_and_epoch_alone(sampler):
    config = by_count(8, sampler=sampler)
    first = plan_epoch(SPREAD, config, 1, 0)
    assert first == plan_epoch(SPREAD, config, 1, 0)
    assert first != plan_epoch(SPREAD, config, 1, 1)
    assert first != plan_epoch(SPREAD, config, 2, 0)


def test_batch_shuffle_tries_every_offset():
    config = by_count(4, sampler="batch_shuffle_clipped")
    durations = list(range(1, 41))
    assert {min(clips(plan_epoch(durations, config, 1, e))) for e in range(50)} == {0, 1, 2, 3}


def test_sortagrad_sorts_the_first_epoch_only():
    first, second = (clips(plan_epoch(SPREAD, by_count(8, sortagrad=True), 1, e)) for e in (0, 1))
    assert first == np.argsort(SPREAD).tolist() != second


@pytest.mark.parametrize("sampler", WHOLE)
def test_drop_last_leaves_full_batches_and_spares_the_longest_clip(sampler):
    config = by_count(8, sampler=sampler, sortagrad=True, drop_last=True)
    for epoch in (0, 1):
        plan = plan_epoch(SPREAD, config, 1, epoch)
        assert [len(batch) for batch in plan] == [8] * 25
        assert np.argmax(SPREAD) in clips(plan)


def test_buckets_pad_little():
    plan = plan_epoch(SPREAD, SamplerConfig(size=40), 1, 0)
    assert sum(len(batch) * max(SPREAD[i] for i in batch) for batch in plan) < 1.1 * sum(SPREAD)


def test_filters_name_the_broken_limit():
    limits = FilterConfig(min_seconds=1, max_tokens=20, max_tokens_per_second=10)
    assert limits.reason(1, 10) is None
    assert limits.reason(0.9, 1) == "below filters.min_seconds"
    assert limits.reason(9, 21) == "above filters.max_tokens"
    assert limits.reason(1, 11) == "above filters.max_tokens_per_second"
