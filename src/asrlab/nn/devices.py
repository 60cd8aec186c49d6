"""Choosing the device that torch runs on, and copying tensors to it."""

import torch

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, suggest
from asrlab.nn.gpu_faults import find_gpu_fault, gpus_are_hidden, machine_has_gpu

_DEVICE_NAMES = ["auto", "cpu", "cuda"]


def choose_device(name: str, index: int | None = None, may_fall_back: bool = False) -> torch.device:
    """Return the device of a `device` setting. `auto` takes a GPU if any; `cuda` requires one.

    `index` picks one of the visible GPUs. A GPU that is there but cannot be used is an error. With
    `may_fall_back`, `auto` then warns and takes the CPU, which suits transcribing but not a run.
    """
    if name not in _DEVICE_NAMES:
        raise AsrlabError(f"device: {name!r} is not valid; {suggest(name, _DEVICE_NAMES)}")
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available() and not machine_has_gpu():
        if name == "auto":
            return torch.device("cpu")
        remedy = "check the driver with nvidia-smi"
        if gpus_are_hidden():
            remedy = "unset CUDA_VISIBLE_DEVICES, which hides all GPUs"
        raise AsrlabError(
            "device: cuda was asked for, but PyTorch finds no GPU on this machine. "
            f"Set device to auto or cpu, or {remedy}."
        )
    fault = find_gpu_fault(index)
    if fault is None:
        return torch.device("cuda" if index is None else f"cuda:{index}")
    if name == "auto" and may_fall_back:
        log.warning("using the CPU, since this machine's GPU cannot be used: %s", fault)
        return torch.device("cpu")
    raise AsrlabError(
        f"this machine's GPU cannot be used: {fault} To use the CPU, set device to cpu."
    )


def describe_device(device: torch.device) -> str:
    """Name a device for the log, with the GPU's model or the CPU's number of threads."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def send(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Copy a CPU tensor to `device` without waiting for the work that is queued there."""
    if torch.device(device).type == "cuda":
        tensor = tensor.pin_memory()  # only a copy from pinned memory can be asynchronous
    return tensor.to(device, non_blocking=True)
