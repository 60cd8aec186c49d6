"""Weights on disk, as safetensors. Reading them runs no code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_bytes


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise AsrlabError(f"{path}: cannot be loaded ({error})") from None


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], mismatch: str) -> None:
    """`mismatch` starts the message about weights that have other names or shapes."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise AsrlabError(f"{mismatch} ({detail})") from None


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    write_bytes(path, save({name: value.contiguous() for name, value in weights.items()}))
