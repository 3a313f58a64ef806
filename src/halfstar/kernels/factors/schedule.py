"""Lock-free scheduling of blocks of ratings among threads that update factors in place.

This is the stratification of DSGD (Gemulla, Haas, Nijkamp and Sismanis, 2011), without the barrier between strata.
The blocks form a grid of user partitions by item partitions, and an epoch visits one diagonal (stratum) after another.
A task is one visit to one block. Tasks are numbered consecutively across epochs, and each starts once the earlier
tasks of its two partitions have finished. Threads therefore never access the same user or item concurrently, and the
result equals that of running the tasks in order on one thread.

`counters` holds the next task, then the number of finished tasks of each user partition, then of each item partition.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from halfstar.kernels.jit import inline
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool, count_usable_cores

FINISHED = -1
BLOCKED = -2
_MAX_THREADS_PER_PARTITION = 0.8  # above this, unequal block sizes leave threads idle
_MAX_SPIN_COUNT = 50_000  # attempts to acquire a block before the thread sleeps
_CALL_NANOSECONDS = 2e8  # target duration of one kernel call, which cannot be interrupted
_COUNTER_STRIDE = 8  # int64 elements; one counter per cache line prevents false sharing


def _emit_counter_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def _define_load_atomic(_: Any, counters: Any, index: Any) -> Any:
    """Load `counters[index]` with acquire ordering."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_emit_counter_address(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.intp), emit_code


def _define_compare_and_increment(_: Any, counters: Any, index: Any, expected: Any) -> Any:
    """Atomically increment `counters[index]` if it equals `expected`, and return whether it did."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        incremented = builder.add(args[2], args[2].type(1))
        address = _emit_counter_address(context, builder, signature, args)
        exchange_result = builder.cmpxchg(address, args[2], incremented, "acq_rel", "acquire")
        return builder.extract_value(exchange_result, 1)

    return types.boolean(counters, types.intp, types.int64), emit_code


_load_atomic: Any = intrinsic(_define_load_atomic)
_compare_and_increment: Any = intrinsic(_define_compare_and_increment)


@inline
def get_block_partitions(task: int, partition_count: int) -> tuple[int, int]:
    """Return the user partition and the item partition of `task`."""
    return task % partition_count, (task + task // partition_count) % partition_count


@inline
def acquire_block(counters: Array, partition_count: int, stop_task: int) -> int:
    """Acquire and return the next task.

    Returns `FINISHED` if no task remains before `stop_task`, and `BLOCKED` if the spin limit is reached.
    """
    for _ in range(_MAX_SPIN_COUNT):
        task: int = _load_atomic(counters, 0)
        if task >= stop_task:
            return FINISHED
        user_partition, item_partition = get_block_partitions(task, partition_count)
        finished_strata = min(
            _load_atomic(counters, _COUNTER_STRIDE * (1 + user_partition)),
            _load_atomic(counters, _COUNTER_STRIDE * (1 + partition_count + item_partition)),
        )
        if finished_strata == task // partition_count and _compare_and_increment(counters, 0, task):
            return task
    return BLOCKED


@inline
def release_block(counters: Array, partition_count: int, task: int) -> None:
    """Mark `task` as finished, which makes its two partitions available to the next stratum."""
    user_partition, item_partition = get_block_partitions(task, partition_count)
    _compare_and_increment(counters, _COUNTER_STRIDE * (1 + user_partition), task // partition_count)
    _compare_and_increment(counters, _COUNTER_STRIDE * (1 + partition_count + item_partition), task // partition_count)


def get_max_thread_count(partition_count: int) -> int:
    """Return the number of threads that the schedule can keep busy.

    A task depends on the one `partition_count - 1` tasks earlier. Threads spin while waiting, so each needs a core.
    """
    return max(1, min(int(_MAX_THREADS_PER_PARTITION * partition_count), count_usable_cores()))


def run_block_schedule(
    run_tasks: Callable[[Array, int], int],
    partition_count: int,
    epoch_count: int,
    epoch_nanoseconds: float,
    workers: ThreadPool,
) -> None:
    """Run `epoch_count` epochs on `workers`.

    `run_tasks(counters, stop_task)` must process blocks until `acquire_block` returns `FINISHED` or `BLOCKED`, and
    return that status. `epoch_nanoseconds`, an estimate of one epoch's duration, keeps calls short enough for Ctrl-C.
    """
    counters = np.zeros(_COUNTER_STRIDE * (1 + 2 * partition_count), np.int64)
    task_count = epoch_count * partition_count**2
    tasks_per_call = max(1, int(partition_count**2 * _CALL_NANOSECONDS / max(epoch_nanoseconds, 1)))

    def run_worker(_: int) -> None:
        for stop_task in range(tasks_per_call, task_count + tasks_per_call, tasks_per_call):
            workers.raise_if_cancelled()
            while run_tasks(counters, min(stop_task, task_count)) == BLOCKED:
                workers.raise_if_cancelled()
                time.sleep(1e-5)

    workers.map(run_worker, range(min(workers.threads, get_max_thread_count(partition_count))))
