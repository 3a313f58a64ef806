"""Parsing of dates and times of day that are written as text."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import to_numpy
from halfstar.utils.arrays import Array

_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
# The key is the field that comes first, as in `ReadOptions.date_order`.
_FORMATS = {
    "day": (*_UNAMBIGUOUS_FORMATS, "%d %m %Y", "%d %m %y"),
    "month": (*_UNAMBIGUOUS_FORMATS, "%m %d %Y", "%m %d %y"),
    "year": (*_UNAMBIGUOUS_FORMATS, "%y %m %d"),
}
DATE_ORDERS = tuple(_FORMATS)

_DATE_AND_CLOCK = r"(?s)^(?P<date>.*?)(?:(?:[ T,]+| at )(?P<clock>\d?\d:\d\d.*))?$"
# Layouts that are rewritten as a date followed by a time of day: C's ctime, and ISO 8601 without separators.
_REWRITES = (
    (r"^(\D+\d\d?) (\d?\d:\d\d.*) (\d{4})$", r"\1 \3 \2"),
    (r"^(\d{4})(\d\d)(\d\d)[T _-](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
)
_WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", re.IGNORECASE)
# Hours ahead of UTC. CST, BST and IST are left out, as each names several zones.
_ZONES = {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "cet": 1, "cest": 2, "jst": 9}
_CLOCK = re.compile(
    r"(\d?\d):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?\s?([ap]m)?\s?(?:z|utc|gmt)?"
    r"(?:([+-])(\d\d):?(\d\d)?(?: [a-z]+| \(.*\))?)?"
    rf"({'|'.join(_ZONES)})?"
)


def is_date(text: str) -> bool:
    """Whether `text` is a date in any of `DATE_ORDERS`, perhaps with a time of day."""
    date, _ = split_date(text)
    return any(not np.isnan(_parse_date(date, order)) for order in DATE_ORDERS)


def split_date(text: str) -> tuple[str, str]:
    """The date and the time of day in `text`; the latter may be empty."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    match = re.match(_DATE_AND_CLOCK, text)
    return (match["date"], match["clock"] or "") if match else (text, "")


def parse_dates(texts: pa.Array) -> dict[str, Array]:
    """Epoch seconds under each of `DATE_ORDERS`; NaN where a text is not a date in that order."""
    for pattern, replacement in _REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    dates, clocks = (field.dictionary_encode() for field in pc.extract_regex(texts, _DATE_AND_CLOCK).flatten())
    clock_seconds = np.array([parse_clock(text) for text in clocks.dictionary.to_pylist()])[to_numpy(clocks.indices)]
    distinct_dates = dates.dictionary.to_pylist()
    indices = to_numpy(dates.indices)
    return {
        order: np.array([_parse_date(text, order) for text in distinct_dates])[indices] + clock_seconds
        for order in DATE_ORDERS
    }


@lru_cache(1 << 16)
def _parse_date(text: str, order: str) -> float:
    fields = re.sub(r"[-/.,\s]+", " ", _WEEKDAY_OR_ORDINAL.sub("", text)).strip()
    for date_format in _FORMATS[order]:
        with suppress(ValueError):
            return (datetime.strptime(fields, date_format) - datetime(1970, 1, 1)).total_seconds()
    return np.nan


def parse_clock(text: str) -> float:
    """Seconds after midnight UTC for a time of day such as `3:05 PM`; 0 if `text` is empty, NaN if it is invalid."""
    match = _CLOCK.fullmatch(text.lower() or "0:00")
    if match is None or int(match[1]) > 24:
        return np.nan
    hour, minute, zone_hours, zone_minutes = (int(match[group] or 0) for group in (1, 2, 6, 7))
    second = float((match[3] or "0").replace(",", "."))
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "pm")
    zone_offset = (60 * zone_hours + zone_minutes) * (-1 if match[5] == "-" else 1)
    zone_offset += 60 * _ZONES.get(match[8], 0)
    return 3600 * hour + 60 * (minute - zone_offset) + second
