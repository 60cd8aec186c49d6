"""Weights on disk, as safetensors. Reading them runs no code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_bytes


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise AsrlabError(f"{path}: cannot be loaded ({error})") from None


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    write_bytes(path, save({name: value.contiguous() for name, value in weights.items()}))
