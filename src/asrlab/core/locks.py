"""File locks that the kernel drops when their holder dies, so nothing is ever left to unlock."""

import fcntl
import time
from pathlib import Path
from typing import IO

from asrlab.core.console import log

_GRACE_SECONDS = 1.0  # for a process that has just been killed to let go


def try_lock(path: Path) -> IO[str] | None:
    """Lock `path` until the returned file is closed. None if another process holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stream = path.open("a")
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        else:
            return stream
    stream.close()
    return None


def wait_for_lock(path: Path, work: str) -> IO[str]:
    if lock := try_lock(path):
        return lock
    log.info("waiting for another run that is %s", work)
    while not (lock := try_lock(path)):
        pass
    return lock
