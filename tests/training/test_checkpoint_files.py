"""Permissions, cleanup and validation of checkpoint files."""

import os
import stat
import subprocess
import sys

import numpy as np
import pytest
from samples import get_id_columns, split_train_test

import halfstar as hs
from halfstar.training.checkpoint import Checkpoint

# Saves one file, and blocks while saving a second until it reads a line from stdin.
CONCURRENT_RUN_SCRIPT = """
import os, sys
import numpy as np
from halfstar.training.checkpoint import Checkpoint

checkpoint = Checkpoint(sys.argv[1], "job")
checkpoint.save("first", {"x": np.ones(1)})
os.fsync = lambda _: input("writing\\n")
checkpoint.save("second", {"x": np.ones(1)})
is_complete = checkpoint.load("first") and checkpoint.load("second")
checkpoint.clear()
sys.exit(not is_complete)
"""


@pytest.fixture
def concurrent_run(tmp_path):
    command = [sys.executable, "-c", CONCURRENT_RUN_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        yield process
        process.kill()


def test_last_concurrent_run_deletes_job_files(concurrent_run, tmp_path):
    Checkpoint(tmp_path, "job").clear()
    concurrent_run.communicate("\n")
    assert concurrent_run.returncode == 0 and not list(tmp_path.iterdir())


def test_later_job_deletes_partial_files_of_killed_run(concurrent_run, tmp_path):
    concurrent_run.kill()
    concurrent_run.wait()
    assert list(tmp_path.glob("*.partial"))
    Checkpoint(tmp_path, "another job").clear()
    assert [path.suffix for path in tmp_path.iterdir()] == [".npz"]


def test_unreleased_interrupted_run_does_not_prevent_cleanup(tmp_path):
    interrupted = Checkpoint(tmp_path, "job")
    interrupted.save("first", {"x": np.ones(1)})
    Checkpoint(tmp_path, "job").clear()
    assert not list(tmp_path.iterdir())


def test_files_and_new_directories_are_owner_only(tmp_path):
    original_umask = os.umask(0)
    try:
        checkpoint = Checkpoint(tmp_path / "new" / "newer", "job")
        checkpoint.create_child("fold").save("result", {"x": np.ones(1)})
    finally:
        os.umask(original_umask)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize(
    "overrides",
    [
        {"b": None},
        {"b": np.ones((1, 16), np.float32)},
        {"b": np.ones((3, 16), np.int32)},
        {"b": np.ones((3, 8), np.float32), "c": np.ones(1)},
        {"b": np.ones((3, 24), np.float32)},
        {"next_step": None},
        {"next_step": np.array(-1)},
        {"next_step": np.array(6)},
        {"next_step": np.array([1, 2])},
    ],
)
def test_incompatible_loop_state_is_not_restored(overrides, tmp_path, caplog):
    checkpoint = Checkpoint(tmp_path, "job")
    arrays = {"a": np.zeros(2), "b": np.zeros((3, 16), np.float32)}
    saved_arrays = {key: array + 1 for key, array in arrays.items()} | {"next_step": np.array(2)} | overrides
    checkpoint.save("loop0", {key: array for key, array in saved_arrays.items() if array is not None})
    assert list(checkpoint.iterate_steps(5, arrays)) == [0, 1, 2, 3, 4]
    assert "damaged" in caplog.text and not any(array.any() for array in arrays.values())


def test_load_rejects_file_with_wrong_layout_job_or_type(tmp_path, caplog):
    checkpoint = Checkpoint(tmp_path / "first", "job")
    other_checkpoint = Checkpoint(tmp_path / "second", "another job")
    checkpoint.save("result", {"x": np.ones(3)})
    other_checkpoint.save("result", {"x": np.ones(3)})
    path, other_path = sorted(tmp_path.rglob("*.npz"))
    with np.load(path) as file:
        truncated_arrays = dict(file) | {"x": np.ones(2)}
    np.savez(path, **truncated_arrays)
    assert checkpoint.load("result") is None
    other_path.replace(path)
    assert checkpoint.load("result") is None
    path.unlink()
    path.mkdir()
    assert checkpoint.load("result") is None
    assert caplog.text.count("damaged") == 3


def test_full_disk_logs_one_warning_per_run(tmp_path, monkeypatch, caplog):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    train, test = split_train_test()
    model = hs.SGD(features=4, epochs=6)
    monkeypatch.setattr("halfstar.training.checkpoint.SAVE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    predictions = model.fit(train, checkpoint=tmp_path).predict(*get_id_columns(test))
    np.testing.assert_array_equal(predictions, model.fit(train).predict(*get_id_columns(test)))
    assert caplog.text.count("No space") == 1
    hs.evaluate(train, "bias", checkpoint=tmp_path)
    assert caplog.text.count("No space") == 2
