"""Shortening the wait for a command's first result."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Keep the garbage collector away from what the block makes, both in it and afterwards.

    Imports and a model's tables make a million objects that last until the program ends. Python
    would walk them again and again while they are made, and once more at its exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
