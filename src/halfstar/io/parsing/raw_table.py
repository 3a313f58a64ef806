"""The common output of all readers: a header, a sample of rows, and batches of unparsed columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import from_numpy
from halfstar.io.parsing.permissions import PRIVATE_MODE
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

SAMPLE_ROW_COUNT = 200
MAX_COLUMN_COUNT = 100_000

type Row = list[str]
# Advancing the iterator reads a batch's bytes and is serial. The loader that it yields may run on any thread.
type BatchLoaders = Iterator[Callable[[], ColumnBatch]]


class EmptySourceError(HalfstarError):
    """A source has no rows. Callers ignore this for one file of a multi-file dataset."""


@dataclass(frozen=True)
class ColumnBatch:
    """Consecutive rows of a `RawTable`, as the requested columns keyed by column index."""

    location_prefix: str  # such as "ratings.csv, line"
    line_numbers: Array  # 1-based, one for each row
    columns: dict[int, pa.Array]

    def format_location(self, row: int) -> str:
        """The source location of the row with index `row`, such as "ratings.csv, line 7"."""
        return f"{self.location_prefix} {self.line_numbers[row]}"

    def make_error(self, row: int, problem: str) -> HalfstarError:
        """An error that reports `problem` at the source location of `row`."""
        return HalfstarError(f"{self.format_location(row)}: {problem}")

    def filter_rows(self, mask: Array) -> ColumnBatch:
        """The rows where the boolean `mask` is true."""
        if mask.all():
            return self
        arrow_mask = from_numpy(mask)
        columns = {index: column.filter(arrow_mask) for index, column in self.columns.items()}
        return replace(self, line_numbers=self.line_numbers[mask], columns=columns)


@dataclass(frozen=True, kw_only=True)
class RawTable:
    """A table before schema inference. `iter_batches` takes the indices of the columns to read; call it only once."""

    name: str
    header: Row | None
    sample: list[Row]  # the first rows below the header, as text, all of equal length
    iter_batches: Callable[[Sequence[int]], BatchLoaders]
    first_line: int = 1  # the line number of the sample's first row
    delimiter: str | None = None  # None unless the source is delimited text
    has_fixed_schema: bool = False  # the format defines the columns, so the `columns` option does not apply
    is_typed: bool = False  # as in a data frame: integer ids stay integers, and blank rows are not skipped
    has_integer_header: bool = False  # the column labels are integers
    row_labels: Sequence[int] | None = None  # a data frame's integer index, unless it is one of the columns
    is_inline_records: bool = False  # a few records from a caller, too few for statistical checks
    value_name: str = "rating"  # the term in messages for the values that are read as ratings
    partition_columns: tuple[str, ...] = ()  # the columns derived from `key=value` directory names
    notes: list[str] = field(default_factory=list)  # phrases for the log message that describes the schema
    mode: int = PRIVATE_MODE  # the permission bits of the source file, if there is one

    def __post_init__(self) -> None:
        if not self.sample:
            problem = "has a header but no rows" if self.header else "is empty"
            raise EmptySourceError(f"{self.name} {problem}. Check how it was exported.")
        check_column_count(self.name, self.column_count)

    @property
    def column_count(self) -> int:
        return len(self.sample[0])

    def get_sample_column(self, column: int) -> list[str]:
        """The sample's cells in the column with index `column`."""
        return [row[column] for row in self.sample]

    def format_column(self, column: int) -> str:
        """A column's quoted name, or its 1-based position if there is no header."""
        return repr(self.header[column][:40]) if self.header else f"column {column + 1}"


def insert_column(
    table: RawTable,
    position: int,
    name: str,
    sample: Row,
    make_column: Callable[[ColumnBatch], pa.Array],
    input_columns: Sequence[int] = (),
) -> RawTable:
    """Insert a derived column at index `position` of a table that has a header.

    `make_column` computes it from a batch of the original table that includes `input_columns`.
    """

    def load_extended_batch(load_batch: Callable[[], ColumnBatch]) -> ColumnBatch:
        batch = load_batch()
        shifted_columns = {index + (index >= position): column for index, column in batch.columns.items()}
        return replace(batch, columns=shifted_columns | {position: make_column(batch)})

    def iter_batches(requested_columns: Sequence[int]) -> BatchLoaders:
        original_columns = {index - (index > position) for index in requested_columns if index != position}
        loaders = table.iter_batches(sorted({*original_columns, *input_columns} or {0}))
        return (partial(load_extended_batch, load_batch) for load_batch in loaders)

    rows = zip([table.header or [], *table.sample], [name, *sample], strict=True)
    header, *body = ([*row[:position], cell, *row[position:]] for row, cell in rows)
    return replace(table, header=header, sample=body, iter_batches=iter_batches)


def check_column_count(name: str, column_count: int) -> None:
    """Raise if the source `name` has more than `MAX_COLUMN_COUNT` columns."""
    if column_count > MAX_COLUMN_COUNT:
        raise HalfstarError(
            f"{name} has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. Save one rating to a row."
        )


def make_line_numbers(start: int, row_count: int) -> Array:
    """The line numbers of `row_count` consecutive rows."""
    return np.arange(start, start + row_count)


def format_cells(cells: Sequence[str], max_count: int = 8) -> str:
    """The first `max_count` cells, quoted and truncated, for a message."""
    return ", ".join(repr(cell[:40]) for cell in cells[:max_count]) + (", ..." if len(cells) > max_count else "")
