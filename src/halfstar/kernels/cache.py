"""The on-disk cache of compiled kernels.

Numba's cache is invalidated only by a function's own source file, although a kernel inlines code from other files,
and it does not verify what it reads. This cache keeps Numba's directory and serialization, and replaces the files.
"""

import hashlib
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from halfstar.version import __version__


def _hash_sources() -> str:
    """Hash the versions of halfstar and Numba, and every source file under this module's directory.

    This module must therefore stay at the root of the `kernels` package.
    """
    source_directory = Path(__file__).parent
    digest = hashlib.sha256(f"{__version__} {numba.__version__}".encode())
    for path in sorted(source_directory.rglob("*.py")):
        with suppress(OSError):  # for example, a dangling symlink that an editor uses as a lock file
            relative_path = path.relative_to(source_directory).as_posix()
            digest.update(relative_path.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


_SOURCE_HASH = _hash_sources()


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. A failed read or write causes a recompilation, never an error."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFileStore(Path(self.cache_path), f"{function.__module__}.{function.__qualname__}")

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)


class _CacheFileStore:
    """One checksummed file for each `key`, which identifies a signature and a CPU. Numba calls `load` and `save`.

    There is no index file, so neither a failed write nor a concurrent process can map a key to the wrong code.
    """

    def __init__(self, directory: Path, kernel_name: str) -> None:
        self._directory = directory
        self._kernel_name = kernel_name

    def load(self, key: object) -> Any:
        path = self._get_path(key)
        checksum, _, payload = path.read_bytes().partition(b"\n")
        if checksum != _compute_checksum(path, payload):  # corrupt machine code would crash the process
            return None
        stored_key, compiled_code = pickle.loads(payload)
        return compiled_code if stored_key == key else None

    def save(self, key: object, compiled_code: object) -> None:
        if _hash_sources() != _SOURCE_HASH:  # the sources changed after import, so the code may mix two versions
            return
        self._delete_stale_files()
        path = self._get_path(key)
        payload = serialize.dumps((key, compiled_code))
        temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
        try:
            temporary_path.write_bytes(_compute_checksum(path, payload) + b"\n" + payload)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def _delete_stale_files(self) -> None:
        """Numba uses one cache directory per source directory, so every match belongs to this package."""
        for path in self._directory.glob("*.nb[ci]*"):
            if not path.name.startswith(_SOURCE_HASH):
                with suppress(OSError):
                    path.unlink()

    def _get_path(self, key: object) -> Path:
        interpreter = (sys.implementation.cache_tag, getattr(sys, "abiflags", ""))  # Windows may lack `abiflags`
        key_hash = hashlib.sha256(repr((self._kernel_name, key, interpreter)).encode()).hexdigest()[:16]
        return self._directory / f"{_SOURCE_HASH}-{key_hash}.nbc"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()
