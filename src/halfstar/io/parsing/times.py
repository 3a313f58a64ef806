"""One batch of a time column, parsed as far as is possible without the rest of the column."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import cast_to_strings, decode_periods, from_numpy, to_numpy, trim_whitespace
from halfstar.io.parsing.cells import CellErrorFactory
from halfstar.io.parsing.clocks import Clocks
from halfstar.io.parsing.dates import DATE_ORDERS, is_date, parse_dates
from halfstar.io.parsing.time_units import ColumnHint
from halfstar.utils.arrays import Array, downcast_if_lossless
from halfstar.utils.errors import HalfstarError, format_option

_MISSING_TIME = "the time is missing or out of range"
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMERIC_TYPE_TESTS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_duration)
_NUMBER = r"^[+-]?[0-9]+([.,][0-9]*)?([eE][+-]?[0-9]{1,2})?$"


@dataclass(frozen=True)
class Times:
    """The input of `Timeline`. `values` holds the rows under each of `DATE_ORDERS`, or why that order is invalid.

    A value is in epoch seconds, except where `is_number` is true: there it is a number whose unit is not yet known.
    """

    values: dict[str, Array | HalfstarError]
    is_number: bool | Array
    make_cell_error: CellErrorFactory
    hint: ColumnHint = ColumnHint.NONE
    clocks: Clocks | None = None  # from a separate column, to be added to the dates


def is_time(cell: str) -> bool:
    """Whether a cell is a date, or a number so large that it can only be an epoch time."""
    return bool(re.fullmatch(r"\d{9,19}(\.\d*)?|\d{1,3}(\D\d{3}){2,}", cell)) or is_date(cell)


def parse_times(column: pa.Array, make_cell_error: CellErrorFactory, hint: ColumnHint) -> Times:
    """Parse a batch. A missing or invalid time is not raised here, since the times may never be needed."""
    try:
        return replace(_parse_column(column, make_cell_error), hint=hint)
    except HalfstarError as error:
        return Times(dict.fromkeys(DATE_ORDERS, error), False, make_cell_error)


def check_valid_times(is_valid: Array, make_cell_error: CellErrorFactory, problem: str = _MISSING_TIME) -> None:
    """Raise `problem` for the first row where `is_valid` is false."""
    if not is_valid.all():
        raise make_cell_error(int(is_valid.argmin()), _append_hint(problem))


def _append_hint(problem: str) -> str:
    return f"{problem}. Correct it, or leave the times out with {format_option('columns', 'USER,ITEM,RATING')}."


def _parse_column(column: pa.Array, make_cell_error: CellErrorFactory) -> Times:
    column = decode_periods(column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if not any(has_type(column.type) for has_type in _NUMERIC_TYPE_TESTS):
        column = _cast_texts(cast_to_strings(column))
    if column.null_count:
        check_valid_times(to_numpy(column.is_valid()), make_cell_error)
    if pa.types.is_string(column.type):
        return _parse_texts(column, make_cell_error)
    if pa.types.is_temporal(column.type):
        ticks_per_second = _TICKS_PER_SECOND[column.type.unit]
        values, ticks = np.divmod(to_numpy(column.view(pa.int64())), ticks_per_second)
        values = values + ticks / ticks_per_second if ticks.any() else values
    else:
        values = to_numpy(column)
    if values.dtype.kind == "f":
        check_valid_times(np.isfinite(values), make_cell_error)
    return Times(
        dict.fromkeys(DATE_ORDERS, _downcast_values(values)), not pa.types.is_timestamp(column.type), make_cell_error
    )


def _downcast_values(values: Array) -> Array:
    """The values as int32 if that is lossless, else as float64."""
    if values.dtype == np.int32:
        return values
    with np.errstate(invalid="ignore"):
        return downcast_if_lossless(values.astype(np.float64, copy=False), np.int32)


def _cast_texts(texts: pa.Array) -> pa.Array:
    """The fast path: all numbers or all ISO 8601 dates. Any other column is returned as trimmed text."""
    for data_type in (pa.int32(), pa.float64(), pa.timestamp("s"), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            texts[:100].cast(data_type)  # Arrow is slow to fail on a whole column
            return texts.cast(data_type)
    return trim_whitespace(texts)


def _parse_texts(texts: pa.Array, make_cell_error: CellErrorFactory) -> Times:
    """Each cell is a number or a date, whatever the other cells of the batch are."""
    encoded = texts.dictionary_encode()
    indices = to_numpy(encoded.indices)
    distinct_values, is_distinct_number = _parse_distinct_texts(encoded.dictionary)
    values = {order: column[indices] for order, column in distinct_values.items()}

    def make_error(is_invalid: Array, problem: str) -> HalfstarError:
        row = int(is_invalid.argmax())
        return make_cell_error(row, _append_hint(f"{texts[row].as_py()[:40]!r} {problem}"))

    is_invalid = {order: ~np.isfinite(column) for order, column in values.items()}
    if (is_always_invalid := np.logical_and.reduce(list(is_invalid.values()))).any():
        raise make_error(is_always_invalid, "is not a date or an epoch time")
    results: dict[str, Array | HalfstarError] = {
        order: make_error(is_invalid[order], f"is not a date with the {order} first")
        if is_invalid[order].any()
        else _downcast_values(column)
        for order, column in values.items()
    }
    return Times(results, is_distinct_number[indices] if is_distinct_number.any() else False, make_cell_error)


def _parse_distinct_texts(texts: pa.Array) -> tuple[dict[str, Array], Array]:
    """The values under each of `DATE_ORDERS`, NaN where invalid, and a mask of the texts that are numbers."""
    is_number = to_numpy(pc.match_substring_regex(texts, _NUMBER))
    numbers = np.full(len(texts), np.nan)
    number_texts = pc.replace_substring(texts.filter(from_numpy(is_number)), ",", ".")
    numbers[is_number] = to_numpy(number_texts.cast(pa.float64()))
    values = {order: numbers.copy() for order in DATE_ORDERS}
    if not is_number.all():
        for order, seconds in parse_dates(texts.filter(from_numpy(~is_number))).items():
            values[order][~is_number] = seconds
    return values, is_number
