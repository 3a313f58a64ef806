"""Checkpoints, from which an interrupted run resumes with the same result."""

import copy
import hashlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from halfstar.io.readers.paths import expand_user_path
from halfstar.io.writers.files import atomic_write
from halfstar.io.writers.locking import TOKEN_PATTERN, hold_lock_file, lock_directory, remove_if_unlocked
from halfstar.io.writers.temporary import remove_abandoned_files
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger
from halfstar.version import __version__

SAVE_SECONDS = 2.0  # the minimum interval between saves
_MAX_SAVE_TIME_FRACTION = 0.05  # of the run time
_DIGEST_LENGTH = 24
# The SIMD widths, in float32 lanes, to which matrix rows are padded.
_NARROW_LANE_COUNT = 8
_WIDE_LANE_COUNT = 16


class Checkpoint:
    """The files of one job. `job_key` holds every input that determines the result, so jobs can share a directory.

    Concurrent runs of the same job share its files. The files reveal ratings, so only their owner can read them.
    """

    def __init__(self, directory: str | os.PathLike[str], *job_key: object) -> None:
        self._directory = expand_user_path(directory)
        self._job_prefix = f"halfstar-{_compute_digest(__version__, *job_key)}"
        self._prefix = self._job_prefix
        self._loop_counter = itertools.count()
        self._failed_save_counter = itertools.count()  # shared with the children
        self.lock = threading.Lock()  # for threads that save under the same name
        try:
            _make_private_directory(self._directory)
        except OSError as error:
            raise HalfstarError(f"Cannot keep checkpoints in {directory}: {error.strerror}.") from None
        remove_abandoned_files(self._directory)
        _remove_abandoned_locks(self._directory)
        self._run_lock = _acquire_run_lock(self._directory, self._job_prefix)

    def create_child(self, *job_key: object) -> Checkpoint:
        """The checkpoint of a subtask of this job."""
        child = copy.copy(self)
        child._prefix = f"{self._job_prefix}-{_compute_digest(self._prefix, *job_key)}"
        child._loop_counter = itertools.count()
        child.lock = threading.Lock()
        return child

    def load(self, name: str) -> dict[str, Array] | None:
        """The arrays saved under `name`; None if the file is missing or damaged."""
        try:
            with self._get_path(name).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            if str(arrays.pop("_seal")) == self._compute_file_digest(name, arrays):
                return arrays
        except FileNotFoundError:
            return None
        except Exception:  # zipfile and NumPy raise many exception types for a damaged file
            pass
        self._warn_of_damage(name)
        return None

    def save(self, name: str, arrays: dict[str, Array]) -> None:
        """Write `arrays` atomically. A failure does not stop the run, and only the first one is logged."""
        try:
            with atomic_write(self._get_path(name), 0o600) as file:
                np.savez(file, allow_pickle=False, _seal=self._compute_file_digest(name, arrays), **arrays)
        except HalfstarError as error:
            if next(self._failed_save_counter) == 0:
                logger.warning("%s The run goes on, but may not resume from here.", error)

    def iterate_steps(self, step_count: int, arrays: dict[str, Array]) -> Iterator[int]:
        """`range(step_count)`, resumed from the last save. The loop must keep all its state in `arrays`."""
        name = f"loop{next(self._loop_counter)}"
        start = self._restore_loop(name, step_count, arrays)
        last_save_time = time.monotonic()
        save_interval = SAVE_SECONDS
        for step in range(start, step_count):
            yield step
            now = time.monotonic()
            if now - last_save_time > (save_interval if step + 1 < step_count else SAVE_SECONDS / 10):
                self.save(name, arrays | {"next_step": np.array(step + 1)})
                last_save_time = time.monotonic()
                save_interval = max(SAVE_SECONDS, (last_save_time - now) / _MAX_SAVE_TIME_FRACTION)

    def clear(self) -> None:
        """Delete a child's files; or all the job's files, unless another run of the job is in progress."""
        if self._prefix != self._job_prefix:
            self._delete_files()
            return
        self._run_lock.release()
        with lock_directory(self._directory):  # so that no run starts between the test and the deletion
            _remove_abandoned_locks(self._directory)
            if not any(self._directory.glob(f".{self._job_prefix}.run-{TOKEN_PATTERN}.lock")):
                self._delete_files()
        remove_abandoned_files(self._directory)

    def _restore_loop(self, name: str, step_count: int, arrays: dict[str, Array]) -> int:
        """Restore either all of `arrays` in place or none of them, and return the next step."""
        saved = self.load(name)
        if saved is None:
            return 0
        next_step = saved.pop("next_step", np.array(0)).tolist()
        saved = {key: _adjust_padding(array, arrays.get(key, array)) for key, array in saved.items()}
        is_step_valid = isinstance(next_step, int) and 0 < next_step <= step_count
        if not is_step_valid or _describe_layout(saved) != _describe_layout(arrays):
            self._warn_of_damage(name)
            return 0
        for key, array in arrays.items():
            array[...] = saved[key]
        logger.info("Resuming from a checkpoint at step %d of %d.", next_step, step_count)
        return int(next_step)

    def _compute_file_digest(self, name: str, arrays: dict[str, Array]) -> str:
        """A digest of a file's job, name and array layout. The zip format's CRC covers the values."""
        return _compute_digest(self._prefix, name, _describe_layout(arrays))

    def _warn_of_damage(self, name: str) -> None:
        logger.warning("The checkpoint %s is damaged; doing its work again.", self._get_path(name))

    def _delete_files(self) -> None:
        for path in self._directory.glob(f"{self._prefix}-*.npz"):
            with suppress(OSError):
                path.unlink()

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{self._prefix}-{name}.npz"


