"""One model shared by several threads, and one file shared by several writers."""

import io
import threading
from concurrent.futures import Future
from copy import deepcopy

import numpy as np
import pytest
from samples import get_fitted_model, get_id_columns, split_train_test

import halfstar as hs
from halfstar.persistence import model_files
from halfstar.utils.locks import ReadWriteLock

TIMEOUT_SECONDS = 120  # makes a deadlock fail instead of hang


def run_in_thread(function, *args):
    """The future of a call on a daemon thread, which cannot block the interpreter's exit."""
    future = Future()

    def resolve_future():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


def count_saved_entries(model):
    model.save(file := io.BytesIO())
    return hs.load(io.BytesIO(file.getvalue()))._predictor.history.committed_count


def test_update_is_atomic_for_concurrent_readers():
    train, test = split_train_test()
    batches = [test.take(slice(start, start + 200)) for start in range(0, len(test), 200)]
    pairs = get_id_columns(test.take(slice(300)))
    queries = [
        lambda model: np.array(model.predict_interval(*pairs)).tobytes(),
        lambda model: tuple(model.recommend("3")),
        lambda model: tuple(model.recommend("3", ratings={1: 5, 2: 1})),
        lambda model: tuple(model.explain(None, 3, ratings={1: 5, 2: 4})),
        lambda model: tuple(model.similar_users("3")),
        count_saved_entries,
    ]
    serial_model = hs.ALS(features=4).fit(train, intervals=True)
    serial_results = [[query(serial_model) for query in queries]]
    shared_model = deepcopy(serial_model)
    for batch in batches:
        serial_model.update(batch)
        serial_results.append([query(serial_model) for query in queries])
    stop_event = threading.Event()
    completed_queries = threading.Semaphore(0)

    def repeat_query(query):
        results = []
        while not stop_event.is_set():
            results.append(query(shared_model))
            completed_queries.release()
        return [*results, query(shared_model)]

    readers = [run_in_thread(repeat_query, query) for query in queries]
    try:
        for batch in batches:
            run_in_thread(shared_model.update, batch).result(timeout=TIMEOUT_SECONDS)
            assert completed_queries.acquire(timeout=TIMEOUT_SECONDS)
    finally:
        stop_event.set()
    for reader, valid_results in zip(readers, zip(*serial_results, strict=True), strict=True):
        results = reader.result(timeout=TIMEOUT_SECONDS)
        assert set(results) <= set(valid_results)
        assert results[-1] == valid_results[-1]


def test_concurrent_updates_are_all_applied():
    model = deepcopy(get_fitted_model("mean"))
    futures = [run_in_thread(model.update, [(f"new {index}", item, 5) for item in range(1, 11)]) for index in range(8)]
    assert all(future.result(timeout=TIMEOUT_SECONDS) for future in futures)
    assert model.predict(1, 1) == pytest.approx(np.append(split_train_test()[0].values, [5] * 80).mean(dtype=float))


def test_lazy_initialization_is_thread_safe():
    train, test = split_train_test()
    model = hs.ALS(features=4).fit(train)
    calls = [
        (model.update, test),
        (model.recommend, 1),
        (model.save, io.BytesIO()),
        (model.user_vectors,),
        (model.predict_newcomer, {1: 5}, 2),
        (model.recommend_all,),
        (model.explain, 1, 2),
    ]
    for future in [run_in_thread(*call) for call in calls]:
        future.result(timeout=TIMEOUT_SECONDS)
    expected = hs.ALS(features=4).fit(train).update(test)
    np.testing.assert_allclose(model.predict(test), expected.predict(test), atol=1e-5)


def test_read_lock_is_reentrant_while_writer_waits():
    lock = ReadWriteLock()
    events = []

    def record_write():
        with lock.acquire_write(), lock.acquire_read():
            events.append("write")

    def record_nested_read():
        with lock.acquire_read():
            writer = run_in_thread(record_write)
            while lock._writer_lock.acquire(blocking=False):  # until the writer is waiting
                lock._writer_lock.release()
            with lock.acquire_read():
                events.append("read")
        writer.result(timeout=TIMEOUT_SECONDS)

    run_in_thread(record_nested_read).result(timeout=TIMEOUT_SECONDS)
    assert events == ["read", "write"]


def test_save_writes_snapshot_without_blocking_updates(tmp_path, monkeypatch):
    model = deepcopy(get_fitted_model("sgd")).update([("first", 1, 5)])
    write_archive = model_files.write_archive

    def update_and_write_archive(*args):
        run_in_thread(model.update, [("first", 1, 1), ("second", 1, 5)]).result(timeout=TIMEOUT_SECONDS)
        return write_archive(*args)

    expected = model.predict(["first", "second"], 2)
    monkeypatch.setattr(model_files, "write_archive", update_and_write_archive)
    model.save(tmp_path / "model")
    assert model._predictor.history.committed_count == 3
    np.testing.assert_allclose(hs.load(tmp_path / "model").predict(["first", "second"], 2), expected)


@pytest.mark.parametrize("has_new_ratings", [True, False])
def test_save_rejects_write_conflict(has_new_ratings, tmp_path):
    deepcopy(get_fitted_model("bias")).save(path := tmp_path / "model")
    first, second = hs.load(path), hs.load(path)
    first.update([("first", 1, 5)]).save(path)
    first.update([("first", 2, 5)]).save(path)
    second.update([("second", 1, 5)] if has_new_ratings else split_train_test()[0])
    with pytest.raises(hs.HalfstarError, match="has changed since"):
        second.save(path)
    second.save(tmp_path / "other")
    assert hs.load(path).predict("first", 3) == first.predict("first", 3)
