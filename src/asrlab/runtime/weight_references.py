"""References from a file of weights into the fetched checkpoint that the model started from.

A tensor that training has not changed is not stored again. The metadata of the safetensors file
says where it is instead. This module imports no torch; `nn/weights.py` reads and writes tensors.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from asrlab.core.errors import AsrlabError

FETCHED_FOLDER = "pretrained"  # in a bundle: the checkpoint's files that its weights refer to
_METADATA_KEY = "fetched"


class Reference(NamedTuple):
    """Where a tensor is in the fetched checkpoint."""

    file: str  # a name in the checkpoint's folder
    key: str  # the tensor's name in that file
    digest: str  # of its shape and its values in float32


def as_metadata(references: Mapping[str, Reference]) -> dict[str, str]:
    """Return the entries of a file's metadata that hold `references`, which are by tensor name."""
    if not references:
        return {}
    return {_METADATA_KEY: json.dumps(references, sort_keys=True)}


def read_references(path: Path) -> dict[str, Reference]:
    """Return the references of a safetensors file, by the name of the tensor that each replaces."""
    try:
        with safe_open(path, framework="numpy") as file:
            stored = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
        references = {name: Reference(*map(str, entry)) for name, entry in stored.items()}
    except (OSError, SafetensorError, ValueError, TypeError, AttributeError) as error:
        raise AsrlabError(f"{path}: cannot be loaded ({error})") from None
    for reference in references.values():
        if Path(reference.file).name != reference.file:
            raise AsrlabError(f"{path}: refers to {reference.file}, which is outside its model")
    return references
