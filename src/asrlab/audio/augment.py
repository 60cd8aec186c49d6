"""Augmenting a training clip's samples. Each draw depends only on the seed that it is given."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrlab.audio.config import AugmentConfig
from asrlab.audio.loading import Samples, load_audio, resample
from asrlab.core.seeds import derive_seed

_MAX_IMPULSE_SECONDS = 5.0


class Sound(NamedTuple):
    path: Path
    offset: float
    duration: float


@dataclass(frozen=True)
class Augmentation:
    """The settings, with the sounds that their manifests list."""

    config: AugmentConfig
    noises: Sequence[Sound] = ()
    impulses: Sequence[Sound] = ()


def happens(config: AugmentConfig, change: str, seed: int) -> bool:
    chance: float = getattr(config.chances, change)
    return chance == 1 or derive_seed(seed, change, "chance") < chance * 2**63


def draw_speed(config: AugmentConfig, seed: int) -> float:
    """Known before the clip is read, so that batches are planned on the lengths they will have."""
    return config.speeds[seed % len(config.speeds)] if happens(config, "speed", seed) else 1.0


def perturb(samples: Samples, rate: int, augmentation: Augmentation, seed: int) -> Samples:
    """In the order in which sound meets them: speaker, room, channel. Only speed changes length."""
    config = augmentation.config

    def draws(change: str, is_set: object) -> random.Random | None:
        wanted = is_set and happens(config, change, seed)
        return random.Random(derive_seed(seed, change)) if wanted else None

    samples = resample(samples, rate * draw_speed(config, seed), rate)
    if draw := draws("shift", any(config.shift_ms)):
        samples = _shift(samples, round(draw.uniform(*config.shift_ms) * rate / 1000))
    if draw := draws("impulse", augmentation.impulses):
        path, offset, duration = draw.choice(augmentation.impulses)
        response = load_audio(path, rate, offset, min(duration, _MAX_IMPULSE_SECONDS))
        samples = _reverberate(samples, response)
    if draw := draws("noise", augmentation.noises):
        samples = _add_noise(samples, rate, augmentation, draw)
    if draw := draws("resample", config.resample_rates):
        other = draw.choice(config.resample_rates)
        back = resample(resample(samples, rate, other), other, rate)[: len(samples)]
        samples = np.pad(back, (0, len(samples) - len(back)))
    if draws("level", config.level_db is not None):
        samples = _level_online(samples, config)
    if happens(config, "gain", seed):
        gain_db = random.Random(seed).uniform(-config.gain_db, config.gain_db)
        samples = samples * 10 ** ((config.gain_centre_db + gain_db) / 20)
    return samples


def _power(samples: Samples) -> float:
    return float(np.square(samples, dtype=np.float64).sum()) / max(1, len(samples)) + 1e-20


def _shift(samples: Samples, steps: int) -> Samples:
    padded = np.pad(samples, (max(0, -steps), max(0, steps)))
    return padded[max(0, steps) :][: len(samples)]


def _reverberate(samples: Samples, response: Samples) -> Samples:
    """The direct sound stays where it was, and the power as it was."""
    size, direct = 1 << (len(samples) + len(response)).bit_length(), int(np.abs(response).argmax())
    mixed = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)
    heard: Samples = mixed[direct : direct + len(samples)].astype(np.float32)
    return heard * np.float32((_power(samples) / _power(heard)) ** 0.5)


def _add_noise(
    samples: Samples, rate: int, augmentation: Augmentation, draw: random.Random
) -> Samples:
    """A stretch from anywhere in a recording, which is repeated if it is too short."""
    path, offset, duration = draw.choice(augmentation.noises)
    seconds = min(duration, len(samples) / rate + 0.01)
    noise = load_audio(path, rate, offset + draw.uniform(0, duration - seconds), seconds)
    noise, snr_db = np.resize(noise, len(samples)), draw.uniform(*augmentation.config.noise_snr_db)
    return samples + noise * np.float32(
        (_power(samples) / _power(noise) / 10 ** (snr_db / 10)) ** 0.5
    )


def _level_online(samples: Samples, config: AugmentConfig) -> Samples:
    """Scale each sample by the mean power up to it, as a live gain control would."""
    weight, target = config.level_prior_samples, 10 ** ((config.level_db or 0) / 10)
    energy = np.square(samples, dtype=np.float64).cumsum() + weight * 10 ** (
        config.level_prior_db / 10
    )
    gains = np.sqrt(target * (np.arange(1, len(samples) + 1) + weight) / energy)
    levelled: Samples = (samples * gains).astype(np.float32)
    return levelled
