"""The files that a call's inputs refer to, and the permissions that its outputs inherit from them."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from halfstar.data.ratings import Ratings
from halfstar.io.parsing.permissions import PRIVATE_MODE, UNRESTRICTED_MODE, get_mode
from halfstar.io.readers.paths import expand_glob


def iter_input_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """Yield the files and directories that `inputs` name, with patterns expanded. Data in memory is skipped."""
    for source in inputs:
        if isinstance(source, list | tuple):
            yield from iter_input_paths(source)
        elif isinstance(source, str | os.PathLike):
            yield from [Path("/dev/stdin")] if source == "-" else expand_glob(source)


def get_input_mode(*inputs: object) -> int:
    """Return the intersection of the modes of `inputs`: paths, in-memory data, or lists or dicts of them.

    A directory contributes every file below it. None is skipped, as is an unreadable path, which the reader reports.
    """
    mode = UNRESTRICTED_MODE
    for source in inputs:
        if isinstance(source, Ratings):
            mode &= source.mode
        elif isinstance(source, str | os.PathLike):
            for file_status in _stat_files(source):
                mode &= get_mode(file_status)
        elif members := _list_members(source):
            mode &= get_input_mode(*members)
        elif source is not None:
            return PRIVATE_MODE
    return mode


def _list_members(source: object) -> list[object]:
    """Return the members of a list or dict of paths and `Ratings`, or [] for anything else, such as rows."""
    members = source.values() if isinstance(source, Mapping) else source if isinstance(source, list | tuple) else ()
    return list(members) if all(isinstance(member, str | os.PathLike | Ratings) for member in members) else []


def _stat_files(name: str | os.PathLike[str]) -> Iterator[os.stat_result]:
    if name == "-":
        with suppress(OSError, AttributeError):  # `sys.stdin` is None if descriptor 0 is closed
            yield os.fstat(sys.stdin.fileno())
        return
    for match in expand_glob(name):
        for path in match.rglob("*", recurse_symlinks=True) if match.is_dir() else [match]:
            with suppress(OSError):
                if not path.is_dir():
                    yield path.stat()
