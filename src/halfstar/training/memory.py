"""Memory reservations for fits, within the limits that a container or a Slurm job sets."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import resource

lazy import psutil

from halfstar.utils.errors import HalfstarError

_MIN_CHECKED_BYTES = 1 << 28
_PROCESS_DIRECTORY = Path("/proc/self")
# By file system type. `memory.low` and `memory.soft_limit_in_bytes` only set priorities for reclaiming memory.
_CGROUP_LIMIT_FILES = {"cgroup": ("memory.limit_in_bytes",), "cgroup2": ("memory.max", "memory.high")}

_reservation_released = threading.Condition()
_reservations: dict[int, float] = {}  # the bytes of each running fit, by thread id

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reservations.clear)


@contextmanager
def reserve_memory(required_bytes: float, model_spec: str, hint: str) -> Iterator[None]:
    """Reserve memory for a fit, or raise an error that ends in `hint` if too little is available.

    The reservations of other threads count in full. If they leave too little, this call blocks until they end.
    """
    thread_id = threading.get_ident()
    with _reservation_released:
        enclosing_bytes = _reservations.pop(thread_id, None)  # of an enclosing fit, such as a blend
        while (total_bytes := required_bytes + sum(_reservations.values())) >= _MIN_CHECKED_BYTES:
            available_bytes = get_available_memory()
            if total_bytes <= available_bytes:
                break
            if not any(_reservations.values()):
                raise HalfstarError(
                    f"{model_spec} needs about {required_bytes / 1e9:.1f} GB of memory for these ratings, and "
                    f"{available_bytes / 1e9:.1f} GB is free. {hint}"
                )
            _reservation_released.wait()
        _reservations[thread_id] = required_bytes
    try:
        yield
    finally:
        with _reservation_released:
            _reservations.pop(thread_id, None)
            if enclosing_bytes is not None:
                _reservations[thread_id] = enclosing_bytes
            _reservation_released.notify_all()


def get_available_memory() -> int:
    """The bytes that this process can still allocate."""
    limit = min(get_cgroup_memory_limit(), _get_resident_limit())
    return int(max(min(psutil.virtual_memory().available, limit - psutil.Process().memory_info().rss), 0))


def get_cgroup_memory_limit() -> float:
    """The lowest limit in bytes of the process's cgroup and its ancestors; infinity if there is none."""
    limit = math.inf
    with suppress(OSError):  # not Linux
        for path in _list_cgroup_limit_files():
            with suppress(OSError, ValueError):  # the file is absent, or holds "max"
                limit = min(limit, int(path.read_text()))
    return limit


def _list_cgroup_limit_files() -> Iterator[Path]:
    cgroups = {}  # by file system type
    for line in _read_process_file("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            cgroups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read_process_file("mountinfo"):
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system = file_system_fields.partition(" ")[0]
        mount_root, mount_point = mount_fields.split(" ")[3:5]  # a container may mount only its own subtree
        if (cgroup := cgroups.get(file_system)) and cgroup.is_relative_to(mount_root):
            relative_path = cgroup.relative_to(mount_root)
            for directory in (relative_path, *relative_path.parents):
                yield from (Path(mount_point, directory, name) for name in _CGROUP_LIMIT_FILES[file_system])


def _read_process_file(name: str) -> list[str]:
    return (_PROCESS_DIRECTORY / name).read_text(errors="surrogateescape").split("\n")[:-1]


def _get_resident_limit() -> float:
    """The hard RLIMIT_RSS in bytes, which Slurm sets to the job's memory even without cgroups."""
    if sys.platform == "win32":  # which has no `resource` module
        return math.inf
    limit = resource.getrlimit(resource.RLIMIT_RSS)[1]
    return limit if limit > 0 else math.inf
