"""Trainers of small models on generated clips. They need no corpus and no driver."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from asrlab.audio.augment import Augmentation
from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.core.machine import MachineConfig
from asrlab.data.config import SamplerConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.data.source import SourcePosition
from asrlab.models.config import resolve_family
from asrlab.models.preparation import PreparationContext
from asrlab.nn.frontend import Frontend
from asrlab.text.vocab import BLANK, Vocabulary
from asrlab.training.config import OptimizerConfig, ScheduleConfig, SelectionConfig, TrainingConfig
from asrlab.training.continuing import describe_setup
from asrlab.training.distributed import DistributedContext
from asrlab.training.loop import Trainer, TrainingData
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.settings import TrainingSettings
from forms import CPU, SIZES, build, configure

RATE = 16000
TEXTS = ["a", "bc", "de", "fg", "hab", "cde", "fgha"]


class NoiseReader(AudioReader):
    """Gives each clip noise that is seeded by its id."""

    def load(self, clip):
        size = round(clip.duration * self.rate)
        return np.random.default_rng(int(clip.id)).normal(0, 0.1, size).astype(np.float32)


def noise_example(number, tokenizers):
    """Return the labelled clip with this number. Its text and duration repeat every 7 clips."""
    place = number % len(TEXTS)
    text = TEXTS[place]
    clip = Utterance(str(number), "", text, "", duration=0.6 + place / 10)
    targets = {head: tokenizer.encode(text) for head, tokenizer in tokenizers.items()}
    return Example(clip, dict.fromkeys(tokenizers, text), targets)


def make_trainer(
    folder,
    form="u2",
    changes=None,
    distributed=None,
    local=None,
    workers=0,
    dither=1,
    make_source=ManifestSource,
    alignments=None,
    **settings,
):
    """Return a trainer on 7 clips of noise in batches of 3, so an epoch's last batch has one clip.

    `changes` go to the family's settings, `local` to the machine's and `settings` to the loop's.
    `make_source` takes the arguments of `ManifestSource`.
    """
    torch.manual_seed(0)
    folder = Path(folder)
    distributed = distributed or DistributedContext(CPU)
    features = FeatureConfig(dither=dither, normalize="utterance")
    _, features, _ = resolve_family(configure(form, changes), features, RATE, None)
    model = build(form, SIZES, features.dimension(RATE), changes).to(distributed.device)
    letters = [BLANK, *"abcdefghijk"]
    tokenizers = {head: Vocabulary("char", letters[: SIZES[head]]) for head in model.config.heads()}
    clips = [noise_example(number, tokenizers) for number in range(len(TEXTS))]
    settings = loop_settings(settings)

    frontend = Frontend(features, RATE, None).to(distributed.device)
    context = PreparationContext(
        frontend,
        tokenizers,
        settings.augment.config,
        read_alignments=lambda: alignments or {},
        cache_dir=folder / "cache",
    )
    preparer = model.batch_preparer(context)
    reader = NoiseReader(Path(), RATE, workers)
    source = make_source(clips, reader, preparer, settings, distributed, checkpoint_dir=folder)
    data = TrainingData(source, preparer, clips, reader, ngram_clips=clips)
    family = form.split("-")[0]
    setup = describe_setup({"model": family}, {f"models.{family}": model.config})
    return Trainer(model, data, settings, distributed, MachineConfig(**local or {}), folder, setup)


def loop_settings(changes):
    """Return the settings of a short run. Sections in `changes` are dicts, but for `schedule`."""
    values = {
        "seed": 1,
        "lr": 0.01,
        "epochs": 2,
        "batching": SamplerConfig(size=3, unit="utterances"),
        "schedule": ScheduleConfig(warmup_steps=2),
        **changes,
        "augment": Augmentation(AugmentConfig(**{"speeds": [1.0]} | changes.get("augment", {}))),
        "optimizer": OptimizerConfig(**changes.get("optimizer", {})),
        "training": TrainingConfig(**changes.get("training", {})),
        "selection": SelectionConfig(**changes.get("selection", {})),
    }
    return TrainingSettings(**values)


def first_epoch(trainer):
    """Yield the micro-batches of each step of the first epoch."""
    return trainer.loader.read(trainer.data.source.steps(SourcePosition()), 0)


def first_micro_batches(trainer):
    return next(first_epoch(trainer))


def with_nan_features(work):
    """Return a step's work with NaN for every feature of its first micro-batch."""
    (batch, weight), *others = work.batches
    spoilt = replace(batch, features=batch.features * torch.nan)
    return work._replace(batches=[(spoilt, weight), *others])


def stop_at(trainer, step, signal_number=signal.SIGTERM):
    """Train until a signal that comes in the middle of `step`."""
    usual_step = trainer.train_step.step

    def signalled_step(work, factor):
        if trainer.state.step == step:
            os.kill(os.getpid(), signal_number)
        return usual_step(work, factor)

    trainer.train_step.step = signalled_step
    with pytest.raises(SystemExit) as stop:
        trainer.run()
    assert stop.value.code == 128 + signal_number


def finish(trainer):
    """Resume from any checkpoint, train to the end, and return the trainer."""
    trainer.resume()
    trainer.run()
    return trainer
