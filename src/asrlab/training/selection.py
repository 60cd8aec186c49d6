"""Choosing weights by dev figures. All follows from the curves, so resuming changes nothing."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from torch import Tensor

from asrlab.core.console import log
from asrlab.core.seeds import derive_seed
from asrlab.data.examples import Example
from asrlab.training.checkpoint import Checkpoints, DamagedError, RunState, load_checkpoint
from asrlab.training.config import SelectionConfig

Curves = Sequence[Mapping[str, float]]  # a row for each evaluation

# How much of dev `dev_minutes: auto` takes. An evaluation then costs about 2% of an epoch.
_DEV_SHARE_OF_TRAINING = 1 / 20
_MIN_DEV_SECONDS = 15 * 60


def ranked_steps(curves: Curves, config: SelectionConfig) -> list[int]:
    """Return the evaluated steps after the start, best first.

    Ties go to the lower loss, then the earlier step.
    """
    rows = [row for row in curves if "dev_loss" in row and row["step"] > 0]
    rows.sort(key=lambda row: (dev_figure(row, config.metric), row["dev_loss"]))
    return [int(row["step"]) for row in rows]


def dev_figure(row: Mapping[str, float], metric: str) -> float:
    """Return a row's figure for `metric`. With phones alone, phone error stands for WER and CER."""
    column = f"dev_{metric}"
    return row[column] if column in row else row["dev_per"]


def figure_at(curves: Curves, step: int, metric: str) -> float | None:
    """Return the dev figure of the weights at `step`, or None if they were not evaluated."""
    for row in curves:
        if row["step"] == step and "dev_loss" in row:
            return dev_figure(row, metric)
    return None


def sample_dev(
    dev: Sequence[Example], train_seconds: float, config: SelectionConfig
) -> list[Example]:
    """Return the dev clips that training evaluates on, in their order. No seed changes them."""
    if config.dev_minutes == "all":
        return list(dev)
    if config.dev_minutes == "auto":
        wanted_seconds = max(_MIN_DEV_SECONDS, _DEV_SHARE_OF_TRAINING * train_seconds)
    else:
        wanted_seconds = 60 * config.dev_minutes
    chosen = set()
    seconds = 0.0
    for example in sorted(dev, key=lambda example: derive_seed("dev", example.utterance.id)):
        if seconds >= wanted_seconds:
            break
        chosen.add(example.utterance.id)
        seconds += example.utterance.duration
    return [example for example in dev if example.utterance.id in chosen]


def is_out_of_patience(curves: Curves, config: SelectionConfig) -> bool:
    """Return whether `patience` evaluations have followed the best one."""
    if not config.patience:
        return False
    steps = ranked_steps(curves, config)
    evaluations_since_best = sum(step > steps[0] for step in steps)
    return evaluations_since_best >= config.patience


def no_worse_than_start(
    chosen: tuple[Mapping[str, Tensor], list[int]],
    checkpoints: Checkpoints,
    state: RunState,
    config: SelectionConfig,
    validate: Callable[[Mapping[str, Tensor]], Mapping[str, float]],
) -> tuple[Mapping[str, Tensor], list[int]]:
    """Return the `chosen` weights and their steps, unless they are worse on dev than at step 0.

    Then the best of those steps takes their place, or step 0 itself. `validate` gives the dev
    figures of weights that the curves lack, such as a mean. In a continued run it gives all
    figures, since the curves may have some from other dev clips.
    """
    weights, steps = chosen
    metric = config.metric
    saved = checkpoints.steps("best")
    if config.evaluate == "never" or 0 not in saved or figure_at(state.curves, 0, metric) is None:
        return chosen
    is_continued = any("continued_at_step" in note for note in state.lineage)
    curves = [] if is_continued else state.curves

    def weights_at(step: int) -> Mapping[str, Tensor]:
        tensors, _ = load_checkpoint(checkpoints.path("best", step))
        stored: Mapping[str, Tensor] = tensors["model"]
        return stored

    @cache
    def figure_of(step: int) -> float:
        known = figure_at(curves, step, metric)
        return dev_figure(validate(weights_at(step)), metric) if known is None else known

    if steps[0] not in saved:  # they are the model's own tensors, which `validate` overwrites
        weights = {name: value.clone() for name, value in weights.items()}
    figure = figure_at(curves, steps[0], metric) if len(steps) == 1 else None
    if figure is None:
        figure = dev_figure(validate(weights), metric)
    at_start = figure_of(0)
    if figure <= at_start:
        return weights, steps
    averaged = steps if len(steps) > 1 else []
    best_step = min([0, *averaged], key=figure_of)
    log.warning(
        "the trained weights have a dev %s of %g, against %g at the start, so the model takes "
        "those of step %d instead. Try a lower lr, or selection.average: 1 to keep the best.",
        *(metric, figure, at_start, best_step),
    )
    return weights_at(best_step), [best_step]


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
