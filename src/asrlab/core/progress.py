"""Progress of long work: a bar on a terminal, and otherwise a line now and then.

    with progress("decoding", len(clips)) as report:
        for done, clip in enumerate(clips, 1):
            ...
            report(done)

The work only records how far it is. A timer thread does all the printing, so work that reports
nothing still shows that it is alive, and work that ends quickly shows nothing. Calls nest, and
the innermost one is shown. Nothing is shown unless `log.info` is enabled, nor on ranks above 0.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from asrlab.core.console import log, messages_printed

_TICK_SECONDS = 0.25
_QUICK_WORK_SECONDS = 2.0  # a task is never shown before it is this old
_FIRST_LINE_SECONDS = 10.0  # of silence before the first line; the wait doubles with each line
_LONGEST_SILENCE_SECONDS = 60.0

Clock = Callable[[], float]


class Task:
    """One piece of work in progress. Call it with the amount that is done so far."""

    def __init__(self, label: str, total: int | None, clock: Clock) -> None:
        self.label = label
        self.total = total
        self.done = 0
        self.started = clock()
        self._clock = clock
        self._description = ""
        # The speed is measured between the first and the latest report, as (time, amount done).
        # So neither a slow start nor the steps before a resumed checkpoint distort it.
        self._first_report: tuple[float, int] | None = None
        self._latest_report = (self.started, 0)

    def __call__(self, done: int) -> None:
        self.done = done
        self._latest_report = (self._clock(), done)
        if self._first_report is None:
            self._first_report = self._latest_report

    def describe(self, description: str) -> None:
        """Set a few words to show after the count, such as "epoch 3/20, loss 1.52"."""
        self._description = description

    def seconds_left(self) -> float | None:
        """Estimate the time left, or return None if the total or the speed is unknown."""
        if not self.total or self._first_report is None:
            return None
        first_time, first_done = self._first_report
        latest_time, latest_done = self._latest_report
        if not first_done < latest_done < self.total:
            return None
        seconds_per_unit = (latest_time - first_time) / (latest_done - first_done)
        return seconds_per_unit * (self.total - latest_done)

    def status(self) -> str:
        """Return the text after the label, such as "120 of 900, loss 1.52, 0:01:05 left"."""
        parts = []
        if self.total:
            parts.append(f"{self.done:,} of {self.total:,}")
        elif self.done:
            parts.append(f"{self.done:,}")
        if self._description:
            parts.append(self._description)
        seconds_left = self.seconds_left()
        if seconds_left is None:
            parts.append(f"{timedelta(seconds=round(self._clock() - self.started))} so far")
        else:
            parts.append(f"{timedelta(seconds=round(seconds_left))} left")
        return ", ".join(parts)


class _Bar:
    """The bar for one task on a terminal. Messages appear above it, and closing erases it."""

    def __init__(self, task: Task) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self.task = task
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[status]}", markup=False),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=sys.stdout.isatty(),  # results for a file or a pipe must go there
        )
        self._row = self._progress.add_task(task.label, total=task.total or None, status="")
        self._progress.start()

    def draw(self) -> None:
        self._progress.update(self._row, completed=self.task.done, status=self.task.status())
        self._progress.refresh()

    def close(self) -> None:
        self._progress.stop()


class Display:
    """The running tasks of a process, and the schedule by which `tick` shows one of them."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self.lock = threading.RLock()  # held while printing, and while the tasks change
        self.silencers = 0  # nothing is shown while this is above 0
        self._clock = clock
        self._tasks: list[Task] = []  # outermost first
        self._bar: _Bar | None = None
        self._has_timer = False
        self._restart_schedule()

    def _restart_schedule(self) -> None:
        self._silent_since = self._clock()
        self._allowed_silence = _FIRST_LINE_SECONDS
        self._messages_seen = messages_printed()

    @contextmanager
    def track(self, label: str, total: int | None) -> Iterator[Task]:
        """Keep a new task among the running ones until the block ends."""
        task = Task(label, total, self._clock)
        with self.lock:
            if not self._tasks:
                self._restart_schedule()
            self._tasks.append(task)
        try:
            yield task
        finally:
            with self.lock:
                self._tasks.remove(task)
                if self._bar and self._bar.task is task:
                    self._close_bar()

    @contextmanager
    def silence(self) -> Iterator[None]:
        """Show nothing until the block ends."""
        with self.lock:
            self.silencers += 1
            self._close_bar()
        try:
            yield
        finally:
            with self.lock:
                self.silencers -= 1
                self._restart_schedule()

    def tick(self) -> None:
        """Redraw the bar, or print a line if one is due."""
        with self.lock:
            task = self._task_to_show()
            if task is None:
                return
            if _can_draw_bar():
                self._draw_bar(task)
                self._log_if_due(task, logging.DEBUG)  # for the log file alone
            else:
                self._log_if_due(task, logging.INFO)

    def _task_to_show(self) -> Task | None:
        """Return the innermost task that has lasted a while, or None if nothing may be shown."""
        if self.silencers or not log.isEnabledFor(logging.INFO):
            return None
        if os.environ.get("RANK", "0") != "0":  # torchrun sets it
            return None
        for task in reversed(self._tasks):
            if self._clock() - task.started >= _QUICK_WORK_SECONDS:
                return task
        return None

    def _draw_bar(self, task: Task) -> None:
        if self._bar is None or self._bar.task is not task:
            self._close_bar()
            self._bar = _Bar(task)
        self._bar.draw()

    def _close_bar(self) -> None:
        if self._bar:
            self._bar.close()
            self._bar = None

    def _log_if_due(self, task: Task, level: int) -> None:
        """Log the task's status if the process has printed nothing for long enough."""
        now = self._clock()
        if messages_printed() != self._messages_seen:
            self._silent_since = now
        elif now - self._silent_since >= self._allowed_silence:
            log.log(level, "%s: %s", task.label, task.status())
            self._silent_since = now
            self._allowed_silence = min(2 * self._allowed_silence, _LONGEST_SILENCE_SECONDS)
        self._messages_seen = messages_printed()

    def start_timer(self) -> None:
        """Have a thread call `tick` for as long as any task runs."""
        with self.lock:
            if not self._has_timer:
                self._has_timer = True
                threading.Thread(target=self._run_timer, name="progress", daemon=True).start()

    def _run_timer(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self.lock:
                if not self._tasks:
                    self._has_timer = False
                    return
                try:
                    self.tick()
                except OSError:  # standard error has been closed, which must not disturb the work
                    return

    def reset_in_child(self) -> None:
        """Adapt to a fork, which copies the tasks and the held lock but not the timer thread.

        A child that is forked during a task, such as a DataLoader worker, leaves the showing to
        its parent.
        """
        self.lock = threading.RLock()
        self._has_timer = False
        if self._tasks:
            self.silencers += 1
        if self._bar:
            self._bar = None
            sys.stdout = getattr(sys.stdout, "rich_proxied_file", sys.stdout)
            sys.stderr = getattr(sys.stderr, "rich_proxied_file", sys.stderr)


def _can_draw_bar() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


_display = Display()

# A fork waits for the timer thread to finish printing. Otherwise the child could inherit a locked
# `sys.stderr`, and hang when it next writes there.
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=lambda: _display.lock.acquire(),
        after_in_parent=lambda: _display.lock.release(),
        after_in_child=_display.reset_in_child,
    )


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Task]:
    """Show the progress of the block. `total` is the amount of work, or None if it is unknown.

    Yields a `Task`: call it with the amount done so far.
    """
    with _display.track(label, total) as task:
        _display.start_timer()
        yield task


def no_progress() -> AbstractContextManager[None]:
    """Show no progress during the block, as when a child process shows its own."""
    return _display.silence()
