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
    """Tells numba to cache a function's machine code under a digest of its source files.

    Numba's own cache goes by one file's path. It would compile again in each copy of the project,
    and keep a stale caller after an edit to a callee in another file.
    """

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        digests = sorted(digest_file(source) for source in _source_files(function))
        # Cached code refers to its module by name, so a file that has moved needs a new folder.
        self._folder = cache_home / "asrlab" / digest_value([function.__module__, digests])

    def get_cache_path(self) -> str:
        return str(self._folder)


def _source_files(function: Any) -> set[Path]:
    """Return a function's file, and the files of the compiled functions that its module imports."""
    files = {Path(inspect.getfile(function))}
    callees = [value.py_func for value in list(function.__globals__.values()) if is_jitted(value)]
    for module, callee in {callee.__module__: callee for callee in callees}.items():
        if module != function.__module__:
            files |= _source_files(callee)
    return files


def compiled(function: F) -> F:
    """Compile a function with `numba.njit`, cached by `SourceLocator`.

    Import a compiled callee by its name, not through its module, or the cache will miss its edits.
    """
    return _with_cache(numba.njit(nogil=True)(function), function)


def inlined(function: F) -> F:
    """Compile a small function that allocates no array, to be inlined into its callers.

    Numba's reference counting (NRT) is turned off, because counting references to the arguments
    would take many times longer than the function's work.
    """
    return _with_cache(numba.njit(nogil=True, forceinline=True, _nrt=False)(function), function)


def _with_cache(dispatcher: Any, function: F) -> F:
    """Turn caching on for numba's `dispatcher`, and return it with the type of `function`."""
    previous_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.SourceLocator"
    with contextlib.suppress(RuntimeError):  # with no writable cache, each process compiles
        dispatcher.enable_caching()
    numba.config.CACHE_LOCATOR_CLASSES = previous_locators
    return cast(F, dispatcher)
