"""The record of a run: its main facts, and its curves as a table."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from asrlab.core.console import log
from asrlab.models.base import count_parameters
from asrlab.nn.devices import describe_device
from asrlab.training.datasets import Selection
from asrlab.training.loop import Trainer
from asrlab.training.selection import Curves, dev_figure

_HOPELESS_CER = 95  # percent


def describe_run(family: str, trainer: Trainer, selection: Selection) -> dict[str, Any]:
    """Return the facts that are known before training, under their keys in `summary.json`."""
    settings = trainer.settings
    return {
        "model": family,
        "parameters": count_parameters(trainer.model),
        "clips": selection.clips,
        "hours": round(selection.hours, 3),
        "epochs": settings.epochs,
        "steps": trainer.total_steps,
        "lr": settings.lr,
        "optimizer": settings.optimizer.name,
        "schedule": settings.schedule.name,
        "batch": f"{settings.batching.size:g} {settings.batching.unit}",
        "seed": settings.seed,
        "processes": trainer.state.setup["processes"],
        "precision": trainer.state.setup["precision"],
    }


def log_start(facts: Mapping[str, Any], trainer: Trainer) -> None:
    """Print one line with the facts from `describe_run`, the device and the checkpoints' folder."""
    shown = []
    for name, value in facts.items():
        shown.append(f"{name} {value:,}" if isinstance(value, int) else f"{name} {value}")
    shown.append(f"device {describe_device(trainer.model.device)}")
    log.info("%s; checkpoints go to %s", ", ".join(shown), trainer.checkpoints.folder)


def describe_outcome(
    trainer: Trainer, selection: Selection, chosen_steps: Sequence[int]
) -> dict[str, Any]:
    """Return the keys of `summary.json` that are known, or exact, only after training."""
    unlisted = {"dropped_unlisted": selection.unlisted} if selection.unlisted else {}
    return {
        "clips": selection.clips,
        "hours": round(selection.hours, 3),
        "dropped": [asdict(clip) for clip in selection.dropped],
        **unlisted,
        "steps": trainer.state.step,
        "skipped": int(trainer.train_step.counters.skipped),
        "chosen_steps": list(chosen_steps),
    }


def log_outcome(trainer: Trainer, chosen_steps: Sequence[int]) -> None:
    """Say which weights were chosen if not the last, and warn if the model has learnt nothing."""
    steps = ", ".join(map(str, chosen_steps))
    if len(chosen_steps) > 1:
        log.info("the model is the mean of the weights at steps %s", steps)
    elif chosen_steps[0] != trainer.state.step:
        log.info("the model has the weights of step %s", steps)
    errors = [dev_figure(row, "cer") if "dev_loss" in row else 0 for row in trainer.state.curves]
    if min(errors) >= _HOPELESS_CER:
        log.warning("the model gives almost nothing right on dev; try more epochs or another lr")


def format_curves(curves: Curves) -> str:
    """Return the curves as CSV, with the columns in the order of the row that has the most."""
    fullest_first = sorted(curves, key=len, reverse=True)
    columns = list(dict.fromkeys(column for row in fullest_first for column in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(curves)
    return text.getvalue()
