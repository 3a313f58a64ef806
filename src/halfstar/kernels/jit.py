"""Decorators that apply the compiler options shared by all kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core import event

from halfstar.kernels.cache import KernelCache
from halfstar.utils.errors import logger

# fastmath=True would also remove the NaN checks.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a serial function that releases the GIL, so that a `ThreadPool` can run it on several threads."""
    return _compile_kernel(function, fastmath=_FASTMATH_FLAGS)


def exact_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile like `kernel` but without fast-math, so that floating-point operations keep their source order."""
    return _compile_kernel(function, fastmath=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that is inlined into kernels and cached with them. It must not allocate or return arrays."""
    options = {"error_model": "numpy", "forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(F, numba.njit(function, fastmath=_FASTMATH_FLAGS, no_cfunc_wrapper=True, **options))


def _compile_kernel[F: Callable[..., Any]](function: F, fastmath: set[str] | bool) -> F:
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(function, **options)
    with suppress(RuntimeError, OSError):  # no cache directory is writable
        dispatcher._cache = KernelCache(function)  # the attribute that `cache=True` sets
    return cast(F, dispatcher)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Logs one message at the first compilation of a kernel. Loading from the cache triggers no event."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        if not self.has_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("halfstar."):
            self.has_logged = True
            logger.info("Compiling for this machine; later runs skip this step.")

    def on_end(self, compile_event: Any) -> None:
        """Do nothing; Numba requires both hooks."""


event.register("numba:compile", _CompilationListener())
