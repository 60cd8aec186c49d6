"""Refusing arguments of the wrong type in the Python interface, before they fail deep inside."""

import os
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex

from asrlab.core.errors import AsrlabError

_SHOWN_CHARACTERS = 60

# The two protocols let numpy's and torch's scalars through.
_NUMBER = (SupportsFloat, "a number")
_WHOLE_NUMBER = (SupportsIndex, "a whole number")
_STRING = (str, "a string")
_PATH = (str | os.PathLike, "a path")

# For each argument, its type and that type in words.
_EXPECTED: dict[str, tuple[Any, str]] = {
    "bundle": _PATH,
    "lm": _PATH,
    "decoder": _STRING,
    "language": _STRING,
    "text": _STRING,
    "hotwords": (Iterable, "a list of strings"),
    "audios": (Iterable, "a list of paths or arrays"),
    "sample_rate": _NUMBER,
    "endpoint_seconds": _NUMBER,
    "channel": _WHOLE_NUMBER,
    "nbest": _WHOLE_NUMBER,
}
_REQUIRED = ("bundle", "text", "audios", "nbest")  # the others may be None


def check_types(**arguments: object) -> None:
    """Raise an `AsrlabError` for the first argument whose type is not the one its name asks for."""
    for name, value in arguments.items():
        if value is None and name not in _REQUIRED:
            continue
        expected_type, description = _EXPECTED[name]
        if not isinstance(value, expected_type):
            shown = repr(value)[:_SHOWN_CHARACTERS]
            raise AsrlabError(f"{name} must be {description}, not {shown}")
