"""Serializing Arrow tables to UTF-8 buffers, as delimited text or in the Netflix Prize layout."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import combine_chunks, from_numpy, from_strings, get_string_offsets, to_numpy
from halfstar.data.times import SECONDS_PER_DAY
from halfstar.utils.errors import HalfstarError, escape_control_characters

type FormulaEscaper = Callable[[pa.Array], pa.Array]  # escapes strings that a spreadsheet would evaluate

_ROWS_PER_BUFFER = 1 << 18
_EMPTY_STRING, _NEWLINE, _QUOTE, _COLON_NEWLINE, _COMMA = from_strings(["", "\n", '"', ":\n", ","])


def serialize_delimited(
    tables: Iterable[pa.Table], delimiter: str, is_terminal: bool, formula_escaper: FormulaEscaper
) -> Iterator[pa.Buffer]:
    """Yield a header and the rows, with minimal quoting. With `is_terminal`, control characters are escaped."""
    delimiter_scalar = from_strings([delimiter])[0]
    for table_index, table in enumerate(tables):
        if table_index == 0:
            header = _format_fields(from_strings(table.column_names), delimiter, is_terminal, formula_escaper)
            yield pa.py_buffer((delimiter.join(header.to_pylist()) + "\n").encode())
        for batch in filter(len, table.to_batches(_ROWS_PER_BUFFER)):
            fields = [_format_fields(column, delimiter, is_terminal, formula_escaper) for column in batch.columns]
            yield _get_data_buffer(_join_fields(fields, delimiter_scalar))


def serialize_netflix(tables: Iterable[pa.Table]) -> Iterator[pa.Buffer]:
    """Yield `prediction` or `user,rating,date` lines, with a heading line `item:` wherever the item changes."""
    previous_item = from_strings([""])
    for batch in (batch for table in tables for batch in table.to_batches(_ROWS_PER_BUFFER) if len(batch)):
        items = _format_numeric_ids(batch["item"], "item")
        if "prediction" in batch.column_names:
            fields = [_cast_to_strings(batch["prediction"])]
        else:
            days = to_numpy(batch["time"]) // SECONDS_PER_DAY
            dates = from_numpy(days.astype(np.int32)).view(pa.date32())
            users = _format_numeric_ids(batch["user"], "user")
            fields = [users, _cast_to_strings(batch["rating"]), _cast_to_strings(dates)]
        is_new_item = pc.not_equal(items, pa.concat_arrays([previous_item, items[:-1]]))
        item_lines = pc.binary_join_element_wise(items, _COLON_NEWLINE, _EMPTY_STRING)
        headings = pc.if_else(is_new_item, item_lines, _EMPTY_STRING)
        previous_item = items[-1:]
        yield _get_data_buffer(pc.binary_join_element_wise(headings, _join_fields(fields, _COMMA), _EMPTY_STRING))


def _format_numeric_ids(ids: pa.Array, entity: str) -> pa.Array:
    strings = _cast_to_strings(ids)
    invalid_ids = strings.filter(pc.invert(pc.ascii_is_decimal(strings)))
    if len(invalid_ids):
        raise HalfstarError(
            f"The Netflix layout takes only ids of digits, not the {entity} {invalid_ids[0].as_py()!r}. Write CSV."
        )
    return strings


def _format_fields(column: pa.Array, delimiter: str, is_terminal: bool, formula_escaper: FormulaEscaper) -> pa.Array:
    """Convert `column` to escaped strings, quoting those that contain `delimiter`, a quote or a line break."""
    strings = _cast_to_strings(column)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return strings
    if pc.all(pc.ascii_is_alnum(strings)).as_py():
        return strings
    if is_terminal:
        strings = from_strings(map(escape_control_characters, strings.to_pylist()))
    strings = formula_escaper(strings)
    quoted_strings = pc.binary_join_element_wise(
        _QUOTE, pc.replace_substring(strings, '"', '""'), _QUOTE, _EMPTY_STRING
    )
    return pc.if_else(pc.match_substring_regex(strings, f'["\r\n{delimiter}]'), quoted_strings, strings)


def _cast_to_strings(column: pa.Array) -> pa.Array:
    """Convert `column` to strings, with the empty string for null and NaN."""
    if pa.types.is_floating(column.type):  # readers parse float64, so the digits must round-trip at that precision
        values = to_numpy(column).astype(np.float64, copy=False)
        column = from_numpy(values, ~np.isnan(values))
    strings = combine_chunks(column.cast(pa.string()))
    return pc.coalesce(strings, _EMPTY_STRING) if strings.null_count else strings


def _join_fields(fields: list[pa.Array], delimiter: pa.Scalar) -> pa.Array:
    """Join string columns into one newline-terminated string for each row."""
    last_field = pc.binary_join_element_wise(fields[-1], _NEWLINE, _EMPTY_STRING)
    return pc.binary_join_element_wise(*fields[:-1], last_field, delimiter)


def _get_data_buffer(strings: pa.Array) -> pa.Buffer:
    """Return the concatenation of `strings` as a zero-copy slice of their data buffer."""
    offsets = get_string_offsets(strings)
    return strings.buffers()[2][int(offsets[0]) : int(offsets[-1])]
