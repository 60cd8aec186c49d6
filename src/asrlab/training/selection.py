"""Choosing weights by dev figures. All follows from the curves, so resuming changes nothing."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from asrlab.core.console import log
from asrlab.training.checkpoint import Checkpoints, DamagedError, load_checkpoint
from asrlab.training.config import SelectionConfig

Curves = Sequence[Mapping[str, float]]  # a row for each evaluation


def ranked_steps(curves: Curves, config: SelectionConfig) -> list[int]:
    """Return the evaluated steps, best first. Ties go to the lower loss, then the earlier step."""
    rows = [row for row in curves if "dev_loss" in row]
    rows.sort(key=lambda row: (row[f"dev_{config.metric}"], row["dev_loss"]))
    return [int(row["step"]) for row in rows]


def is_out_of_patience(curves: Curves, config: SelectionConfig) -> bool:
    """Return whether `patience` evaluations have followed the best one."""
    if not config.patience:
        return False
    steps = ranked_steps(curves, config)
    evaluations_since_best = sum(step > steps[0] for step in steps)
    return evaluations_since_best >= config.patience


def average_best(
    checkpoints: Checkpoints, candidates: Sequence[int], count: int
) -> tuple[dict[str, Tensor], list[int]]:
    """Return the mean weights of the first `count` candidates, and their steps in rising order.

    `candidates` are steps with a `best` file, best first. The next one takes the place of a
    damaged file. Files are read one at a time, and integer tensors are those of the earliest step.
    """
    steps = sorted(candidates[:count])
    mean: dict[str, Tensor] = {}
    for number, step in enumerate(steps, 1):
        try:
            tensors, _ = load_checkpoint(checkpoints.path("best", step))
        except DamagedError as error:
            log.warning("%s; it is left out", error)
            others = [candidate for candidate in candidates if candidate != step]
            return average_best(checkpoints, others, count)
        for name, value in tensors["model"].items():
            if number == 1:
                mean[name] = value
            elif value.is_floating_point():
                mean[name].lerp_(value, 1 / number)
    return mean, steps
