"""Detection of values that are not ratings: sentinels, outliers, a size line, and attributes in a matrix."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from halfstar.data.arrow import stringify_value
from halfstar.data.ratings import Pairs
from halfstar.io.parsing.cells import simplify_number
from halfstar.io.parsing.column_names import normalize_column_name
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import RawTable
from halfstar.io.parsing.scales import format_scale_option
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option


class Extremum(NamedTuple):
    """The minimum or maximum rating of a batch."""

    value: float
    location: str  # such as "ratings.csv, line 7"


class _CountThreshold(NamedTuple):
    """A count that is a fraction of the sample size, with a lower bound."""

    fraction: float
    min_count: int

    def get_count(self, sample_size: int) -> int:
        return max(int(self.fraction * sample_size), self.min_count)


SURVEY_SENTINELS = (99, 999, 9999)  # conventional codes for "no answer"
# The frequency of a value is evidence only with this many ratings, or this many occurrences.
_MIN_RATING_COUNT = 30
_MIN_SENTINEL_COUNT = 5

_MAX_SAMPLE_SIZE = 1 << 14  # evenly spaced ratings from which the scale is estimated
_FENCE_DISTANCE = 3  # in widths of the scale extended to 0; the fences for 1 to 5 are -14 and 20
_OUTLIER_TRIM = _CountThreshold(0.005, 3)  # the maximum number of outliers in each tail
_TYPO_TRIM = _CountThreshold(0.001, 0)  # smaller errors, such as 11 for 1, that must not widen the scale
_MIN_IN_TOP_THIRD = _CountThreshold(0.1, 10)
_MIN_IN_LOWER_HALF = _CountThreshold(0.01, 3)

_ATTRIBUTE_NAME_REGEX = re.compile(r"age|gender|sex|occupation|income|price|zip(code)?|(birth|release)?year|timestamp")
_MAX_COMMON_RATING = 10


def check_sentinel_values(name: str, ratings: Array) -> None:
    """Raise if the minimum or maximum of `ratings` probably encodes "not rated".

    The candidates are a survey code far outside the scale, many zeros just below it, and a single negative integer.
    """
    if not len(ratings):
        return
    low, high = float(ratings.min()), float(ratings.max())
    for candidate in (high, low):
        is_survey_code = abs(candidate) in SURVEY_SENTINELS
        if not is_survey_code and not (candidate == low <= 0 and candidate.is_integer()):
            continue
        is_candidate = ratings == candidate
        candidate_count = np.count_nonzero(is_candidate)
        is_frequent = candidate_count >= len(ratings) / 10 and (
            len(ratings) >= _MIN_RATING_COUNT or candidate_count >= _MIN_SENTINEL_COUNT
        )
        if candidate_count == len(ratings) or (candidate == 0 and not is_frequent):
            continue
        min_other = ratings.min(where=~is_candidate, initial=high)
        max_other = ratings.max(where=~is_candidate, initial=low)
        if candidate == 0:  # much more frequent than the next value, or more than one step below it
            second_lowest = ratings.min(where=ratings > min_other, initial=max_other)
            is_dominant = candidate_count > 3 * np.count_nonzero(ratings == min_other) and second_lowest < max_other
            is_sentinel = is_dominant or min_other > 1.5 * (second_lowest - min_other) > 0
        elif is_survey_code:
            is_sentinel = 4 * max(abs(min_other), abs(max_other)) < abs(candidate)
        else:  # a scale that extends below 0 has several negative values, or is as short as -1 to 3
            has_enough_rows = len(ratings) >= (_MIN_SENTINEL_COUNT if candidate == -1 else _MIN_RATING_COUNT)
            is_sentinel = has_enough_rows and ((min_other > 0 and max_other >= 3) or (min_other == 0 and max_other > 3))
        if is_sentinel:
            percentage = (
                f"{candidate_count / len(ratings):.0%}" if 100 * candidate_count >= len(ratings) else "under 1%"
            )
            raise HalfstarError(
                f"{name}: {percentage} of the values ({candidate_count:,}) are {candidate:g}, and the rest run from "
                f"{min_other:g} to {max_other:g}. If {candidate:g} means not rated, add "
                f"{_format_unrated_option(candidate)}; if it is a rating, add {format_option('unrated', 'none')}."
            )


def find_extrema(ratings: Array, format_location: Callable[[int], str]) -> tuple[Extremum, ...]:
    """The minimum and maximum of `ratings` with their source locations; empty if there are no ratings."""
    rows = (int(ratings.argmin()), int(ratings.argmax())) if len(ratings) else ()
    return tuple(Extremum(float(ratings[row]), format_location(row)) for row in rows)


def check_outliers(ratings: Array, extrema: Sequence[Extremum], options: ReadOptions) -> None:
    """Raise for an isolated value far outside the scale, such as 55 typed for 5, unless `options` allow it.

    Counts and prices also have large values, but in a long tail, whereas ratings are dense up to the top of their
    scale. So only a bounded distribution has outliers. `extrema` must include the minimum and maximum of `ratings`.
    """
    if options.is_scale_known or (scale := _estimate_scale(ratings)) is None:
        return
    lower_fence, upper_fence = _compute_fences(*scale)
    for value, location in extrema:
        if lower_fence <= value <= upper_fence or (options.unrated == "none" and abs(value) in SURVEY_SENTINELS):
            continue
        outlier_count = np.count_nonzero(ratings < lower_fence) + np.count_nonzero(ratings > upper_fence)
        count_note = f" It is one of {outlier_count:,} such values." if outlier_count > 1 else ""
        raise HalfstarError(
            f"{location}: the rating {stringify_value(value)} is far off the rest, which run from {scale[0]:g} to "
            f"{scale[1]:g}.{count_note} Correct it; if it means not rated, add {_format_unrated_option(value)}; if it "
            f"is real, add {format_scale_option(min(extrema).value, max(extrema).value)}."
        )


def _estimate_scale(ratings: Array) -> tuple[float, float] | None:
    """The bounds of all but a few ratings; None if the distribution has a long tail or the sample is too small."""
    sample = np.sort(ratings[:: len(ratings) // _MAX_SAMPLE_SIZE + 1]).astype(np.float64)
    if len(sample) < _MIN_IN_TOP_THIRD.min_count:
        return None
    lower_fence, upper_fence = _compute_fences(*_get_trimmed_range(sample, _OUTLIER_TRIM))
    inliers = sample[(sample >= lower_fence) & (sample <= upper_fence)]
    low, high = _get_trimmed_range(inliers, _TYPO_TRIM)
    is_bounded = (
        low < high
        and np.count_nonzero(inliers >= (low + 2 * high) / 3) >= _MIN_IN_TOP_THIRD.get_count(len(inliers))
        and np.count_nonzero(inliers <= (low + high) / 2) >= _MIN_IN_LOWER_HALF.get_count(len(inliers))
    )
    return (low, high) if is_bounded else None


def _get_trimmed_range(sorted_ratings: Array, trim: _CountThreshold) -> tuple[float, float]:
    """The minimum and maximum after `trim` is removed from each tail."""
    trim_count = trim.get_count(len(sorted_ratings))
    return float(sorted_ratings[trim_count]), float(sorted_ratings[-1 - trim_count])


def _compute_fences(low: float, high: float) -> tuple[float, float]:
    """The interval outside which a value is an outlier for the scale from `low` to `high`."""
    width = max(high, 0) - min(low, 0)
    return low - _FENCE_DISTANCE * width, high + _FENCE_DISTANCE * width


def check_size_line(table: RawTable, pairs: Pairs, ratings: Array) -> None:
    """Raise if the first row holds the user, item and rating counts, as in a Matrix Market file without its banner."""
    if ratings[0] != len(ratings) - 1 or ratings[0] <= ratings[1:].max(initial=0):
        return
    for vocabulary in (pairs.user_ids, pairs.item_ids):
        first_id = vocabulary.strings[0].as_py()
        if not first_id.isdecimal() or float(first_id) < len(vocabulary) - 1:
            return
    raise HalfstarError(
        f"{table.name}, line {table.first_line}: this looks like the numbers of users, items and ratings. Remove it, "
        f"or skip it with {_format_unrated_option(ratings[0])}; if it is a rating, give {format_option('scale')}."
    )


def check_attribute_lines(name: str, axis: str, entity: str, labels: Sequence[str], values: Array) -> None:
    """Reject a mostly filled line that is named like an attribute, or lies wholly above the other lines' scale.

    `values` has one row for each of `labels`, with NaN for a blank. `axis` ("row" or "column") is the direction of
    the lines in the source, and `entity` ("user" or "item") is what such an attribute would describe.
    """
    value_counts = np.count_nonzero(~np.isnan(values), axis=1)
    indices = np.flatnonzero(value_counts).tolist()
    if len(indices) < 2:
        return
    values = values[indices]
    value_counts = value_counts[indices]
    medians = np.nanmedian(values, axis=1)
    # Attributes could be up to half of the lines, so the scale comes from the half with the lowest values.
    max_rating = np.nanmax(values[medians <= np.median(medians)])
    is_off_scale = (np.nanmin(values, axis=1) > max_rating) & (medians > max(2 * max_rating, _MAX_COMMON_RATING))
    has_attribute_name = np.array(
        [bool(_ATTRIBUTE_NAME_REGEX.fullmatch(normalize_column_name(labels[index]))) for index in indices]
    )
    is_attribute = (is_off_scale | has_attribute_name) & (value_counts > values.shape[1] / 2)
    if is_attribute.any():
        index = is_attribute.argmax()
        raise HalfstarError(
            f"{name}: the {axis} {labels[indices[index]][:40]!r}, with values from {np.nanmin(values[index]):g} to "
            f"{np.nanmax(values[index]):g}, looks like an attribute of each {entity} and not like ratings. Move it to "
            f"a table for {format_option(f'{entity}_features')}; if it holds ratings, add "
            f"{format_scale_option(np.nanmin(values), np.nanmax(values))}."
        )


def _format_unrated_option(value: float) -> str:
    return format_option("unrated", simplify_number(value))
