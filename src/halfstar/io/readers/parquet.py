"""Reader of Parquet files, in batches that stay within the decompression limit.

The footer records the sizes of encoded pages. Run-length and dictionary encoding expand far beyond those in memory,
so the decoded size is bounded before any batch is decoded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from halfstar.io.parsing.limits import MAX_FIELD_LENGTH, DecompressionLimit
from halfstar.io.parsing.raw_table import SAMPLE_ROW_COUNT, RawTable
from halfstar.io.readers.columnar import (
    build_table_from_batches,
    format_sample_rows,
    get_header,
    get_rows_per_batch,
    measure_decoded_bytes,
    measure_longest_string,
    translate_arrow_errors,
)

_CORRUPT_FILE_HINT = "Save or download the Parquet file again."
# Bytes per decoded value, by physical type. For BYTE_ARRAY this is the offset only, without the content.
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
# Caps a batch at a quarter of the decompression limit, as decoding briefly doubles its size.
_MIN_BATCHES_PER_LIMIT = 4
# A column chunk with more bytes per value has many distinct strings, which Arrow would have to hash.
_MAX_DICTIONARY_BYTES_PER_VALUE = 12
_PEEK_BUFFER_BYTES = 1 << 16  # for reading only the start of a column chunk


def read_parquet(
    name: str, stream: IO[bytes], decompression_limit: DecompressionLimit, advance_progress: Callable[[float], None]
) -> RawTable:
    """Read the schema and a sample. `advance_progress` receives each later batch's fraction of the rows."""
    with translate_arrow_errors(name, _CORRUPT_FILE_HINT):
        file = parquet.ParquetFile(stream, pre_buffer=False)
        reader = _BoundedParquetReader(name, stream, file, decompression_limit)
        schema = file.schema_arrow
        header = get_header(schema)
        batches = reader.iter_batches(header, range(file.num_row_groups), SAMPLE_ROW_COUNT)
        rows = chain.from_iterable(format_sample_rows([batch[column] for column in header]) for batch in batches)
        sample = list(islice(rows, SAMPLE_ROW_COUNT))
        load_record_batches = partial(reader.read_columns, advance_progress)
        return build_table_from_batches(name, schema, file.metadata.num_rows, sample, load_record_batches)


