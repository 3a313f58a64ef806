"""Parsing and formatting of the periods and dates in splits and update policies."""

import re
from datetime import UTC, datetime

import numpy as np

from halfstar.utils.errors import HalfstarError, format_option

SECONDS_PER_DAY = 86_400
MAX_COUNTER = 100_000_000  # times below this (1973 in epoch seconds) are a counter, unless declared to be dates
# There is no "m", which could be a minute or a month.
_SECONDS_PER_UNIT = {
    "s": 1,
    "min": 60,
    "h": 3600,
    "d": SECONDS_PER_DAY,
    "w": 7 * SECONDS_PER_DAY,
    "y": 365 * SECONDS_PER_DAY,
}
_UNITS = list(_SECONDS_PER_UNIT)
PERIOD_SYNTAX_HINT = f"a period is a whole number of {', '.join(_UNITS[:-1])} or {_UNITS[-1]}"


def parse_period_seconds(text: str) -> int | None:
    """Return the length in seconds of a period such as `30d`, or None if `text` is not a period."""
    match = re.fullmatch(r"([0-9]{1,6})([a-z]+)", text)
    if not match or match[2] not in _SECONDS_PER_UNIT or int(match[1]) == 0:
        return None
    return int(match[1]) * _SECONDS_PER_UNIT[match[2]]


def check_period_unit(text: str, has_dates: bool, ratings_name: str) -> None:
    """Reject a date, or a period in a unit other than `s`, if the times of the ratings are only a counter."""
    if not has_dates and not re.search(r"[0-9]s$", text):
        raise HalfstarError(
            f"{text} needs dates, and the times of {ratings_name} are a counter that only orders the ratings. If they "
            f"count seconds or days, read them with {format_option('time_unit', 's')} or "
            f"{format_option('time_unit', 'days')}."
        )


def parse_iso_timestamp(text: str) -> float | None:
    """Return the epoch seconds of an ISO 8601 date or datetime (UTC by default), or None if `text` is neither."""
    if "-" not in text:
        return None
    try:
        parsed = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def format_iso_date(epoch_seconds: float) -> str:
    """Format a time as its UTC date, such as `2024-01-31`."""
    return str(np.datetime64(int(epoch_seconds) // SECONDS_PER_DAY, "D"))
