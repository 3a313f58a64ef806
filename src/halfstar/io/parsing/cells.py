"""Parsing of numeric cells, with null markers, decimal commas and thousands separators."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import cast_to_strings, from_strings, set_nulls, to_numpy, trim_whitespace
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

# Builds the error for a cell from its row index and a description of the problem.
type CellErrorFactory = Callable[[int, str], HalfstarError]

MAX_MAGNITUDE = 1e30  # squares and sums of smaller values stay finite

_NULL_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
# Patterns for Arrow are strings in RE2 syntax; those for Python are compiled.
_NUMBER_PATTERN = r"[+\-\x{2212}]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?"
_AMBIGUOUS_SEPARATOR_TEMPLATE = r"^[+-]?[1-9][0-9]?[0-9]?[{}][0-9][0-9][0-9]$"
_NUMBER_REGEX = re.compile(_NUMBER_PATTERN.replace(r"\x{2212}", "\u2212"))
_FORMATTED_NUMBER_REGEX = re.compile(r"[+-]?[0-9][0-9.,' ]*")
_DIGIT_GROUP_REGEX = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,' ][0-9]{3}(?![0-9])")
# Each is a thousands separator and a pattern for the decimal mark.
_NUMBER_FORMATS = ((",", r"\."), (".", ","), (" ", "[.,]"), ("'", "[.,]"))


def is_nonblank(cell: str) -> bool:
    """Whether `cell` is neither empty nor a null marker such as `NA`."""
    return cell.lower() not in _NULL_MARKERS


def is_number(cell: str) -> bool:
    """Whether `cell` is a decimal number, with a point or a comma as the decimal mark."""
    return bool(_NUMBER_REGEX.fullmatch(cell))


def parse_number(cell: str) -> float:
    """The value of `cell`, or NaN if it is not a number."""
    return float(cell.replace(",", ".").replace("\u2212", "-")) if is_number(cell) else math.nan


def simplify_number(value: float) -> int | float:
    """`value` as an `int` if it is integral, so that a message shows 5 and not 5.0."""
    value = float(value)
    return int(value) if value.is_integer() and abs(value) < 1e16 else value


def are_mostly_numeric(cells: Sequence[str], default: bool = False) -> bool:
    """Whether at least half of the non-blank cells are numbers; `default` if all cells are blank."""
    is_numeric = [
        is_number(cell) or cell.lower().lstrip("+-") in ("inf", "infinity") for cell in cells if is_nonblank(cell)
    ]
    return 2 * sum(is_numeric) >= len(is_numeric) if is_numeric else default


def are_row_numbers(cells: Sequence[str]) -> bool:
    """Whether the cells are strictly increasing non-negative integers."""
    if not all(cell.isdecimal() for cell in cells):
        return False
    return all(previous < current for previous, current in pairwise(map(float, cells)))


def parse_numeric_column(
    column: pa.Array, make_cell_error: CellErrorFactory, delimiter: str | None, unrated: object = None
) -> Array:
    """Convert `column` to finite float64, with NaN for blank cells and for a non-numeric `unrated` marker.

    `delimiter` is that of the source file. A semicolon implies that commas are decimal marks.
    """
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
        values = to_numpy(column).astype(np.float64, copy=False)
        if column.type == pa.bool_():
            values[to_numpy(column.is_null())] = np.nan
    else:
        texts = cast_to_strings(column)
        try:
            texts[:100].cast(pa.float64())  # Arrow is slow to fail on a whole column
            values = to_numpy(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            values = _parse_localized_numbers(trim_whitespace(texts), make_cell_error, delimiter, unrated)
    if (is_too_large := np.abs(values) > MAX_MAGNITUDE).any():
        row = int(is_too_large.argmax())
        problem = "is infinite" if np.isinf(values[row]) else "is too large"
        raise make_cell_error(row, f"{str(column[row].as_py())[:40]!r} {problem}. Correct it or leave it blank.")
    return values


def _parse_localized_numbers(
    texts: pa.Array, make_cell_error: CellErrorFactory, delimiter: str | None, unrated: object
) -> Array:
    """The slow path, which accepts null markers, decimal commas and the Unicode minus sign."""
    null_markers = from_strings([*_NULL_MARKERS, str(unrated).lower()])
    texts = set_nulls(texts, to_numpy(pc.is_in(pc.utf8_lower(texts), value_set=null_markers)))

    def match_pattern(pattern: str) -> Array:
        return to_numpy(pc.match_substring_regex(texts, pattern))

    def reject_rows(is_invalid: Array, problem: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise make_cell_error(row, f"{texts[row].as_py()[:40]!r} {problem}")

    reject_rows(
        to_numpy(texts.is_valid()) & ~match_pattern(f"^({_NUMBER_PATTERN}|[+-]?(?i:inf|infinity))$"),
        f"is not a number. Correct it, or see {format_option('columns')} and {format_option('unrated')}.",
    )
    if (has_comma := to_numpy(pc.match_substring(texts, ","))).any():
        problem = "may have a thousands separator or a decimal mark. Save the numbers without separators."
        reject_rows(match_pattern(_AMBIGUOUS_SEPARATOR_TEMPLATE.format(".")), problem)
        if delimiter != ";" and (has_comma == match_pattern(_AMBIGUOUS_SEPARATOR_TEMPLATE.format(","))).all():
            reject_rows(has_comma, problem)
    return to_numpy(pc.replace_substring(pc.replace_substring(texts, ",", "."), "\u2212", "-").cast(pa.float64()))


def remove_thousands_separators(cells: list[str]) -> list[str]:
    """Strip the separators from a column's non-blank cells, such as 1,234.5, 1.234,5 or 1 234,5.

    `cells` is returned unchanged unless all its numbers have the same format.
    """
    if not any(map(_DIGIT_GROUP_REGEX.match, cells)):
        return cells
    numbers = list(filter(_FORMATTED_NUMBER_REGEX.fullmatch, cells))
    if 2 * len(numbers) <= len(cells):
        return cells
    for separator, decimal_mark in _NUMBER_FORMATS:
        integer_pattern = rf"[0-9]+|[1-9][0-9]{{0,2}}({re.escape(separator)}[0-9]{{3}})+"
        pattern = re.compile(rf"[+-]?({integer_pattern})({decimal_mark}[0-9]+)?")
        if all(map(pattern.fullmatch, numbers)) and _is_thousands_separator(separator, numbers):
            return [cell.replace(separator, "") if pattern.fullmatch(cell) else cell for cell in cells]
    return cells


def _is_thousands_separator(separator: str, numbers: list[str]) -> bool:
    """Whether `separator` is neither a decimal mark, as in 1.125 beside 2, nor a list delimiter, as in 101,205."""
    split_numbers = [number.lstrip("+-").split(separator) for number in numbers]
    if all(len(group) == 3 for groups in split_numbers for group in groups):
        return False
    if separator not in ".," or any(len(groups) > 2 or not groups[-1].isdecimal() for groups in split_numbers):
        return True
    ungrouped = [float(groups[0]) for groups in split_numbers if len(groups) == 1]
    return bool(ungrouped) and 100 <= median(ungrouped) <= max(ungrouped) < 1000
