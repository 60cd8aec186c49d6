"""Training steps on noise with random targets, for measuring speed and memory without a corpus."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from asrlab.audio.augment import Augmentation
from asrlab.audio.loading import Samples
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.data.source import SourcePosition
from asrlab.models.base import AsrModel
from asrlab.models.preparation import PreparationContext
from asrlab.nn.frontend import Frontend
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches, TrainLoader
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.settings import TrainingSettings

_NOISE_AMPLITUDE = 0.05
_NOISE_SAMPLES = 2**20
_NOISE_STRIDE = 7919  # samples between the starts of two clips' noise
# As in read speech, letters and phones come fast, and word pieces and Han characters slowly.
_SMALL_VOCABULARY = 300
_SMALL_TOKENS_PER_SECOND = 12
_LARGE_TOKENS_PER_SECOND = 4


@dataclass(frozen=True)
class Workload:
    """A model and its front end on the device, with the settings to train them by."""

    model: AsrModel
    frontend: Frontend
    vocab_sizes: Mapping[str, int]  # by head
    settings: TrainingSettings
    loader_workers: int = 0

    def at_speed(self, speed: float) -> Self:
        """Return this workload with one speed in place of `augment.speeds`."""
        augment = self.settings.augment.config.model_copy(update={"speeds": [speed]})
        return replace(self, settings=replace(self.settings, augment=Augmentation(augment)))


class NoiseReader(AudioReader):
    """Gives each clip a stretch of one noise. Drawing new noise would be slower than a GPU."""

    def load(self, clip: Utterance) -> Samples:
        size = round(clip.duration * self.rate)
        start = int(clip.id) * _NOISE_STRIDE % (_NOISE_SAMPLES // 2)
        return np.resize(_noise()[start : start + size], size)  # repeats it for a long clip


@cache
def _noise() -> Samples:
    rng = np.random.default_rng(0)
    return rng.uniform(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE, _NOISE_SAMPLES).astype(np.float32)


def tokens_per_second(vocab_size: int) -> int:
    """Return about how many tokens of such a vocabulary a second of read speech has."""
    if vocab_size < _SMALL_VOCABULARY:
        return _SMALL_TOKENS_PER_SECOND
    return _LARGE_TOKENS_PER_SECOND


def generate_examples(
    count: int, clip_seconds: tuple[float, float], vocab_sizes: Mapping[str, int]
) -> list[Example]:
    """Return clips with as many random tokens as speech would have.

    `clip_seconds` are the shortest and the longest of their random durations.
    """
    rng = random.Random(0)
    examples = []
    for number in range(count):
        seconds = rng.uniform(*clip_seconds)
        targets = {}
        for head, size in vocab_sizes.items():
            length = int(seconds * tokens_per_second(size)) + 1
            targets[head] = rng.choices(range(1, size), k=length)
        examples.append(Example(Utterance(str(number), "", "", "", duration=seconds), {}, targets))
    return examples


def read_steps(
    workload: Workload, clips: list[Example], distributed: DistributedContext, count: int
) -> Iterator[MicroBatches]:
    """Yield the first `count` steps of an epoch on generated `clips`, from training's own loader.

    SortaGrad is off, since it would give only the shortest clips.
    """
    settings = workload.settings
    augment = settings.augment.config
    batching = settings.batching.model_copy(update={"sortagrad": False})
    settings = replace(settings, epochs=1, batching=batching)
    preparer = workload.model.batch_preparer(PreparationContext(workload.frontend, {}, augment))
    reader = NoiseReader(Path(), workload.frontend.rate, workload.loader_workers)
    source = ManifestSource(clips, reader, preparer, settings, distributed)
    loader = TrainLoader(reader, preparer, settings, distributed)
    return loader.read(islice(source.steps(SourcePosition()), count), 0)
