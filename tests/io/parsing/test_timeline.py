"""Units, date orders, sentinel dates and time-of-day columns, which are inferred from a whole column."""

import json
import subprocess
import sys
from datetime import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import halfstar as hs
from halfstar.io import reading
from halfstar.io.reading import parse_query_times

CASES = Path(__file__).parents[2] / "cases"
MARCH_1 = 1_709_251_200  # 2024
SECONDS_PER_DAY = 86_400


def make_columns(**columns):
    row_count = len(next(iter(columns.values())))
    return {"user": np.arange(row_count), "item": np.ones(row_count, int), "rating": np.full(row_count, 3)} | columns


def make_csv(**columns):
    return pd.DataFrame(make_columns(**columns)).to_csv(index=False)


def to_epoch_seconds(dates):
    return np.array(dates, "datetime64[s]").astype(np.int64).tolist()


@pytest.mark.parametrize(
    ("case", "resolution", "offset"),
    [
        ("time-beside-date", 60, 0),
        ("date-and-clock", 1, 0),
        ("compact-time", 1, 0),
        ("serial-days", 9, 0),
        ("two-digit-year", SECONDS_PER_DAY, 0),
        ("ctime-date", 1, 7 * 3600),
    ],
)
def test_case_file_times_match_reference(cli, case, resolution, offset):
    table = pd.read_csv(CASES / "date-and-clock.csv")
    path = CASES / f"{case}.csv"
    expected = np.array(to_epoch_seconds(list(table.date + "T" + table.time))) + offset
    assert np.abs(hs.read(path).times - expected).max() < resolution
    assert json.loads(cli("inspect", path, "--json").out)["dates"] == ["2024-03-01", "2024-04-22"]


def test_unset_time_case_has_missing_times(caplog):
    assert hs.read(CASES / "unset-time.csv").times is None
    assert "line 2: the time is missing" in caplog.text
    with pytest.raises(hs.HalfstarError, match="line 2: the time is missing"):
        hs.split(CASES / "unset-time.csv", "last:1")


@pytest.mark.parametrize(
    ("valid_time", "sentinel"),
    [
        *((MARCH_1, sentinel) for sentinel in (0, -1, 1, -62_135_596_800, 253_402_300_799, 2**31 - 1, "0001-01-01")),
        *(("2024-03-01", sentinel) for sentinel in (0, "9999-12-31", "1899-12-30", "1900-01-01", "1969-12-31 19:00")),
        *((20240301, sentinel) for sentinel in (0, 19000101, 19700101, 99991231)),
        (MARCH_1 * 1000, 0),
        (45352, 0),
    ],
)
def test_sentinel_date_is_missing_time(create_file, small_chunks, valid_time, sentinel):
    path = create_file(make_csv(date=[valid_time] * 30 + [sentinel]))
    assert hs.read(path).times is None
    with pytest.raises(hs.HalfstarError, match="line 32: the time is missing"):
        hs.read(path, times=True)


def test_error_names_line_after_skipped_rows(create_file):
    path = create_file(f"user,item,rating,time\n1,1,3,{MARCH_1}\n2,1,,{MARCH_1}\n3,1,3,0\n")
    with pytest.raises(hs.HalfstarError, match="line 4"):
        hs.read(path, times=True)


@pytest.mark.parametrize("value", ["2099-03-01 00:00:00", 4_076_006_400, 4_076_006_400_000, 20990301])
def test_single_future_date_is_kept(value):
    assert hs.read(make_columns(time=[value]), times=True).times.tolist() == to_epoch_seconds(["2099-03-01"])


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (19783, "days", "2024-03-01"),
        (45352, "serial", "2024-03-01"),
        (2024, "years", "2024-01-01"),
        (202403, "compact", "2024-03-01"),
        (2024030104, "compact", "2024-03-01T04"),
        (638448480000000000, "ticks", "2024-03-01"),
    ],
)
def test_ambiguous_number_requires_time_unit(cli, create_file, value, unit, expected):
    path = create_file(make_csv(timestamp=[value]))
    with pytest.raises(hs.HalfstarError, match=rf"line 2: .*time_unit={unit!r} \({expected[:10]}\)"):
        hs.read(path)
    assert hs.read(path, time_unit=unit).times.tolist() == to_epoch_seconds([expected])
    assert hs.read(path, times=False).times is None
    assert json.loads(cli("inspect", path, "--time-unit", unit, "--json").out)["dates"][0] == expected[:10]


@pytest.mark.parametrize("value", [200_000_000, 9e9, 5e13, -2e9, 1e19])
def test_implausible_number_requires_time_unit(value):
    with pytest.raises(hs.HalfstarError, match=r"not a plausible date.*time_unit="):
        hs.read(make_columns(time=[value]))


@pytest.mark.parametrize("value", [19723, 45292, 2024, 202401])
def test_column_named_as_date_is_not_counter(value):
    assert hs.read(make_columns(rated_at=[value])).times.tolist() == to_epoch_seconds(["2024-01-01"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"time_unit": "sec"}, "Unknown time_unit='sec'"), ({"year_first": True, "day_first": True}, "combined")],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(hs.HalfstarError, match=message):
        hs.read(make_columns(time=[1]), **options)


def test_ambiguous_times_cannot_order_duplicate_pair():
    with pytest.raises(hs.HalfstarError, match="time_unit="):
        hs.read(make_columns(user=[1, 1], time=[19784, 19783]), times=False)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(800_000_000, 1_890_000_000), min_size=1, max_size=8))
