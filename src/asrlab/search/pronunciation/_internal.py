"""A decorator for compiled helpers that Python never calls."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def internal(function: F) -> F:
    """Compile a function as `inlined` does, but for compiled callers only, which cache it too.

    Code that would unpack the graph's many arrays from Python objects takes long to compile.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(nogil=True, forceinline=True, _nrt=False, **options)(function))
