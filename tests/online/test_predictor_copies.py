"""Pickled, forked and memory-mapped copies of a model that other threads are using."""

import io
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import joblib
import numpy as np
import pytest
from samples import get_fitted_model

import halfstar as hs
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.recommendation import tables

TIMEOUT_SECONDS = 120
PAUSE_SECONDS = 0.3
ITEMS = np.arange(1, 30)


@pytest.fixture
def model():
    return deepcopy(get_fitted_model("bias")).update([("new", 1, 5)])


@contextmanager
def pause_concurrent_recommend(model, monkeypatch):
    """Enters the block while another thread's `recommend` has given user 3 temporary ratings."""
    has_started = threading.Event()
    build_table = tables._build_table

    def pause_and_build_table(*arguments):
        has_started.set()
        threading.Event().wait(PAUSE_SECONDS)
        return build_table(*arguments)

    monkeypatch.setattr(tables, "_build_table", pause_and_build_table)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(model.recommend, 3, ratings=dict.fromkeys(range(1, 20), 1))
        assert has_started.wait(TIMEOUT_SECONDS)
        yield
        future.result(timeout=TIMEOUT_SECONDS)


def test_pickle_excludes_temporary_ratings(model, monkeypatch):
    expected = model.predict(3, ITEMS)
    with pause_concurrent_recommend(model, monkeypatch):
        duplicate = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(duplicate.predict(3, ITEMS), expected)
    assert duplicate.update([("new", 2, 5)])._predictor.history.committed_count == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
def test_fork_excludes_temporary_ratings_and_releases_locks(model, monkeypatch):
    expected = model.predict(3, ITEMS)
    with pause_concurrent_recommend(model, monkeypatch):
        if (process_id := os.fork()) == 0:
            exit_code = 1
            try:
                signal.alarm(TIMEOUT_SECONDS)
                is_unchanged = np.array_equal(model.predict(3, ITEMS), expected)
                committed_count = model.update([("new", 2, 5)])._predictor.history.committed_count
                exit_code = int(not (is_unchanged and committed_count == 2))
            finally:
                os._exit(exit_code)
    assert os.waitpid(process_id, 0)[1] == 0


def test_memory_mapped_model_predicts_and_learns(model, tmp_path):
    joblib.dump(model, tmp_path / "model.joblib")
    mapped = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert mapped.recommend("new", ratings={2: 1}) == model.recommend("new", ratings={2: 1})
    for instance in (mapped, model):
        instance.update([("new", 1, 2), (3, 4, 1)])
    np.testing.assert_allclose(mapped.predict("new", ITEMS), model.predict("new", ITEMS))


def pickle_with_interruption(model, object_type, interrupt):
    """A pickled copy of `model`. `interrupt` runs once, when the first `object_type` is reached."""
    pending = [interrupt]

    class InterruptedPickler(pickle.Pickler):
        def reducer_override(self, value):
            if pending and isinstance(value, object_type):
                pending.pop()()
            return NotImplemented

    InterruptedPickler(file := io.BytesIO()).dump(model)
    assert not pending
    return pickle.loads(file.getvalue())


def test_copy_cannot_overwrite_update_saved_during_pickling(model, tmp_path):
    model.save(path := tmp_path / "model")
    stale_copy = pickle_with_interruption(model, FittedPipeline, lambda: model.update([("later", 1, 5)]).save(path))
    with pytest.raises(hs.HalfstarError, match="has changed since"):
        stale_copy.save(path)


def test_model_can_be_saved_during_pickling(model, tmp_path):
    model.save(tmp_path / "first")
    model.save(tmp_path / "second")
    model_copy = pickle_with_interruption(model, Path, lambda: model.save(tmp_path / "third"))
    np.testing.assert_array_equal(model_copy.predict("new", ITEMS), model.predict("new", ITEMS))


def test_unfitted_copy_holds_no_saved_paths(model, tmp_path):
    model.save(tmp_path / "private-name")
    assert b"private-name" not in pickle.dumps(model.with_params())
