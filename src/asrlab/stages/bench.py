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
from asrlab.audio.frontend import Frontend
from asrlab.audio.loading import Samples
from asrlab.core.devices import describe_device
from asrlab.core.team import Team, join_team
from asrlab.data.dataset import AudioReader, Example
from asrlab.data.manifest import Utterance
from asrlab.models.base import build_model, count_parameters, family_config
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.training_inputs import training_settings
from asrlab.training.feed import Feed, TrainingData
from asrlab.training.frame_states import FrameStates
from asrlab.training.loop import naming_what_to_lower
from asrlab.training.stepper import Stepper

WARM_UP_STEPS = 3


class _Noise(AudioReader):
    def _load(self, clip: Utterance) -> Samples:
        draw = np.random.default_rng(int(clip.id))
        return draw.uniform(-0.05, 0.05, round(clip.duration * self.rate)).astype(np.float32)


def run(job: Job) -> None:
    team = join_team(job.param("device"), job.runtime.timeout_minutes)
    figures = measure(job, team)
    if not team.leads:
        return
    if job.param("bench")["json"]:
        print(json.dumps(figures, indent=2))
    else:
        print("\n".join(f"{key:<26}{value}" for key, value in figures.items()))


def measure(job: Job, team: Team) -> dict[str, Any]:
    """Whole steps, from samples on the device to new weights, by training's own code."""
    name, options = job.param("model"), job.param("bench")
    config = family_config(name, job.param(f"models.{name}"))
    if (paths.PRETRAINED / "config.json").is_file():
        config = config.resolved(paths.PRETRAINED)
    features, rate = config.audio(job.settings("features", FeatureConfig), job.param("sample_rate"))
    frontend = Frontend(features.model_copy(update={"normalize": "utterance"}), rate, None)
    sizes = {head: options["units"][head] for head in config.heads()}
    model = build_model(name, config, features.dimension(rate), sizes).to(team.device)
    settings = training_settings(job)
    plain = Augmentation(settings.augment.config.model_copy(update={"speeds": [1.0]}))
    settings = replace(settings, epochs=1, augment=plain)

    steps, (shortest, longest) = WARM_UP_STEPS + options["steps"], options["seconds"]
    each = settings.batching.size / (shortest if settings.batching.unit == "seconds" else 1)
    clips = _generate(int((steps + 2) * max(1, each)), shortest, longest, sizes)
    states = FrameStates({}, classes) if (classes := config.state_classes()) else None
    data = TrainingData(_Noise(Path(), rate), {}, clips, [], states=states)
    feed, stepper = (
        Feed(data, frontend.to(team.device), settings, team),
        Stepper(model, settings, team),
    )
    works = feed.read(feed.plan(0)[:steps], 0)
    with naming_what_to_lower(settings):
        for work in islice(works, WARM_UP_STEPS):
            stepper.step(work, 0.01)
        started, audio = _clock(team), 0.0
        for work in works:
            stepper.step(work, 0.01)
            audio += work.seconds
        seconds = _clock(team) - started
    return {
        "model": name,
        "parameters": count_parameters(model),
        "device": describe_device(team.device),
        "precision": stepper.precision,
        "processes": team.size,
        "steps_per_second": round(options["steps"] / seconds, 3),
        "audio_seconds_per_second": round(audio / seconds, 1),
        "peak_memory_mb": team.highest(_peak_bytes(team.device))[0] // 10**6,
        "skipped_steps": steps - int(stepper.tally.steps),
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


def _clock(team: Team) -> float:
    if team.device.type == "cuda":
        torch.cuda.synchronize()
    team.highest(0)
    return time.perf_counter()


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
