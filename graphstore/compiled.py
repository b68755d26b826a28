"""Kernels that numba compiles once, and that later processes load from its cache."""

import contextlib
import functools
from collections.abc import Callable

import numba


def compile_kernel[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile `function`, which Python calls. Its callees use `numba.njit`, and are cached as part of it."""
    kernel = uncached_kernel = numba.njit(nogil=True)(function)
    with contextlib.suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
        kernel = numba.njit(cache=True, nogil=True)(function)

    @functools.wraps(function)
    def run_kernel(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        nonlocal kernel
        try:
            return kernel(*arguments, **keywords)
        except OSError:  # The cache's disk is full. The kernel has not started.
            kernel = uncached_kernel
            return uncached_kernel(*arguments, **keywords)
        except AttributeError, ImportError:  # A stale cache entry refers to an argument type that no longer exists.
            kernel.recompile()  # This empties the cache.
            return kernel(*arguments, **keywords)

    return run_kernel
