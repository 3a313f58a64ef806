"""The reader of Arrow IPC (Feather) data, and the handling of typed columns that it shares with Parquet and frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import ipc

from halfstar.data.arrow import decode_periods, from_numpy, to_arrow, to_numpy, to_string_list
from halfstar.io.parsing.limits import MAX_FIELD_LENGTH, DecompressionLimit, check_field_lengths
from halfstar.io.parsing.raw_table import (
    SAMPLE_ROW_COUNT,
    BatchLoaders,
    ColumnBatch,
    RawTable,
    Row,
    insert_column,
    make_line_numbers,
)
from halfstar.utils.errors import HalfstarError

ARROW_FILE_MAGIC = b"ARROW1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"

_CELLS_PER_BATCH = 1 << 21

type RecordBatchLoader = Callable[[list[str]], Iterator[pa.RecordBatch]]  # takes column names


def read_arrow_ipc(name: str, stream: IO[bytes], magic: bytes, decompression_limit: DecompressionLimit) -> RawTable:
    """Load an Arrow file or stream into memory. `magic` is `ARROW_FILE_MAGIC` or `ARROW_STREAM_MAGIC`."""
    with translate_arrow_errors(name, "Save or download the Arrow file again."):
        is_file = magic == ARROW_FILE_MAGIC
        reader = ipc.open_file(stream) if is_file else ipc.open_stream(stream)
        record_batches = []
        for record_batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            record_batch.validate(full=True)
            decompression_limit.consume_bytes(name, sum(map(measure_decoded_bytes, record_batch.columns)))
            record_batches.append(record_batch)
        table = pa.Table.from_batches(record_batches, reader.schema)
        sample = format_sample_rows([table[column_name][:SAMPLE_ROW_COUNT] for column_name in get_header(table.schema)])

        def load_record_batches(column_names: list[str]) -> Iterator[pa.RecordBatch]:
            yield from table.select(column_names).to_batches(get_rows_per_batch(len(column_names)))

        return build_table_from_batches(name, table.schema, len(table), sample, load_record_batches)


def build_table_from_batches(
    name: str, schema: pa.Schema, row_count: int, sample: list[Row], load_record_batches: RecordBatchLoader
) -> RawTable:
    """Wrap the record batches of a file. The columns of `sample` are in the order of `get_header`."""
    header = get_header(schema)

    def iter_batches(column_indices: Sequence[int]) -> BatchLoaders:
        row_number = 1
        for record_batch in load_record_batches([header[index] for index in column_indices]):
            columns = {
                index: decode_periods(record_batch[header[index]], schema.field(header[index]).metadata)
                for index in column_indices
            }
            yield partial(
                _validate_batch, ColumnBatch(f"{name}, row", make_line_numbers(row_number, len(record_batch)), columns)
            )
            row_number += len(record_batch)

    table = RawTable(name=name, header=header, sample=sample, iter_batches=iter_batches, is_typed=True)
    return apply_pandas_metadata(table, schema, row_count)


def get_column_order(schema: pa.Schema) -> list[int]:
    """Return the field indices with the pandas index first. pandas stores it last, but row labels must lead."""
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    field_names = schema.names
    return sorted(range(len(field_names)), key=lambda index: field_names[index] not in index_columns)


def get_header(schema: pa.Schema) -> Row:
    """Return the field names in the order of `get_column_order`."""
    return [schema.field(index).name for index in get_column_order(schema)]


def apply_pandas_metadata(table: RawTable, schema: pa.Schema, row_count: int) -> RawTable:
    """Restore what pandas stores only as metadata: a `RangeIndex`, and whether the column labels are integers."""
    metadata = schema.pandas_metadata or {}
    has_integer_header = any(
        level["pandas_type"].startswith("int") for level in metadata.get("column_indexes", [])[-1:]
    )
    table = replace(table, has_integer_header=has_integer_header)
    range_index = next((index for index in metadata.get("index_columns", []) if isinstance(index, dict)), None)
    if range_index is None:
        return table
    labels = range(range_index["start"], range_index["stop"], range_index["step"])
    if len(labels) != row_count:  # the metadata is stale after slicing or concatenation
        return table
    if range_index["name"] is None or range_index["name"] in schema.names:
        return replace(table, row_labels=labels)

    def build_index_column(batch: ColumnBatch) -> pa.Array:
        return from_numpy(labels.start + labels.step * (batch.line_numbers.astype(np.int64) - 1))

    sample_labels = list(map(str, labels[: len(table.sample)]))
    return insert_column(table, 0, str(range_index["name"]), sample_labels, build_index_column)


def format_sample_rows(columns: Sequence[pa.Array]) -> list[Row]:
    """Convert short columns to rows of stripped strings."""
    string_columns = [to_string_list(to_arrow(column)) for column in columns]
    return [[cell.strip() for cell in row] for row in zip(*string_columns, strict=True)]


def get_rows_per_batch(column_count: int) -> int:
    """Return the row count of a batch of about `_CELLS_PER_BATCH` cells."""
    return max(_CELLS_PER_BATCH // column_count, 1)


def measure_longest_string(values: pa.Array) -> int:
    """Return the byte length of the longest value, or 0 if `values` is neither string nor binary."""
    return int(to_numpy(pc.binary_length(values), 0).max(initial=0)) if _is_string_or_binary(values) else 0


def measure_decoded_bytes(column: pa.Array) -> int:
    """Return the size of `column` in bytes, with dictionary-encoded strings expanded."""
    if not pa.types.is_dictionary(column.type) or not _is_string_or_binary(dictionary := to_arrow(column.dictionary)):
        return max(int(column.nbytes), len(column))
    lengths = pc.binary_length(dictionary).take(column.indices)
    return int(lengths.nbytes + to_numpy(lengths, 0).sum())


@contextmanager
def translate_arrow_errors(name: str, hint: str) -> Iterator[None]:
    """Convert the errors that Arrow raises for invalid input to a `HalfstarError` that ends with `hint`."""
    try:
        yield
    except HalfstarError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise HalfstarError(f"Cannot read {name} ({str(error).strip()[:120]}). {hint}") from None


def _validate_batch(batch: ColumnBatch) -> ColumnBatch:
    """Return `batch` with normalized column types, after checking its field lengths."""
    batch = replace(batch, columns={index: to_arrow(column) for index, column in batch.columns.items()})
    for column in batch.columns.values():
        if not pa.types.is_dictionary(column.type):
            check_field_lengths(column, batch.make_error)
        elif measure_longest_string(column.dictionary) > MAX_FIELD_LENGTH:
            check_field_lengths(column.dictionary_decode(), batch.make_error)
    return batch


def _is_string_or_binary(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
