import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfstar.utils.threads import ThreadPool, count_usable_cores


@given(st.lists(st.integers(0, 50), max_size=30), st.integers(1, 60), st.integers(1, 4))
def test_row_ranges_cover_each_row_once(costs, cost_per_range, threads):
    row_ranges = ThreadPool(threads).map_row_ranges(range, np.cumsum([0, *costs]), cost_per_range)
    assert [row for row_range in row_ranges for row in row_range] == list(range(len(costs)))


@pytest.mark.parametrize("threads", [1, 3])
def test_map_uses_exactly_the_thread_limit(threads, monkeypatch):
    barrier = threading.Barrier(threads, timeout=60)
    submitted_functions = []

    class CountingPool(ThreadPoolExecutor):
        def submit(self, function):
            submitted_functions.append(function)
            return super().submit(function)

    with CountingPool(20) as pool:
        monkeypatch.setattr("halfstar.utils.threads._get_executor", lambda: pool)
        ThreadPool(threads).map(lambda _: barrier.wait(), range(4 * threads))  # times out with too few threads
    assert len(submitted_functions) == threads - 1  # the calling thread also runs jobs


def test_default_thread_count_is_usable_core_count(monkeypatch):
    monkeypatch.setattr("halfstar.utils.threads.count_usable_cores", count_usable_cores.__wrapped__)
    monkeypatch.setattr("loky.cpu_count", lambda: 7)
    assert ThreadPool().threads == 7


def test_map_calls_can_be_nested():
    workers = ThreadPool(3)
    assert workers.map(lambda outer: workers.map(lambda inner: outer * inner, range(3)), range(3))[2] == [0, 2, 4]


def test_first_exception_propagates_and_cancels_other_jobs():
    workers = ThreadPool(3)

    def run_job(should_spin):
        while should_spin:
            workers.raise_if_cancelled()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        workers.map(run_job, [True, False, True])
