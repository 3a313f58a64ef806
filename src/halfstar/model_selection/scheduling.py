"""Planning the fits of an experiment, and running them with checkpoints."""

from dataclasses import replace
from typing import Any

from halfstar.kernels.blas import limit_blas_threads
from halfstar.model_selection.executor import open_executor
from halfstar.model_selection.folds import FoldResult, Folds, FoldTask
from halfstar.model_selection.replay import NEVER, UpdatePolicy
from halfstar.training.checkpoint import Checkpoint
from halfstar.utils.arrays import Array
from halfstar.utils.errors import logger
from halfstar.utils.progress import track_progress
from halfstar.utils.threads import ThreadPool


class FitPlan:
    """The fits that one model needs on one fold under several update policies.

    All policies share the initial fit at the cutoff. A refit policy predicts like `never` until its first refit.
    """

    def __init__(self, policies: tuple[UpdatePolicy, ...], test_times: Array | None) -> None:
        initial_policies = [NEVER if policy.is_refit else policy for policy in policies]
        self._policies = policies
        self._initial_policies = tuple(dict.fromkeys(initial_policies))
        self._initial_rows = [self._initial_policies.index(policy) for policy in initial_policies]
        self._refits: list[tuple[UpdatePolicy, int]] = []
        self._cutoff_times: dict[UpdatePolicy, Array] = {}
        for policy in policies:
            if policy.is_refit and test_times is not None:
                self._refits += [(policy, refit_time) for refit_time in policy.list_refit_times(test_times)]
                self._cutoff_times[policy] = policy.compute_cutoff_times(test_times)

    def expand_task(self, task: FoldTask) -> list[FoldTask]:
        """The task of the initial fit, which also computes any top-N lists, followed by one for each refit."""
        refit_tasks = (replace(task, refit=refit, list_length=0) for refit in self._refits)
        return [replace(task, policies=self._initial_policies), *refit_tasks]

    def merge_results(self, task_results: list[FoldResult]) -> list[FoldResult]:
        """Merge the results of each fold's expanded tasks into one result, with a row for each policy."""
        if self._initial_policies == self._policies:
            return task_results
        tasks_per_fold = 1 + len(self._refits)
        return [
            self._merge_fold(*task_results[start : start + tasks_per_fold])
            for start in range(0, len(task_results), tasks_per_fold)
        ]

    def _merge_fold(self, initial_result: FoldResult, *refit_results: FoldResult) -> FoldResult:
        predictions = initial_result.predictions[self._initial_rows]
        is_model_prediction = initial_result.is_model_prediction[self._initial_rows]
        elapsed_seconds = initial_result.elapsed_seconds[self._initial_rows]
        for (policy, refit_time), result in zip(self._refits, refit_results, strict=True):
            row = self._policies.index(policy)
            is_in_period = self._cutoff_times[policy] == refit_time
            predictions[row, is_in_period] = result.predictions[0]
            is_model_prediction[row, is_in_period] = result.is_model_prediction[0]
            elapsed_seconds[row] += result.elapsed_seconds[0]
        return initial_result._replace(
            predictions=predictions, is_model_prediction=is_model_prediction, elapsed_seconds=elapsed_seconds
        )


def run_tasks(
    folds: Folds, task_groups: list[list[FoldTask]], workers: ThreadPool, scheduler: Any, checkpoint: Checkpoint | None
) -> list[list[FoldResult | Exception]]:
    """The result of each task, loaded from `checkpoint` if it has one. A group holds the tasks of one model."""
    task_checkpoints: dict[FoldTask, Checkpoint] = {}

    def attach_checkpoint(task: FoldTask) -> FoldTask:
        if checkpoint is None or not task.model._combined_tags.reproducible:
            return task
        task_checkpoint = checkpoint.create_child(*task.checkpoint_key)
        if scheduler is None:  # cluster workers share no file system, so only a local fit can save its progress
            task = replace(task, context=replace(task.context, checkpoint=task_checkpoint.create_child("fit")))
        task_checkpoints[task] = task_checkpoint
        return task

    task_groups = [list(map(attach_checkpoint, tasks)) for tasks in task_groups]
    results: dict[FoldTask, FoldResult | Exception] = {
        task: FoldResult.from_arrays(arrays)
        for task, task_checkpoint in task_checkpoints.items()
        if (arrays := task_checkpoint.load("outcome"))
    }
    if results:
        logger.info("Resuming from a checkpoint: %d of %d fits are done.", len(results), sum(map(len, task_groups)))
    pending_groups = [[task for task in tasks if task not in results] for tasks in task_groups]

    def record_result(task: FoldTask, result: FoldResult | Exception) -> None:
        results[task] = result
        if task in task_checkpoints and isinstance(result, FoldResult):
            task_checkpoints[task].save("outcome", result.to_arrays())
            task_checkpoints[task].create_child("fit").clear()
        advance(1)

    with (
        track_progress("evaluating", sum(map(len, pending_groups))) as advance,
        limit_blas_threads(),
        open_executor(folds, len(folds.ratings), workers, scheduler) as executor,
    ):
        executor.run(pending_groups, record_result)
    return [[results[task] for task in tasks] for tasks in task_groups]
