"""The rule for numbers in a time column: they become dates only in a unit that makes the dates plausible."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from halfstar.data.times import MAX_COUNTER, SECONDS_PER_DAY
from halfstar.utils.arrays import Array

ORDER = "order"  # the unit of a counter, which orders the rows and gives no dates
_SERIAL_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's day number
_TICKS_EPOCH = 62_135_596_800  # 1970-01-01 in seconds since 0001-01-01, from which .NET counts


def _convert_compact(numbers: Array) -> Array:
    """YYYYMM[DD[HH[MM[SS]]]] as epoch seconds; NaN where the digits are not a valid date."""
    field_count = np.searchsorted([1e6, 1e8, 1e10, 1e12], numbers, side="right")  # after the month
    digits = np.clip(numbers * 100.0 ** (4 - field_count), 0, 1e14).astype(np.int64)
    month, day, hour, minute, second = (digits // 100**power % 100 for power in (4, 3, 2, 1, 0))
    day = np.where(field_count == 0, 1, day)
    months = ((digits // 10**10 - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    is_valid &= (hour < 24) & (minute < 60) & (second < 60) & ((numbers % 1 == 0) | (field_count == 4))
    return np.where(
        is_valid, dates.astype(np.int64) * SECONDS_PER_DAY + 3600 * hour + 60 * minute + second + numbers % 1, np.nan
    )


CONVERTERS: dict[str, Callable[[Array], Array]] = {
    "s": lambda numbers: numbers,
    "ms": lambda numbers: numbers / 1e3,
    "us": lambda numbers: numbers / 1e6,
    "ns": lambda numbers: numbers / 1e9,
    "ticks": lambda numbers: np.round(numbers / 1e7 - _TICKS_EPOCH, 4),
    "days": lambda numbers: np.round(numbers * float(SECONDS_PER_DAY)),
    "serial": lambda numbers: np.round((numbers - float(_SERIAL_EPOCH)) * SECONDS_PER_DAY),
    "compact": _convert_compact,
    "years": lambda numbers: np.where(numbers % 1 == 0, _convert_compact(numbers * 100.0 + 1), np.nan),
    ORDER: lambda numbers: numbers,
}

# The units that one column may mix. Their plausible ranges are disjoint, so each number is converted on its own.
type Units = tuple[str, ...]
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_CANDIDATES: tuple[Units, ...] = (_EPOCH_UNITS, ("ticks",), ("days",), ("serial",), ("compact",), ("years",))

# Half-open ranges of plausible numbers. They end in 2050 where a later end would overlap another unit's present.
_YEAR_1980, _YEAR_2050, _YEAR_2101 = 315_532_800, 2_524_608_000, 4_133_980_800
_PLAUSIBLE_RANGES: tuple[tuple[str, float, float], ...] = (
    *((unit, _YEAR_1980 * 1e3**power, _YEAR_2101 * 1e3**power) for power, unit in enumerate(_EPOCH_UNITS)),
    ("ticks", (_TICKS_EPOCH + _YEAR_1980) * 1e7, (_TICKS_EPOCH + _YEAR_2101) * 1e7),
    ("days", _YEAR_1980 / SECONDS_PER_DAY, _YEAR_2050 / SECONDS_PER_DAY),
    ("serial", _YEAR_1980 / SECONDS_PER_DAY + _SERIAL_EPOCH, _YEAR_2050 / SECONDS_PER_DAY + _SERIAL_EPOCH),
    *(("compact", 1900 * 100.0**field_count, 2101 * 100.0**field_count) for field_count in range(1, 6)),
    ("years", 1980, 2050),
)
_UNSET_NUMBERS = (0, -1, 99_991_231, 99_999_999)
_MAX_TYPICAL_COUNTER = 1e6  # below this, a counter is as likely as a date
_MAX_COUNTER_NAMED_AS_DATE = 10_000
_MIN_DAY_FIRST_DIGITS = 1e6
_MIN_SHORT_YEAR_DIGITS = 2101e6  # YYMMDDHHMM from 2021 on, which as epoch seconds is after 2035
_SAMPLE_SIZE = 1000


class ColumnHint(Enum):
    """What is known about a time column apart from its numbers."""

    NONE = auto()  # named `time` or `timestamp`, or a file's column without a name
    DATE = auto()  # named as a date, such as `review_date` or `created_at`
    ARGUMENT = auto()  # an unnamed column in memory, where small numbers are always a counter
    MIXED = auto()  # other rows hold dates, so the numbers are not a counter


def find_plausible_units(numbers: Array, hint: ColumnHint) -> list[Units]:
    """Every plausible interpretation of a whole column. The column is ambiguous unless there is exactly one."""
    if _are_other_date_digits(numbers):
        return []
    if _get_sole_epoch_unit(numbers):
        return [_EPOCH_UNITS]
    set_numbers = numbers[~np.isin(numbers, _UNSET_NUMBERS)]
    if not len(set_numbers):
        return [(ORDER,) if hint is not ColumnHint.MIXED and numbers.max() <= 0 else _EPOCH_UNITS]
    magnitude = max(-float(set_numbers.min()), float(set_numbers.max()))
    plausible_fractions = {units: np.mean(~np.isnan(convert_plausible(set_numbers, units))) for units in _CANDIDATES}
    if magnitude < _MAX_TYPICAL_COUNTER and hint in (ColumnHint.NONE, ColumnHint.ARGUMENT):
        candidates = [
            units for units, fraction in plausible_fractions.items() if fraction == 1 and hint is ColumnHint.NONE
        ]
        is_serial_with_clock = candidates == [("serial",)] and (set_numbers % 1).any()
        return candidates if is_serial_with_clock else [*candidates, (ORDER,)]
    if candidates := [units for units, fraction in plausible_fractions.items() if fraction >= 0.5]:
        return candidates
    limit = {ColumnHint.DATE: _MAX_COUNTER_NAMED_AS_DATE, ColumnHint.MIXED: 0}.get(hint, MAX_COUNTER)
    return [(ORDER,)] if magnitude < limit else []


def convert_plausible(numbers: Array, units: Units) -> Array:
    """Epoch seconds, each in the one of `units` that makes it plausible; NaN where none does."""
    if (sole_unit := _get_sole_epoch_unit(numbers)) in units:
        return CONVERTERS[sole_unit](numbers)
    seconds = np.full(len(numbers), np.nan)
    for unit, low, high in _PLAUSIBLE_RANGES:
        if unit in units:
            in_range = (low <= numbers) & (numbers < high)
            seconds[in_range] = CONVERTERS[unit](numbers[in_range])
    return seconds


def convert_independently(numbers: Array) -> Array:
    """Each number on its own: as an epoch time or compact date where that is plausible, and otherwise as it is."""
    seconds = convert_plausible(numbers, _EPOCH_UNITS)
    if len(rows := np.flatnonzero(np.isnan(seconds))):
        others = numbers[rows]
        dates = convert_plausible(others, ("compact",))
        seconds[rows] = np.where(np.isnan(dates) | (others < _MAX_TYPICAL_COUNTER), others, dates)
    return seconds


def _are_other_date_digits(numbers: Array) -> bool:
    """Whether the numbers are all DDMMYYYY, MMDDYYYY or YYMMDDHHMM, which would pass for a counter or for seconds."""
    sample = numbers[:: len(numbers) // _SAMPLE_SIZE + 1].astype(np.float64)
    if sample.min() < _MIN_DAY_FIRST_DIGITS:
        return False
    if sample.min() >= _MIN_SHORT_YEAR_DIGITS and sample.max() < 1e10:
        return not np.isnan(_convert_compact(sample + 2e11)).any()
    if sample.max() >= 1e8:
        return False
    years, first, second = sample % 10_000, sample // 1e6, sample // 10_000 % 100
    if not ((years >= 1980) & (years < 2050) & (first <= 31)).all():
        return False
    readings = (_convert_compact(1e4 * years + 100 * month + day) for month, day in ((first, second), (second, first)))
    return any(not np.isnan(seconds).any() for seconds in readings) and bool(np.isnan(_convert_compact(sample)).any())


def _get_sole_epoch_unit(numbers: Array) -> str:
    """The fast path, without a copy: the epoch unit that fits every number if no other unit fits any; else ""."""
    minimum, maximum = float(numbers.min()), float(numbers.max())
    match [(unit, low, high) for unit, low, high in _PLAUSIBLE_RANGES if low <= maximum and minimum < high]:
        case [(unit, low, high)] if unit in _EPOCH_UNITS and low <= minimum and maximum < high:
            return unit
    return ""
