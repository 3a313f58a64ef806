"""A reentrant, process-wide limit on the number of BLAS threads."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limiter_references: list[Any] = []  # one reference to the shared limiter for each active context


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that `ThreadPool` alone controls parallelism and the summation order is fixed.

    The first context to be entered sets the limit, and the last one to exit restores the original limits.
    """
    with _lock:
        if _limiter_references:
            _limiter_references.append(_limiter_references[0])
        else:
            _limiter_references.append(_get_controller().limit(limits=1, user_api="blas"))
            _release_controller()
    try:
        yield
    finally:
        with _lock:
            limiter = _limiter_references.pop()
            if not _limiter_references:
                limiter.restore_original_limits()
                _release_controller()


def _release_controller() -> None:
    """After a thread sets a limit, threadpoolctl ignores other threads until that thread exits a `limit` context."""
    with _get_controller().limit():
        pass


@cache
def _get_controller() -> Any:
    importlib.import_module("scipy.linalg")  # SciPy bundles a second BLAS, which is detected only once it is loaded
    return ThreadpoolController()
