"""A column that holds the time of day for a column of dates."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import cast_to_strings, to_numpy, trim_whitespace
from halfstar.data.times import SECONDS_PER_DAY
from halfstar.io.parsing.cells import is_nonblank
from halfstar.io.parsing.dates import parse_clock
from halfstar.utils.arrays import Array

_SPREADSHEET_DAY_ZERO = re.compile(r"^1899-12-3[01] ")  # the date of a workbook cell that holds only a time


class Clocks(NamedTuple):
    """Times of day. The meaning of plain digits such as 458 depends on the longest value of the whole column."""

    values: Array  # seconds after midnight; the number itself where `digit_counts` is not 0; NaN if invalid
    digit_counts: Array

    def to_seconds(self, max_digit_count: int) -> Array:
        """Seconds after midnight, with digits read as HH, HHMM or HHMMSS; NaN where that is invalid."""
        digits = self.values * 100 ** max(3 - (max_digit_count + 1) // 2, 0)
        hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
        is_valid = (digits <= 240_000) & (minutes < 60) & (seconds < 60)
        decoded = np.where(is_valid, 3600 * hours + 60 * minutes + seconds, np.nan)
        return np.where(self.digit_counts > 0, decoded, self.values)


def parse_clocks(column: pa.Array) -> Clocks:
    """A column of times of day: `04:58:07`, `0458`, a fraction of a day, or Arrow's time type."""
    encoded = trim_whitespace(cast_to_strings(column)).dictionary_encode(null_encoding="encode")
    distinct = _parse_cells(encoded.dictionary.to_pylist())
    indices = to_numpy(encoded.indices)
    return Clocks(distinct.values[indices], distinct.digit_counts[indices])


def are_clocks(cells: Sequence[str]) -> bool:
    """Whether over 90% of the non-blank cells of a sample are times of day."""
    clocks = _parse_cells([cell for cell in cells if is_nonblank(cell)])
    seconds = clocks.to_seconds(int(clocks.digit_counts.max(initial=0)))
    return bool(np.count_nonzero(~np.isnan(seconds)) > 0.9 * len(seconds))


def _parse_cells(cells: Sequence[str | None]) -> Clocks:
    values = np.full(len(cells), np.nan)
    digit_counts = np.zeros(len(cells), np.int8)
    for index, cell in enumerate(cells):
        if not cell:
            continue
        if match := re.fullmatch(r"([0-9]{1,6})(\.0)?", cell):
            values[index] = number = int(match[1])
            # An integer column has lost its leading zeros: 25 is not an hour, so it was 0025.
            digit_counts[index] = max(len(match[1]), 6 if number > 2400 else 4 if number > 24 else 2)
        elif re.fullmatch(r"0[.,][0-9]+", cell):
            values[index] = round(float(cell.replace(",", ".")) * SECONDS_PER_DAY)
        else:
            values[index] = parse_clock(_SPREADSHEET_DAY_ZERO.sub("", cell))
    return Clocks(values, digit_counts)
