"""File locks that the kernel drops when their holder dies, so nothing is ever left to unlock."""

import fcntl
import time
from pathlib import Path
from typing import IO

from asrlab.core.console import log


def try_lock(path: Path, grace_seconds: float = 1.0) -> IO[str] | None:
    """Lock `path` until the returned file is closed. None if another process holds it.

    The grace is for a process that has just been killed to let go.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    stream = path.open("a")
    deadline = time.monotonic() + grace_seconds
    while True:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                stream.close()
                return None
            time.sleep(0.05)
        else:
            return stream


def wait_for_lock(path: Path, work: str) -> IO[str]:
    if lock := try_lock(path):
        return lock
    log.info("waiting for another run that is %s", work)
    while not (lock := try_lock(path)):
        pass
    return lock
