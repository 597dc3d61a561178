"""Decorators that compile functions with Numba and cache them on disk."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import overload

from xpmetrics.locks import defer_interrupts

_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE_DIRECTORY = Path(__file__).parent
# Kernels are compiled from these files. Those outside this package supply constants and formulas.
_SOURCE_PATHS = [
    *sorted(_PACKAGE_DIRECTORY.glob("*.py")),
    *(
        _PACKAGE_DIRECTORY.parent / name
        for name in (
            "batch.py",
            "input_errors.py",
            "key_tables.py",
            "matching.py",
            "tables.py",
            "../backends/recording.py",
        )
    ),
    *(_PACKAGE_DIRECTORY.parents[1] / "formulas" / name for name in ("clustering.py", "ranking.py")),
]
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCE_PATHS)))


class _PerSignatureCacheFile:
    """A cache that names each compiled variant by a hash of its signature and of all kernel sources.

    Numba numbers the variants in a shared index, so processes that compile concurrently, such as distributed ranks,
    can store one variant's code under another's signature. It also does not detect changes to helpers in other files.
    """

    def __init__(self, cache: Any) -> None:
        self._file_type = type(cache._cache_file)
        self._cache_directory = cache.cache_path
        self._filename_base = cache._impl.filename_base

    def _get_cache_file(self, key: Any) -> Any:
        digest = _SOURCE_HASH.copy()
        digest.update(repr((key, numba.__version__)).encode())
        return self._file_type(self._cache_directory, f"{self._filename_base}-{digest.hexdigest()[:20]}", None)

    def load(self, key: Any) -> Any:
        cache_file = self._get_cache_file(key)
        try:
            return cache_file.load(key)
        except Exception:  # Unpickling a truncated or corrupt file can raise almost any exception.
            with contextlib.suppress(OSError):
                cache_file.flush()  # Numba then compiles the kernel, and overwrites the files.
            return None

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # If the disk is full or read-only, the next process recompiles.
            self._get_cache_file(key).save(key, data)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point. It is cached on disk if the directory is writable and Numba's cache API is unchanged."""
    compiled = numba.njit(**_JIT_OPTIONS)(function)
    try:
        compiled.enable_caching()
        compiled._cache._cache_file = _PerSignatureCacheFile(compiled._cache)
    except (RuntimeError, AttributeError):
        compiled = numba.njit(**_JIT_OPTIONS)(function)
    compiled.compile = defer_interrupts()(compiled.compile)
    return compiled


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_JIT_OPTIONS)(function)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that is inlined into its caller, where constant arguments are folded."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_JIT_OPTIONS)(function)


def compile_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper whose floating-point sums may be reassociated, so that they vectorize."""
    fastmath_flags = {"reassoc", "contract", "nsz"}
    return numba.njit(no_cpython_wrapper=True, fastmath=fastmath_flags, **_JIT_OPTIONS)(function)


def define_overload(select_implementation: Callable[..., Any]) -> Callable[..., Any]:
    """Define a helper through `select_implementation`, which maps the argument types to an implementation."""
    overload(select_implementation, strict=False, jit_options={"fastmath": {"contract"}})(select_implementation)
    return select_implementation
