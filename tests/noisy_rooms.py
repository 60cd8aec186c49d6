"""Clips, noises and room responses that need no audio files, for the tests of device effects."""

from pathlib import Path

import numpy as np
import pytest

from asrlab.audio.augment import Augmentation, Sound
from asrlab.audio.config import AugmentConfig
from asrlab.data.manifest import Utterance
from trainers import RATE


@pytest.fixture
def generated_sounds(monkeypatch):
    """Make a noise or a room's response from its file's name, in place of reading it."""

    def generate(path, rate, offset, duration):
        size = round(duration * rate)
        samples = np.random.default_rng([size, round(offset * rate)]).normal(0, 0.1, size)
        if path.name == "room":
            samples *= np.exp(-np.arange(size) / 400)
            samples[size // 50] = -1  # the direct path
        if path.name == "silence":
            samples[:] = 0
        return samples.astype(np.float32)

    monkeypatch.setattr("asrlab.audio.augment.load_audio", generate)


def noisy_rooms(**settings):
    """Return an augmentation with a long, a short and a silent noise, and two rooms."""
    noises = [Sound(Path("hum"), 0, 9), Sound(Path("hum"), 1, 0.1), Sound(Path("silence"), 0, 2)]
    rooms = [Sound(Path("room"), 0, 0.1), Sound(Path("room"), 0, 0.25)]
    return Augmentation(AugmentConfig(**settings), noises, rooms)


def request_of(sample_counts, first_seed=0):
    """Return a `NoiseReader`'s request for clips of these lengths."""
    clips = [Utterance("1", "", "", "", duration=count / RATE) for count in sample_counts]
    return [([clip], seed) for seed, clip in enumerate(clips, first_seed)]
