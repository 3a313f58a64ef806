"""Saving and loading, so that a kill leaves the old file or the new one, and no update is lost to another job."""

import io
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from halfstar.io.parsing.permissions import PRIVATE_MODE, get_permission_mode
from halfstar.io.readers.paths import PathName, expand_user_path
from halfstar.io.writers.files import atomic_write
from halfstar.io.writers.locking import lock_directory
from halfstar.persistence.archive import FORMAT_VERSION, read_archive, read_checksum, write_archive
from halfstar.persistence.format_2 import migrate_format_2
from halfstar.persistence.format_3 import read_model, write_model
from halfstar.recommendation.recommender import Recommender
from halfstar.training.state_validation import InvalidModelFileError, require
from halfstar.utils.errors import HalfstarError
from halfstar.utils.locks import ReadWriteLock
lazy from halfstar.persistence.format_1.reader import read_format_1

type ModelFile = PathName | IO[bytes]

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
    MemoryError,
    RuntimeError,
    OSError,
)


class WriteConflictError(HalfstarError):
    """The file that a model was loaded from or saved to has since been written by another job."""


@dataclass
class FileRecord:
    """The checksums of the files that a model was loaded from or saved to, by real path."""

    checksums: dict[Path, bytes] = field(default_factory=dict)
    lock: ReadWriteLock = field(default_factory=ReadWriteLock)  # keeps an older state from replacing a newer one


class LoadedModel(NamedTuple):
    spec: str  # as it was given
    recommender: Recommender
    file_record: FileRecord


def save_model(spec: str, recommender: Recommender, file_record: FileRecord, target: ModelFile) -> None:
    """Write a model: atomically, if to a path. Updates wait only while its state is copied."""
    with file_record.lock.acquire_write():
        description, arrays = write_model(spec, recommender)
        if not isinstance(target, str | os.PathLike):
            write_archive(_require_binary(target), description, arrays)
            return
        path = _resolve_path(expand_user_path(target))
        with lock_directory(path.parent):
            _check_unchanged(path, file_record, target)
            with atomic_write(target, recommender.predictor.history.mode) as file:
                checksum = write_archive(file, description, arrays)
            file_record.checksums = file_record.checksums | {path: checksum}  # another thread may be copying them


def load_model(source: ModelFile) -> LoadedModel:
    """A model that predicts exactly as it did before it was saved."""
    if not isinstance(source, str | os.PathLike):
        contents = io.BytesIO(_require_binary(source).read())
        name = getattr(source, "name", "The file")
        model = _read_file(contents, str(name), PRIVATE_MODE)
        if type(source) in (io.BufferedReader, io.BufferedRandom, io.FileIO) and isinstance(name, str):
            model.file_record.checksums[_resolve_path(name)] = read_checksum(contents)
        return model
    try:
        with expand_user_path(source).open("rb") as file:
            model = _read_file(file, str(source), get_permission_mode(file))
            model.file_record.checksums[_resolve_path(file.name)] = read_checksum(file)
    except OSError as error:
        raise HalfstarError(f"Cannot read the model {source}: {error.strerror or error}.") from None
    return model


def _check_unchanged(path: Path, file_record: FileRecord, target: PathName) -> None:
    if path in file_record.checksums and path.is_file():
        with path.open("rb") as file:
            if read_checksum(file) != file_record.checksums[path]:
                raise WriteConflictError(
                    f"{target} has changed since this model was loaded from it or saved to it, and saving would "
                    "lose that change. Load it again and repeat any update, or save under another name."
                )


def _read_file(file: IO[bytes], name: str, mode: int) -> LoadedModel:
    try:
        description, arrays = read_archive(file, name)
        version = description["version"]
        require(version in range(1, FORMAT_VERSION + 1), "there is no such format version")
        if version == 1 or description["updates"] is None:
            recommender = read_format_1(description, arrays, mode)
        else:
            if version == 2:
                migrate_format_2(description, arrays)
            recommender = read_model(description, arrays, mode)
        return LoadedModel(description["model"]["given"], recommender, FileRecord())
    except InvalidModelFileError as error:
        raise HalfstarError(f"{name} is not a consistent model: {error}. Restore it, or fit again.") from None
    except HalfstarError:
        raise
    except _CORRUPTION_ERRORS:
        raise HalfstarError(
            f"{name} is truncated or was altered after it was saved. Restore it, or fit again."
        ) from None


def _resolve_path(path: PathName) -> Path:
    return Path(os.path.realpath(path))


def _require_binary(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, io.TextIOBase):
        raise HalfstarError("A model file must be opened in binary mode.")
    return file
