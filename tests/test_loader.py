"""The loader's workers: how many there are, and what they are sent."""

import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import soxr

from asrlab.audio.augment import Augmentation, length_at_speed
from asrlab.core.machine import MachineConfig
from asrlab.data import dataset
from forms import CPU
from helpers import REPOSITORY
from noisy_rooms import generated_sounds, noisy_rooms, request_of  # noqa: F401
from trainers import RATE, NoiseReader


@pytest.mark.parametrize(
    ("cores", "ranks", "local", "workers"),
    [
        (1, 1, {}, 0),
        (12, 1, {}, 11),
        (96, 8, {}, 11),
        (4, 8, {}, 0),
        (224, 1, {}, 16),
        (32, 1, {"gpus": [0, 1, 2, 3]}, 7),
        (96, 2, {"threads": 12}, 5),
        (4, 1, {"threads": 64}, 3),
        (4, 1, {"loader_workers": 30}, 30),
    ],
)
def test_workers_follow_the_cores_for_each_gpu(monkeypatch, cores, ranks, local, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    machine = MachineConfig(**local)
    assert machine.loader_worker_count(has_gpu=True) == workers
    assert machine.loader_worker_count(has_gpu=False) == local.get("loader_workers", 0)


@pytest.mark.usefixtures("generated_sounds")
def test_the_list_of_noises_is_not_pickled_for_each_batch(monkeypatch):
    pickled = []

    def count_pickling(augmentation):
        pickled.append(augmentation)
        return vars(augmentation)

    monkeypatch.setattr(Augmentation, "__getstate__", count_pickling, raising=False)
    reader = NoiseReader(Path(), RATE, workers=1)
    assert len(list(reader.prefetch([request_of([800])] * 5, CPU, noisy_rooms()))) == 5
    assert len(pickled) == int(multiprocessing.get_start_method() != "fork")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_does_not_end_a_worker_that_is_still_starting(monkeypatch, number):
    ignore_stop_signals = dataset._ignore_stop_signals

    def signal_comes_first(worker_id):
        os.kill(os.getpid(), number)
        ignore_stop_signals(worker_id)

    monkeypatch.setattr(dataset, "_ignore_stop_signals", signal_comes_first)
    reader = NoiseReader(Path(), RATE, workers=1)
    assert len(list(reader.prefetch([request_of([800])] * 3, CPU))) == 3
    assert number not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


@pytest.mark.parametrize("speed", [0.5, 0.8, 0.9, 0.9137, 0.96, 1.05, 1.1, 1.2, 1.6, 2])
@pytest.mark.parametrize("rate", [16000, 22050])
def test_the_length_at_a_speed_is_the_one_that_soxr_gives(rate, speed):
    for length in [*range(1, 30), *range(70_000, 70_024)]:
        resampled = soxr.resample(np.zeros(length, np.float32), rate * speed, rate)
        assert length_at_speed(length, rate, speed) == len(resampled)


@pytest.mark.parametrize("gpus", [1, 4])
def test_slurm_is_asked_for_cores_and_memory_for_each_gpu(tmp_path, gpus):
    from snakemake.profiles import ProfileConfigFileParser

    profile = (REPOSITORY / "profiles/slurm/config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(profile.replace("  gpus: 1 ", f"  gpus: {gpus} "))
    with (tmp_path / "config.yaml").open() as file:
        options = ProfileConfigFileParser().parse(file)
    assert not [name for name in options if name.startswith("_")]
    assert f"train={8 * gpus}" in options["set-threads"]
    resources = {f"train:gres=gpu:{gpus}", f"train:mem_mb={32000 * gpus}"}
    assert resources < set(options["set-resources"])
