"""Waveform augmentation of one training clip: speed, shift, reverberation, noise and gain.

Every random draw derives from the clip's seed, so the same seed gives the same samples in any
process. Waveforms are (samples,) float32 with full scale 1, and rates are in Hz.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrlab.audio.config import AugmentConfig
from asrlab.audio.loading import Samples, load_audio, resample
from asrlab.core.seeds import derive_seed

_SEED_RANGE = 2**63  # `derive_seed` is uniform below this
_MAX_IMPULSE_SECONDS = 5.0
_SPARE_NOISE_SECONDS = 0.01  # read beyond the clip's length, so that rounding leaves enough
POWER_FLOOR = 1e-20  # keeps a ratio of powers finite on digital silence


class Sound(NamedTuple):
    """A segment of an audio file that holds noise or a room impulse response."""

    path: Path
    offset: float  # seconds
    duration: float  # seconds


@dataclass(frozen=True)
class Augmentation:
    """The augmentation settings, with the segments that `noise_file` and `impulse_file` list."""

    config: AugmentConfig
    noises: Sequence[Sound] = ()
    impulses: Sequence[Sound] = ()


@dataclass
class Effects:
    """What was drawn for one clip, in the order of application. The defaults change nothing."""

    speed: float = 1.0
    shift: int = 0  # in samples; positive is earlier
    response: Samples | None = None  # a room impulse response
    noise: Samples | None = None  # as long as the clip is at its new speed
    snr_db: float = 0.0
    channel_rate: int | None = None  # a sample rate to pass through
    level_db: float | None = None  # the target of automatic gain control
    gain: float = 1.0  # a factor on the amplitude


def happens(config: AugmentConfig, change: str, seed: int) -> bool:
    """Draw whether the clip with this seed gets `change`, a key of `config.chances`."""
    probability: float = getattr(config.chances, change)
    if probability == 1:
        return True
    return derive_seed(seed, change, "chance") < probability * _SEED_RANGE


def draw_speed(config: AugmentConfig, seed: int) -> float:
    """Draw a clip's speed factor; above 1 is faster and shorter.

    This needs no audio, so batches can be planned on the lengths that clips will have.
    """
    if not happens(config, "speed", seed):
        return 1.0
    return config.speeds[seed % len(config.speeds)]


def length_at_speed(length: int, rate: int, speed: float) -> int:
    """Return how many samples `change_speed` makes of `length`. It rounds as soxr does."""
    return int(length / (rate * speed / rate) + 0.5)


def change_speed(samples: Samples, rate: int, speed: float) -> Samples:
    """Play a waveform `speed` times as fast, which changes its pitch too."""
    return resample(samples, rate * speed, rate)


def perturb(samples: Samples, rate: int, augmentation: Augmentation, seed: int) -> Samples:
    """Return the augmented waveform of a clip. Only speed perturbation changes its length."""
    effects = draw_effects(len(samples), rate, augmentation, seed)
    return apply_effects(samples, rate, effects, augmentation.config)


def draw_effects(length: int, rate: int, augmentation: Augmentation, seed: int) -> Effects:
    """Draw the effects of a clip of `length` samples, and read the noise and room that it gets.

    Each effect has its own random stream, so turning one on leaves the draws of the others as they
    were.
    """
    config = augmentation.config

    def random_stream(change: str) -> random.Random:
        return random.Random(derive_seed(seed, change))

    effects = Effects(speed=draw_speed(config, seed))
    if any(config.shift_ms) and happens(config, "shift", seed):
        shift_ms = random_stream("shift").uniform(*config.shift_ms)
        effects.shift = round(shift_ms * rate / 1000)
    if augmentation.impulses and happens(config, "impulse", seed):
        path, offset, duration = random_stream("impulse").choice(augmentation.impulses)
        effects.response = load_audio(path, rate, offset, min(duration, _MAX_IMPULSE_SECONDS))
    if augmentation.noises and happens(config, "noise", seed):
        rng = random_stream("noise")
        final_length = length_at_speed(length, rate, effects.speed)
        effects.noise = _draw_noise(augmentation.noises, final_length, rate, rng)
        effects.snr_db = rng.uniform(*config.noise_snr_db)
    if config.resample_rates and happens(config, "resample", seed):
        effects.channel_rate = random_stream("resample").choice(config.resample_rates)
    if config.level_db is not None and happens(config, "level", seed):
        effects.level_db = config.level_db
    if happens(config, "gain", seed):
        gain_db = random.Random(seed).uniform(-config.gain_db, config.gain_db)
        effects.gain = 10 ** ((config.gain_centre_db + gain_db) / 20)
    return effects


def apply_effects(samples: Samples, rate: int, effects: Effects, config: AugmentConfig) -> Samples:
    """Return a waveform with its effects, in their physical order: speaker, room, then channel."""
    samples = change_speed(samples, rate, effects.speed)
    if effects.shift:
        samples = _shift(samples, effects.shift)
    if effects.response is not None:
        samples = _reverberate(samples, effects.response)
    if effects.noise is not None:
        samples = _add_noise(samples, effects.noise, effects.snr_db)
    if effects.channel_rate is not None:
        samples = _limit_bandwidth(samples, rate, effects.channel_rate)
    if effects.level_db is not None:
        samples = _automatic_gain_control(samples, effects.level_db, config)
    if effects.gain != 1:
        samples = samples * effects.gain
    return samples


def direct_path_delay(response: Samples) -> int:
    """Return the index of a room impulse response's strongest sample."""
    return int(np.abs(response).argmax())


