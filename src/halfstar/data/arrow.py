"""Conversions between Arrow columns and NumPy or Python values, through the columns' buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas if it is installed, which takes longer than a small job.
"""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

_WHITESPACE = " \t\n\r\x00\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
# Polars exports these to Arrow as pointers, or as a type that Arrow lacks.
_POLARS_ONLY_DTYPES = ("Object", "Int128", "UInt128")

_PERIOD_EXTENSION_NAME = "pandas.period"
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_PER_UNIT = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# Frequencies that are NumPy units. The capital letters other than D are those that pandas wrote before version 2.2.
_NUMPY_UNITS = {unit: unit for unit in ("D", "h", "s", "ms", "us", "ns")}
_NUMPY_UNITS |= {"min": "m", "H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one contiguous array, without copying if it has a single chunk."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def to_numpy(column: pa.Array | pa.ChunkedArray, fill_value: float = np.nan) -> Array:
    """Convert a numeric or boolean column, with `fill_value` for nulls. The result may be a read-only view."""
    array = combine_chunks(column)
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), 0).view(bool)
    type_code = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    dtype = np.dtype(f"{type_code}{array.type.byte_width}")
    values = np.frombuffer(array.buffers()[1] or b"", dtype)[array.offset : array.offset + len(array)]
    return np.where(to_numpy(array.is_null()), fill_value, values) if array.null_count else values


def from_numpy(values: Array, is_valid: Array | None = None) -> pa.Array:
    """Convert a numeric or boolean array, with nulls where `is_valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    validity_bitmap = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity_bitmap, pa.py_buffer(data)])


def from_strings(strings: Iterable[str]) -> pa.Array:
    """Build a `pa.string()` column."""
    encoded = [string.encode(errors="replace") for string in strings]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(encoded) + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def to_arrow(column: Any) -> pa.Array:
    """Convert a list, array or series to an Arrow column. Values of mixed types become strings."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _materialize_views(combine_chunks(column))
    if type(column) is np.ndarray and column.dtype.kind in "iuf" and column.dtype.isnative:
        return from_numpy(column if column.itemsize <= 8 else column.astype(np.float64))
    if type(column) is np.ndarray and column.dtype.kind == "S":  # Arrow would truncate each value at its first NUL
        column = column.tolist()
    elif hasattr(column, "to_arrow") and str(getattr(column, "dtype", None)) in _POLARS_ONLY_DTYPES:
        column = column.to_list()
    if isinstance(column, list) and len(column) < 1000 and all(isinstance(value, str) for value in column):
        return from_strings(column)
    try:
        return to_arrow(column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column, from_pandas=True))
    except pa.ArrowException, OverflowError, TypeError, ValueError:
        return from_strings(map(stringify_value, column))


def _materialize_views(column: pa.Array) -> pa.Array:
    """Cast the string and binary views that Polars exports, as Arrow's `filter` and `take` do not support them."""
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _materialize_views(column.dictionary), safe=False)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(column.type) else column


def cast_to_strings(column: pa.Array) -> pa.Array:
    """Convert a column of any type to `pa.string()`."""
    if pa.types.is_string(column.type):
        return column
    if not pa.types.is_floating(column.type) and not isinstance(column.type, pa.UuidType):
        try:
            return column.cast(pa.string())
        except pa.ArrowException:  # lists, structs, or bytes that are not UTF-8
            pass
    return from_strings(map(stringify_value, column.to_pylist()))


def to_string_list(column: pa.Array) -> list[str]:
    """Convert a short column to a list of `str`, with "" for nulls."""
    dtype = column.type
    is_primitive = pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_string(dtype)
    return list(map(stringify_value, (column if is_primitive else cast_to_strings(column)).to_pylist()))


def stringify_value(value: Any) -> str:
    """Convert a value to `str`: "" if it is missing, "42" for 42.0, and "a|b" for a list."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, bytes):
        return _format_bytes(value)
    if isinstance(value, list):
        return "|".join(map(stringify_value, value))
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def _format_bytes(value: bytes) -> str:
    """Decode `value`, or return its Python literal if trimming or normalizing the string could merge two values."""
    text = value.decode(errors="surrogateescape")
    is_normalized = text.isprintable() and text == unicodedata.normalize("NFC", text.strip())
    return text if is_normalized and not text.startswith(("b'", 'b"')) else repr(bytes(value))


def trim_whitespace(strings: pa.Array) -> pa.Array:
    """Strip leading and trailing whitespace. Empty results become null."""
    if pc.all(pc.ascii_is_alnum(strings)).as_py():
        return strings
    strings = pc.utf8_trim(strings, _WHITESPACE)
    return set_nulls(strings, np.diff(get_string_offsets(strings)) == 0)


def set_nulls(column: pa.Array, mask: Array) -> pa.Array:
    """Return `column` with nulls where `mask` is true."""
    return pc.if_else(from_numpy(mask), pa.nulls(1, column.type)[0], column) if mask.any() else column


def get_string_bytes(strings: pa.Array) -> bytes:
    """Return the data buffer of a string column, for fast substring tests. A slice shares its parent's buffer."""
    return bytes(strings.buffers()[2] or b"")


def get_string_offsets(strings: pa.Array) -> Array:
    """Return the `len(strings) + 1` byte offsets of a `pa.string()` column into its data buffer."""
    return np.frombuffer(strings.buffers()[1], np.int32, strings.offset + len(strings) + 1)[strings.offset :]


def decode_periods(column: pa.Array, metadata: Mapping[bytes, bytes] | None = None) -> pa.Array:
    """Convert a column of pandas Periods to their start timestamps. Any other column is returned unchanged.

    Arrow stores Periods as ordinals with a frequency. Until pandas registers its extension type, a stored column is
    plain int64, and only its field's `metadata` identifies it.
    """
    stored_extension_name = (metadata or {}).get(b"ARROW:extension:name")
    if getattr(column.type, "extension_name", None) == _PERIOD_EXTENSION_NAME:
        parameters = column.type.__arrow_ext_serialize__()
        column = column.storage
    elif metadata and stored_extension_name == _PERIOD_EXTENSION_NAME.encode() and column.type == pa.int64():
        parameters = metadata.get(b"ARROW:extension:metadata", b"")
    else:
        return column
    try:
        start_times = _compute_period_starts(to_numpy(column, 0), json.loads(parameters)["freq"])
    except KeyError, TypeError, ValueError:
        raise HalfstarError(
            f"A column of pandas Periods has an unknown frequency: {parameters[:60]!r}. Convert it with to_timestamp()."
        ) from None
    microseconds = start_times.astype("datetime64[us]").astype(np.int64)
    return from_numpy(microseconds, to_numpy(column.is_valid())).view(pa.timestamp("us"))


def _compute_period_starts(ordinals: Array, frequency: str) -> Array:
    """`frequency` is such as `M`, `2h` or `Q-MAR`, whose suffix is the last month of a year or last day of a week."""
    unit, _, anchor = re.sub(r"^\d+", "", frequency).partition("-")
    if unit in _MONTHS_PER_UNIT:
        return np.asarray(ordinals * _MONTHS_PER_UNIT[unit] + _MONTHS.index(anchor or "DEC") - 11, "datetime64[M]")
    if unit == "W":
        return np.asarray(7 * ordinals - 10 + _WEEKDAYS.index(anchor or "SUN"), "datetime64[D]")
    if unit == "B":
        return np.asarray(np.busday_offset(np.datetime64("1970-01-01"), ordinals))
    return ordinals.astype(f"datetime64[{_NUMPY_UNITS[unit]}]")
