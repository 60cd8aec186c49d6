"""What all formats of export share: opening the model, and explaining a failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from asrlab.core.errors import AsrlabError
from asrlab.models.backend import TorchBackend, TorchEncoder
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import Bundle
from asrlab.runtime.public import open_model

ModelName = str | os.PathLike[str]  # a folder, or as a string also a Hugging Face id

_DETAIL_CHARACTERS = 400  # of a library's error message that are passed on


def open_source(model: ModelName) -> Bundle:
    """Locate the bundle or public model that is to be exported. An export is refused."""
    bundle = open_model(model)
    if bundle.export:
        raise AsrlabError(f"{model}: is an export already; name the bundle that it was made from")
    return bundle


def torch_encoder(source: AcousticModel) -> TorchEncoder:
    """Return the front end and the network of a model that is not an export."""
    assert isinstance(source.backend, TorchBackend)
    return source.backend.encoder


@contextmanager
def explain_failure(model: ModelName, step: str) -> Iterator[None]:
    """Turn any error of the block, but one of the file system, into a message for the user."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # exporters and runtimes raise many kinds
        detail = str(error).partition("\n")[0][:_DETAIL_CHARACTERS]
        raise AsrlabError(
            f"{model}: its {step} failed, and nothing was written: {detail}"
        ) from error
