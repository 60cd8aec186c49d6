"""The warning that a global batch is too small for its processes."""

import re

import numpy as np
import pytest
import torch

from asrlab.data.batching import plan_epoch
from asrlab.data.config import SamplerConfig
from asrlab.training.distributed import DistributedContext
from asrlab.training.idle_ranks import warn_of_idle_ranks
from asrlab.training.settings import TrainingSettings

DURATIONS = np.random.default_rng(0).uniform(8, 16, 3000).tolist()


def warning(caplog, device, ranks, size, unit, rank=0):
    caplog.clear()
    settings = TrainingSettings(1, 0.01, 1, SamplerConfig(size=size, unit=unit))
    warn_of_idle_ranks(DURATIONS, settings, DistributedContext(torch.device(device), rank, ranks))
    return caplog.text


@pytest.mark.parametrize(
    ("device", "size", "unit", "problem"),
    [
        ("cuda", 30, "seconds", "% of them have no clip"),
        ("cpu", 30, "seconds", "% of them have no clip"),
        ("cpu", 2, "utterances", "75% of them have no clip"),
        ("cuda", 32, "utterances", "each GPU gets 48 s"),
    ],
)
def test_the_size_that_it_gives_feeds_all_eight_ranks(caplog, device, size, unit, problem):
    text = warning(caplog, device, 8, size, unit)
    assert problem in text
    advised = int(re.search(r"batching\.size=(\d+)", text)[1])
    batches = plan_epoch(DURATIONS, SamplerConfig(size=advised, unit=unit), seed=5, epoch=3)
    assert sum(len(batch) < 8 for batch in batches) <= 1  # an epoch's last batch may be short
    assert not warning(caplog, device, 8, advised, unit)


def test_one_process_a_large_batch_and_other_ranks_get_no_warning(caplog):
    assert not warning(caplog, "cuda", 1, 30, "seconds")
    assert not warning(caplog, "cuda", 4, 64, "utterances")
    assert not warning(caplog, "cpu", 8, 32, "utterances")
    assert not warning(caplog, "cuda", 8, 30, "seconds", rank=1)
