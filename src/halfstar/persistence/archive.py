"""The container: a zip of `.npy` arrays and one JSON description, with a checksum. Reading it runs no code."""

import hashlib
import json
import os
import zipfile
from typing import IO, Any

import numpy as np

from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

FORMAT = "halfstar-model"
FORMAT_VERSION = 3
_DESCRIPTION_ENTRY = "model.json"
_CHECKSUM_SIZE = 64  # the zip's comment, which ends the file: the SHA-256 of all before it, in hexadecimal
_MAX_COMPRESSION_RATIO = 20  # halfstar does not compress, but a user's zip tool may have


def write_archive(file: IO[bytes], description: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    """Write the archive, and return its checksum."""
    text = json.dumps({"format": FORMAT, "version": FORMAT_VERSION} | description, default=lambda number: number.item())
    writer = _ChecksumWriter(file)
    with zipfile.ZipFile(writer, "w") as archive:  # type: ignore[call-overload]
        archive.comment = b"0" * _CHECKSUM_SIZE
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION_ENTRY), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return writer.write_checksum()


def read_archive(file: IO[bytes], name: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """Raises `HalfstarError` for another kind of file or a newer one, and other errors for a damaged one."""
    wrong_format_error = HalfstarError(f"{name} is not a halfstar model file. Make one with 'halfstar fit'.")
    if _DESCRIPTION_ENTRY.encode() not in file.read(64):
        raise wrong_format_error
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > file.seek(0, os.SEEK_END) * _MAX_COMPRESSION_RATIO:
            raise zipfile.BadZipFile
        description = json.loads(archive.read(_DESCRIPTION_ENTRY))
        if description.get("format") != FORMAT:
            raise wrong_format_error
        if description["version"] > FORMAT_VERSION:
            raise HalfstarError(
                f"{name} has format version {description['version']}, from a newer halfstar; this one reads "
                f"up to version {FORMAT_VERSION}. Upgrade halfstar."
            )
        if not _has_valid_checksum(file):
            raise zipfile.BadZipFile
        names = set(archive.namelist()) - {_DESCRIPTION_ENTRY}
        return description, {key: np.lib.format.read_array(archive.open(key), allow_pickle=False) for key in names}


def read_checksum(file: IO[bytes]) -> bytes:
    """The checksum that the file states."""
    file.seek(max(file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE, 0))
    return file.read()


def _has_valid_checksum(file: IO[bytes]) -> bool:
    remaining_size = file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE
    digest = hashlib.sha256()
    file.seek(0)
    while remaining_size > 0 and (block := file.read(min(remaining_size, 1 << 20))):
        digest.update(block)
        remaining_size -= len(block)
    return file.read() == digest.hexdigest().encode()


class _ChecksumWriter:
    """Forwards writes, except the last bytes, which `write_checksum` replaces with the digest of the others."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._tail = b""
        self._digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        pending = memoryview(self._tail + data)
        self._digest.update(pending[:-_CHECKSUM_SIZE])
        self._file.write(pending[:-_CHECKSUM_SIZE])
        self._tail = bytes(pending[-_CHECKSUM_SIZE:])
        return len(data)

    def flush(self) -> None:
        self._file.flush()

    def write_checksum(self) -> bytes:
        digest = self._digest.hexdigest().encode()
        self._file.write(digest)
        return digest
