"""Generated sounds that hold no speech: hiss, rumble, hum, sirens, knocks and ticks.

A model that writes text freely learns from them to write nothing. Waveforms are (samples,) float32.
"""

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples

_Wave = NDArray[np.float64]

_SILENT_SHARE = 0.1
_PEAK_DB = (-45, -3)  # relative to full scale
_FILTER_POINTS = 12  # at which the colour of noise is drawn, evenly on a log scale of frequency
_LOWEST_HZ = 50
_HARMONICS = 6


def generate_non_speech(length: int, rate: int, seed: int) -> Samples:
    """Return `length` samples at `rate` Hz of one or two sounds, or now and then of silence."""
    rng = np.random.default_rng(seed)
    mix = np.zeros(length)
    if not length or rng.random() < _SILENT_SHARE:
        return mix.astype(np.float32)
    times = np.arange(length) / rate
    for _ in range(rng.integers(1, 3)):
        is_noise = rng.random() < 2 / 3
        sound = _coloured_noise(length, rate, rng) if is_noise else _tone(times, rate, rng)
        mix += _at_peak(sound * _envelope(times, rng), rng.uniform(-15, 0))
    return _at_peak(mix, rng.uniform(*_PEAK_DB)).astype(np.float32)


def _at_peak(sound: _Wave, level_db: float) -> _Wave:
    peak = float(np.abs(sound).max()) or 1.0
    scaled: _Wave = sound * 10 ** (level_db / 20) / peak
    return scaled


def _coloured_noise(length: int, rate: int, rng: np.random.Generator) -> _Wave:
    """Return white noise through a filter whose gain in dB is a random walk over frequency."""
    points = np.geomspace(_LOWEST_HZ, rate / 2, _FILTER_POINTS)
    gains_db = np.cumsum(rng.normal(-1, 6, _FILTER_POINTS))
    gains = 10 ** (np.interp(np.fft.rfftfreq(length, 1 / rate), points, gains_db) / 20)
    return np.fft.irfft(np.fft.rfft(rng.normal(size=length)) * gains, length)


def _tone(times: _Wave, rate: int, rng: np.random.Generator) -> _Wave:
    """Return a tone with harmonics, whose pitch is steady or swings slowly."""
    swing = rng.choice([0, rng.uniform(0, 0.4)])
    pitch = _LOWEST_HZ * 2 ** rng.uniform(0, 4.5)
    pitches = pitch * (1 + swing * np.sin(2 * np.pi * rng.uniform(0.2, 4) * times))
    phase = 2 * np.pi * np.cumsum(pitches) / rate
    tone = np.zeros(len(times))
    for harmonic in range(1, _HARMONICS + 1):
        is_below_nyquist = harmonic * pitches < rate / 2
        tone += rng.random() / harmonic * np.sin(harmonic * phase) * is_below_nyquist
    return tone


def _envelope(times: _Wave, rng: np.random.Generator) -> _Wave:
    """Return a gain for each of `times`, in seconds: steady, swelling, or in bursts that decay."""
    kind = rng.choice(["steady", "swelling", "bursts"])
    cycles = times * 2 ** rng.uniform(-2, 3)
    if kind == "swelling":
        return np.asarray(1.1 + np.sin(2 * np.pi * cycles))
    if kind == "bursts":
        return np.asarray(np.exp(-rng.uniform(3, 40) * (cycles % 1)))
    return np.ones(len(times))
