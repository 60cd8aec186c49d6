"""Measuring the speed and memory of training steps, on noise with random targets."""

import resource
import sys
import time
from typing import Any

import torch

from asrlab.core.progress import progress
from asrlab.data.examples import Example
from asrlab.models.base import count_parameters
from asrlab.nn.devices import describe_device
from asrlab.training.distributed import DistributedContext
from asrlab.training.generated import Workload, generate_examples, read_steps
from asrlab.training.idle_ranks import warn_of_idle_ranks
from asrlab.training.memory import explaining_out_of_memory
from asrlab.training.step import TrainStep

WARM_UP_STEPS = 3
_SPARE_BATCHES = 2  # of generated clips, for samplers that drop some
_LR_FACTOR = 0.01  # low enough that no recipe diverges on noise


def clips_for_steps(
    workload: Workload, steps: int, clip_seconds: tuple[float, float]
) -> list[Example]:
    """Return enough generated clips for `steps` steps, of durations within `clip_seconds`."""
    batching = workload.settings.batching
    clips_per_batch = batching.size
    if batching.unit == "seconds":
        clips_per_batch = max(1, clips_per_batch / clip_seconds[0])
    window_seconds = workload.model.config.window_seconds()
    if window_seconds:  # each row of a batch is then packed with clips
        rows = batching.size / window_seconds if batching.unit == "seconds" else batching.size
        clips_per_batch = max(1, rows) * max(1, window_seconds / clip_seconds[0])
    count = int((steps + _SPARE_BATCHES) * clips_per_batch)
    return generate_examples(count, clip_seconds, workload.vocab_sizes)


def measure_throughput(
    workload: Workload,
    distributed: DistributedContext,
    steps: int,
    clip_seconds: tuple[float, float],
    warm_up_steps: int = WARM_UP_STEPS,
) -> dict[str, Any]:
    """Time `steps` whole steps of training's own loader and optimiser, after a warm-up.

    `clip_seconds` are the shortest and the longest duration of the generated clips.
    """
    if distributed.device.type == "cpu":  # a GPU resamples clips itself, as a part of the step
        workload = workload.at_speed(1.0)
    settings = workload.settings
    all_steps = warm_up_steps + steps
    clips = clips_for_steps(workload, all_steps, clip_seconds)
    warn_of_idle_ranks([clip.utterance.duration for clip in clips], settings, distributed)
    started = 0.0
    seconds = 0.0
    audio_seconds = 0.0
    with explaining_out_of_memory(settings), progress("timing steps", all_steps) as report:
        train_step = TrainStep(workload.model, settings, distributed)
        for done, work in enumerate(read_steps(workload, clips, distributed, all_steps), 1):
            train_step.step(work, _LR_FACTOR)
            report(done)
            if done == warm_up_steps:
                started = _synchronized_time(distributed)
            elif done > warm_up_steps:
                audio_seconds += work.seconds
            if done == all_steps:  # before the loader's workers are shut down
                seconds = _synchronized_time(distributed) - started
    (peak_bytes,) = distributed.all_reduce_max(_peak_bytes(distributed.device))
    return {
        "parameters": count_parameters(workload.model),
        "device": describe_device(distributed.device),
        "precision": train_step.precision,
        "processes": distributed.size,
        "steps_per_second": round(steps / seconds, 3),
        "audio_seconds_per_second": round(audio_seconds / seconds, 1),
        "peak_memory_mb": peak_bytes // 10**6,
        "skipped_steps": all_steps - int(train_step.counters.steps),
    }


def _synchronized_time(distributed: DistributedContext) -> float:
    """Return the time in seconds, once every rank's device has finished its work."""
    if distributed.device.type == "cuda":
        torch.cuda.synchronize()
    distributed.barrier()
    return time.perf_counter()


def _peak_bytes(device: torch.device) -> int:
    """Return the most memory that this process has held, on its GPU or else on the host."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return peak
    return peak * 1024  # Linux counts kibibytes
