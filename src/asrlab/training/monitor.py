"""What a run shows: a progress bar, a line per epoch, and TensorBoard curves."""

import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from types import TracebackType
from typing import Self

from asrlab.core.console import log
from asrlab.core.progress import SECONDS_BETWEEN_LINES, make_bar

_STEPS_BETWEEN_POINTS = 10


class Monitor:
    def __init__(self, folder: Path | None, first_step: int, total_steps: int, epochs: int) -> None:
        self._first, self._total, self._epochs = first_step, total_steps, epochs
        self._started = self._last_line = time.monotonic()
        self._board = None
        if folder:
            from torch.utils.tensorboard import SummaryWriter

            # Points that an interrupted run wrote after its last checkpoint are withdrawn.
            self._board = SummaryWriter(str(folder), purge_step=first_step + 1)
        self._bar = make_bar()
        self._task = self._bar.add_task("training", total=total_steps, completed=first_step)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._board:
            self._board.close()

    def step(self, step: int, epoch: int, values: Mapping[str, float]) -> None:
        label = f"epoch {epoch + 1}/{self._epochs}  loss {values['loss']:.2f}"
        self._bar.update(self._task, completed=step, description=label)
        if step % _STEPS_BETWEEN_POINTS == 0:
            self._plot("step", step, values)
        if self._bar.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._line(f"{label}  step {step}/{self._total}", step)

    def epoch(self, step: int, row: Mapping[str, float]) -> None:
        values = {name: value for name, value in row.items() if name not in ("epoch", "step")}
        self._plot("epoch", step, values)
        figures = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        self._line(f"epoch {row['epoch']}/{self._epochs}  {figures}", step)

    def _plot(self, group: str, step: int, values: Mapping[str, float]) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{group}/{name}", value, step)

    def _line(self, text: str, step: int) -> None:
        self._last_line = time.monotonic()
        pace = (self._last_line - self._started) / max(1, step - self._first)
        log.info("%s  (%s left)", text, timedelta(seconds=round(pace * (self._total - step))))
