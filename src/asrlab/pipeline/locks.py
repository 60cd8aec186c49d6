"""The locks that keep two runs out of one project: asrlab's own, and DVC's."""

import contextlib
import os
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json
from asrlab.core.locks import Lock, try_lock, wait_for_lock
from asrlab.pipeline.project import STATE

_DVC_LOCK = Path(".dvc/tmp/lock")  # DVC holds it, but not while a stage's command runs
_DVC_PATH_LOCKS = Path(".dvc/tmp/rwlock")  # JSON: which DVC process reads or writes which path

_BUSY = (
    "another run is working in this folder. Wait for it to end; to run several at once, "
    "use `dvc exp run --temp` or `--queue`."
)


def lock_project() -> Lock:
    """Lock the project in the working directory, or refuse if another run is at work in it.

    Take it before any write. It lasts until the result is closed or the process ends.
    """
    lock = try_lock(STATE / "lock")
    if lock is None:
        raise AsrlabError(_BUSY)
    # Under DVC each stage takes this lock by itself, so it is free between two stages.
    started_by_dvc = "DVC_STAGE" in os.environ
    if not started_by_dvc and _dvc_is_running():
        lock.close()
        raise AsrlabError(_BUSY)
    return lock


def _dvc_is_running() -> bool:
    """Return whether a live DVC process is on record as writing a path of this project."""
    try:
        writers = read_json(_DVC_PATH_LOCKS).get("write", {})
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


def lock_dvc() -> Lock:
    """Keep DVC out of the project until the result is closed, by taking DVC's own lock.

    The project's lock is not enough: `dvc exp run` edits the params and checks out old outputs
    before it starts the stage that would be refused.
    """
    return wait_for_lock(_DVC_LOCK, "using DVC")
