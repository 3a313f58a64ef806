"""The entry point of the readers: resolves a source (paths, standard input or in-memory data) to raw tables."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, Any

from halfstar.io.parsing.limits import DecompressionLimit
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.permissions import get_permission_mode
from halfstar.io.parsing.raw_table import RawTable
from halfstar.io.readers.containers import FileReader, chain_nonempty_files, translate_read_errors
from halfstar.io.readers.data_lakes import add_partition_columns
from halfstar.io.readers.frames import read_in_memory_table
from halfstar.io.readers.paths import resolve_data_files
from halfstar.io.readers.text.dialects import DialectDetector, detect_dialect
from halfstar.utils.errors import HalfstarError
from halfstar.utils.progress import track_progress


def get_source_name(source: Any, default: str = "ratings") -> str:
    """Return the display name of `source`, or `default` if it is in memory."""
    members = _list_members(source)
    if not _is_path(members[0]):
        return default
    first_name = "standard input" if members[0] == "-" else PurePath(members[0]).name or str(members[0])
    return first_name if len(members) == 1 else f"{first_name} and {len(members) - 1:,} more"


def iter_raw_tables(
    source: Any,
    options: ReadOptions,
    file_patterns: Sequence[str],
    validate_sheet: Callable[[RawTable], object],
    dialect_detector: DialectDetector = detect_dialect,
) -> Iterator[RawTable]:
    """Yield the tables of `source`. Each must be consumed before the next is requested.

    `file_patterns` selects the files of a directory or zip archive (see `select_data_files`). `validate_sheet` raises
    `HalfstarError` for a workbook sheet that is not a candidate. `dialect_detector` applies to delimited text.
    """
    members = _list_members(source)
    if not _is_path(members[0]):
        yield from (read_in_memory_table(member, options.matrix) for member in members)
        return
    paths: list[Path | None] = []  # None is standard input
    with translate_read_errors(get_source_name(source)):
        for member in members:
            paths += [None] if member == "-" else resolve_data_files(member, file_patterns)
        file_sizes = [path.stat().st_size if path else 0 for path in paths]
    explicit_paths = {Path(member) for member in members}

    def read_file(path: Path | None, file_size: int, advance_progress: Callable[[float], None]) -> Iterator[RawTable]:
        with _open_input(path) as file:
            name = str(path or "standard input")
            mode = get_permission_mode(file)
            reader = FileReader(
                options,
                file_patterns,
                validate_sheet,
                dialect_detector,
                file,
                DecompressionLimit(file_size),
                advance_progress,
            )
            for table in reader.read_tables(name, file, depth=0):
                yield replace(table if path in explicit_paths else add_partition_columns(table, name), mode=mode)

    with track_progress(f"Reading {get_source_name(source)}", sum(file_sizes)) as advance_progress:
        yield from chain_nonempty_files(
            read_file(path, file_size, advance_progress) for path, file_size in zip(paths, file_sizes, strict=True)
        )


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _list_members(source: Any) -> list[Any]:
    """Return the elements of a list of paths or of data frames; otherwise `[source]`."""
    if isinstance(source, list | tuple) and source:
        are_frames = all(hasattr(member, "columns") for member in source)
        if are_frames or all(map(_is_path, source)):
            return list(source)
    return [source]


@contextmanager
def _open_input(path: Path | None) -> Iterator[IO[bytes]]:
    """Open `path`, or standard input if it is None."""
    if path is None:
        if sys.stdin is None or sys.stdin.isatty():
            raise HalfstarError("Nothing is piped to standard input. Name a file instead of '-'.")
        yield sys.stdin.buffer
        return
    with translate_read_errors(str(path)):
        file = path.open("rb")
    with file:
        yield file
