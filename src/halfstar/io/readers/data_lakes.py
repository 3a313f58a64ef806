"""The directory layouts of data lakes.

Hive partitions are `key=value` directories that store a column which their files omit. Delta, Hudi and Iceberg tables
are rejected: their data files also contain deleted rows, which only the transaction log identifies.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from halfstar.data.arrow import from_strings
from halfstar.data.vocabulary import are_integer_strings
from halfstar.io.parsing.name_heuristics import suggest_role
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable, insert_column
from halfstar.utils.errors import HalfstarError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Each table format's metadata, as a glob pattern relative to the table's root directory.
_METADATA_PATTERNS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}


def is_partition(directory_name: str) -> bool:
    """Whether `directory_name` has the form `key=value`."""
    return bool(re.fullmatch(r"[^=._][^=]*=[^=]*", directory_name))


def add_partition_columns(table: RawTable, path: str) -> RawTable:
    """Append a constant column for each partition directory that encloses the file at `path`."""
    directory_names = list(takewhile(is_partition, reversed(PurePath(path).parts[:-1])))
    for directory_name in reversed(directory_names):
        key, value = map(unquote, directory_name.split("="))
        # In a matrix or a table without a header, an extra column would be read as ratings.
        if table.header and key not in table.header and any(map(suggest_role, [*table.header[1:], key])):
            text = "" if value == _NULL_PARTITION else value
            cell = from_strings([text]) if text else pa.nulls(1, pa.string())
            cell = cell.cast(pa.int64()) if are_integer_strings(cell) else cell
            table = insert_column(
                table, table.column_count, key, [text] * len(table.sample), partial(_repeat_value, cell[0])
            )
            table = replace(table, partition_columns=(*table.partition_columns, key))
    return table


def check_paths_outside_tables(paths: Sequence[Path]) -> None:
    """Reject the root directory of a Delta, Hudi or Iceberg table, and a Parquet file at any depth below one."""
    parents = {(path.resolve() if path.is_symlink() else path).parent for path in paths if path.suffix == ".parquet"}
    directories = {ancestor for parent in map(Path.resolve, parents) for ancestor in (parent, *parent.parents)}
    for directory in sorted(directories.union(filter(Path.is_dir, paths))):
        for pattern, table_format in _METADATA_PATTERNS.items():
            if any(directory.glob(pattern)):
                raise _make_table_format_error(f"{directory} is {table_format}")


def check_archive_without_tables(name: str, entries: Sequence[str]) -> None:
    """Reject a zip archive whose `entries` include the metadata of a Delta, Hudi or Iceberg table."""
    paths = {path for entry in map(PurePosixPath, entries) for path in (entry, entry.parent)}
    for pattern, table_format in _METADATA_PATTERNS.items():
        if any(path.match(pattern) for path in paths):
            raise _make_table_format_error(f"{name} contains {table_format}")


def _repeat_value(value: pa.Scalar, batch: ColumnBatch) -> pa.Array:
    return pa.repeat(value, len(batch.line_numbers))


def _make_table_format_error(problem: str) -> HalfstarError:
    return HalfstarError(
        f"{problem}, whose data files may hold deleted rows. Export its current rows as Parquet to another directory."
    )
