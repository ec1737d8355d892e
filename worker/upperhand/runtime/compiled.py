"""The one way in which a loop is compiled."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _digest_of(file: Path) -> str:
    """Of the module, and of all that it imports from its own package."""
    imports = re.compile(rf"^from upperhand\.{file.parent.name}\b(.*)", re.MULTILINE)
    siblings = {path.stem for path in file.parent.glob("*.py")}
    sources, unread = dict[str, str](), {file.stem}
    while unread:
        sources |= {name: file.with_stem(name).read_text("utf-8") for name in unread}
        lines = " ".join(line for name in unread for line in imports.findall(sources[name]))
        unread = siblings.intersection(re.findall(r"\w+", lines)) - sources.keys()
    return xxh3_64_hexdigest("".join(sorted(sources.values())).encode())


def kernel(function: Function, **options: Any) -> Function:
    """For a function that Python calls. It is compiled once and kept on disk."""
    # Numba names its cache after the function, and notices changes in that function's file only.
    # A kernel also holds steps and constants from its package, which an upgrade may change.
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
