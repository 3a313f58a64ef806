import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from halfstar import HalfstarError
from halfstar.training import memory

GB = 1e9
V1_MOUNT = "cgroup cgroup rw,memory"
V2_MOUNT = "cgroup2 cgroup2 rw"
V1_LIMIT = "memory.limit_in_bytes"
V1_UNLIMITED = 2**63 - 4096


@pytest.fixture
def memory_queries(monkeypatch):
    """Reports 3 GB as available, and releases the returned semaphore at each query."""
    semaphore = threading.Semaphore(0)
    monkeypatch.setattr(memory, "get_available_memory", lambda: semaphore.release() or 3 * GB)
    return semaphore


def test_reservation_respects_cgroup_limit(monkeypatch):
    monkeypatch.setattr(memory, "get_cgroup_memory_limit", lambda: GB)
    with pytest.raises(HalfstarError, match=r"needs about 1\.0 GB"), memory.reserve_memory(GB, "sgd", ""):
        pass


def test_reservation_blocks_until_concurrent_one_is_released(memory_queries):
    order = []

    def reserve_second():
        with memory.reserve_memory(2 * GB, "sgd", ""):
            order.append("second")

    with ThreadPoolExecutor(1) as pool, memory.reserve_memory(2 * GB, "sgd", ""):
        pool.submit(reserve_second)
        assert memory_queries.acquire(timeout=60) and memory_queries.acquire(timeout=60)  # one query per thread
        order.append("first")
    assert order == ["first", "second"]


def test_nested_reservations_count_once_and_are_released(memory_queries):
    with memory.reserve_memory(2 * GB, "blend", ""), memory.reserve_memory(2 * GB, "sgd", ""):
        pass
    with (
        pytest.raises(HalfstarError),
        memory.reserve_memory(2 * GB, "blend", ""),
        memory.reserve_memory(4 * GB, "sgd", ""),
    ):
        pass
    assert not memory._reservations


@pytest.mark.parametrize(
    ("file_system", "mount_root", "membership", "files", "expected"),
    [
        (V2_MOUNT, "/", "0::/slurm/job/step", {"slurm/job/memory.max": 500, "slurm/job/step/memory.max": "max"}, 500),
        (V2_MOUNT, "/", "0::/job/step", {"memory.max": 900, "job/step/memory.high": 400, "other/memory.max": 1}, 400),
        (V2_MOUNT, "/", "0::/", {"memory.max": "max", "memory.low": 100, "memory.min": 50}, math.inf),
        (V1_MOUNT, "/", "4:memory:/job/step\n1:cpu:/\n0::/", {f"job/{V1_LIMIT}": 500, V1_LIMIT: V1_UNLIMITED}, 500),
        (V1_MOUNT, "/", "4:memory:/", {V1_LIMIT: 500, "memory.soft_limit_in_bytes": 100}, 500),
        (V1_MOUNT, "/docker/abc", "4:cpu,memory:/docker/abc/job", {V1_LIMIT: 500, f"job/{V1_LIMIT}": 300}, 300),
        (V1_MOUNT, "/docker/abc", "4:memory:/elsewhere", {V1_LIMIT: 500}, math.inf),
    ],
)
def test_cgroup_limit_is_minimum_over_ancestors(
    tmp_path, monkeypatch, file_system, mount_root, membership, files, expected
):
    mount_point = tmp_path / "mount"
    for name, content in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{content}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n40 20 0:36 {mount_root} {mount_point} rw shared:9 - {file_system}\n"
    )
    monkeypatch.setattr(memory, "_PROCESS_DIRECTORY", tmp_path)
    assert memory.get_cgroup_memory_limit() == expected


def test_system_without_cgroups_has_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PROCESS_DIRECTORY", tmp_path)
    assert memory.get_cgroup_memory_limit() == math.inf
