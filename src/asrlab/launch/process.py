"""Setting up the process that a stage runs in, and ending it."""

import ctypes
import gc
import importlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import ModuleType

from asrlab.launch.warm import thread_variables
from asrlab.stages.loading import load_stage

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def import_stage(rule: str, threads: int) -> ModuleType:
    """Import a stage's module, with the same numerical set-up whichever driver started us."""
    # Snakemake exports these and DVC does not, and thread count changes the last bits of a sum.
    os.environ.update(thread_variables(threads))
    gc.disable()  # importing torch makes many objects, and no garbage
    module = load_stage(rule)
    if module.SPEC.uses_torch:
        importlib.import_module("torch")
    gc.freeze()
    gc.enable()
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(True)  # CPUs are slow on near-zero values
        torch.set_num_threads(threads)
        _keep_freed_memory(all_sizes=module.SPEC.trains)
    return module


def _keep_freed_memory(all_sizes: bool) -> None:
    """glibc returns large tensors to the kernel at once, and each step faults them back in."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 1 << 25)
        if all_sizes:
            mallopt(_M_MMAP_MAX, 0)


def exit_status(work: Callable[[], None]) -> int:
    """What Python would exit with after `work`, for a process that ends with `os._exit`."""
    try:
        work()
        return 0
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()


def end_with_parent(grace_seconds: float = 30) -> None:
    """If the driver is killed, do not train on unseen while the next run starts beside us.

    The grace is for training to save a checkpoint.
    """
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        if grace_seconds:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(grace_seconds)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