def test_every_unit_gives_same_times(seconds):
    dates = pd.to_datetime(seconds, unit="s")
    encodings = [np.array(seconds) * 1000**power for power in range(4)]
    encodings += [dates.strftime("%Y%m%d%H%M%S"), dates.strftime("%c"), np.array(seconds) / SECONDS_PER_DAY + 25_569]
    for values in encodings:
        assert hs.read(make_columns(date=values), times=True).times.tolist() == seconds


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(45_340, 45_360), 7], [*range(45_340, 45_360), 7]),
        ([*range(20240301, 20240321), 20240399, *[1] * 30], [*range(20240301, 20240321), 20240399, *[1] * 30]),
        ([MARCH_1] * 20 + [MARCH_1 * 1000] * 20, [MARCH_1] * 40),
        ([MARCH_1] * 20 + ["2024-03-01"] * 20, [MARCH_1] * 40),
    ],
)
def test_result_does_not_depend_on_chunks_or_files(create_file, small_chunks, values, expected):
    frame = pd.DataFrame(make_columns(time=list(map(str, values))))
    paths = [
        create_file(frame[start : start + 7].to_csv(index=False), f"{start}.csv") for start in range(0, len(frame), 7)
    ]
    for source in (frame, create_file(frame.to_csv(index=False)), paths):
        assert hs.read(source, times=True).times.tolist() == expected


def test_query_times_are_converted_independently():
    times = [0, 19783, MARCH_1 * 1000, 20240301, 9e9, "2999-01-01"]
    assert parse_query_times(times).tolist() == [0, 19783, MARCH_1, MARCH_1, 9e9, *to_epoch_seconds(["2999-01-01"])]


def test_streamed_batches_keep_first_unit(create_file, small_chunks, monkeypatch):
    monkeypatch.setattr(reading, "STREAM_ROWS", 10)
    counter = list(range(0, 30_000, 300))
    batches = list(reading.stream_pairs(create_file(make_csv(time=counter)), times=True))
    assert len(batches) > 3 and np.concatenate([batch.times for batch in batches]).tolist() == counter


@pytest.mark.parametrize("date_format", ["%y-%m-%d", "%y/%m/%d", "%d.%m.%y", "%d-%m-%y", "%m/%d/%y"])
@pytest.mark.parametrize(("start", "step"), [("2024-03-01", "1D"), ("2005-01-01", "97D")])
def test_two_digit_year_is_inferred(create_file, small_chunks, date_format, start, step):
    dates = pd.date_range(start, periods=60, freq=step)
    assert hs.read(create_file(make_csv(date=dates.strftime(date_format)))).times.tolist() == to_epoch_seconds(dates)


@pytest.mark.parametrize("dates", [["24-03-01"], [f"31-12-{year}" for year in range(13, 24)]])
def test_ambiguous_two_digit_year_requires_flag(dates):
    with pytest.raises(hs.HalfstarError, match="day_first=True or year_first=True"):
        hs.read(make_columns(date=dates))


def test_flags_select_position_of_year():
    columns = make_columns(date=["24-03-01"])
    assert hs.read(columns, year_first=True).times.tolist() == [MARCH_1]
    assert hs.read(columns, day_first=True).times.tolist() == to_epoch_seconds(["2001-03-24"])


@pytest.mark.parametrize("date", ["2024-03-01", 20240301, 45352, np.datetime64("2024-03-01", "s")])
@pytest.mark.parametrize(
    "times_of_day",
    [
        [25, 1658],
        [2500, 165800],
        ["12:25 AM", "4:58 PM"],
        [time(0, 25), time(16, 58)],
        [25 / 1440, 1018 / 1440],
        ["1899-12-31 00:25:00", "1899-12-31 16:58:00"],
    ],
)
def test_time_of_day_is_added_to_date(date, times_of_day):
    ratings = hs.read(make_columns(time=times_of_day, date=[date] * 2))
    assert ratings.times.tolist() == [MARCH_1 + 25 * 60, MARCH_1 + 1018 * 60]


def test_time_of_day_digits_are_interpreted_across_frames():
    frames = [
        pd.DataFrame(make_columns(user=[time_of_day], date=["2024-03-01"], time=[time_of_day]))
        for time_of_day in (25, 10_000)
    ]
    assert hs.read(frames).times.tolist() == [MARCH_1 + 25, MARCH_1 + 3600]


def test_time_of_day_is_detected_without_header(create_file):
    assert hs.read(create_file("1,1,3,2024-03-01,01:00\n2,1,4,2024-03-01,02:00\n")).times[1] == MARCH_1 + 7200


@pytest.mark.parametrize(
    ("date", "other_time", "expected"), [("2024-03-01", 9999, 0), ("2024-03-01 01:00", "01:00", 3600)]
)
def test_other_time_column_is_not_added(date, other_time, expected):
    assert hs.read(make_columns(date=[date], time=[other_time])).times.tolist() == [MARCH_1 + expected]


def test_blank_time_of_day_is_missing_time():
    with pytest.raises(hs.HalfstarError, match="row 2: the time of day is missing"):
        hs.read(make_columns(date=["2024-03-01"] * 2, time=["01:00", ""]), times=True)


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-JAN", "M", "W", "W-WED", "D", "2D", "h", "min", "s", "ms"])
def test_period_is_converted_to_start_time(frequency):
    periods = pd.period_range("2024-03-01", periods=3, freq=frequency)
    frame = pd.DataFrame(make_columns(time=periods))
    for source in (frame, pa.Table.from_pandas(frame)):
        assert hs.read(source).times.tolist() == to_epoch_seconds(periods.start_time)


def test_parquet_period_is_read_without_pandas(tmp_path):
    path = tmp_path / "ratings.parquet"
    pd.DataFrame(make_columns(time=pd.period_range("2024-03", periods=2, freq="M"))).to_parquet(path)
    command = [sys.executable, "-m", "halfstar", "inspect", path, "--json"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(output)["dates"] == ["2024-03-01", "2024-04-01"]
