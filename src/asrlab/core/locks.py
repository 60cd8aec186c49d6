"""File locks that the kernel drops when their holder dies, so nothing is ever left to unlock.

filelock takes them with `flock`, as DVC does, so a lock on DVC's lock file excludes DVC too.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout

from asrlab.core.console import log

# A lock that is held. Calling `close()`, or leaving its `with` block, releases it.
Lock: TypeAlias = ExitStack


def try_lock(path: Path, grace_seconds: float = 1.0) -> Lock | None:
    """Lock the file `path`, or return None if another holder keeps it for `grace_seconds`.

    The grace period lets a process that has just been killed finish dying.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The soft fallback, for file systems without `flock`, would outlive a killed holder.
    file_lock = FileLock(path, timeout=grace_seconds, thread_local=False, fallback_to_soft=False)
    lock = Lock()
    try:
        lock.enter_context(file_lock)
    except Timeout:
        return None
    return lock


def wait_for_lock(path: Path, work: str) -> Lock:
    """Lock the file `path`, however long that takes. `work` says what its holder is doing."""
    lock = try_lock(path)
    if lock is None:
        log.info("waiting for another run that is %s", work)
    while lock is None:
        lock = try_lock(path)
    return lock
