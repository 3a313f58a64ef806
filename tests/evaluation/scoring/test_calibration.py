import json

import numpy as np
import pandas as pd
import pytest
from metrics.tables import build_result, simulate_columns

from halfstar.api.calibration import calibrate
from halfstar.utils.errors import HalfstarError


def simulate_system(seed, row_count=20_000, slope=1.6):
    """Ratings, and predictions whose deviations from 3 are scaled by `slope`."""
    rng = np.random.default_rng(seed)
    signal = rng.uniform(2, 4, row_count)
    pairs = pd.DataFrame({"user": np.arange(row_count) // 10 + seed * row_count, "item": np.arange(row_count) % 97})
    ratings = np.clip(np.round(signal + rng.normal(0, 0.5, row_count)), 1, 5)
    return pairs.assign(rating=ratings), pairs.assign(prediction=3 + slope * (signal - 3))


def compute_rmse(predictions, truth):
    return ((predictions["prediction"] - truth["rating"]) ** 2).mean() ** 0.5


def test_calibrate_command_achieves_reported_gain_on_new_predictions(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    truth, predictions = simulate_system(0)
    new_truth, uncalibrated = simulate_system(1)
    uncalibrated.loc[5, "prediction"] = np.nan
    for name, frame in {"truth": truth, "old": predictions.iloc[::-1], "new": uncalibrated}.items():
        frame.to_csv(f"{name}.csv", index=False)
    completed = cli("calibrate", "truth.csv", "old.csv", "--apply-to", "new.csv", "-o", "out.csv", "--json")
    summary = json.loads(completed.out)
    calibrated = pd.read_csv("out.csv")
    assert calibrated[["user", "item"]].equals(uncalibrated[["user", "item"]])
    assert list(calibrated.index[calibrated["prediction"].isna()]) == [5]
    assert summary["verdict"].startswith("The curve helps")
    assert summary["gain"]["before"]["rmse"] == pytest.approx(compute_rmse(predictions, truth))
    assert summary["gain"]["difference"] == pytest.approx(
        compute_rmse(uncalibrated, new_truth) - compute_rmse(calibrated, new_truth), abs=0.01
    )
    assert summary["gain"]["difference"] > 0.05

    in_sample = cli("calibrate", "truth.csv", "old.csv", "--apply-to", "old.csv", "-o", "out.csv")
    assert "optimistically biased" in in_sample.err
    assert max(map(len, in_sample.out.splitlines())) <= 80
    for flags in (["--apply-to", "new.csv", "-o", "new.csv"], ["--apply-to", "new.csv"]):
        assert cli("calibrate", "truth.csv", "old.csv", *flags).status == 2


def test_calibrated_predictions_report_no_gain():
    in_sample_gains = []
    reported_gains = []
    for seed in range(30):
        truth, predictions = simulate_system(seed, row_count=300, slope=1)
        calibration = calibrate(truth, predictions)
        calibrated = predictions.assign(prediction=calibration.apply(predictions["prediction"]))
        in_sample_gains.append(compute_rmse(predictions, truth) - compute_rmse(calibrated, truth))
        reported_gains.append(calibration.to_dict()["gain"]["difference"])
    assert np.mean(in_sample_gains) > 0 > np.mean(reported_gains)


def test_mae_loss_uses_median_offsets():
    truth, predictions = simulate_system(0)
    truth["rating"] = np.where(truth.index % 4, 5, 1)
    predictions["prediction"] = 3.1
    calibrated = {loss: calibrate(truth, predictions, loss=loss).apply([3.1])[0] for loss in ("rmse", "mae")}
    assert calibrated == pytest.approx({"rmse": 4, "mae": 5}, abs=0.01)


def test_curve_is_fitted_on_single_fold():
    exported = build_result(**simulate_columns(["a", "b"])).predictions()
    truth = exported[["user", "item", "rating"]]
    for fold, expected_fold in ((None, 0), (2, 2)):
        summary = calibrate(truth, exported, model="a", fold=fold).to_dict()
        expected = calibrate(truth, exported[exported["fold"] == expected_fold], model="a").to_dict()
        assert (summary["ratings"], summary["curve"]) == ((exported["fold"] == expected_fold).sum(), expected["curve"])
        assert f"fold {expected_fold} alone" in summary["notes"][0]
    for options, message in (
        ({}, "with model="),
        ({"model": "c"}, "Unknown"),
        ({"model": "a", "fold": 9}, "no fold 9"),
    ):
        with pytest.raises(HalfstarError, match=message):
            calibrate(truth, exported, **options)


def test_leave_one_out_and_small_samples_are_rejected():
    exported = build_result(**simulate_columns(["a"]) | {"folds": None}, leave_one_out=True).predictions()
    with pytest.raises(HalfstarError, match="leave-one-out"):
        calibrate(exported[["user", "item", "rating"]], exported)
    with pytest.raises(HalfstarError, match="too few"):
        calibrate(*simulate_system(0, row_count=20))
