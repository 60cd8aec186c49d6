"""Setting up the process that measures. This module imports torch only inside its function."""

import importlib

from asrlab.core.machine import MachineConfig
from asrlab.launch.process import end_with_parent, import_stage

simulated = False  # whether the device is the simulated one, on which all sizes are toy sizes


def set_up(simulate: bool) -> None:
    """Give this process training's threads and allocator, and if asked a simulated GPU."""
    global simulated
    simulated = simulate
    end_with_parent(grace_seconds=0)
    import_stage("train", 1 if simulate else MachineConfig().thread_count())
    if simulate:
        importlib.import_module("simulated_gpu").install()  # it is in tests/
