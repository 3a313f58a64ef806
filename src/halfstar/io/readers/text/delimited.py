"""Reader of delimited text, such as CSV and TSV."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from halfstar.data.arrow import combine_chunks, from_strings, get_string_offsets, set_nulls
from halfstar.io.parsing.formulas import unescape_formulas
from halfstar.io.parsing.headers import find_table_start
from halfstar.io.parsing.limits import MAX_FIELD_LENGTH
from halfstar.io.parsing.raw_table import (
    SAMPLE_ROW_COUNT,
    BatchLoaders,
    ColumnBatch,
    EmptySourceError,
    RawTable,
    Row,
    check_column_count,
    format_cells,
    make_line_numbers,
)
from halfstar.io.readers.text.chunking import TextChunk, find_long_lines
from halfstar.io.readers.text.dialects import Dialect, DialectDetector
from halfstar.utils.errors import HalfstarError

type NumberedRow = tuple[int, Row]  # the starting line number and the cells


@dataclass(frozen=True)
class DelimitedParser:
    """Parses text chunks into batches of string columns."""

    name: str
    dialect: Dialect
    column_count: int  # fields required in every row; any further fields must be empty
    typical_field_count: int  # fields in most rows, including empty trailing ones

    def parse_chunk(self, chunk: TextChunk, column_indices: Sequence[int]) -> ColumnBatch:
        """Return the columns at `column_indices`, with nulls for empty fields."""
        chunk = chunk._replace(text=self.dialect.normalize_delimiters(chunk.text))
        return self._parse_with_arrow(chunk, column_indices) or self._parse_by_row(chunk, column_indices)

    def check_field_count(self, line_number: int, row: Row) -> None:
        """Reject a row with fewer than `column_count` fields, or with a value after them."""
        is_short = len(row) < self.column_count
        if is_short or any(row[self.column_count :]):
            hint = "Complete or remove the row" if is_short else "Quote any field that holds the separator"
            raise HalfstarError(
                f"{self.name}, line {line_number}: expected {self.column_count} fields but found {len(row)} "
                f"({format_cells(row, 6)}). {hint}."
            )

    def _parse_with_arrow(self, chunk: TextChunk, column_indices: Sequence[int]) -> ColumnBatch | None:
        """Fast path. Return None unless every line is one row of `typical_field_count` fields."""
        text = chunk.text
        delimiter = self.dialect.normalized_delimiter
        if b'"' in text and (b'\\"' in text or f'{delimiter} "'.encode() in text):
            return None
        if delimiter == " " and (b"  " in text or b"\n " in text or text.startswith(b" ")):
            text = re.sub(rb"(?m)^ +| +$| +(?= )", b"", text) if b'"' not in text else b""
        trailing_indices = range(self.column_count, self.typical_field_count)
        included_names = [str(index) for index in (*column_indices, *trailing_indices)]
        all_names = [str(index) for index in range(self.typical_field_count)]
        try:
            table = csv.read_csv(
                pa.BufferReader(text),
                csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=all_names),
                csv.ParseOptions(
                    delimiter=delimiter, quote_char=self.dialect.has_quoting and '"', ignore_empty_lines=False
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(included_names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    include_columns=included_names,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [combine_chunks(column) for column in table.columns]
        has_trailing_values = any(column.null_count < len(column) for column in columns[len(column_indices) :])
        if len(table) != chunk.line_count or has_trailing_values:
            return None
        # Arrow has no limit on the field length; `parse_rows` enforces it.
        for line_offset, line in find_long_lines(chunk.text, MAX_FIELD_LENGTH):
            list(self.dialect.parse_rows(self.name, [line.decode()], chunk.first_line + line_offset, strict=False))
        line_numbers = make_line_numbers(chunk.first_line, chunk.line_count)
        return ColumnBatch(f"{self.name}, line", line_numbers, dict(zip(column_indices, columns, strict=False)))

    def _parse_by_row(self, chunk: TextChunk, column_indices: Sequence[int]) -> ColumnBatch:
        """Slow path, which handles multi-line and blank rows and reports the line of an invalid one."""
        rows = _parse_rows_strictly(self.name, self.dialect, chunk)
        for line_number, row in rows:
            if len(row) != self.column_count:
                self.check_field_count(line_number, row)
        columns = {}
        for index in column_indices:
            strings = from_strings([row[index] for _, row in rows])
            columns[index] = set_nulls(strings, np.diff(get_string_offsets(strings)) == 0)
        line_numbers = np.array([line_number for line_number, _ in rows], np.int64)
        return ColumnBatch(f"{self.name}, line", line_numbers, columns)


def read_delimited(
    name: str, first_chunk: TextChunk, remaining_chunks: Iterator[TextChunk], dialect_detector: DialectDetector
) -> RawTable:
    """Infer the dialect, header and column count from `first_chunk`. The rows are parsed on demand."""
    lines = first_chunk.decode_head(SAMPLE_ROW_COUNT)
    dialect = dialect_detector(lines)
    check_column_count(name, lines[0].count(dialect.delimiter))
    rows = _parse_sample(name, dialect, first_chunk, lines)
    start_index, has_header = find_table_start([row for _, row in rows])
    start_line, start_row = rows[start_index]
    header = unescape_formulas(from_strings(start_row)).to_pylist() if has_header else None
    body = rows[start_index + has_header :]

    typical_field_count = Counter(len(row) for _, row in body).most_common(1)[0][0] if body else 0
    column_count = typical_field_count
    if header:
        is_fully_quoted = lines[start_line - first_chunk.first_line].count('"') == 2 * len(header)
        if len(header) == typical_field_count - 1 and is_fully_quoted and any(row[-1] for _, row in body):
            header = ["", *header]  # R writes no header cell for its row names
        # Trailing columns with neither a name nor values come from trailing delimiters.
        aligned_rows = [header, *(row for _, row in body if len(row) == len(header))]
        column_count = max(index + 1 for row in aligned_rows for index, cell in enumerate(row) if cell)
    parser = DelimitedParser(name, dialect, column_count, max(typical_field_count, column_count))
    if body and not any(len(row) >= column_count for _, row in body):
        parser.check_field_count(*body[0])
    first_body_line = body[0][0] if body else 1

    def iter_batches(column_indices: Sequence[int]) -> BatchLoaders:
        for chunk in chain([first_chunk.slice_from(first_body_line)], remaining_chunks):
            yield partial(parser.parse_chunk, chunk, column_indices)

    return RawTable(
        name=name,
        header=header and header[:column_count],
        sample=[(row + [""] * column_count)[:column_count] for _, row in body],
        iter_batches=iter_batches,
        first_line=first_body_line,
        delimiter=dialect.delimiter,
        notes=[f"from line {start_line} on"] if start_index else [],
    )


def _parse_sample(name: str, dialect: Dialect, first_chunk: TextChunk, lines: list[str]) -> list[NumberedRow]:
    """Parse the leading `lines` of `first_chunk` leniently, as they may end inside a row, and drop a `sep=` line."""
    normalized_text = dialect.normalize_delimiters("\n".join([*lines, ""]).encode())
    normalized_lines = first_chunk._replace(text=normalized_text).decode_lines()
    rows = list(dialect.parse_rows(name, normalized_lines, first_chunk.first_line, strict=False))
    _check_quotes_closed(name, dialect, first_chunk, rows)
    rows = [(line_number, row) for line_number, row in rows if line_number > 1 or not row[0].lower().startswith("sep=")]
    if not rows:
        raise EmptySourceError(f"{name} is empty. Check how it was exported.")
    return rows


def _check_quotes_closed(name: str, dialect: Dialect, first_chunk: TextChunk, sample: list[NumberedRow]) -> None:
    """Parse the sample's first multi-line row strictly, as an unclosed quote may have absorbed the rows below it."""
    multiline_start = next((line_number for line_number, row in sample if "\n" in "".join(row)), None)
    if multiline_start is not None:
        remainder = first_chunk.slice_from(multiline_start)
        remainder = remainder._replace(text=dialect.normalize_delimiters(remainder.text))
        _parse_rows_strictly(name, dialect, remainder, max_rows=1)


def _parse_rows_strictly(
    name: str, dialect: Dialect, chunk: TextChunk, max_rows: int | None = None
) -> list[NumberedRow]:
    """Parse a normalized chunk. On failure, toggle backslash escaping, which the sample may not have revealed."""
    lines = chunk.decode_lines()
    try:
        return list(islice(dialect.parse_rows(name, lines, chunk.first_line), max_rows))
    except HalfstarError:
        if b'\\"' not in chunk.text:
            raise
        toggled_dialect = replace(dialect, escape_character=None if dialect.escape_character else "\\")
        return list(islice(toggled_dialect.parse_rows(name, lines, chunk.first_line), max_rows))
