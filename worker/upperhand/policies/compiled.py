"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Numba's cache sees edits to a kernel's own file only: after any other, delete __pycache__."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def step(function: Function) -> Function:
    """For a function that only kernels call. It compiles faster, and Python must not call it."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))
