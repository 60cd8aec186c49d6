"""A reproducible speech-recognition pipeline. Only the names below are public."""

from typing import TYPE_CHECKING

from asrlab.core.errors import AsrlabError

if TYPE_CHECKING:
    from asrlab.inference.recognizer import Recognizer, Transcript

__all__ = ["AsrlabError", "Recognizer", "Transcript"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that commands which need no torch do not wait for it.
    if name in __all__:
        from asrlab.inference import recognizer

        return getattr(recognizer, name)
    raise AttributeError(f"module 'asrlab' has no attribute {name!r}")
