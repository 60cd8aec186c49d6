"""A simulated GPU: tensors that report `cuda:0` and compute on the CPU.

With it, CUDA's autocast lists and every `is_cuda` branch apply, mixing devices raises, and
`counting()` tells how many operations some work launches and where it waits for the device. It says
nothing about speed, and cannot find a fault in CUDA, cuDNN or NCCL themselves.

`install()` changes torch for the rest of the process, so call it in a process of its own.
`pytest -p simulated_gpu.plugin` does that.

    tensors.py      the tensor class, and the rules that every operation goes through
    counts.py       operations, waits and memory
    foreach.py      which calls on lists of tensors are one operation
    fused.py        attention, recurrent layers and Triton kernels, each as one launch
    graphs.py       capturing and replaying CUDA graphs
    strict.py       what CUDA refuses under deterministic algorithms
    backward.py     the backward pass
    driver.py       what `torch.cuda` answers
"""

import os

import torch

from simulated_gpu import backward, driver, fused, tensors
from simulated_gpu.counts import counting

__all__ = ["counting", "install", "is_installed"]

_installed = False


def install():
    """Give this process a GPU. Call it before Triton is imported."""
    global _installed
    if _installed:
        return
    _installed = True
    os.environ["TRITON_INTERPRET"] = "1"
    driver.install()
    fused.install()
    torch.autograd.backward = backward.backward
    torch.autograd.grad = backward.grad
    tensors.DeviceMode().__enter__()


def is_installed():
    return _installed
