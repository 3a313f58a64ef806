"""Fractional seconds and counter timestamps in splits, replays and output."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import halfstar as hs
from halfstar.data.duplicates import concatenate_ratings, include_previous_versions

CASES = Path(__file__).parents[1] / "cases"
START_SECONDS = 1_709_251_200


def make_frame():
    """600 ratings with distinct times from 0 to 599, of which 100 revise an earlier one."""
    frame = pd.DataFrame(hs.simulate(500, 30, 40).columns())
    frame = pd.concat([frame, frame[:100].assign(rating=6 - frame.rating)], ignore_index=True)
    return frame.assign(time=np.random.default_rng(0).permutation(600))


def make_equivalent_frames():
    """The same order of ratings, once in whole seconds and once within one second."""
    frame = make_frame()
    return frame.assign(time=START_SECONDS + frame.time), frame.assign(time=START_SECONDS * 1000 + frame.time)


def get_rows(ratings):
    return list(zip(ratings.users.tolist(), ratings.items.tolist(), ratings.values.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_subsecond_case_holds_out_latest_item(cli, tmp_path, seed):
    cli("split", CASES / "subsecond.csv", "--split", "last:1", "--seed", seed, "-o", tmp_path)
    assert pd.read_csv(tmp_path / "test-0.csv").item.tolist() == [3] * 6
    assert (tmp_path / "test-0.csv").read_text().splitlines()[1] == "1,3,3,1709251205.9"


def test_exact_times_stay_aligned_with_rows():
    ratings = hs.read(
        [("a", "x", 1, START_SECONDS + 0.5), ("a", "x", 2, START_SECONDS + 0.25), ("b", "x", 3, START_SECONDS)]
    )
    integer_time_ratings = hs.read([("a", "x", 1, START_SECONDS), ("b", "x", 3, START_SECONDS)])
    assert ratings.times.tolist() == [START_SECONDS, START_SECONDS] and ratings.times.dtype == np.int32
    assert (
        ratings.to_pairs().exact_times.tolist()
        == ratings.columns()["time"].tolist()
        == [START_SECONDS + 0.5, START_SECONDS]
    )
    assert ratings.take([1]).exact_times.dtype == np.int32
    assert include_previous_versions(ratings).exact_times.tolist() == [
        START_SECONDS + 0.25,
        START_SECONDS + 0.5,
        START_SECONDS,
    ]
    assert concatenate_ratings(integer_time_ratings, ratings).exact_times.tolist() == [
        START_SECONDS,
        START_SECONDS,
        START_SECONDS + 0.5,
        START_SECONDS,
    ]
    assert replace(ratings, previous_versions=None).fingerprint != integer_time_ratings.fingerprint
    assert (
        integer_time_ratings.time_fractions is None and integer_time_ratings.exact_times is integer_time_ratings.times
    )
    assert replace(ratings, times=None).exact_times is None


@pytest.mark.parametrize("split", ["time:0.3", "last:2"])
def test_split_respects_fractions(split):
    (expected,), (actual,) = (hs.split(frame, split) for frame in make_equivalent_frames())
    assert list(map(get_rows, actual)) == list(map(get_rows, expected))


@pytest.mark.parametrize(("split", "expected"), [("time:1s", [1.5, 2.25]), ("time:2024-03-01T00:00:01.6", [2.25])])
def test_cutoff_respects_fractions(split, expected):
    ((_, test),) = hs.split(
        [(user, 1, 3, START_SECONDS + offset) for user, offset in enumerate([0, 1.1, 1.5, 2.25])], split
    )
    assert (test.exact_times - START_SECONDS).tolist() == expected


def test_validation_split_respects_fractions():
    errors = [hs.Bias().fit(frame, intervals=True).expected_error for frame in make_equivalent_frames()]
    assert errors[1]["measured_on"] == "time" and errors[1]["rmse"] == errors[0]["rmse"]


def test_replay_respects_fractions():
    class LastRating:
        def fit(self, ratings):
            self.value = 3.0
            return self

        def update(self, ratings):
            self.value = float(ratings.values[-1])

        def predict(self, users, items):
            return np.full(len(users), self.value)

    expected, actual = (
        hs.evaluate(frame, {"last": LastRating()}, "time:0.2", update="instant").table.predictions["last"]
        for frame in make_equivalent_frames()
    )
    assert len(set(expected)) > 1 and actual.tolist() == expected.tolist()


@pytest.mark.parametrize("value", [0, 10, 2024, 20_000, 45_352.5])
def test_small_number_in_tuple_is_counter(value):
    ratings = hs.read([("a", "x", 3, value)], times=True)
    assert ratings.exact_times.tolist() == [value] and not ratings.has_dates


def test_counter_cast_to_timestamps_remains_counter():
    frame = make_frame()[:500]
    ratings = hs.read(frame.assign(time=pd.to_datetime(frame.time)))
    assert not ratings.has_dates and np.array_equal(np.argsort(ratings.exact_times), np.argsort(frame.time))


def test_counter_is_never_shown_as_date(cli, tmp_path):
    frame = make_frame()
    path = tmp_path / "ratings.csv"
    frame.to_csv(path, index=False)
    assert json.loads(cli("inspect", path, "--json").out)["dates"] is None
    assert json.loads(cli("inspect", path, "--json", "--time-unit", "s").out)["dates"] == ["1970-01-01"] * 2
    assert hs.Bias().fit(frame, intervals=True).expected_error["dates"] is None
    assert "1970-" not in json.dumps(hs.evaluate(frame, "bias", "time:0.2").to_dict())


@pytest.mark.parametrize("options", [{"split": "time:30d"}, {"split": "time:1971-03-01"}, {"update": "1d"}])
def test_date_options_on_counter_require_time_unit(options):
    options = {"split": "time:0.2"} | options
    with pytest.raises(hs.HalfstarError, match=r"needs dates.*time_unit='days'"):
        hs.evaluate(make_frame(), "bias", **options)
    assert hs.evaluate(make_frame(), "bias", time_unit="days", **options).table.truth.times.min() > 400 * 86_400


def test_fit_on_pairs_keeps_time_unit():
    frame = make_frame()[:500]
    model = hs.Bias().fit(frame[["user", "item", "time"]], frame.rating, time_unit="days", intervals=True)
    assert model.expected_error["dates"][1].startswith("1971-")
