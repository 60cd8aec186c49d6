"""Choosing the device that torch runs on, and copying tensors to it."""

import torch

from asrlab.core.errors import AsrlabError, suggest

_DEVICE_NAMES = ["auto", "cpu", "cuda"]


def choose_device(name: str) -> torch.device:
    """Return the device of a `device` setting. `auto` takes a GPU if any; `cuda` requires one."""
    if name not in _DEVICE_NAMES:
        raise AsrlabError(f"device: {name!r} is not valid; {suggest(name, _DEVICE_NAMES)}")
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise AsrlabError(
            "device: cuda was asked for, but PyTorch finds no GPU on this machine. "
            "Set device to auto or cpu, or check the driver with nvidia-smi."
        )
    return torch.device("cpu")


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