@dataclass(frozen=True)
class _BoundedParquetReader:
    """A column is stored as one or more leaves, and a leaf as one column chunk in each row group."""

    name: str
    stream: IO[bytes]
    file: parquet.ParquetFile
    decompression_limit: DecompressionLimit

    def read_columns(
        self, advance_progress: Callable[[float], None], column_names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Yield all rows of `column_names`."""
        with translate_arrow_errors(self.name, _CORRUPT_FILE_HINT):
            row_count = self.file.metadata.num_rows
            min_row_bytes = sum(map(self._get_value_bytes, self._find_leaves(column_names)))
            self.decompression_limit.check_bytes(self.name, row_count * min_row_bytes)
            row_groups = range(self.file.num_row_groups)
            for batch in self.iter_batches(column_names, row_groups, get_rows_per_batch(len(column_names))):
                yield batch
                advance_progress(len(batch) / row_count)

    def iter_batches(
        self, column_names: list[str], row_groups: Sequence[int], max_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield validated batches of `max_rows` rows, or of fewer if that many could exceed the limit."""
        leaves = self._find_leaves(column_names)
        for row_group in row_groups:
            for batch in self._decode_row_group(row_group, column_names, leaves, max_rows):
                batch.validate(full=True)
                self.decompression_limit.consume_bytes(self.name, sum(map(measure_decoded_bytes, batch.columns)))
                yield batch

    def _decode_row_group(
        self, row_group: int, column_names: list[str], leaves: list[int], max_rows: int
    ) -> Iterator[pa.RecordBatch]:
        row_group_metadata = self.file.metadata.row_group(row_group)
        chunks = {leaf: row_group_metadata.column(leaf) for leaf in leaves}
        dictionary_leaves = [leaf for leaf, chunk in chunks.items() if self._should_keep_dictionary(leaf, chunk)]
        batch_size = min(max_rows, self._compute_max_batch_size(row_group, chunks, dictionary_leaves))
        file = parquet.ParquetFile(
            self.stream, metadata=self.file.metadata, read_dictionary=dictionary_leaves, pre_buffer=False
        )
        yield from file.iter_batches(batch_size, [row_group], column_names, use_threads=False)

    def _should_keep_dictionary(self, leaf: int, chunk: parquet.ColumnChunkMetaData) -> bool:
        """Whether `chunk` has low-cardinality strings, which are fastest to read encoded and measure afterwards."""
        column = self.file.schema.column(leaf)
        is_flat_string = column.converted_type == "UTF8" and len(self.file.reader.column_paths[leaf]) == 1
        is_low_cardinality = (
            _has_dictionary(chunk)
            and chunk.total_uncompressed_size < _MAX_DICTIONARY_BYTES_PER_VALUE * chunk.num_values
        )
        return is_flat_string and is_low_cardinality and not any("DELTA" in encoding for encoding in chunk.encodings)

    def _find_leaves(self, column_names: list[str]) -> list[int]:
        requested_names = set(column_names)
        return [leaf for leaf, path in enumerate(self.file.reader.column_paths) if path[0] in requested_names]

    def _get_value_bytes(self, leaf: int) -> int:
        column = self.file.schema.column(leaf)
        return int(_VALUE_BYTES.get(column.physical_type, column.length))

    def _compute_max_batch_size(
        self, row_group: int, chunks: dict[int, parquet.ColumnChunkMetaData], dictionary_leaves: list[int]
    ) -> int:
        """Return the number of rows of `row_group` that can be decoded at once in the worst case."""
        self.decompression_limit.check_bytes(self.name, sum(chunk.total_uncompressed_size for chunk in chunks.values()))
        row_bytes = 0
        list_bytes = 0
        for leaf, chunk in chunks.items():
            value_bytes = self._get_value_bytes(leaf)
            if self.file.schema.column(leaf).max_repetition_level:  # one row's list could contain every value
                self.decompression_limit.check_bytes(self.name, list_bytes + chunk.num_values * value_bytes)
                list_bytes += chunk.num_values * (value_bytes + self._bound_repeated_bytes(row_group, leaf, chunk))
            elif leaf in dictionary_leaves:
                row_bytes += value_bytes
            else:
                row_bytes += value_bytes + self._bound_repeated_bytes(row_group, leaf, chunk)
        self.decompression_limit.check_bytes(self.name, list_bytes + row_bytes)
        return max((self.decompression_limit.max_size - list_bytes) // _MIN_BATCHES_PER_LIMIT // max(row_bytes, 1), 1)

    def _bound_repeated_bytes(self, row_group: int, leaf: int, chunk: parquet.ColumnChunkMetaData) -> int:
        """Return the byte length of the longest string that `chunk` could store once and repeat in every row."""
        column = self.file.schema.column(leaf)
        if chunk.physical_type != "BYTE_ARRAY" or column.converted_type == "DECIMAL":
            return 0
        # Prefix-compressed strings cannot be measured without decoding them.
        prefix_bytes = (
            min(chunk.total_uncompressed_size, MAX_FIELD_LENGTH) if "DELTA_BYTE_ARRAY" in chunk.encodings else 0
        )
        if not _has_dictionary(chunk):
            return int(prefix_bytes)
        file = parquet.ParquetFile(
            self.stream,
            metadata=self.file.metadata,
            read_dictionary=[leaf],
            buffer_size=_PEEK_BUFFER_BYTES,
            pre_buffer=False,
        )
        # Arrow loads the complete dictionary with the first value, which in a list column may follow empty rows.
        is_list = column.max_repetition_level > 0
        for batch in file.reader.iter_batches(
            SAMPLE_ROW_COUNT if is_list else 1, [row_group], [leaf], use_threads=False
        ):
            values = _get_leaf_values(batch.column(0))
            if not pa.types.is_dictionary(values.type):  # such as JSON, which Arrow always decodes
                return int(chunk.total_uncompressed_size)
            if len(values.dictionary) or not is_list:
                return int(max(prefix_bytes, measure_longest_string(values.dictionary)))
        return int(prefix_bytes)


def _has_dictionary(chunk: parquet.ColumnChunkMetaData) -> bool:
    return bool({"PLAIN_DICTIONARY", "RLE_DICTIONARY"} & set(chunk.encodings))


def _get_leaf_values(column: pa.Array) -> pa.Array:
    """Unwrap nested lists and single-field structs."""
    while column.type.num_fields:
        column = column.field(0) if pa.types.is_struct(column.type) else column.values
    return column
