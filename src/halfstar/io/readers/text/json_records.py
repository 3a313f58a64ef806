"""Readers of JSON Lines and of a JSON array of objects or rows."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from halfstar.data.arrow import combine_chunks, from_strings, stringify_value
from halfstar.io.parsing.limits import FIELD_TOO_LONG_MESSAGE, MAX_FIELD_LENGTH, check_field_lengths
from halfstar.io.parsing.raw_table import (
    SAMPLE_ROW_COUNT,
    BatchLoaders,
    ColumnBatch,
    RawTable,
    check_column_count,
    make_line_numbers,
)
from halfstar.io.readers.frames import build_table_from_columns
from halfstar.io.readers.text.chunking import TextChunk, find_long_lines
from halfstar.utils.errors import HalfstarError, format_option

_NUL_AND_BOM_BYTES = b"\0\xef\xbb\xbf\xfe\xff"


def is_json_array(prefix: bytes) -> bool:
    """Whether `prefix` starts a JSON array of objects or rows, in UTF-8, UTF-16 or UTF-32."""
    ascii_prefix = prefix[:4096].translate(None, _NUL_AND_BOM_BYTES)
    return bool(re.match(rb'\s*\[\s*(\{\s*"|\[\s*["\d-]|\]\s*$)', ascii_prefix))


def read_json_array(name: str, content: bytes, encoding: str | None) -> RawTable:
    """Parse the entire array in memory, because Arrow streams only JSON Lines."""
    try:
        entries = json.loads(content.decode(encoding) if encoding else content)
    except UnicodeError:
        raise HalfstarError(
            f"{name} is not text in {encoding or 'UTF-8'}. Name its encoding with {format_option('encoding')}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise HalfstarError(f"{name} is not valid JSON ({error}). Correct it or export it again.") from None
    for row_number, entry in enumerate(entries, 1):
        if type(entry) is not type(entries[0]) or (isinstance(entry, list) and len(entry) != len(entries[0])):
            raise HalfstarError(f"{name}, row {row_number}: this entry is unlike the first. Correct or remove it.")
    if entries and isinstance(entries[0], list):
        header = None
        column_values = [list(values) for values in zip(*entries, strict=True)]
    else:
        header = list(dict.fromkeys(key for entry in entries[:SAMPLE_ROW_COUNT] for key in entry))
        check_column_count(name, len(header))
        column_values = [[entry.get(key) for entry in entries] for key in header]
    columns = [from_strings(map(stringify_value, values)) for values in column_values]
    for column in columns:
        check_field_lengths(column, lambda row_index, problem: HalfstarError(f"{name}, row {row_index + 1}: {problem}"))
    return replace(build_table_from_columns(name, header, columns), is_typed=False)


def read_json_lines(name: str, first_chunk: TextChunk, remaining_chunks: Iterator[TextChunk]) -> RawTable:
    """Read one object from each line. The columns are the keys of the first `SAMPLE_ROW_COUNT` records."""
    sample_records = list(
        _parse_records(name, first_chunk.decode_head(SAMPLE_ROW_COUNT), first_chunk.first_line).values()
    )
    header = list(dict.fromkeys(key for record in sample_records for key in record))

    def iter_batches(column_indices: Sequence[int]) -> BatchLoaders:
        keys = {index: header[index] for index in column_indices}
        dtypes = {key: _infer_dtype([record.get(key) for record in sample_records]) for key in keys.values()}
        for chunk in chain([first_chunk], remaining_chunks):
            yield partial(_parse_chunk, name, chunk, keys, dtypes)

    sample = [[stringify_value(record.get(key)).strip() for key in header] for record in sample_records]
    return RawTable(name=name, header=header, sample=sample, iter_batches=iter_batches)


def _infer_dtype(values: list[Any]) -> pa.DataType:
    value_types = set(map(type, values))
    if float in value_types:
        return pa.float64()
    return pa.int64() if int in value_types else pa.string()


def _parse_chunk(name: str, chunk: TextChunk, keys: dict[int, str], dtypes: dict[str, pa.DataType]) -> ColumnBatch:
    """Parse with Arrow if every line is a record that matches `dtypes`; otherwise line by line, into strings."""
    _check_field_lengths(name, chunk)
    if chunk.text.count(b"}\n{") == chunk.line_count - 1 and chunk.text.startswith(b"{"):
        with suppress(pa.ArrowInvalid, UnicodeError):
            table = arrow_json.read_json(
                pa.BufferReader(chunk.text),
                arrow_json.ReadOptions(use_threads=False, block_size=len(chunk.text) + 1),
                arrow_json.ParseOptions(explicit_schema=pa.schema(dtypes), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            if len(table) == chunk.line_count:
                columns = {index: combine_chunks(table[key]) for index, key in keys.items()}
                return ColumnBatch(f"{name}, line", make_line_numbers(chunk.first_line, chunk.line_count), columns)
    records = _parse_records(name, chunk.decode_lines(), chunk.first_line)
    columns = {
        index: from_strings(stringify_value(record.get(key)) for record in records.values())
        for index, key in keys.items()
    }
    return ColumnBatch(f"{name}, line", np.array(list(records), np.int64), columns)


def _check_field_lengths(name: str, chunk: TextChunk) -> None:
    for line_offset, line in find_long_lines(chunk.text, MAX_FIELD_LENGTH):
        for line_number, record in _parse_records(name, [line.decode()], chunk.first_line + line_offset).items():
            if any(len(stringify_value(field)) > MAX_FIELD_LENGTH for field in chain(record, record.values())):
                raise HalfstarError(f"{name}, line {line_number}: {FIELD_TOO_LONG_MESSAGE}")


def _parse_records(name: str, lines: list[str], first_line: int) -> dict[int, dict[str, Any]]:
    """Return the object on each nonblank line, keyed by line number."""
    records = {}
    for line_number, line in enumerate(lines, first_line):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise HalfstarError(
                f"{name}, line {line_number}: {line.strip()[:40]!r} is not one whole JSON object. Save JSON "
                'Lines, with a rating such as {"user": 1, "item": 2, "rating": 4} on each line.'
            )
        records[line_number] = record
    return records
