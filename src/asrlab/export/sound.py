"""The generated sound on which an export is compared with PyTorch."""

import numpy as np

from asrlab.audio.loading import Samples


def speech_like_sound(size: int, rate: int, random: np.random.Generator) -> Samples:
    """Return `size` samples of noise and a gliding buzz, which swell and fade as syllables do."""
    seconds = np.arange(size) / rate + random.uniform(0, 1)
    sawtooth = (140 * seconds + 5 * np.sin(5 * seconds)) % 1 - 0.5  # at 140 Hz, give or take 25
    loudness = 0.003 + 0.1 * np.sin(9 * seconds) ** 4
    samples: Samples = (loudness * (sawtooth + random.normal(0, 0.2, size))).astype(np.float32)
    return samples
