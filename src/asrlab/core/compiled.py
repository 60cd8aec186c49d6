"""Compiling inner loops with numba, once per version of their source."""

import contextlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import InTreeCacheLocator
from numba.extending import is_jitted

from asrlab.core.files import digest_file, digest_value

F = TypeVar("F", bound=Callable[..., Any])


class SourceLocator(InTreeCacheLocator):  # type: ignore[misc]
    """Files machine code under the digest of its source and of the compiled code that it calls.

    Numba's own cache goes by one file's path. It would compile again in each copy of the project,
    and keep a stale caller after an edit to a callee in another file.
    """

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        digests = sorted(map(digest_file, _sources(function)))
        # Cached code imports its module by name, so a moved file needs a cache of its own.
        key = digest_value([function.__module__, *digests])
        self._folder = home / "asrlab" / key

    def get_cache_path(self) -> str:
        return str(self._folder)


def _sources(function: Any) -> set[Path]:
    files = {Path(inspect.getfile(function))}
    for value in list(function.__globals__.values()):
        if is_jitted(value) and value.py_func.__module__ != function.__module__:
            files |= _sources(value.py_func)
    return files


def compiled(function: F) -> F:
    """`numba.njit` with the cache above. Import a compiled callee by name, not by its module."""
    return _with_cache(numba.njit(nogil=True)(function), function)


def inlined(function: F) -> F:
    """For a small function that makes no array. Counting references to the arrays that it is given
    would take many times longer than its work."""
    return _with_cache(numba.njit(nogil=True, forceinline=True, _nrt=False)(function), function)


def _with_cache(dispatcher: Any, function: F) -> F:
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.SourceLocator"
    with contextlib.suppress(RuntimeError):  # with no writable cache, each process compiles
        dispatcher.enable_caching()
    numba.config.CACHE_LOCATOR_CLASSES = usual
    return cast(F, dispatcher)
