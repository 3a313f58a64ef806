"""The estimate of the prediction error that a fit reports."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import compute_rmse, simulate_ratings, split_by_time

import halfstar as hs

TIMESTAMPED_DATASETS = [
    "ml-100k/u.data",
    "ml-latest-small/ratings.csv",
    "movietweetings/ratings.dat",
    "amazon/amazon_digital_music_rating.txt",
]


@pytest.mark.parametrize("path", TIMESTAMPED_DATASETS)
def test_expected_error_and_intervals_hold_on_future_ratings(data, path):
    train, future = split_by_time(hs.read(data / path), 0.1)
    model = hs.SGD().fit(train)
    predictions = model.predict_pairs(future, level=0.9)
    assert model.expected_error["rmse"] == pytest.approx(compute_rmse(predictions.values, future), rel=0.1)
    is_covered = (predictions.lower <= future.values) & (future.values <= predictions.upper)
    for group_covered in (is_covered, is_covered[train.user_counts[future.users] == 0]):
        assert 0.87 <= group_covered.mean() <= 0.94
    assert np.mean((predictions.lower == train.scale[0]) & (predictions.upper == train.scale[1])) < 0.02


def test_expected_error_equals_temporal_holdout_error():
    ratings = simulate_ratings()
    error = hs.Bias().fit(ratings, intervals=True).expected_error
    train, holdout = split_by_time(ratings, 0.1)
    predictions = hs.Bias().fit(train).predict_pairs(holdout).values
    is_new_user = train.user_counts[holdout.users] == 0
    assert error["measured_on"] == "time"
    assert error["dates"][1] == str(np.datetime64(int(ratings.times.max()), "s"))[:10]
    for group, rows in ((error, slice(None)), (error["known_users"], ~is_new_user), (error["newcomers"], is_new_user)):
        assert group["rmse"] == pytest.approx(compute_rmse(predictions[rows], holdout.take(rows)))
        assert group["rmse_interval"][0] < group["rmse"] < group["rmse_interval"][1]


def test_error_estimation_does_not_change_predictions():
    models = (hs.SGD().fit(simulate_ratings(), probe=probe) for probe in (None, "random"))
    np.testing.assert_array_equal(*(model.predict_pairs(simulate_ratings()).values for model in models))


@pytest.mark.parametrize("probe", [None, "time"])
def test_coarse_timestamps_fall_back_to_random_holdout_with_warning(probe, caplog):
    coarse_ratings = replace(simulate_ratings(), times=np.arange(8000, dtype=np.int32) % 2)
    assert hs.Bias().fit(coarse_ratings, intervals=True, probe=probe).expected_error["measured_on"] == "random"
    assert "too coarse" in caplog.text
    assert "holds out 50% of the ratings" in str(hs.evaluate(coarse_ratings, "bias", "time:0.1")).replace("\n", " ")
    assert "picked at random" in str(
        hs.evaluate(replace(coarse_ratings, times=coarse_ratings.times * 0), "bias", "last:1")
    )


def test_small_dataset_reports_few_decimal_places(cli, tmp_path):
    pd.DataFrame(simulate_ratings(200, 20, 20).columns()).to_csv(tmp_path / "few.csv")
    arguments = "fit", tmp_path / "few.csv", "--model", "sgd", "-o", tmp_path / "model"
    text = cli(*arguments).out
    assert re.search(r"Expect RMSE \d\.\d\d? \(95% interval", text) and "newcomers" in text and "latest" in text
    assert json.loads(cli(*arguments, "--json").out)["expected_error"]["rmse"] > 0


def test_failed_save_still_prints_result_and_keeps_checkpoint(cli, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise hs.HalfstarError("Cannot write: No space left on device.")

    monkeypatch.setattr("halfstar.estimator.model.save_model", raise_disk_full)
    monkeypatch.setattr("halfstar.training.checkpoint.SAVE_SECONDS", 0)
    pd.DataFrame(simulate_ratings().columns()).to_csv(tmp_path / "ratings.csv")
    result = cli(
        "fit",
        tmp_path / "ratings.csv",
        "--model",
        "als",
        "-o",
        tmp_path / "model",
        "--checkpoint",
        tmp_path / "checkpoints",
    )
    assert result.status == 2 and "No space" in result.err and "Expect RMSE" in result.out and "Saved" not in result.out
    assert list((tmp_path / "checkpoints").iterdir())
