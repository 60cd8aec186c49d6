"""Sharing a machine's GPUs among experiments that run side by side."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from asrlab.core.console import log
from asrlab.core.locks import Lock, try_lock
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

_POLL_SECONDS = 0.5


@contextmanager
def claiming_gpu(job: Job, spec: StageSpec) -> Iterator[None]:
    """Keep one GPU for `job` during the block, and hide the others from it.

    It is the first free one of `gpus` in `params.local.yaml`. Without that setting, or for a job
    on the CPU, nothing happens. Enter the block before torch first uses CUDA.
    """
    on_cpu = not spec.uses_device or job.params.get("device", "cpu") == "cpu"
    if on_cpu or not job.machine.gpus:
        yield
        return
    lock = _claim_free_gpu(job)
    if lock is None:
        log.info("waiting for one of the GPUs %s", job.machine.gpus)
    while lock is None:
        time.sleep(_POLL_SECONDS)
        lock = _claim_free_gpu(job)
    with lock:
        yield


def _claim_free_gpu(job: Job) -> Lock | None:
    """Lock the first free GPU, and make it the only visible one. Return None if all are taken."""
    for gpu in job.machine.gpus:
        lock = try_lock(job.home / f".asrlab/gpu-{gpu}.lock", grace_seconds=0)
        if lock is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)
            log.info("%s: takes GPU %d", job.name, gpu)
            return lock
    return None
