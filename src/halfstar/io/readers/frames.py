"""Readers of in-memory data: data frames, arrays, sparse matrices, dicts of columns and lists of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import stringify_value, to_arrow
from halfstar.io.parsing.column_names import ROLES
from halfstar.io.parsing.headers import has_user_and_item_names
from halfstar.io.parsing.raw_table import SAMPLE_ROW_COUNT, BatchLoaders, ColumnBatch, RawTable, Row, make_line_numbers
from halfstar.io.readers.columnar import (
    apply_pandas_metadata,
    format_sample_rows,
    get_column_order,
    get_rows_per_batch,
    translate_arrow_errors,
)
from halfstar.utils.errors import HalfstarError

_TABLE_NAME = "the table"
_MAX_TRUSTED_ROWS = 20  # up to this many records are exempt from plausibility checks
_PADDED_SPARSE_FORMATS = ("bsr", "dia")  # they store zeros to fill blocks or diagonals


def read_in_memory_table(source: Any, row_entity: str | None) -> RawTable:
    """Read any supported in-memory object. The rows of a sparse matrix are users unless `row_entity` is "items"."""
    table = _read_by_type(source, row_entity)
    if len(table.sample) > _MAX_TRUSTED_ROWS:
        return table
    if table.header:
        are_records = has_user_and_item_names(table.header)
    else:
        are_tuples = isinstance(source, list) and isinstance(source[0], tuple)
        are_records = table.column_count <= len(ROLES) and (are_tuples or len(table.sample) == 1)
    return replace(table, is_inline_records=are_records)


def build_table_from_columns(
    name: str, header: Row | None, columns: Sequence[Any], first_row_number: int = 1
) -> RawTable:
    """Wrap one-dimensional `columns` of equal length. Messages number the rows from `first_row_number`."""
    if not all(map(_is_one_dimensional, columns)) or len(set(map(len, columns))) > 1:
        raise HalfstarError(f"The columns of {name} must be flat lists or arrays of one length.")
    row_count = len(columns[0]) if columns else 0
    if row_count > SAMPLE_ROW_COUNT:  # a complete column is converted only when it is requested
        sample_columns = [to_arrow(getattr(column, "iloc", column)[:SAMPLE_ROW_COUNT]) for column in columns]
    else:
        columns = sample_columns = list(map(to_arrow, columns))

    def iter_batches(column_indices: Sequence[int]) -> BatchLoaders:
        arrays = {index: to_arrow(columns[index]) for index in column_indices}
        batch_size = get_rows_per_batch(len(column_indices))
        for start in range(0, row_count, batch_size):
            batch_columns = {index: array[start : start + batch_size] for index, array in arrays.items()}
            row_numbers = make_line_numbers(first_row_number + start, min(batch_size, row_count - start))
            yield partial(ColumnBatch, f"{name}, row", row_numbers, batch_columns)

    sample = format_sample_rows(sample_columns)
    return RawTable(
        name=name, header=header, sample=sample, iter_batches=iter_batches, first_line=first_row_number, is_typed=True
    )


def _read_by_type(source: Any, row_entity: str | None) -> RawTable:
    """Dispatch by duck typing, so that SciPy, pandas and Polars are never imported."""
    if hasattr(source, "tocoo") and source.ndim == 2:
        return _read_sparse_matrix(source, row_entity)
    if hasattr(source, "iloc"):
        frame = source.to_frame() if source.ndim == 1 else source
        labels = [label[-1] if isinstance(label, tuple) else label for label in frame.columns.tolist()]
        return _flag_integer_header(_read_pandas_frame(frame, list(map(stringify_value, labels))), labels)
    if isinstance(source, list) and all(isinstance(row, Mapping) for row in source):
        keys = dict.fromkeys(key for row in source for key in row)
        source = {key: [row.get(key) for row in source] for key in keys}
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {key: source[key] for key in source.dtype.names}
    if isinstance(source, Mapping):
        table = build_table_from_columns(_TABLE_NAME, [stringify_value(key) for key in source], list(source.values()))
        return _flag_integer_header(table, list(source))
    if isinstance(source, np.ndarray) and source.ndim == 2:
        array = source if np.ma.isMaskedArray(source) else np.asarray(source)
        return build_table_from_columns("the array", None, list(array.T))
    if isinstance(source, list) and all(isinstance(row, tuple | list) and len(row) == len(source[0]) for row in source):
        field_names = getattr(source[0], "_fields", None)
        columns = [list(column) for column in zip(*source, strict=True)]
        return build_table_from_columns(_TABLE_NAME, field_names and list(field_names), columns)
    if type(source).__name__ == "LazyFrame":
        raise HalfstarError("A LazyFrame holds no rows yet. Give what its collect() returns.")
    if hasattr(source, "get_columns"):  # Polars, whose Arrow stream exports Python objects as raw pointers
        return build_table_from_columns(_TABLE_NAME, source.columns, source.get_columns())
    if hasattr(source, "__arrow_c_stream__"):
        return _read_arrow_stream(source)
    raise HalfstarError(
        f"Cannot read ratings from a {type(source).__name__}. Give a path, a data frame, a sparse "
        "matrix, rows of one length, or columns as in {'user': users, 'item': items, 'rating': ratings}."
    )


def _read_sparse_matrix(matrix: Any, row_entity: str | None) -> RawTable:
    coo_matrix = matrix.tocoo()
    if getattr(matrix, "format", None) in _PADDED_SPARSE_FORMATS:
        coo_matrix = coo_matrix.copy()
        coo_matrix.eliminate_zeros()
    header = ["item", "user", "rating"] if row_entity == "items" else ["user", "item", "rating"]
    table = build_table_from_columns("the matrix", header, [coo_matrix.row, coo_matrix.col, coo_matrix.data])
    return replace(table, has_fixed_schema=True, notes=[f"{header[0]}s as rows"])


def _read_pandas_frame(frame: Any, header: Row) -> RawTable:
    """Named index levels become leading columns. A default index is kept as row labels."""
    columns = [column.values if column.dtype.kind in "iuf" else column.array for _, column in frame.items()]
    level_names = [level for level in frame.index.names if level is not None and stringify_value(level) not in header]
    if level_names:
        index_columns = [frame.index.get_level_values(level) for level in level_names]
        return build_table_from_columns(
            _TABLE_NAME, [*map(stringify_value, level_names), *header], index_columns + columns
        )
    if header == [str(index) for index in range(len(header))] and frame.index.dtype.kind == "i":
        return replace(build_table_from_columns(_TABLE_NAME, None, columns), row_labels=frame.index)
    if type(frame.index).__name__ == "RangeIndex":
        return replace(build_table_from_columns(_TABLE_NAME, header, columns), row_labels=frame.index)
    if frame.index.nlevels > 1:
        return build_table_from_columns(_TABLE_NAME, header, columns)
    return build_table_from_columns(_TABLE_NAME, ["", *header], [frame.index, *columns])


def _read_arrow_stream(source: Any) -> RawTable:
    with translate_arrow_errors(_TABLE_NAME, "Give a table, not one column."):
        arrow_table = pa.RecordBatchReader.from_stream(source).read_all()
    column_order = get_column_order(arrow_table.schema)
    header = [arrow_table.column_names[index] for index in column_order]
    table = build_table_from_columns(_TABLE_NAME, header, [arrow_table.column(index) for index in column_order])
    return apply_pandas_metadata(table, arrow_table.schema, len(arrow_table))


def _flag_integer_header(table: RawTable, labels: list[Any]) -> RawTable:
    """Record whether the column `labels` are integers. The first is ignored, as it may label a matrix's row ids."""
    has_integer_labels = all(isinstance(label, Real) and label % 1 == 0 for label in labels[1:] or labels)
    return replace(table, has_integer_header=True) if has_integer_labels else table


def _is_one_dimensional(column: Any) -> bool:
    return (
        hasattr(column, "__len__") and getattr(column, "ndim", 1) == 1 and not isinstance(column, str | Mapping | set)
    )