class _RunLock:
    """A lock file that marks one run of a job as in progress, until `release` or garbage collection."""

    def __init__(self, directory: Path, job_prefix: str) -> None:
        stack = ExitStack()
        self.release = weakref.finalize(self, stack.close)
        with lock_directory(directory), suppress(OSError):  # a job can run without its lock file
            stack.enter_context(hold_lock_file(directory, f".{job_prefix}.run-"))


_run_locks: weakref.WeakValueDictionary[tuple[Path, str, int], _RunLock] = weakref.WeakValueDictionary()


def _acquire_run_lock(directory: Path, job_prefix: str) -> _RunLock:
    """This thread's lock for a job. It reuses that of an interrupted run, which a traceback may still reference."""
    directory = directory.absolute()
    key = (directory, job_prefix, threading.get_ident())
    run_lock = _run_locks.get(key)
    if run_lock is None or not run_lock.release.alive:
        run_lock = _run_locks[key] = _RunLock(directory, job_prefix)
    return run_lock


def _remove_abandoned_locks(directory: Path) -> None:
    """Delete the lock files of killed runs of any job."""
    for path in directory.glob(f".halfstar-*.run-{TOKEN_PATTERN}.lock"):
        remove_if_unlocked(path)


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:_DIGEST_LENGTH]


def _describe_layout(arrays: dict[str, Array]) -> list[tuple[str, str, tuple[int, ...]]]:
    return sorted((key, array.dtype.str, array.shape) for key, array in arrays.items())


def _make_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0700."""
    for parent in reversed(directory.parents):
        if not parent.exists():
            parent.mkdir(0o700, exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)


def _adjust_padding(saved: Array, target: Array) -> Array:
    """Pad or trim a matrix saved with the other SIMD width to the width of `target`. Other arrays are unchanged."""
    if saved.ndim != 2 or target.ndim != 2 or saved.dtype != np.float32:
        return saved
    min_width, max_width = sorted((saved.shape[1], target.shape[1]))
    differs_by_padding = (
        max_width % _WIDE_LANE_COUNT == 0 and max_width - min_width == _WIDE_LANE_COUNT - _NARROW_LANE_COUNT
    )
    if not differs_by_padding or saved[:, min_width:].any():
        return saved
    return np.pad(saved[:, :min_width], ((0, 0), (0, target.shape[1] - min_width)))
