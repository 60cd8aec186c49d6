"""Measuring the speed and memory of training steps, on noise with random targets."""

import random
import resource
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asrlab.audio.augment import Augmentation
from asrlab.audio.loading import Samples
from asrlab.core.progress import progress
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.data.source import SourcePosition
from asrlab.models.base import AsrModel, count_parameters
from asrlab.models.preparation import PreparationContext
from asrlab.nn.devices import describe_device
from asrlab.nn.frontend import Frontend
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import TrainLoader
from asrlab.training.loop import explaining_out_of_memory
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep

WARM_UP_STEPS = 3
_SPARE_BATCHES = 2  # of generated clips, for samplers that drop some
_LR_FACTOR = 0.01  # low enough that no recipe diverges on noise
_NOISE_AMPLITUDE = 0.05
# As in read speech, letters and phones come fast, and word pieces and Han characters slowly.
_SMALL_VOCABULARY = 300
_SMALL_TOKENS_PER_SECOND = 12
_LARGE_TOKENS_PER_SECOND = 4


class _NoiseReader(AudioReader):
    """Gives each clip noise that is seeded by its id."""

    def load(self, clip: Utterance) -> Samples:
        rng = np.random.default_rng(int(clip.id))
        size = round(clip.duration * self.rate)
        return rng.uniform(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE, size).astype(np.float32)


def measure_throughput(
    model: AsrModel,
    frontend: Frontend,
    vocab_sizes: Mapping[str, int],
    settings: TrainingSettings,
    distributed: DistributedContext,
    steps: int,
    clip_seconds: tuple[float, float],
) -> dict[str, Any]:
    """Time `steps` whole steps of training's own loader and optimiser, after a warm-up.

    `clip_seconds` are the shortest and the longest duration of the generated clips.
    """
    augment = settings.augment.config.model_copy(update={"speeds": [1.0]})
    settings = replace(settings, epochs=1, augment=Augmentation(augment))
    all_steps = WARM_UP_STEPS + steps
    clips_per_batch = settings.batching.size
    if settings.batching.unit == "seconds":
        clips_per_batch = max(1, clips_per_batch / clip_seconds[0])
    clip_count = int((all_steps + _SPARE_BATCHES) * clips_per_batch)
    clips = _generate_examples(clip_count, clip_seconds, vocab_sizes)

    preparer = model.batch_preparer(PreparationContext(frontend, {}, augment))
    reader = _NoiseReader(Path(), frontend.rate)
    source = ManifestSource(clips, reader, preparer, settings, distributed)
    loader = TrainLoader(reader, preparer, settings, distributed)
    train_step = TrainStep(model, settings, distributed)
    planned = islice(source.steps(SourcePosition()), all_steps)
    started = 0.0
    audio_seconds = 0.0
    with explaining_out_of_memory(settings), progress("timing steps", all_steps) as report:
        for done, work in enumerate(loader.read(planned, 0), 1):
            train_step.step(work, _LR_FACTOR)
            report(done)
            if done == WARM_UP_STEPS:
                started = _synchronized_time(distributed)
            elif done > WARM_UP_STEPS:
                audio_seconds += work.seconds
        seconds = _synchronized_time(distributed) - started
    (peak_bytes,) = distributed.all_reduce_max(_peak_bytes(distributed.device))
    return {
        "parameters": count_parameters(model),
        "device": describe_device(distributed.device),
        "precision": train_step.precision,
        "processes": distributed.size,
        "steps_per_second": round(steps / seconds, 3),
        "audio_seconds_per_second": round(audio_seconds / seconds, 1),
        "peak_memory_mb": peak_bytes // 10**6,
        "skipped_steps": all_steps - int(train_step.counters.steps),
    }


def _generate_examples(
    count: int, clip_seconds: tuple[float, float], vocab_sizes: Mapping[str, int]
) -> list[Example]:
    """Return clips of random durations, with as many random tokens as speech would have."""
    rng = random.Random(0)
    examples = []
    for number in range(count):
        seconds = rng.uniform(*clip_seconds)
        targets = {}
        for head, size in vocab_sizes.items():
            pace = (
                _SMALL_TOKENS_PER_SECOND if size < _SMALL_VOCABULARY else _LARGE_TOKENS_PER_SECOND
            )
            targets[head] = rng.choices(range(1, size), k=int(seconds * pace) + 1)
        examples.append(Example(Utterance(str(number), "", "", "", duration=seconds), {}, targets))
    return examples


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
