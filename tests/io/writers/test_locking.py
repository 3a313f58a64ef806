import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from halfstar.io.writers import locking, temporary
from halfstar.io.writers.files import atomic_write

WRITER_SCRIPT = """
import sys
from halfstar.io.writers.files import atomic_write

with atomic_write(sys.argv[1]) as file:
    file.write(input("writing\\n").encode())
"""


@pytest.fixture
def writer_process(tmp_path):
    """A subprocess that is blocked inside `atomic_write` of the file `subprocess-output`."""
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "subprocess-output"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        yield process
        process.kill()


def write_file(path):
    with atomic_write(path) as file:
        file.write(b"output")


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def test_next_write_removes_only_killed_writers_files(writer_process, tmp_path):
    writer_process.kill()
    writer_process.wait()
    assert list(tmp_path.glob("*.partial"))
    unrelated_names = {".download.0123abcd.partial", ".other.lock"}
    for name in unrelated_names:
        (tmp_path / name).touch()
    write_file(tmp_path / "output")
    assert list_names(tmp_path) == {"output", *unrelated_names}


def test_running_writer_keeps_its_temporary_file(writer_process, tmp_path):
    write_file(tmp_path / "subprocess-output")
    writer_process.communicate("complete\n")
    assert (list_names(tmp_path), (tmp_path / "subprocess-output").read_text()) == ({"subprocess-output"}, "complete")


def test_other_hosts_files_are_removed_only_when_stale(writer_process, tmp_path, monkeypatch):
    writer_process.kill()
    writer_process.wait()
    monkeypatch.setattr(temporary.platform, "node", lambda: "another-host")
    write_file(tmp_path / "output")
    (lock_path,) = tmp_path.glob("*.lock")
    os.utime(lock_path, (0, 0))
    write_file(tmp_path / "output")
    assert list_names(tmp_path) == {"output"}


def test_file_system_without_locks_is_written_and_nothing_is_removed(tmp_path, monkeypatch):
    def raise_lock_error(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(locking, "lock_descriptor", raise_lock_error)
    with locking.lock_directory(tmp_path), atomic_write(tmp_path / "outer"):
        write_file(tmp_path / "inner")
    assert list_names(tmp_path) == {"outer", "inner"}


def test_concurrent_writers_all_succeed(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_file, [tmp_path / "shared"] * 200))
    assert list_names(tmp_path) == {"shared"}


@pytest.mark.parametrize("can_lock_directories", [locking._CAN_LOCK_DIRECTORIES, False])
def test_directory_lock_is_exclusive(tmp_path, monkeypatch, can_lock_directories):
    def increment_counter(_):
        with locking.lock_directory(tmp_path):
            counter_path.write_text(str(int(counter_path.read_text()) + 1))

    monkeypatch.setattr(locking, "_CAN_LOCK_DIRECTORIES", can_lock_directories)
    (counter_path := tmp_path / "counter").write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(100)))
    assert counter_path.read_text() == "100"
