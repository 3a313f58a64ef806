"""Thread parallelism for serial kernels. Chunks depend on the data and never on the thread count, so results agree."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
lazy import loky

from halfstar.utils.arrays import Array
from halfstar.utils.errors import validate_integer

MAX_THREADS = 1024
MAX_RATINGS_FOR_PARALLEL_FITS = 2_000_000  # up to this size, concurrent fits are faster than threads within each fit


class CancellationError(Exception):
    """Raised in a thread whose pool was cancelled, because another thread failed or was interrupted."""


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="halfstar")


@cache
def count_usable_cores() -> int:
    """Return the number of cores within the process's CPU affinity, as Slurm sets it, and its container's quota."""
    return min(int(loky.cpu_count()), MAX_THREADS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)
    os.register_at_fork(after_in_child=count_usable_cores.cache_clear)


class ThreadPool:
    """A thread limit (default: every usable core) and a cancellation flag. All pools share one executor."""

    def __init__(self, threads: int | None = None, parent: ThreadPool | None = None) -> None:
        self.threads = count_usable_cores() if threads is None else validate_integer(threads, "threads", 1, MAX_THREADS)
        self._cancel_event = threading.Event()
        self._parent = parent

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the thread limit is pickled."""
        return ThreadPool, (self.threads,)

    def create_child_pool(self, threads: int) -> ThreadPool:
        """Return a pool that is cancelled with this one, but whose failures do not cancel this one."""
        return ThreadPool(threads, self)

    def raise_if_cancelled(self) -> None:
        """Raise `CancellationError` if this pool or an ancestor was cancelled. Long loops call this between steps."""
        if self._cancel_event.is_set():
            raise CancellationError
        if self._parent is not None:
            self._parent.raise_if_cancelled()

    def map[T, R](self, function: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
        """Return `function(job)` for each job, in order. The first exception cancels the pool and is raised.

        The calling thread also runs jobs, so calls may nest and KeyboardInterrupt is delivered.
        """
        results: list[Any] = [None] * len(jobs)
        job_indices = itertools.count()
        errors: list[BaseException] = []

        def run_jobs() -> None:
            try:
                while (index := next(job_indices)) < len(jobs):
                    self.raise_if_cancelled()
                    results[index] = function(jobs[index])
            except BaseException as error:
                errors.append(error)
                self._cancel_event.set()

        futures = [_get_executor().submit(run_jobs) for _ in range(min(self.threads, len(jobs)) - 1)]
        try:
            run_jobs()
            wait([future for future in futures if not future.cancel()])
        except BaseException:
            self._cancel_event.set()
            raise
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CancellationError))
        return results

    def map_chunks[R](self, function: Callable[[slice], R], length: int, chunk_size: int) -> list[R]:
        """Call `function` on consecutive slices of `range(length)`, each of at most `chunk_size`."""
        chunks = [slice(start, min(start + chunk_size, length)) for start in range(0, length, chunk_size)]
        return self.map(function, chunks)

    def map_row_ranges[R](
        self, function: Callable[[int, int], R], cumulative_costs: Array, cost_per_range: float
    ) -> list[R]:
        """Call `function(start, stop)` on consecutive ranges of rows that each cost about `cost_per_range`.

        `cumulative_costs` starts at 0 and has one more entry than there are rows, like a CSR `indptr`.
        """
        targets = np.arange(cost_per_range, cumulative_costs[-1], cost_per_range)
        bounds = sorted({0, *np.searchsorted(cumulative_costs, targets).tolist(), len(cumulative_costs) - 1})
        return self.map(lambda row_range: function(*row_range), list(itertools.pairwise(bounds)))
