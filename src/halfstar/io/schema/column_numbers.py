"""Removal of a first row such as 0,1,2, which pandas writes as the header of unnamed columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from halfstar.io.parsing.cells import is_nonblank, is_number, parse_number
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import BatchLoaders, ColumnBatch, RawTable
from halfstar.utils.errors import HalfstarError, format_option

_MAX_LONG_FORMAT_COLUMNS = 4  # user, item, rating and time; a wider table may be a matrix
_MIN_BODY_ROWS = 5  # to conclude that the first row differs from the data


def drop_column_numbers(table: RawTable, options: ReadOptions) -> RawTable:
    """Remove pandas's numeric header, and its index column if there is one. Raises if the row could be data."""
    first_row, *body = table.sample
    if table.header or table.is_typed or not body or options.column_numbers == "data":
        return table
    index_column_count = int(first_row[0] == "")
    data_column_count = table.column_count - index_column_count
    if first_row[index_column_count:] != [str(index) for index in range(max(data_column_count, 2))]:
        return table
    if options.column_numbers is None:
        if options.matrix and table.column_count > 3:
            return table
        if data_column_count > _MAX_LONG_FORMAT_COLUMNS and options.columns is None:
            return table
        _check_unambiguous(table, options, has_index=bool(index_column_count))
    # Positions in the `columns` option refer to the file, so with that option the index column stays.
    column_offset = index_column_count if options.columns is None else 0

    def load_body_batch(load_batch: Callable[[], ColumnBatch]) -> ColumnBatch:
        batch = load_batch()
        batch = batch.filter_rows(batch.line_numbers > table.first_line)
        return replace(batch, columns={index - column_offset: column for index, column in batch.columns.items()})

    def iter_batches(requested_columns: Sequence[int]) -> BatchLoaders:
        loaders = table.iter_batches([index + column_offset for index in requested_columns])
        return (partial(load_body_batch, load_batch) for load_batch in loaders)

    return replace(
        table,
        sample=[row[column_offset:] for row in body],
        iter_batches=iter_batches,
        first_line=table.first_line + 1,
        notes=[*table.notes, "without pandas's column numbers" + (" and index" if column_offset else "")],
    )


def _check_unambiguous(table: RawTable, options: ReadOptions, has_index: bool) -> None:
    """Raise unless the rest of the sample shows that the first row is neither a matrix's header nor data."""
    body = table.sample[1:]
    columns = list(zip(*body, strict=True))
    if has_index:
        if options.columns is None and not any(map(_has_non_rating_values, columns[1:3])):
            matrix_options = f"{format_option('matrix', 'users')} or {format_option('matrix', 'items')}"
            raise _make_ambiguity_error(table, "a matrix's ids", matrix_options)
    elif len(body) < _MIN_BODY_ROWS or not any(map(_lacks_small_integers, columns)):
        raise _make_ambiguity_error(table, "data", format_option("column_numbers", "data"))


def _lacks_small_integers(cells: Sequence[str]) -> bool:
    """Whether a column has only strings, decimals or timestamps, so that a single digit is not one of its values."""
    return any(cells) and not any(cell.isdecimal() and len(cell) < 8 for cell in cells)


def _has_non_rating_values(cells: Sequence[str]) -> bool:
    """Whether a column has strings or numbers above 100, as ids do and a rating matrix does not."""
    return any(parse_number(cell) > 100 or (is_nonblank(cell) and not is_number(cell)) for cell in cells)


def _make_ambiguity_error(table: RawTable, alternative: str, alternative_option: str) -> HalfstarError:
    return HalfstarError(
        f"{table.name}, line {table.first_line}: cannot tell whether {','.join(table.sample[0])!r} is pandas's column "
        f"numbers, or {alternative}. Give {format_option('column_numbers', 'header')} to skip it, or else "
        f"{alternative_option}."
    )
