"""A model's weights on disk, as safetensors. Reading them runs no code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_bytes

_MAX_DETAIL_CHARACTERS = 200  # torch's message can list every weight of a model


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file by name, on the CPU."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise AsrlabError(f"{path}: cannot be loaded ({error})") from None


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], mismatch: str) -> None:
    """Copy `weights` into `model`.

    If their names or shapes are not the model's, raise an error that starts with `mismatch`.
    """
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        last_line = str(error).splitlines()[-1].strip()
        raise AsrlabError(f"{mismatch} ({last_line[:_MAX_DETAIL_CHARACTERS]})") from None


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    """Write named tensors as a safetensors file."""
    contiguous = {name: tensor.contiguous() for name, tensor in weights.items()}
    write_bytes(path, save(contiguous))