def _mean_power(samples: Samples) -> float:
    """Return the mean square of a waveform, which is never quite 0."""
    energy = float(np.square(samples, dtype=np.float64).sum())
    return energy / max(1, len(samples)) + POWER_FLOOR


def _power_from_db(decibels: float) -> float:
    return 10 ** (decibels / 10)


def _shift(samples: Samples, shift: int) -> Samples:
    """Move a waveform `shift` samples earlier, or later if negative. Zeros keep its length."""
    earlier = max(0, shift)
    later = max(0, -shift)
    padded = np.pad(samples, (later, earlier))
    return padded[earlier : earlier + len(samples)]


def _reverberate(samples: Samples, response: Samples) -> Samples:
    """Convolve a waveform with a room impulse response, keeping its timing, length and power."""
    fft_size = 1 << (len(samples) + len(response)).bit_length()
    spectrum = np.fft.rfft(samples, fft_size) * np.fft.rfft(response, fft_size)
    convolved = np.fft.irfft(spectrum, fft_size)
    delay = direct_path_delay(response)
    reverberant: Samples = convolved[delay : delay + len(samples)].astype(np.float32)
    gain = (_mean_power(samples) / _mean_power(reverberant)) ** 0.5
    return reverberant * np.float32(gain)


def _draw_noise(noises: Sequence[Sound], length: int, rate: int, rng: random.Random) -> Samples:
    """Read `length` samples from a random place in a random noise. A short noise is looped."""
    path, offset, duration = rng.choice(noises)
    seconds = min(duration, length / rate + _SPARE_NOISE_SECONDS)
    start = offset + rng.uniform(0, duration - seconds)
    return np.resize(load_audio(path, rate, start, seconds), length)


def _add_noise(samples: Samples, noise: Samples, snr_db: float) -> Samples:
    """Mix in a noise of the same length, at a signal-to-noise ratio of `snr_db`."""
    gain = (_mean_power(samples) / _mean_power(noise) / _power_from_db(snr_db)) ** 0.5
    return samples + noise * np.float32(gain)


def _limit_bandwidth(samples: Samples, rate: int, channel_rate: int) -> Samples:
    """Resample a waveform to `channel_rate` and back, as a telephone line does. Length is kept."""
    narrowband = resample(samples, rate, channel_rate)
    restored = resample(narrowband, channel_rate, rate)[: len(samples)]
    return np.pad(restored, (0, len(samples) - len(restored)))


def _automatic_gain_control(samples: Samples, target_db: float, config: AugmentConfig) -> Samples:
    """Scale each sample by the gain that would bring the mean power so far to `target_db` dBFS.

    The running mean starts as if `level_prior_samples` samples at `level_prior_db` had come first.
    """
    prior_energy = config.level_prior_samples * _power_from_db(config.level_prior_db)
    energy_so_far = np.square(samples, dtype=np.float64).cumsum() + prior_energy
    count_so_far = np.arange(1, len(samples) + 1) + config.level_prior_samples
    gains = np.sqrt(_power_from_db(target_db) * count_so_far / energy_so_far)
    levelled: Samples = (samples * gains).astype(np.float32)
    return levelled
