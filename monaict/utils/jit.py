"""Compilation of numba kernels."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, to run without the GIL.

    The machine code is cached beside the package, or else in the user's cache directory. numba invalidates it only when
    the function's own file changes, so the cache key also includes a hash of the files that a kernel may inline.
    """
    function.__qualname__ += "_" + _hash_sources(Path(inspect.getfile(function)).parent)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither cache directory is writable, as in a read-only container.
        return numba.njit(function, **options)


def compile_subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, without a Python wrapper."""
    return numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]


@cache
def _hash_sources(directory: Path) -> str:
    """Hash the modules in `directory`, this module and the SIMD layer."""
    paths = [*sorted(directory.glob("*.py")), Path(__file__), Path(__file__).with_name("simd.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]
