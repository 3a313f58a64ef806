"""Joins the batches of a time column. Decisions are made on the whole column, so batch boundaries do not matter."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from halfstar.data.times import SECONDS_PER_DAY, format_iso_date
from halfstar.io.parsing.dates import DATE_ORDERS
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.time_units import (
    CONVERTERS,
    ORDER,
    ColumnHint,
    Units,
    convert_independently,
    convert_plausible,
    find_plausible_units,
)
from halfstar.io.parsing.times import Times, check_valid_times
from halfstar.utils.arrays import Array, ArrayBuilder, downcast_if_lossless
from halfstar.utils.errors import HalfstarError, format_option, logger

# Dates outside 1905 to 2199 are sentinels, such as 0001-01-01, 1899-12-30, 1904-01-01 and 9999-12-31.
_MIN_SECONDS, _MAX_SECONDS = -2_051_222_400, 7_258_118_400
_MAX_INT32 = 2**31 - 1  # a sentinel too
_MAX_MAGNITUDE = 3e11  # models bin the times, so their range must be bounded
_DATE_ORDER_OPTIONS = {"day": ("day_first", True), "month": ("day_first", False), "year": ("year_first", True)}


class AmbiguousTimeError(HalfstarError):
    """The times have no plausible interpretation or several, and an option must select one."""


class ResolvedTimes(NamedTuple):
    """The time fields of `Pairs`."""

    times: Array | None = None
    time_fractions: Array | None = None
    dated: bool | None = None


class Timeline:
    """Collects batches with `add`. `resolve` converts them, and its decisions also apply to the batches added later."""

    def __init__(self, date_order: str | None = None, unit: str | None = None) -> None:
        self._orders = [date_order] if date_order else list(DATE_ORDERS)
        self._explicit_unit = unit
        self._units: Units = (unit,) if unit else ()
        self._clear()

    def __len__(self) -> int:
        return len(self._values)

    def add(self, times: Times) -> None:
        """Append a batch. One date such as 31/01/2024 determines the order of fields for all batches."""
        results = {order: times.values[order] for order in self._orders}
        valid = {order: values for order, values in results.items() if not isinstance(values, HalfstarError)}
        if not valid and isinstance(error := results[self._orders[0]], HalfstarError):
            raise error
        self._orders = list(valid)
        first, *others = valid.values()
        if not all(other is first or np.array_equal(other, first) for other in others):
            self._alternatives[len(self)] = valid
        self._starts.append(len(self))
        self._batches.append(replace(times, values={}))
        self._values.append(first)

    def resolve(self) -> ResolvedTimes:
        """Convert and remove the rows that were added.

        Raises `AmbiguousTimeError` if an option is needed, and `HalfstarError` if a time is missing or invalid.
        """
        if not len(self):
            return ResolvedTimes()
        try:
            seconds = self._convert_numbers(self._apply_date_order(self._values.to_array()))
            if dated := not self._is_counter(seconds):
                self._check_unset(seconds)
                seconds = self._add_clocks(seconds)
            else:
                check_valid_times(np.abs(seconds) < _MAX_MAGNITUDE, self._make_cell_error)
            return ResolvedTimes(*_split_fractions(seconds, dated), dated)
        finally:
            self._clear()

    def resolve_query(self) -> Array:
        """Whole seconds for `predict(times=)`, which may ask about any moment, so that no time is a sentinel."""
        seconds = self._apply_date_order(self._values.to_array()).astype(np.float64)
        if len(rows := self._find_number_rows()):
            seconds[rows] = convert_independently(seconds[rows])
        check_valid_times(np.abs(seconds) < _MAX_MAGNITUDE, self._make_cell_error)
        return _split_fractions(seconds, dated=False)[0]

    def _clear(self) -> None:
        self._values = ArrayBuilder(np.int32)
        self._starts: list[int] = []
        self._batches: list[Times] = []
        self._alternatives: dict[int, dict[str, Array]] = {}  # by first row, for batches that depend on the order

    def _make_cell_error(self, row: int, problem: str) -> HalfstarError:
        index = bisect_right(self._starts, row) - 1
        return self._batches[index].make_cell_error(row - self._starts[index], problem)

    def _apply_date_order(self, values: Array) -> Array:
        if not self._alternatives:
            return values
        batches = self._alternatives.items()
        rows = np.concatenate([start + np.arange(len(batch[self._orders[0]])) for start, batch in batches])
        dates = {order: np.concatenate([batch[order] for _, batch in batches]) for order in self._orders}
        if "year" in dates and (differs := _find_differences(list(dates.values()))).any():
            plausible = {order for order, seconds in dates.items() if not _has_day_as_year(seconds[differs])}
            if plausible == {"year"}:
                self._orders = ["year"]
            elif plausible and "year" not in plausible:
                self._orders.remove("year")
        candidates = [dates[order] for order in self._orders]
        if (differs := _find_differences(candidates)).any():
            index = int(differs.argmax())
            examples = " or ".join(dict.fromkeys(format_iso_date(seconds[index]) for seconds in candidates))
            options = " or ".join(format_option(*_DATE_ORDER_OPTIONS[order]) for order in self._orders)
            error = self._make_cell_error(int(rows[index]), f"the date may be {examples}. Say which with {options}.")
            raise AmbiguousTimeError(*error.args)
        values = values.astype(np.promote_types(values.dtype, candidates[0].dtype), copy=False)
        values[rows] = candidates[0]
        return values

    def _convert_numbers(self, values: Array) -> Array:
        if all(np.all(batch.is_number) for batch in self._batches):
            hints = {batch.hint for batch in self._batches}
            return self._convert_to_seconds(
                values, range(len(values)), hints.pop() if len(hints) == 1 else ColumnHint.NONE
            )
        if not len(rows := self._find_number_rows()):
            return values
        seconds = values.astype(np.float64)
        seconds[rows] = self._convert_to_seconds(values[rows], rows, ColumnHint.MIXED)
        return seconds

    def _find_number_rows(self) -> Array:
        row_counts = np.diff([*self._starts, len(self)])
        rows = [
            start + np.flatnonzero(np.broadcast_to(batch.is_number, row_count))
            for start, row_count, batch in zip(self._starts, row_counts, self._batches, strict=True)
        ]
        return np.concatenate([np.zeros(0, np.intp), *rows])

    def _convert_to_seconds(self, numbers: Array, rows: Array | range, hint: ColumnHint) -> Array:
        if not self._units:
            candidates = find_plausible_units(numbers, hint)
            if len(candidates) != 1:
                index = int(numbers.argmax())
                error = self._make_cell_error(
                    int(rows[index]), _describe_candidates(numbers[index : index + 1], candidates)
                )
                raise AmbiguousTimeError(*error.args)
            self._units = candidates[0]
        if self._explicit_unit or self._units == (ORDER,):
            return CONVERTERS[self._units[0]](numbers)
        return convert_plausible(numbers, self._units)

    def _is_counter(self, seconds: Array) -> bool:
        if self._units == (ORDER,):
            return all(np.all(batch.is_number) for batch in self._batches)
        # Timestamps within 1970-01-01 were cast from a counter, as by pandas.to_datetime([1, 2, 3]).
        return not self._explicit_unit and bool(0 <= seconds.min() < seconds.max() < SECONDS_PER_DAY)

    def _check_unset(self, seconds: Array) -> None:
        if seconds.min() > SECONDS_PER_DAY and seconds.max() < _MAX_INT32:
            return
        is_set = (seconds >= _MIN_SECONDS) & (seconds < _MAX_SECONDS) & (seconds != _MAX_INT32)
        distance = np.abs(seconds.astype(np.float64))
        # Zero, in any time zone, is a sentinel unless the times really start in 1970.
        is_zero = distance < SECONDS_PER_DAY
        if not (~is_zero & (distance < 365 * SECONDS_PER_DAY)).any() and not (self._explicit_unit and is_zero.all()):
            is_set &= ~is_zero
        check_valid_times(is_set, self._make_cell_error)

    def _add_clocks(self, seconds: Array) -> Array:
        clocks = {start: batch.clocks for start, batch in zip(self._starts, self._batches, strict=True) if batch.clocks}
        if not clocks:
            return seconds
        max_digit_count = max(int(batch.digit_counts.max()) for batch in clocks.values())
        seconds = seconds.astype(np.float64)
        for start, batch in clocks.items():
            seconds[start : start + len(batch.values)] += batch.to_seconds(max_digit_count)
        check_valid_times(~np.isnan(seconds), self._make_cell_error, "the time of day is missing or invalid")
        return seconds


class TimeReader:
    """Reads one time column of the source `name`, incrementally. `subject` names the column in a warning.

    Invalid times raise if they are `required`, and ambiguous ones unless `options.times` is False. Otherwise all
    times are discarded with a warning.
    """

    def __init__(self, name: str, subject: str, options: ReadOptions, required: bool) -> None:
        self.error: HalfstarError | None = None  # why the times are left out
        self._name = name
        self._subject = subject
        self._is_required = required
        self._is_unused = options.times is False
        self._timeline = Timeline(options.date_order, options.time_unit)
        self._is_discarded = False

    def add(self, times: Times | None) -> None:
        if times and not self.error and not self._is_discarded:
            try:
                self._timeline.add(times)
            except HalfstarError as error:
                self._handle_error(error)

    def resolve(self, row_count: int) -> ResolvedTimes:
        """The times of the `row_count` rows that were added since the last call."""
        if self._is_discarded:
            return ResolvedTimes()
        if not self.error and len(self._timeline) in (0, row_count):
            try:
                return self._timeline.resolve()
            except HalfstarError as error:
                self._handle_error(error)
        logger.warning("%s are left out. %s", self._subject, self.error or f"Only some of {self._name} have them.")
        self._is_discarded = True
        return ResolvedTimes()

    def _handle_error(self, error: HalfstarError) -> None:
        is_fatal = not self._is_unused if isinstance(error, AmbiguousTimeError) else self._is_required
        if is_fatal:
            raise error
        self.error = error


def _find_differences(columns: list[Array]) -> Array:
    """A mask of the rows in which the columns are not all equal."""
    return np.asarray(np.any([column != columns[0] for column in columns], axis=0))


def _has_day_as_year(seconds: Array) -> bool:
    """Whether dates vary far more in year than in day of month, as when the two fields are swapped.

    Dates that are all the first or last of a month may be monthly data, and do not count.
    """
    dates = np.unique(seconds // SECONDS_PER_DAY).astype(np.int64).astype("datetime64[D]")
    days, next_days = (
        (shifted - shifted.astype("datetime64[M]")).astype(np.int64)
        for shifted in (dates, dates + np.timedelta64(1, "D"))
    )
    year_count = len(np.unique(dates.astype("datetime64[Y]")))
    return year_count >= len(np.unique(days)) + 3 and not ((days == 0) | (next_days == 0)).all()


def _describe_candidates(number: Array, candidates: list[Units]) -> str:
    """The message for a column whose unit is ambiguous. `number` holds one value as an example."""
    example = f"the time {number[0]:.15g}" if abs(number[0]) < 1e15 else f"the time {number[0]:.0f}"
    if not candidates:
        return (
            f"{example} is not a plausible date in a unit that fits the column. Give the unit with "
            f"{format_option('time_unit')} ({', '.join(CONVERTERS)}), or write the times as dates such as 2024-03-01."
        )
    options = []
    for unit in (unit for units in candidates for unit in units):
        if unit == ORDER:
            options.append(f"{format_option('time_unit', unit)} (a counter without dates)")
        elif not np.isnan(seconds := convert_plausible(number, (unit,))[0]):
            options.append(f"{format_option('time_unit', unit)} ({format_iso_date(seconds)})")
    return f"{example} is ambiguous. Give its unit with {' or '.join(options) or format_option('time_unit')}."


def _split_fractions(seconds: Array, dated: bool) -> tuple[Array, Array | None]:
    """Whole seconds and their fractions, if there are any, each in the smallest lossless type."""
    if seconds.dtype.kind != "f":
        return seconds, None
    if dated and (seconds != np.floor(seconds)).any():
        seconds = np.round(seconds, 6)  # one instant gets the same bits in every unit
    whole_seconds = np.floor(seconds)
    fractions = seconds - whole_seconds
    times = downcast_if_lossless(whole_seconds.astype(np.int64), np.int32)
    return times, downcast_if_lossless(fractions, np.float32) if fractions.any() else None
