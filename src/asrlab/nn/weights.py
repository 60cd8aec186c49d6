"""A model's weights on disk, as safetensors. Reading them runs no code."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_bytes, write_bytes
from asrlab.runtime.weight_references import (
    FETCHED_FOLDER,
    Reference,
    as_metadata,
    read_references,
)

_MAX_DETAIL_CHARACTERS = 200  # torch's message can list every weight of a model
# A bundle holds the whole of each file that it refers to. So a model that kept less than this share
# of the fetched values stores them itself.
_MIN_KEPT_SHARE = 0.5


class FetchedWeights:
    """The safetensors files of a fetched checkpoint in `folder`, which may be absent.

    Tensors are matched by their values, so a family may name them as it likes.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _sizes(self) -> dict[Reference, int]:
        """The number of values in each of the checkpoint's tensors."""
        sizes = {}
        for path in sorted(self.folder.glob("*.safetensors")):
            for key, tensor in _load(path).items():
                sizes[Reference(path.name, key, _digest(tensor))] = tensor.numel()
        return sizes

    def find(self, weights: Mapping[str, Tensor]) -> dict[str, Reference]:
        """Return a reference for each float32 tensor of `weights` that the checkpoint holds too."""
        if not self._sizes:
            return {}
        by_digest = {reference.digest: reference for reference in self._sizes}
        digests = {
            name: _digest(tensor)
            for name, tensor in weights.items()
            if tensor.dtype == torch.float32
        }
        return {name: by_digest[digest] for name, digest in digests.items() if digest in by_digest}

    def is_mostly_kept(self, references: Mapping[str, Reference]) -> bool:
        """Return whether `references` cover enough of the checkpoint to ship its files."""
        kept = sum(self._sizes[reference] for reference in set(references.values()))
        return kept >= _MIN_KEPT_SHARE * sum(self._sizes.values())

    def read(self, references: Mapping[str, Reference]) -> dict[str, Tensor]:
        """Return the tensors that `references` stand for, in float32, checked by their digests."""
        tensors = {}
        for name, reference in references.items():
            path = self.folder / reference.file
            if not path.is_file():
                raise AsrlabError(
                    f"{path}: is missing. It holds the model's frozen weights, so copy or move "
                    "a model's folder as a whole."
                )
            try:
                with safe_open(path, framework="pt") as file:
                    tensors[name] = file.get_tensor(reference.key).float()
            except (OSError, SafetensorError) as error:
                raise AsrlabError(f"{path}: cannot be loaded ({error})") from None
            if _digest(tensors[name]) != reference.digest:
                raise AsrlabError(
                    f"{path}: is damaged, or not the checkpoint that the model started from "
                    f"({reference.key} differs)"
                )
        return tensors


def _digest(tensor: Tensor) -> str:
    """Return the digest of a tensor's shape, and of its values in float32."""
    values = tensor.detach().cpu().float().contiguous().flatten()
    return digest_bytes(str(list(tensor.shape)).encode(), values.numpy().data)


def _load(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise AsrlabError(f"{path}: cannot be loaded ({error})") from None


def read_weights(path: Path, fetched: Path | None = None) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file by name, on the CPU.

    Those that it only refers to come from the folder `fetched`, which in a bundle is beside it.
    """
    checkpoint = FetchedWeights(fetched or path.with_name(FETCHED_FOLDER))
    return _load(path) | checkpoint.read(read_references(path))


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], mismatch: str) -> None:
    """Copy `weights` into `model`.

    If their names or shapes are not the model's, raise an error that starts with `mismatch`.
    """
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        last_line = str(error).splitlines()[-1].strip()
        raise AsrlabError(f"{mismatch} ({last_line[:_MAX_DETAIL_CHARACTERS]})") from None


def write_weights(
    path: Path, weights: Mapping[str, Tensor], fetched: FetchedWeights | None = None
) -> None:
    """Write named tensors as a safetensors file.

    If the model has kept most of the checkpoint `fetched`, those tensors are only referred to.
    """
    references = fetched.find(weights) if fetched else {}
    if fetched and not fetched.is_mostly_kept(references):
        references = {}
    stored = {name: value.contiguous() for name, value in weights.items() if name not in references}
    write_bytes(path, save(stored, as_metadata(references) or None))
