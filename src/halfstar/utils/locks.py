"""A readers-writer lock that survives pickling and `os.fork`."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class ReadWriteLock:
    """A reentrant readers-writer lock. A waiting writer has priority over later readers.

    In a forked child, other threads' acquisitions are released. With `delays_fork`, a fork first waits for any writer.
    """

    def __init__(self, delays_fork: bool = False) -> None:
        self.delays_fork = delays_fork
        self._thread_state = threading.local()
        self.release_other_threads()
        _LOCKS.add(weakref.ref(self, _LOCKS.discard))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a new, unlocked lock."""
        return ReadWriteLock, (self.delays_fork,)

    def release_other_threads(self) -> None:
        """Reset the lock, keeping only the calling thread's read lock. No other thread may be using it."""
        self._writer_lock = threading.RLock()
        self._reader_condition = threading.Condition(threading.Lock())
        self._reader_count = int(getattr(self._thread_state, "is_reading", False))

    @contextmanager
    def acquire_read(self) -> Iterator[None]:
        """Hold the lock in shared mode for the duration of a `with` block."""
        if getattr(self._thread_state, "is_reading", False):
            yield
            return
        with self._writer_lock, self._reader_condition:
            self._reader_count += 1
        self._thread_state.is_reading = True
        try:
            yield
        finally:
            self._thread_state.is_reading = False
            with self._reader_condition:
                self._reader_count -= 1
                self._reader_condition.notify_all()

    @contextmanager
    def acquire_write(self) -> Iterator[None]:
        """Hold the lock in exclusive mode for the duration of a `with` block."""
        with self._writer_lock:
            with self._reader_condition:
                self._reader_condition.wait_for(lambda: not self._reader_count)
            yield


_LOCKS: set[weakref.ref[ReadWriteLock]] = set()  # unlike a WeakSet, it is copied atomically while threads add to it
_fork_state = threading.local()


def _list_locks() -> list[ReadWriteLock]:
    return [lock for reference in _LOCKS.copy() if (lock := reference()) is not None]


def _prepare_fork() -> None:
    _fork_state.read_locks = ExitStack()
    for lock in _list_locks():
        if lock.delays_fork:
            _fork_state.read_locks.enter_context(lock.acquire_read())


def _resume_parent() -> None:
    _fork_state.read_locks.close()


def _resume_child() -> None:
    for lock in _list_locks():
        lock.release_other_threads()
    _fork_state.read_locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_parent=_resume_parent, after_in_child=_resume_child)
