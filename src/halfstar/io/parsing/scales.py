"""Parsing of the `scale` option, and validation of ratings against it."""

import math
import re
from collections.abc import Sequence

import numpy as np

from halfstar.io.parsing.cells import MAX_MAGNITUDE, CellErrorFactory, simplify_number
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

_MIN_RELATIVE_RANGE = 1e-5  # about 100 units in the last place of a float32


def format_scale_option(low: float, high: float) -> str:
    """The `scale` option with these bounds, for a message."""
    return format_option("scale", (simplify_number(low), simplify_number(high)))


def parse_scale_bounds(scale: str | Sequence[float]) -> tuple[float, float]:
    """The minimum and maximum rating, from two numbers or a string such as "1,5"."""
    try:
        low, high = map(float, re.split(r",|:|\.\.|to|(?<=\d)-", scale) if isinstance(scale, str) else scale)
    except TypeError, ValueError, OverflowError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise HalfstarError(
            f"{format_option('scale')} takes the lowest and the highest rating, such as 1,5, not {scale!r}."
        )
    magnitude = max(-low, high)
    if magnitude > MAX_MAGNITUDE:
        raise HalfstarError(
            f"{format_scale_option(low, high)} is too wide to compute with. The magnitude of each bound must be at "
            f"most {MAX_MAGNITUDE:g}."
        )
    if high - low < max(_MIN_RELATIVE_RANGE * magnitude, 1 / MAX_MAGNITUDE):
        raise HalfstarError(
            f"{format_scale_option(low, high)} is too narrow for models to distinguish its ratings. Shift or "
            "multiply the ratings first."
        )
    return low, high


def check_within_scale(ratings: Array, scale: tuple[float, float] | None, make_cell_error: CellErrorFactory) -> None:
    """Raise for the first rating outside `scale`, if there is a scale. NaN is accepted."""
    if scale is None:
        return
    low, high = scale
    invalid_rows = np.flatnonzero((ratings < low) | (ratings > high))
    if invalid_rows.size:
        row = int(invalid_rows[0])
        raise make_cell_error(
            row,
            f"the rating {ratings[row]:g} is outside the scale {low:g} to {high:g}. Correct it or "
            f"{format_option('scale')}, or if it means no rating, give it as {format_option('unrated')}.",
        )


def check_scale_resolution(name: str, ratings: Array, scale: tuple[float, float]) -> None:
    """Raise if the ratings of the source `name` vary, but over a negligible fraction of `scale`."""
    low, high = scale
    min_rating = float(ratings.min(initial=high))
    max_rating = float(ratings.max(initial=low))
    if 0 < max_rating - min_rating < _MIN_RELATIVE_RANGE * (high - low):
        raise HalfstarError(
            f"{format_scale_option(low, high)} is too wide for models to distinguish the ratings of {name}, which "
            f"run from {min_rating:g} to {max_rating:g}. Give the lowest and the highest possible rating."
        )
