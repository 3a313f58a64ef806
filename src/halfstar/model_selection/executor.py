"""Executors, which run tasks on local threads or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from halfstar.utils.threads import MAX_RATINGS_FOR_PARALLEL_FITS, ThreadPool
lazy from halfstar.model_selection.cluster import open_cluster_executor


class Task(Protocol):
    """A picklable computation on a dataset that all tasks share. Its result does not depend on the executor."""

    @property
    def thread_safe(self) -> bool: ...

    def run(self, dataset: Any, workers: ThreadPool, /) -> Any: ...


class Executor(Protocol):
    def run(self, task_groups: Sequence[Sequence[Task]], on_result: Callable[[Any, Any], None]) -> None:
        """Run every task and call `on_result(task, result)`, in any order. The tasks of a group have similar costs."""


class LocalExecutor:
    """Runs tasks in this process: concurrently on a small dataset, and otherwise one at a time with all threads."""

    def __init__(self, dataset: Any, rating_count: int, workers: ThreadPool) -> None:
        self._dataset = dataset
        self._is_small = rating_count <= MAX_RATINGS_FOR_PARALLEL_FITS
        self._workers = workers

    def run(self, task_groups: Sequence[Sequence[Task]], on_result: Callable[[Any, Any], None]) -> None:
        for tasks in task_groups:
            self._run_group(tasks, on_result)

    def _run_group(self, tasks: Sequence[Task], on_result: Callable[[Any, Any], None]) -> None:
        workers = self._workers
        concurrent_task_count = 0
        if self._is_small and len(tasks) > 1 and all(task.thread_safe for task in tasks):
            concurrency = min(workers.threads, len(tasks))
            concurrent_task_count = len(tasks) - len(tasks) % concurrency  # the remainder would leave threads idle
            task_workers = workers.create_child_pool(workers.threads // concurrency)
            workers.map(
                lambda task: on_result(task, task.run(self._dataset, task_workers)), tasks[:concurrent_task_count]
            )
        for task in tasks[concurrent_task_count:]:
            on_result(task, task.run(self._dataset, workers))


@contextmanager
def open_executor(dataset: Any, rating_count: int, workers: ThreadPool, scheduler: Any = None) -> Iterator[Executor]:
    """An executor over `dataset`. Dask is imported only if `scheduler`, an address or a client, is set."""
    if scheduler is None:
        yield LocalExecutor(dataset, rating_count, workers)
    else:
        with open_cluster_executor(dataset, scheduler) as cluster_executor:
            yield cluster_executor
