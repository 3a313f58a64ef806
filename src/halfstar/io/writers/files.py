"""Writing a file atomically, and validating an output path before any work starts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from halfstar.io.readers.paths import PathName, expand_user_path
from halfstar.io.writers.inputs import iter_input_paths
from halfstar.io.writers.temporary import create_replacement, reserve_temporary_path
from halfstar.utils.errors import HalfstarError

_DESCRIPTOR_PATH_PREFIXES = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


@contextmanager
def atomic_write(path: PathName, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once it is complete and synced. A stream is appended to directly.

    Other users get no permissions beyond `mode` or beyond those of the replaced file. The owner can always write.
    """
    with _translate_write_errors(path) as output_path:
        if _is_stream(output_path):
            with output_path.open("ab") as file:
                yield file
            return
        target = output_path.resolve()
        with reserve_temporary_path(target) as temporary_path:
            with create_replacement(temporary_path, target, mode) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)


def check_output(path: PathName | None, inputs: Iterable[object]) -> None:
    """Reject a `path` that is unwritable, is one of `inputs`, or is inside one. None and "-" are standard output."""
    if path is None or path == "-":
        return
    with _translate_write_errors(path) as output_path:
        if output_path.is_dir():
            raise HalfstarError(f"{output_path} is a directory. Name a file to write.")
        if _is_stream(output_path):
            output_path.stat()  # raises if the descriptor is not open
            return
        target = output_path.resolve()
    if not target.parent.is_dir():
        raise HalfstarError(f"Cannot write {path}: there is no directory {output_path.parent}. Create it first.")
    if any(entry.exists() and not os.access(entry, os.W_OK) for entry in (target.parent, target)):
        raise HalfstarError(f"Cannot write {path}: permission denied. Choose another path.")
    for input_path in iter_input_paths(inputs):
        if input_path.is_dir() and input_path.resolve() in target.parents:
            raise HalfstarError(f"{path} is inside the input directory {input_path}. Write it somewhere else.")
        if target.exists() and input_path.exists() and target.samefile(input_path):
            raise HalfstarError(f"Writing {path} would overwrite the input {input_path}. Choose another name.")


@contextmanager
def _translate_write_errors(path: PathName) -> Iterator[Path]:
    """Yield the expanded `path`, and convert any `OSError` but a broken pipe to a `HalfstarError`."""
    output_path = expand_user_path(path)
    try:
        with suppress(FileNotFoundError):
            output_path.stat()  # raises for a symlink loop, which `exists` hides
        yield output_path
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HalfstarError(f"Cannot write {path}: {error.strerror or error}.") from None


def _is_stream(path: Path) -> bool:
    """Whether `path` is a device, a pipe or an inherited descriptor, none of which can be replaced by renaming."""
    return str(path).startswith(_DESCRIPTOR_PATH_PREFIXES) or (path.exists() and not path.is_file())
