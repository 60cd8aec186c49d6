"""Learning-rate schedules, as pure functions of where the run stands."""

import math
from bisect import bisect_right

from asrlab.training.config import ScheduleConfig

_EDEN_FIRST_FACTOR = 0.1


def lr_factor(config: ScheduleConfig, step: int, total_steps: int, epoch: int) -> float:
    """Return what `lr` is multiplied by at optimiser `step` (from 1) in `epoch` (from 0).

    `noam` and `warmup` (ESPnet's name) rise linearly, then fall as 1 / sqrt(step). Every other
    schedule is a decay, times a linear warm-up, which for `eden` starts above 0.
    """
    warmup = config.warmup_steps
    if config.name == "noam":
        return min(1 / math.sqrt(step), step / math.sqrt(warmup**3)) / math.sqrt(config.width)
    if config.name == "warmup":
        return min(step / warmup, math.sqrt(warmup / step))
    if config.name == "eden":
        return _eden(config, step, epoch)
    # The share of the steps after warm-up that is still to come, this one included.
    remaining = min(1.0, max(0, total_steps - step + 1) / max(1, total_steps - warmup))
    decay = {
        "linear": min(1.0, remaining / config.decay_share),
        "polynomial": math.pow(remaining, config.power),
        "exponential": config.gamma**epoch,
        "step": [1.0, *config.factors][bisect_right(config.milestones, epoch)],
        "cosine": (1 - math.cos(math.pi * remaining)) / 2,
        "constant": 1.0,
    }[config.name]
    if step < warmup:
        return decay * step / warmup
    return decay


def _eden(config: ScheduleConfig, step: int, epoch: int) -> float:
    """Return the factor of icefall's schedule, which falls with both the step and the epoch."""
    by_step = math.pow(1 + (step / config.decay_steps) ** 2, -0.25)
    by_epoch = math.pow(1 + (epoch / config.decay_epochs) ** 2, -0.25)
    warmed_up = min(1.0, step / max(1, config.warmup_steps))
    return by_step * by_epoch * (_EDEN_FIRST_FACTOR + (1 - _EDEN_FIRST_FACTOR) * warmed_up)
