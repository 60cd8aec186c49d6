"""Choosing weights by dev figures. All follows from the curves, so resuming changes nothing."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from asrlab.training.config import SelectionConfig

Curves = Sequence[Mapping[str, float]]


def ranked_steps(curves: Curves, config: SelectionConfig) -> list[int]:
    """The evaluated steps, best first. The loss settles ties, and then the earlier step wins."""
    rows = [row for row in curves if "dev_loss" in row]
    rows.sort(key=lambda row: (row[f"dev_{config.metric}"], row["dev_loss"]))
    return [int(row["step"]) for row in rows]


def is_out_of_patience(curves: Curves, config: SelectionConfig) -> bool:
    if not config.patience or not (steps := ranked_steps(curves, config)):
        return False
    return sum(step > steps[0] for step in steps) >= config.patience


def average_weights(models: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Holds one model at a time. Counters are those of the first."""
    total: dict[str, Tensor] = {}
    for count, model in enumerate(models, 1):
        for name, value in model.items():
            if count == 1:
                total[name] = value.clone()
            elif value.is_floating_point():
                total[name].lerp_(value, 1 / count)
    return total
