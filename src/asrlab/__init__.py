"""A reproducible speech-recognition pipeline. Only the names below are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from asrlab.core.errors import AsrlabError

if TYPE_CHECKING:
    from asrlab.runtime.recognizer import Recognizer
    from asrlab.runtime.stream import Stream
    from asrlab.runtime.transcript import Segment, Transcript, Word

__all__ = ["AsrlabError", "Recognizer", "Segment", "Stream", "Transcript", "Word"]

_HOMES = {
    "Recognizer": "recognizer",
    "Segment": "transcript",
    "Stream": "stream",
    "Transcript": "transcript",
    "Word": "transcript",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that commands which need no torch do not wait for it.
    if name in _HOMES:
        return getattr(import_module(f"asrlab.runtime.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'asrlab' has no attribute {name!r}")
