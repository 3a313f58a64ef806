"""The `source` column that `predict` writes."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import simulate_ratings

import halfstar as hs

METRIC_KEYS = "rmse", "mae", "coverage", "ratings"


@cache
def make_data():
    """Training ratings, test ratings of which about 30% are of unseen items, and `item-mean`'s predictions."""
    frame = pd.DataFrame(simulate_ratings(2500, 120, 60).columns()).drop(columns="time")
    is_test = frame.index % 4 == 0
    train = frame[~is_test & (frame.item.astype(int) % 3 > 0)]
    test = frame[is_test]
    log = pa.concat_tables(hs.as_model("item-mean").fit(train).stream_predictions(test)).to_pandas()
    assert 0.25 < (log.source == "fallback").mean() < 0.5
    return train, test, log


def select_metrics(result, name):
    model = result[name]
    return [*(model[key] for key in METRIC_KEYS), model["common"]["rmse"], model["common"]["ratings"]]


@pytest.mark.parametrize("has_train", [False, True])
def test_score_of_predict_output_equals_evaluate(has_train, tmp_path):
    train, test, log = make_data()
    log.to_csv(tmp_path / "item-mean.csv", index=False)
    expected = hs.evaluate(train, "item-mean", test=test)
    options = {"train": train, "fallback": "mean"} if has_train else {}
    result = hs.score(test, tmp_path / "item-mean.csv", **options)
    assert select_metrics(result, "item-mean") == pytest.approx(select_metrics(expected, "item-mean"))
    clause = f"the fallback made {(log.source == 'fallback').mean():.0%} of the predictions of item-mean"
    assert clause in result.verdict and clause in expected.verdict
    assert "no fallback" not in " ".join(str(result).split())


def test_served_fallbacks_count_when_other_model_abstains():
    _, test, log = make_data()
    other_log = log.drop(columns="source").assign(prediction=3.0)[10:]
    result = hs.score(test, {"served": log, "other": other_log})
    errors = (log.prediction.to_numpy() - test.rating.to_numpy())[10:]
    assert (result["served"]["ratings"], result["served"]["mse"]) == (len(errors), pytest.approx(np.mean(errors**2)))
    assert "every model or its fallback predicted" in result.verdict and "the fallback made" in result.verdict
    common = hs.score(test, {"served": log, "other": other_log}, missing="common")
    assert common["served"]["ratings"] == (log.source[10:] == "model").sum()


def test_source_is_read_from_every_layout(tmp_path):
    _, test, log = make_data()
    expected = hs.score(test, {"a": log, "b": log.assign(source="web")})
    assert expected["b"]["coverage"] == 1
    expected.save_predictions(tmp_path / "saved.csv")
    long_log = pd.concat([log.assign(model="a", source=log.source.str.title()), log.assign(model="b", source=None)])
    for arguments in (
        [tmp_path / "saved.csv"],
        [test, tmp_path / "saved.csv"],
        [test, long_log],
        [long_log.merge(test)],
    ):
        for name in "ab":
            assert select_metrics(hs.score(*arguments), name) == pytest.approx(select_metrics(expected, name))


def test_zero_weights_exclude_served_fallbacks():
    _, test, log = make_data()
    result = hs.score(test, log.assign(weight=(log.source == "model") * 1.0), weight="weight")
    assert result["predictions"]["coverage"] == 1


def test_calibrated_output_keeps_source_column(tmp_path):
    _, test, log = make_data()
    hs.calibrate(test, log).save(log, tmp_path / "fixed.csv")
    assert pd.read_csv(tmp_path / "fixed.csv").source.tolist() == log.source.tolist()
