"""Setting up the process that a stage runs in, and ending it."""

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

from asrlab.core.allocator import keep_freed_memory
from asrlab.core.threads import limit_spinning
from asrlab.stages.loading import load_stage

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_EXIT_INTERRUPTED = 130  # what shells report for Ctrl-C
_PARENT_POLL_SECONDS = 0.2


def import_stage(rule: str, threads: int) -> ModuleType:
    """Import the module of the stage `rule`, and set this process up to compute with `threads`.

    The set-up is the same under Snakemake, which exports a thread count, and DVC, which does not.
    It must be, because the thread count changes the last bits of a sum.
    """
    for variable in _THREAD_VARIABLES:
        os.environ[variable] = str(threads)
    limit_spinning()
    gc.disable()  # importing torch makes many objects, and no garbage
    module = load_stage(rule)
    if module.SPEC.uses_torch:
        importlib.import_module("torch")
    gc.freeze()
    gc.enable()
    torch = sys.modules.get("torch")
    if torch:
        torch.set_flush_denormal(True)  # CPUs are slow on near-zero values
        torch.set_num_threads(threads)
        keep_freed_memory(all_sizes=module.SPEC.trains)
    return module


def exit_status(work: Callable[[], None]) -> int:
    """Call `work`, and return the status that Python would exit with, for use with `os._exit`."""
    try:
        work()
        return 0
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()


def end_with_parent(grace_seconds: float = 30) -> None:
    """End this process when its parent dies, so that it does not work on beside the next run.

    The process first gets SIGTERM and `grace_seconds`, in which training saves a checkpoint.
    """
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
        if grace_seconds:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(grace_seconds)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
