"""What `training.strict` asks of PyTorch, so that a run on a GPU repeats byte for byte."""

import os

import torch
import torch.utils.deterministic


def use_strict_algorithms() -> None:
    """Allow only deterministic algorithms, for the rest of the process.

    With several GPUs, call this before joining the process group: PyTorch decides then whether
    NCCL may sum in the NVLink switch, which does not repeat.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False  # timing the algorithms can pick others in another run
    # This would fill each new tensor with NaN, at the cost of a launch. None is read unwritten.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
