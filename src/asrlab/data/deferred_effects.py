"""The augmentation that a loader worker leaves to a GPU: speed, reverberation, noise and gain.

The worker draws every effect, as it does for a CPU, and reads the noises and room responses.
`training/device_effects.py` does the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from torch import Tensor

from asrlab.audio.augment import Effects, apply_effects, direct_path_delay
from asrlab.audio.config import AugmentConfig
from asrlab.audio.loading import Samples
from asrlab.data.padding import pad_samples

_MAX_PERIOD = 100  # the largest denominator of a speed that the device resamples by


class Rooms(NamedTuple):
    """The room impulse responses of those rows of a batch that get one."""

    rows: list[int]
    responses: Tensor  # (rows, longest), zero where padded
    delays: list[int]  # of each direct path, in samples


class Noises(NamedTuple):
    """The noises of those rows of a batch that get one."""

    rows: list[int]
    samples: Tensor  # (rows, longest), zero where padded
    snr_db: list[float]


class DeferredEffects(NamedTuple):
    """The effects that are still to be applied to a batch, in this order."""

    speeds: list[float]  # for each row
    rooms: Rooms | None
    noises: Noises | None
    gains: list[float]  # for each row, a factor on the amplitude


@cache
def speed_as_fraction(speed: float) -> Fraction | None:
    """Return a speed factor as a fraction with a small denominator, or None if it is not one."""
    fraction = Fraction(speed).limit_denominator(_MAX_PERIOD)
    if float(fraction) != speed:
        return None
    return fraction


def apply_host_effects(
    samples: Samples, rate: int, effects: Effects, config: AugmentConfig
) -> tuple[Samples, Effects]:
    """Apply a clip's effects as far as the last one that the device does not offer.

    Returns the waveform and the effects that are left. For most clips, those are all of them.
    """
    if effects.channel_rate is not None or effects.level_db is not None:
        return apply_effects(samples, rate, effects, config), Effects()
    if effects.shift or speed_as_fraction(effects.speed) is None:
        first = Effects(speed=effects.speed, shift=effects.shift)
        return apply_effects(samples, rate, first, config), replace(effects, speed=1.0, shift=0)
    return samples, effects


def collate_effects(batch: Sequence[Effects]) -> DeferredEffects:
    """Gather what `apply_host_effects` has left of each row's effects."""
    speeds = [effects.speed for effects in batch]
    gains = [effects.gain for effects in batch]
    return DeferredEffects(speeds, _collate_rooms(batch), _collate_noises(batch), gains)


def _collate_rooms(batch: Sequence[Effects]) -> Rooms | None:
    responses = {row: each.response for row, each in enumerate(batch) if each.response is not None}
    if not responses:
        return None
    padded, _ = pad_samples(list(responses.values()))
    delays = [direct_path_delay(response) for response in responses.values()]
    return Rooms(list(responses), padded, delays)


def _collate_noises(batch: Sequence[Effects]) -> Noises | None:
    noises = {row: each.noise for row, each in enumerate(batch) if each.noise is not None}
    if not noises:
        return None
    padded, _ = pad_samples(list(noises.values()))
    return Noises(list(noises), padded, [batch[row].snr_db for row in noises])
