"""Choosing where torch runs."""

import torch

from asrlab.core.errors import AsrlabError, suggest


def choose_device(name: str) -> torch.device:
    """`auto` takes a GPU if there is one; `cuda` insists on it."""
    choices = ["auto", "cpu", "cuda"]
    if name not in choices:
        raise AsrlabError(f"device: {name!r} is not valid; {suggest(name, choices)}")
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise AsrlabError(
            "device: cuda was asked for, but PyTorch finds no GPU on this machine. "
            "Set device to auto or cpu, or check the driver with nvidia-smi."
        )
    return torch.device("cpu")


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def send(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Copy from the host without waiting for the device, which takes pinned memory."""
    if torch.device(device).type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
