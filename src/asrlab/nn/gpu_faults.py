"""Telling a machine without a GPU from one whose GPU PyTorch cannot use, and naming the remedy.

`torch.cuda.is_available()` does not tell them apart. It is false with an old driver or a CPU-only
build, and true for a GPU that the build has no kernels for.
"""

import os
import re
import subprocess
from pathlib import Path

import torch

_DEVICE_FOLDER = Path("/dev")
_NVIDIA_SMI_SECONDS = 10
_BUILDS = "https://pytorch.org/get-started/locally/"
_OLDEST_IN_CUDA_13 = (7, 5)  # compute capability; a V100 has 7.0


def gpus_are_hidden() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES names no GPU, as "" and "-1" do."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return False
    return re.match(r"\s*(\+?\d|GPU-|MIG-)", visible) is None


def machine_has_gpu() -> bool:
    """Return whether this process has been given an NVIDIA GPU, without asking CUDA.

    A container or a Slurm job that was given none of its machine's GPUs has none.
    """
    if gpus_are_hidden():
        return False
    if any(os.access(file, os.R_OK | os.W_OK) for file in _DEVICE_FOLDER.glob("nvidia[0-9]*")):
        return True
    try:  # WSL has no such files, and Linux may make them only at first use
        listing = subprocess.run(
            ["nvidia-smi", "--list-gpus"], capture_output=True, timeout=_NVIDIA_SMI_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU ")


def find_gpu_fault(index: int | None = None) -> str | None:
    """Return why PyTorch cannot use a GPU, with the remedy, or None if it can.

    `index` counts the visible GPUs; None is the current one. No kernel is launched, so torchrun's
    parent process can ask without taking memory on a GPU.
    """
    try:
        torch.cuda.init()  # raises the error that `is_available` only warns of
    except (AssertionError, RuntimeError) as error:
        return _explain_failed_start(str(error))
    if torch.version.hip:  # AMD's architectures have other names
        return None
    capability = torch.cuda.get_device_capability(index)
    architectures = torch.cuda.get_arch_list()
    if not architectures or any(_runs_on(name, capability) for name in architectures):
        return None
    wanted_build = "for a newer CUDA"
    if capability < _OLDEST_IN_CUDA_13:
        wanted_build = "for CUDA 12.6 or older"
    return (
        f"{torch.cuda.get_device_name(index)} has the architecture "
        f"sm_{capability[0]}{capability[1]}, and torch {torch.__version__} has kernels only for "
        f"{', '.join(architectures)}. Install torch and torchaudio built {wanted_build} "
        f"({_BUILDS}), or choose other GPUs with CUDA_VISIBLE_DEVICES."
    )


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Return whether code built for `architecture`, such as "sm_80", runs on such a GPU.

    Machine code (`sm_`) runs on later GPUs of its major version, and PTX (`compute_`) on all later
    ones. The suffix `a` ties either to one version, and `f` to one major version.
    """
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
    if match is None:
        return True  # an unknown kind of name is no reason to stop a run
    kind, major, minor, suffix = match.groups()
    built_for = (int(major), int(minor))
    if suffix == "a":
        return capability == built_for
    if kind == "compute" and not suffix:
        return capability >= built_for
    return capability >= built_for and capability[0] == built_for[0]


def _explain_failed_start(error: str) -> str:
    """Turn an error of `torch.cuda.init` into a cause and a remedy."""
    if "not compiled with CUDA" in error:
        return (
            f"torch {torch.__version__} is a CPU-only build. Install torch and torchaudio built "
            f"for CUDA ({_BUILDS})."
        )
    too_old = re.search(r"driver on your system is too old \(found version (\d+)\)", error)
    if too_old:
        version = int(too_old[1])  # 12020 is CUDA 12.2
        return (
            f"the NVIDIA driver is too old. It supports CUDA {version // 1000}."
            f"{version % 1000 // 10}, and torch {torch.__version__} needs CUDA "
            f"{torch.version.cuda}. Update the driver, or install torch and torchaudio built for "
            f"CUDA {version // 1000} ({_BUILDS})."
        )
    remedy = "Check the driver with nvidia-smi; after an update of it, restart the machine."
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible and "No CUDA GPUs" in error:
        remedy = f"Check that CUDA_VISIBLE_DEVICES={visible} names GPUs that nvidia-smi lists."
    return f"CUDA did not start ({error.strip()}). {remedy}"
