"""The temporary files of atomic writes: naming, permissions, and cleanup after a process is killed."""

import os
import platform
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from halfstar.io.parsing.permissions import PRIVATE_MODE, as_mode, get_mode, get_process_group
from halfstar.io.writers.locking import TOKEN_PATTERN, hold_lock_file, remove_if_unlocked

# Some network file systems enforce locks only within one host, so another host's files must also be this old.
_OTHER_HOST_MIN_AGE_SECONDS = 24 * 3600


@contextmanager
def reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused sibling path of `target`. It is deleted on exit, or by a later writer if this one is killed."""
    remove_abandoned_files(target.parent)
    with hold_lock_file(target.parent, f".{target.name[:40]}.halfstar-{_get_host_tag()}-") as lock_path:
        path = lock_path.with_suffix(".partial")
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files that killed writers left in `directory`."""
    for lock_path in directory.glob(f".*.halfstar-????????-{TOKEN_PATTERN}.lock"):
        with suppress(OSError):  # its writer may have just finished
            is_local = f".halfstar-{_get_host_tag()}-" in lock_path.name
            if is_local or time.time() - lock_path.stat().st_mtime > _OTHER_HOST_MIN_AGE_SECONDS:
                remove_if_unlocked(lock_path, lock_path.with_suffix(".partial"))


@contextmanager
def create_replacement(path: Path, target: Path, mode: int) -> Iterator[BinaryIO]:
    """Create `path`, to be renamed to `target`, with no permissions beyond `mode`.

    If `target` exists, the file takes its group where that is permitted, and no permissions beyond its own. Otherwise
    the umask applies. Group bits are kept only for the group that they were granted to.
    """
    allowed_mode = as_mode(mode)
    target_status = target.stat() if target.exists() else None
    initial_bits = PRIVATE_MODE if target_status else allowed_mode.get_bits(_get_default_group(path.parent))
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, initial_bits)) as file:
        if target_status and sys.platform != "win32":
            with suppress(OSError):  # the user is not a member of that group
                os.fchown(file.fileno(), -1, target_status.st_gid)
        file_status = os.fstat(file.fileno())
        permission_bits = (allowed_mode & get_mode(target_status or file_status)).get_bits(file_status.st_gid)
        if permission_bits != stat.S_IMODE(file_status.st_mode):
            with suppress(PermissionError):  # a file system with fixed modes, such as FAT
                os.fchmod(file.fileno(), permission_bits)
        yield file


def _get_default_group(directory: Path) -> int:
    """Return the group id that a new file in `directory` gets."""
    status = directory.stat()
    return status.st_gid if status.st_mode & stat.S_ISGID or sys.platform == "darwin" else get_process_group()


def _get_host_tag() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"
