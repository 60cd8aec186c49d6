"""What keeps runs apart: the project's lock, DVC's, and one for each GPU."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json
from asrlab.core.locks import try_lock, wait_for_lock
from asrlab.pipeline.project import STATE
from asrlab.stages.job import Job
from asrlab.stages.loading import load_stage

_BUSY = (
    "another run is working in this folder. Wait for it to end; to run several at once, "
    "use `dvc exp run --temp` or `--queue`."
)


def lock_project() -> IO[str]:
    """Taken before any write. It lasts until the returned file is closed or the process ends."""
    if not (lock := try_lock(STATE / "lock")):
        raise AsrlabError(_BUSY)
    # DVC starts a process per stage, so between two of them only its own record shows it at work.
    if "DVC_STAGE" not in os.environ and _dvc_is_running():
        lock.close()
        raise AsrlabError(_BUSY)
    return lock


def _dvc_is_running() -> bool:
    try:
        writers = read_json(Path(".dvc/tmp/rwlock")).get("write", {})
    except AsrlabError:
        return False
    if not writers:
        return False
    import psutil

    for writer in writers.values():
        with contextlib.suppress(psutil.Error):  # a killed run leaves its record behind
            if "dvc" in " ".join(psutil.Process(writer["pid"]).cmdline()):
                return True
    return False


def lock_dvc() -> IO[str]:
    """Take DVC's own lock, until the result is closed.

    `dvc exp run` edits the params and checks out old outputs before it starts a stage, so before
    the project's lock can refuse it.
    """
    return wait_for_lock(Path(".dvc/tmp/lock"), "using DVC")


@contextlib.contextmanager
def claiming_gpu(job: Job) -> Iterator[None]:
    """With the local setting `gpus`, experiments that run side by side get one each."""
    wants_gpu = job.machine.gpus and job.params.get("device", "cpu") != "cpu"
    if not wants_gpu or not load_stage(job.rule).SPEC.uses_device:
        yield
        return
    started, told = time.monotonic(), False
    while True:
        for gpu in job.machine.gpus:
            if lock := try_lock(job.home / STATE / f"gpu-{gpu}.lock", grace_seconds=0):
                os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)
                log.info("%s: takes GPU %d", job.name, gpu)
                with lock:
                    yield
                return
        if not told and time.monotonic() - started > 1:
            told = True
            log.info("waiting for one of the GPUs %s", job.machine.gpus)
        time.sleep(0.5)
