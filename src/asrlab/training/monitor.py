"""What a run shows: a progress bar, plain lines that suit a log file, and TensorBoard curves."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from types import TracebackType
from typing import Self

from asrlab.core.console import log
from asrlab.core.progress import make_bar
from asrlab.scoring.errors import word_errors

_SECONDS_BETWEEN_REPORTS = 30  # in the terminal; TensorBoard gets them all
_SAMPLE_CHARACTERS = 100


class Monitor:
    def __init__(
        self, folder: Path | None, first_step: int, total_steps: int, epochs: int, shows: bool
    ) -> None:
        self._first, self._total, self._epochs = first_step, total_steps, epochs
        self._started, self._shown = time.monotonic(), -float("inf")
        # Seconds spent on anything but steps, waited for data, and of audio.
        self._paused = self._waited = self._audio = 0.0
        self._reported = (0.0, 0.0, 0.0)  # busy, waited and audio at the last report
        self._warned = False
        self._board = None
        if folder and shows:
            from torch.utils.tensorboard import SummaryWriter

            # Points that an interrupted run wrote after its last checkpoint are withdrawn.
            self._board = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=10)
        self._bar = make_bar(shows)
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
        if self._audio and not error:
            busy = self._busy()
            log.info(
                "steps took %.1f s: %.1f audio seconds per second, data wait %.1f%%",
                *(busy, self._audio / busy, 100 * self._waited / busy),
            )

    def _busy(self) -> float:
        return time.monotonic() - self._started - self._paused

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._paused += time.monotonic() - started

    def step(self, step: int, audio_seconds: float, waited: float) -> None:
        self._waited += waited
        self._audio += audio_seconds
        self._bar.update(self._task, completed=step)

    def report(
        self, step: int, values: Mapping[str, float], heard: Sequence[tuple[str, str]]
    ) -> None:
        """`heard` has a reference and a prediction for each clip of a training batch."""
        now = (self._busy(), self._waited, self._audio)
        busy, waited, audio = (new - old for new, old in zip(now, self._reported, strict=True))
        self._reported = now
        pace = {"audio_per_second": audio / busy, "data_wait_percent": 100 * waited / busy}
        values = {**values, "train_wer": word_errors(heard).rate, **pace}
        self._plot("step", step, values)
        self._bar.update(self._task, description=f"loss {values['loss']:.2f}")
        reference, prediction = (text[:_SAMPLE_CHARACTERS] for text in heard[0])
        sample = f"    reference:  {reference}\n    prediction: {prediction}"
        if self._board:
            self._board.add_text("sample", sample, step)  # indented, so Markdown leaves it as text
        if time.monotonic() - self._shown >= _SECONDS_BETWEEN_REPORTS:
            self._shown = time.monotonic()
            self._line(f"step {step}/{self._total}", step, values)
            log.info("%s", sample)

    def row(self, row: Mapping[str, float], warmed_up: bool) -> None:
        step = int(row["step"])
        values = {name: value for name, value in row.items() if name not in ("epoch", "step")}
        self._plot("epoch", step, values)
        self._line(f"epoch {row['epoch']}/{self._epochs}", step, values)
        if row.get("dev_blank") == 100 and (warmed_up or step == self._total) and not self._warned:
            self._warned = True
            log.warning(
                "the model gives only blanks on dev. If that lasts, try another lr, more epochs, "
                "or a smaller batching.size for more steps."
            )

    def _plot(self, group: str, step: int, values: Mapping[str, float]) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{group}/{name}", value, step)

    def _line(self, label: str, step: int, values: Mapping[str, float]) -> None:
        pace = (time.monotonic() - self._started) / max(1, step - self._first)
        figures = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        left = timedelta(seconds=round(pace * (self._total - step)))
        log.info("%s  %s  (%s left)", label, figures, left)
