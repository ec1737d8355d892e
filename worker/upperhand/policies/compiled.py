"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Numba's cache sees edits to a kernel's own file only: after any other, delete __pycache__."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def step(function: Function) -> Function:
    """For a function that only kernels call. It compiles faster, and Python must not call it."""
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
