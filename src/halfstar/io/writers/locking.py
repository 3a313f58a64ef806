"""Locks between processes and threads. The operating system releases a lock however its process ends."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

lazy from filelock import lock_descriptor, unlock_descriptor

_TOKEN_BYTES = 6
TOKEN_PATTERN = "[0-9a-f]" * (2 * _TOKEN_BYTES)  # glob pattern for the unique part of a lock file's name

_CAN_LOCK_DIRECTORIES = sys.platform != "win32"
_DIRECTORY_LOCK_NAME = ".halfstar.lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, blocking until it is free. A no-op if the file system has no locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            if _CAN_LOCK_DIRECTORIES:
                descriptor = os.open(directory, os.O_RDONLY)
            else:  # the file stays, as deleting it would race with the next process to open it
                descriptor = os.open(directory / _DIRECTORY_LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            lock_descriptor(descriptor)
            stack.callback(unlock_descriptor, descriptor)  # closing is not enough if a forked child has a copy
        yield


@contextmanager
def hold_lock_file(directory: Path, prefix: str) -> Iterator[Path]:
    """Create and lock `{prefix}{token}.lock`, whose lock shows that this block is running, and delete it afterwards."""
    while True:
        path = directory / f"{prefix}{secrets.token_hex(_TOKEN_BYTES)}.lock"
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                try:
                    is_acquired = lock_descriptor(file.fileno(), blocking=False)
                except OSError:  # the file system has no locks, so `remove_if_unlocked` fails too
                    is_acquired = True
                if is_acquired and path.exists():  # otherwise `remove_if_unlocked` came between creating and locking
                    yield path
                    return
        finally:
            with suppress(OSError):
                path.unlink()


def remove_if_unlocked(lock_path: Path, *dependent_paths: Path) -> None:
    """Delete a file of `hold_lock_file`, and `dependent_paths`, if its process has ended. Any error keeps them."""
    with suppress(OSError):
        with lock_path.open("r+b") as file:
            if not lock_descriptor(file.fileno(), blocking=False):
                return
            for path in dependent_paths:
                path.unlink(missing_ok=True)
            with suppress(PermissionError):  # Windows deletes only closed files
                lock_path.unlink()
        lock_path.unlink(missing_ok=True)
