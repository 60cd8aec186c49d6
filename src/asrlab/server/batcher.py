"""Gathering the jobs of many clients into batches, for the threads that run the model."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from prometheus_client import Histogram

Job = TypeVar("Job")
Result = TypeVar("Result")

_GATHER_SECONDS = 0.005  # a job that finds the thread free waits this long for others


class _Waiting(NamedTuple, Generic[Job, Result]):
    job: Job
    seconds: float  # of its audio
    since: float  # by `time.monotonic`
    result: asyncio.Future[Result]


class Batcher(Generic[Job, Result]):
    """Calls `run` in up to `threads` threads on the jobs that are waiting, first come first served.

    `run` returns a result or an error for each job. A batch takes no further job once it has
    `max_seconds` of audio. `sizes` records the number of jobs in each batch.
    """

    def __init__(
        self,
        run: Callable[[Sequence[Job]], Sequence[Result | Exception]],
        max_seconds: float,
        sizes: Histogram,
        threads: int = 1,
    ) -> None:
        self._run = run
        self._max_seconds = max_seconds
        self._sizes = sizes
        self._thread_count = threads
        self._threads = ThreadPoolExecutor(threads)
        self._queue: deque[_Waiting[Job, Result]] = deque()
        self._workers: list[asyncio.Task[None]] = []

    async def submit(self, job: Job, seconds: float) -> Result:
        """Return the result of a job with `seconds` of audio, or raise its error."""
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(job, seconds, time.monotonic(), result))
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._thread_count:
            self._workers.append(asyncio.create_task(self._work()))
        return await result

    async def _work(self) -> None:
        while self._queue:
            await asyncio.sleep(self._queue[0].since + _GATHER_SECONDS - time.monotonic())
            batch = self._next_batch()
            if not batch:  # another worker has taken the jobs
                return
            self._sizes.observe(len(batch))
            jobs = [waiting.job for waiting in batch]
            try:
                outcomes = await asyncio.wrap_future(self._threads.submit(self._run, jobs))
            except Exception as error:
                outcomes = [error] * len(batch)
            for waiting, outcome in zip(batch, outcomes, strict=True):
                if waiting.result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    waiting.result.set_exception(outcome)
                else:
                    waiting.result.set_result(outcome)

    def _next_batch(self) -> list[_Waiting[Job, Result]]:
        batch = []
        seconds = 0.0
        while self._queue and seconds < self._max_seconds:
            batch.append(self._queue.popleft())
            seconds += batch[-1].seconds
        return batch
