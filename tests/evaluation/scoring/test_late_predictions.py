"""Predictions served after their ratings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import halfstar as hs

CASES = Path(__file__).parents[2] / "cases"
NOON_TIMESTAMP = 1_710_072_000
TRUTH = pd.DataFrame({"user": list("aabb"), "item": list("xyxy"), "rating": [4, 2, 5, 1], "time": NOON_TIMESTAMP})
PREDICTIONS = [3.5, 2.25, 4.0, 1.5]


def make_log(delays, time_column="served_at"):
    return TRUTH[["user", "item"]].assign(prediction=PREDICTIONS, **{time_column: NOON_TIMESTAMP + np.array(delays)})


def get_column(result, name="predictions"):
    return result.table.predictions[name]


def test_file_of_late_predictions_requires_backtest(cli):
    arguments = "score", *(CASES / f"{name}.csv" for name in ("base", "live", "served-late")), "--gate", "served-late"
    completed = cli(*arguments)
    assert completed.status == 2 and "served all 212" in completed.err and "--backtest" in completed.err
    completed = cli(*arguments, "--backtest", "--json")
    assert completed.status == 0 and json.loads(completed.out)["ranking"][0] == "served-late"


@pytest.mark.parametrize("time_column", ["served_at", "time"])
def test_late_predictions_are_abstentions(time_column):
    log = make_log([-60, 0, 0.5, 1], time_column)
    result = hs.score(TRUTH, log)
    np.testing.assert_equal(get_column(result), [*PREDICTIONS[:3], np.nan])
    assert "served 1 of its 4 predictions after their ratings" in result.run.notes[0]
    assert get_column(hs.score(TRUTH, log, backtest=True)).tolist() == PREDICTIONS


def test_rating_times_are_read_from_log():
    log = make_log([-1, -1, -1, 1]).merge(TRUTH)
    for result in (hs.score(log), hs.score(TRUTH.drop(columns="time"), log), hs.score(log, slice="served_at")):
        np.testing.assert_equal(get_column(result), [*PREDICTIONS[:3], np.nan])


def test_late_file_is_rejected_despite_unrated_pairs():
    log = pd.concat([make_log([5] * 4), make_log([5] * 4).assign(user=list("ccdd"))])
    with pytest.raises(hs.HalfstarError, match=r"served all 4 .* backtest=True"):
        hs.score(TRUTH, log)


def test_long_log_times_apply_per_model():
    log = pd.concat([make_log([-1] * 4).assign(model="old"), make_log([-1, -1, 9, 9]).assign(model="new")])
    result = hs.score(TRUTH, log)
    assert (result["old"]["coverage"], result["new"]["coverage"]) == (1, 0.5)


def test_earlier_duplicate_of_late_prediction_is_used():
    assert get_column(hs.score(TRUTH, pd.concat([make_log([9] * 4), make_log([-9] * 4)]))).tolist() == PREDICTIONS


def test_dates_without_time_are_compared_by_day():
    result = hs.score(TRUTH.assign(time="2024-03-10"), make_log([-86_400, 0, 3600, 86_400]))
    np.testing.assert_equal(get_column(result), [*PREDICTIONS[:3], np.nan])


def test_copied_rating_times_are_not_late(tmp_path):
    ratings = pd.read_csv(CASES / "base.csv")
    ratings["time"] += ".750"
    hs.evaluate(ratings, "bias", "kfold:2").save_predictions(tmp_path / "saved.csv")
    copied = ratings.assign(rating=3).rename(columns={"rating": "prediction"})
    for arguments in ([tmp_path / "saved.csv"], [ratings, tmp_path / "saved.csv"], [ratings, copied]):
        assert {model["coverage"] for model in hs.score(*arguments).models} == {1}


@pytest.mark.parametrize("cell", [None, "soon"])
def test_invalid_serving_times_are_rejected(cell):
    log = make_log([0] * 4).assign(served_at=[cell, *["2024-03-20 10:00"] * 3], country="NZ")
    with pytest.raises(hs.HalfstarError, match=r"'served_at'.*backtest=True"):
        hs.score(TRUTH, log)
    assert get_column(hs.score(TRUTH, log, backtest=True)).tolist() == PREDICTIONS


def test_calibrate_accepts_backtest():
    summary = hs.calibrate(CASES / "base.csv", CASES / "served-late.csv").to_dict()
    assert summary["ratings"] == 212 and "back-test" in summary["notes"][0]
