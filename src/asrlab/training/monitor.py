"""What a training run shows: a line for each evaluation, and detail in its log and TensorBoard."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asrlab.core.console import log
from asrlab.core.progress import Task, progress
from asrlab.scoring.errors import word_errors

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_SAMPLE_CHARACTERS = 100  # of a reference or a prediction that is logged
_FLUSH_SECONDS = 10  # between writes of TensorBoard's file


class _Totals(NamedTuple):
    """Seconds since the monitor was opened."""

    stepping: float  # spent on steps, as opposed to evaluation and checkpoints
    waiting: float  # the part of that in which the loop waited for audio
    audio: float  # trained on


class Monitor:
    """Measures a run's speed and reports its figures. `open_monitor` makes one."""

    def __init__(
        self,
        task: Task,
        writer: "SummaryWriter | None",
        first_step: int,
        total_steps: int,
        epochs: int,
    ) -> None:
        self._task = task
        self._writer = writer
        self._first_step = first_step
        self._total_steps = total_steps
        self._epochs = epochs
        self._started = time.monotonic()
        self._paused_seconds = 0.0
        self._waited_seconds = 0.0
        self._audio_seconds = 0.0
        self._last_logged = _Totals(0.0, 0.0, 0.0)
        self._warned_of_blanks = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block's time out of the training speed."""
        started = time.monotonic()
        yield
        self._paused_seconds += time.monotonic() - started

    def count_step(self, step: int, audio_seconds: float, waited_seconds: float) -> None:
        """Note that `step` is finished."""
        self._waited_seconds += waited_seconds
        self._audio_seconds += audio_seconds
        self._task(step)

    def log_step(
        self, step: int, figures: Mapping[str, float], pairs: Sequence[tuple[str, str]]
    ) -> None:
        """Send a step's figures, the speed and a sample to the log file and TensorBoard.

        `pairs` has a reference and a prediction for each clip of a training batch.
        """
        totals = self._totals()
        stepping = totals.stepping - self._last_logged.stepping
        figures = {
            **figures,
            "train_wer": word_errors(pairs).rate,
            "audio_per_second": (totals.audio - self._last_logged.audio) / stepping,
            "data_wait_percent": 100 * (totals.waiting - self._last_logged.waiting) / stepping,
        }
        self._last_logged = totals
        self._plot("step", step, figures)
        self._task.describe(f"loss {figures['loss']:.2f}")

        reference, prediction = (text[:_SAMPLE_CHARACTERS] for text in pairs[0])
        # Indented, so that TensorBoard's Markdown leaves it as text.
        sample = f"    reference:  {reference}\n    prediction: {prediction}"
        if self._writer:
            self._writer.add_text("sample", sample, step)
        log.debug("step %d/%d  %s\n%s", step, self._total_steps, _format(figures), sample)

    def log_evaluation(self, row: Mapping[str, float], is_warmed_up: bool) -> None:
        """Print one line for a row of the curves, and warn once if the model gives only blanks."""
        step = int(row["step"])
        figures = {name: value for name, value in row.items() if name not in ("epoch", "step")}
        self._plot("epoch", step, figures)
        seconds_per_step = (time.monotonic() - self._started) / max(1, step - self._first_step)
        time_left = timedelta(seconds=round(seconds_per_step * (self._total_steps - step)))
        outlook = f"{time_left} left" if step else "before training"
        log.info("epoch %s/%d  %s  (%s)", row["epoch"], self._epochs, _format(figures), outlook)

        should_give_tokens = is_warmed_up or step == self._total_steps
        if row.get("dev_blank") == 100 and should_give_tokens and not self._warned_of_blanks:
            self._warned_of_blanks = True
            log.warning(
                "the model gives only blanks on dev. If that lasts, try another lr, more epochs, "
                "or a smaller batching.size for more steps."
            )

    def log_speed(self) -> None:
        """Write the speed of all steps so far to the log file."""
        totals = self._totals()
        if totals.audio:
            log.debug(
                "steps took %.1f s: %.1f audio seconds per second, data wait %.1f%%",
                totals.stepping,
                totals.audio / totals.stepping,
                100 * totals.waiting / totals.stepping,
            )

    def _totals(self) -> _Totals:
        stepping = time.monotonic() - self._started - self._paused_seconds
        return _Totals(stepping, self._waited_seconds, self._audio_seconds)

    def _plot(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        """Add a point to each of TensorBoard's curves `<group>/<name>`."""
        if self._writer:
            for name, value in figures.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)


@contextmanager
def open_monitor(
    tensorboard: Path | None, first_step: int, total_steps: int, epochs: int
) -> Iterator[Monitor]:
    """Monitor a run that has `first_step` steps behind it, with TensorBoard if given a folder."""
    with ExitStack() as stack:
        task = stack.enter_context(progress("training", total_steps))
        task.done = first_step
        writer = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            # Points that an interrupted run wrote after its last checkpoint are withdrawn.
            writer = SummaryWriter(
                str(tensorboard), purge_step=first_step + 1, flush_secs=_FLUSH_SECONDS
            )
            stack.callback(writer.close)
        monitor = Monitor(task, writer, first_step, total_steps, epochs)
        yield monitor
        monitor.log_speed()


def _format(figures: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
