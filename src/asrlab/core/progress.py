"""Long work: showing how far it is, and spreading it over threads."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from asrlab.core.console import log

SECONDS_BETWEEN_LINES = 60  # without a terminal, lines take the place of the bar

A = TypeVar("A")
B = TypeVar("B")


def make_bar(wanted: bool = True) -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (wanted and console.is_terminal),
    )


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done so far."""
    bar, last_line = make_bar(), time.monotonic()
    task = bar.add_task(label.replace("[", "("), total=total)

    def report(done: int) -> None:
        nonlocal last_line
        bar.update(task, completed=done)
        if bar.disable and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            log.info("%s: %s%s", label, f"{done:,}", f" of {total:,}" if total else "")
            last_line = time.monotonic()

    if not bar.disable:
        bar.start()
    try:
        yield report
    finally:
        if not bar.disable:
            bar.stop()


def map_in_threads(
    function: Callable[[A], B], items: Sequence[A], threads: int, label: str, share: int = 1
) -> Iterator[B]:
    """Results in order. Each task takes `share` items, and few tasks run ahead of the reader."""

    def work(part: Sequence[A]) -> list[B]:
        return [function(item) for item in part]

    pending: deque[Future[list[B]]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress(label, len(items)) as report:
        for first in range(0, len(items), share):
            pending.append(pool.submit(work, items[first : first + share]))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
                report(first - 2 * threads * share)
        for task in pending:
            yield from task.result()


def read_ahead(items: Iterable[A]) -> Iterator[A]:
    """A thread fetches each item while the one before it is in use. No item may be None."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(source, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(source, None))
            yield item
