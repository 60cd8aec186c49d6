"""Trainers of a tiny Whisper on clips of tones, each pitch a word. They need no driver."""

from pathlib import Path

import numpy as np
import torch

from asrlab.audio.config import FeatureConfig
from asrlab.core.machine import MachineConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.models.preparation import PreparationContext
from asrlab.nn.frontend import Frontend
from asrlab.training.distributed import DistributedContext
from asrlab.training.loop import Trainer, TrainingData
from asrlab.training.manifest_source import ManifestSource
from forms import CPU
from tiny_whisper import load_whisper
from trainers import RATE, loop_settings

# Hz, by written text. No text begins with the token of a bare space, which searches suppress.
PITCHES = {"goT!": 400, "left?": 1200, "tV.": 3000}


class ToneReader(AudioReader):
    def load(self, clip):
        times = np.arange(round(clip.duration * self.rate)) / self.rate
        return 0.3 * np.cos(2 * np.pi * PITCHES[clip.written] * times).astype(np.float32)


def tone_example(number, tokenizer, seconds=None):
    written = list(PITCHES)[number % len(PITCHES)]
    text = written[:-1].lower()
    seconds = seconds or 0.4 + number % 4 / 10
    clip = Utterance(str(number), "", text, "", duration=seconds, written=written)
    return Example(clip, {"text": text}, {"text": tokenizer.encode(written)})


def whisper_trainer(folder, checkpoint, changes=None, clips=12, device=CPU, **settings):
    """Return a trainer that starts from `checkpoint`. `changes` go to `models.whisper`."""
    torch.manual_seed(0)
    model = load_whisper(checkpoint, **{"language": "nl", "lr_share": 1} | (changes or {}))
    model.to(device)
    tokenizer = model.config.tokenizer()
    examples = [tone_example(number, tokenizer) for number in range(clips)]
    settings = loop_settings({"optimizer": {"name": "adamw"}} | settings)
    features, _ = model.config.audio(FeatureConfig(), RATE)
    frontend = Frontend(features, RATE, None).to(device)
    context = PreparationContext(frontend, {"text": tokenizer}, settings.augment.config)
    preparer = model.batch_preparer(context)
    reader = ToneReader(Path(), RATE)
    distributed = DistributedContext(device)
    source = ManifestSource(examples, reader, preparer, settings, distributed)
    data = TrainingData(source, preparer, examples[:6], reader)
    trainer = Trainer(model, data, settings, distributed, MachineConfig(), folder)
    trainer.state.lineage = [{"pretrained": {}}]
    return trainer
