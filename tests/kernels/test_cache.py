"""The on-disk cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import halfstar
from halfstar.kernels import cache, jit

KERNEL_SOURCE = """
from halfstar.kernels.jit import kernel
from halfstar.kernels.inlined.increment import add_increment

@kernel
def apply_increment(x):
    return add_increment(x)
"""
INLINE_SOURCE_TEMPLATE = """
from halfstar.kernels.jit import inline

@inline
def add_increment(x):
    return x + {}
"""
PROGRAM_SOURCE = """
import numba
from halfstar.kernels.sample import apply_increment

@numba.njit(cache=True)
def user_function(x):
    return x

print(apply_increment(0), len(apply_increment.stats.cache_hits), user_function(0) + len(user_function.stats.cache_hits))
"""


def test_editing_inlined_source_invalidates_only_halfstar_kernels(tmp_path):
    kernels_directory = tmp_path / "halfstar" / "kernels"
    shutil.copytree(
        Path(halfstar.__file__).parent, kernels_directory.parent, ignore=shutil.ignore_patterns("__pycache__")
    )
    (kernels_directory / "inlined").mkdir()
    (kernels_directory / "sample.py").write_text(KERNEL_SOURCE)
    (tmp_path / "program.py").write_text(PROGRAM_SOURCE)

    def run_program(increment):
        """Return the kernel's result, its cache hit count, and the cache hit count of `user_function`."""
        (kernels_directory / "inlined" / "increment.py").write_text(INLINE_SOURCE_TEMPLATE.format(increment))
        environment = os.environ | {"NUMBA_CACHE_DIR": ""}
        output = subprocess.check_output([sys.executable, "-B", "program.py"], cwd=tmp_path, env=environment)
        return tuple(map(int, output.split()))

    assert run_program(1) == (1, 0, 0)
    (kernels_directory / "__pycache__" / "sample.apply_increment-5.py311.nbi").write_text("from Numba's own cache")
    assert run_program(2) == (2, 0, 1)
    assert run_program(2) == (2, 1, 1)
    assert len(list(kernels_directory.glob("__pycache__/*.nb*"))) == 1


def double_value(x):
    return 2 * x


def run_kernel(argument=21):
    """Run the kernel with a new dispatcher, as a new process would, and return whether the cache was hit."""
    kernel = jit.kernel(double_value)
    assert kernel(argument) == 2 * argument
    return bool(kernel.stats.cache_hits)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return tmp_path


def flip_middle_bit(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize(
    "corrupt_content", [lambda _: b"", lambda _: b"garbage", lambda content: content[:-100], flip_middle_bit]
)
def test_corrupt_entry_is_recompiled_and_replaced(cache_directory, corrupt_content):
    assert not run_kernel()
    for path in cache_directory.glob("*/*"):
        path.write_bytes(corrupt_content(path.read_bytes()))
    assert not run_kernel()
    assert run_kernel()


def test_each_signature_has_separate_entry(cache_directory):
    assert [run_kernel(argument) for argument in (1, 0.25, 1, 0.25)] == [False, False, True, True]


def test_unreadable_and_unwritable_entry_causes_recompilation(cache_directory):
    run_kernel()
    entries = set(cache_directory.glob("*/*"))
    for path in entries:
        path.unlink()
        path.mkdir()
    assert not run_kernel()
    assert set(cache_directory.glob("*/*")) == entries


def test_failed_write_leaves_no_files(cache_directory):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        run_kernel()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache_directory.glob("*/*"))


def test_nothing_is_saved_after_sources_change(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "__version__", "99")
    run_kernel()
    assert not list(cache_directory.glob("*/*"))


def test_each_abi_has_separate_entry(cache_directory, monkeypatch):
    run_kernel()
    monkeypatch.setattr("sys.abiflags", "other", raising=False)
    assert [run_kernel(), run_kernel()] == [False, True]
