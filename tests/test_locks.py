"""File locks exclude other processes and DVC, and die with their holder."""

import subprocess
import sys

import pytest
from dvc import lock as dvc_lock

from asrlab.core.locks import try_lock, wait_for_lock

HOLDER = """
import pathlib, sys
from asrlab.core.locks import try_lock
lock = try_lock(pathlib.Path(sys.argv[1]))
print(lock is not None, flush=True)
sys.stdin.read()
"""


def test_a_killed_holder_leaves_nothing_to_unlock(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    path = tmp_path / "state/lock"
    command = [sys.executable, "-c", HOLDER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert try_lock(path, grace_seconds=0) is None
        holder.kill()
    lock = try_lock(path, grace_seconds=0)
    assert lock is not None
    lock.close()


def test_our_lock_and_dvcs_exclude_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(dvc_lock, "DEFAULT_TIMEOUT", 0)
    path = tmp_path / "lock"
    theirs = dvc_lock.Lock(str(path))
    with wait_for_lock(path, "testing"), pytest.raises(dvc_lock.LockError):
        theirs.lock()
    with theirs:
        assert try_lock(path, grace_seconds=0) is None
    try_lock(path, grace_seconds=0).close()
    with theirs:
        assert theirs.is_locked
