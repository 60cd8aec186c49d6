"""Training throughput on generated batches. `asrlab bench` runs this; the pipeline does not."""

import json
import random
import resource
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asrlab.audio.augment import Augmentation
from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import Samples
from asrlab.data.dataset import AudioReader, Example
from asrlab.data.manifest import Utterance
from asrlab.models.base import build_model, count_parameters
from asrlab.models.config import family_config
from asrlab.nn.devices import describe_device
from asrlab.nn.frontend import Frontend
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.training_inputs import training_settings
from asrlab.training.distributed import DistributedContext, init_distributed
from asrlab.training.frame_states import FrameStates
from asrlab.training.loader import TrainingData, TrainLoader
from asrlab.training.loop import naming_what_to_lower
from asrlab.training.step import TrainStep

WARM_UP_STEPS = 3


class _Noise(AudioReader):
    def _load(self, clip: Utterance) -> Samples:
        draw = np.random.default_rng(int(clip.id))
        return draw.uniform(-0.05, 0.05, round(clip.duration * self.rate)).astype(np.float32)


def run(job: Job) -> None:
    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    figures = measure(job, distributed)
    if not distributed.is_rank_zero:
        return
    if job.param("bench")["json"]:
        print(json.dumps(figures, indent=2))
    else:
        print("\n".join(f"{key:<26}{value}" for key, value in figures.items()))


def measure(job: Job, distributed: DistributedContext) -> dict[str, Any]:
    """Whole steps, from samples on the device to new weights, by training's own code."""
    name, options = job.param("model"), job.param("bench")
    config = family_config(name, job.param(f"models.{name}"))
    if (paths.PRETRAINED / "config.json").is_file():
        config = config.resolved(paths.PRETRAINED)
    features, rate = config.audio(job.settings("features", FeatureConfig), job.param("sample_rate"))
    frontend = Frontend(features.model_copy(update={"normalize": "utterance"}), rate, None)
    sizes = {head: options["units"][head] for head in config.heads()}
    model = build_model(name, config, features.dimension(rate), sizes).to(distributed.device)
    settings = training_settings(job)
    plain = Augmentation(settings.augment.config.model_copy(update={"speeds": [1.0]}))
    settings = replace(settings, epochs=1, augment=plain)

    steps, (shortest, longest) = WARM_UP_STEPS + options["steps"], options["seconds"]
    each = settings.batching.size / (shortest if settings.batching.unit == "seconds" else 1)
    clips = _generate(int((steps + 2) * max(1, each)), shortest, longest, sizes)
    states = FrameStates({}, classes) if (classes := config.state_classes()) else None
    data = TrainingData(_Noise(Path(), rate), {}, clips, [], states=states)
    feed, train_step = (
        TrainLoader(data, frontend.to(distributed.device), settings, distributed),
        TrainStep(model, settings, distributed),
    )
    works = feed.read(feed.plan(0)[:steps], 0)
    with naming_what_to_lower(settings):
        for work in islice(works, WARM_UP_STEPS):
            train_step.step(work, 0.01)
        started, audio = _clock(distributed), 0.0
        for work in works:
            train_step.step(work, 0.01)
            audio += work.seconds
        seconds = _clock(distributed) - started
    return {
        "model": name,
        "parameters": count_parameters(model),
        "device": describe_device(distributed.device),
        "precision": train_step.precision,
        "processes": distributed.size,
        "steps_per_second": round(options["steps"] / seconds, 3),
        "audio_seconds_per_second": round(audio / seconds, 1),
        "peak_memory_mb": distributed.highest(_peak_bytes(distributed.device))[0] // 10**6,
        "skipped_steps": steps - int(train_step.tally.steps),
    }


def _generate(count: int, shortest: float, longest: float, sizes: dict[str, int]) -> list[Example]:
    draw, clips = random.Random(0), []
    for number in range(count):
        seconds = draw.uniform(shortest, longest)
        # As in read speech: letters and phones come fast, word pieces and Han characters slowly.
        lengths = {head: seconds * (12 if size < 300 else 4) for head, size in sizes.items()}
        targets = {h: draw.choices(range(1, sizes[h]), k=int(n) + 1) for h, n in lengths.items()}
        clips.append(Example(Utterance(str(number), "", "", "", duration=seconds), {}, targets))
    return clips


def _clock(distributed: DistributedContext) -> float:
    if distributed.device.type == "cuda":
        torch.cuda.synchronize()
    distributed.highest(0)
    return time.perf_counter()


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
