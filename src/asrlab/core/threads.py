"""Work in background threads whose results come back in order, and how idle threads wait."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from asrlab.core.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_SPIN_COUNT = 3000  # turns of GNU OpenMP's waiting loop; its default is 300,000


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    label: str,
    share: int = 1,
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, and show the progress under `label`.

    A thread takes `share` items at a time. At most two such batches per thread are computed ahead
    of the caller, which bounds the memory.
    """

    def map_batch(batch: Sequence[Item]) -> list[Result]:
        return [function(item) for item in batch]

    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress(label, len(items)) as report:
        submitted = 0
        done = 0
        while done < len(items):
            while submitted < len(items) and len(pending) <= 2 * threads:
                pending.append(pool.submit(map_batch, items[submitted : submitted + share]))
                submitted += share
            results = pending.popleft().result()
            done += len(results)
            report(done)
            yield from results


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, fetching each in a thread while the one before is in use. None ends them."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        next_item = pool.submit(lambda: next(source, None))
        while True:
            item = next_item.result()
            if item is None:
                return
            next_item = pool.submit(lambda: next(source, None))
            yield item


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def limit_spinning() -> None:
    """Have torch's threads sleep soon when they wait for each other. Call it before torch loads.

    By default they spin for milliseconds in each operation. Beside another busy program, that
    keeps the thread that they wait for off the core. A user's own setting stays.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPIN_COUNT))
