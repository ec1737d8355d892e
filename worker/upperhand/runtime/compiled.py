"""The one way in which a loop is compiled."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORTS = re.compile(r"^from (upperhand[\w.]*) import ([\w, ]*)", re.MULTILINE)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _source_and_imports(file: Path) -> tuple[str, set[Path]]:
    source, modules = file.read_text("utf-8"), []
    for package, names in _IMPORTS.findall(source):
        folder = _ROOT.joinpath(*package.split("."))
        modules += [folder, folder / "__init__", *(folder / name for name in names.split(", "))]
    return source, set(filter(Path.exists, (module.with_suffix(".py") for module in modules)))


@cache
def _digest_of(file: Path) -> str:
    """Of the module, and of all of ours that it imports, directly or not."""
    found, unread = set[Path](), {file}
    while unread:
        found |= unread
        unread = {other for own in unread for other in _source_and_imports(own)[1]} - found
    return xxh3_64_hexdigest("".join(sorted(_source_and_imports(own)[0] for own in found)).encode())


def kernel(function: Function, **options: Any) -> Function:
    """For a function that Python calls. It is compiled once and kept on disk."""
    # Numba names its cache after the function, and notices changes in that function's file only.
    # A kernel also holds steps and constants from other modules, which an upgrade may change.
    function.__qualname__ += f"_{_digest_of(Path(function.__code__.co_filename))}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS, **options)(function))


def step(function: Function, **options: Any) -> Function:
    """For a function that only kernels call. It compiles faster, and Python must not call it."""
    options |= {"no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so need not count references to those it is given."""
    return kernel(function, _nrt=False)


def lean_step(function: Function) -> Function:
    return step(function, _nrt=False)
