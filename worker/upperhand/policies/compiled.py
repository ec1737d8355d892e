"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCE = xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


def kernel(function: Function) -> Function:
    """For a function that Python calls. It is compiled once and kept on disk."""
    # Numba names its cache after the function, and notices changes in that function's file only.
    # A kernel also holds steps and constants from other files, which an upgrade may change.
    function.__qualname__ += f"_{_SOURCE}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def step(function: Function) -> Function:
    """For a function that only kernels call. It compiles faster, and Python must not call it."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))
