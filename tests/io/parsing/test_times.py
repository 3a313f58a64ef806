import pytest

from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

JANUARY_31 = 1_706_659_200  # 2024, in epoch seconds


def make_csv(*dates):
    return "user,item,rating,date\n" + "".join(f'{index},1,3,"{date}"\n' for index, date in enumerate(dates))


@pytest.mark.parametrize(
    ("value", "offset_hours"),
    [
        *(
            (text, 0)
            for text in (
                JANUARY_31,
                JANUARY_31 * 1000,
                JANUARY_31 * 10**9,
                f"{JANUARY_31}.5",
                20240131,
                45322,
                "2024-01-31",
            )
        ),
        *((text, 0) for text in ("2024/1/31", "31.01.2024", "1/31/24", "31 Jan 2024", "January 31, 2024")),
        ("2024-01-31 15:00:00.250", 15),
        ("2024-01-31T15:00:00+02:00", 13),
        ("1/31/2024 3:00 PM", 15),
        ("2024-01-31 15:00:00 UTC", 15),
        *((text, 0) for text in (19753, 20240131000000, 202401310000, "Wednesday, January 31st, 2024")),
        ("Wed Jan 31 15:00:00 2024", 15),
        ("Wed Jan 31 08:00:00 -0700 2024", 15),
        ("Wed, 31 Jan 2024 15:00:00 GMT", 15),
        ("Wed Jan 31 2024 16:00:00 GMT+0100 (Central European Standard Time)", 15),
        ("2024-01-31 15:00:00 +0000 UTC", 15),
        ("20240131T150000Z", 15),
    ],
)
def test_times_are_converted_to_epoch_seconds(create_file, value, offset_hours):
    assert read(create_file(make_csv(value))).times.tolist() == [JANUARY_31 + 3600 * offset_hours]


def test_ambiguous_date_order_requires_day_first(create_file):
    path = create_file(make_csv("01/02/2024"))
    with pytest.raises(HalfstarError, match=r"line 2: .*day_first=True or day_first=False"):
        read(path)
    assert read(path, day_first=True).times.tolist() == [JANUARY_31 + 86_400]
    assert read(path, day_first=False).times.tolist() == [JANUARY_31 - 29 * 86_400]
    assert read(path, times=False).times is None


@pytest.mark.parametrize(("last_date", "offset_days"), [("31/01/2024", 1), ("01/31/2024", -29)])
def test_unambiguous_date_in_last_chunk_determines_order(create_file, small_chunks, last_date, offset_days):
    assert read(create_file(make_csv(*["01/02/2024"] * 30, last_date))).times.tolist() == [
        JANUARY_31 + offset_days * 86_400
    ] * 30 + [JANUARY_31]


@pytest.mark.parametrize("invalid_time", ["soon", "", "2024-02-30", "01/30/2024"])
def test_invalid_time_is_reported_with_line_number(create_file, invalid_time):
    path = create_file(make_csv("31/01/2024", invalid_time))
    with pytest.raises(HalfstarError, match="line 3"):
        read(path, times=True)
    assert read(path).times is None
    assert read(path, times=True, columns="user,item,rating").times is None


@pytest.mark.parametrize(
    "template", ["1706659200.{}", "1706659200{}00000", "2024-01-31 00:00:00.{}", "31/01/2024 0:00:00.{}"]
)
def test_fractional_seconds_order_duplicate_pair(create_file, get_rows, template):
    path = create_file(f"user,item,rating,time\na,x,5,{template.format(9)}\na,x,1,{template.format(1)}\n")
    assert get_rows(read(path)) == [("a", "x", 5, JANUARY_31)]


def test_duplicate_pair_requires_valid_times(create_file):
    with pytest.raises(HalfstarError, match="line 3: the time is missing"):
        read(create_file(make_csv("2024-01-31", "") + "0,1,5,2020-01-01\n"), times=False)


@pytest.mark.parametrize("times", [[31032024, 1042024], [3312024, 4012024], [2403010458, 2404291730]])
def test_unsupported_digit_layouts_are_rejected(times):
    with pytest.raises(HalfstarError, match="not a plausible date"):
        read({"user": [1, 2], "item": [1, 2], "rating": [1, 5], "timestamp": times})


def test_timezone_abbreviations_are_parsed():
    times = ["Fri Mar 01 04:58:07 PST 2024", "Fri Mar 01 13:58:07 CET 2024"]
    assert read({"user": [1, 2], "item": [1, 2], "rating": [1, 5], "time": times}).times.tolist() == [1709297887] * 2
