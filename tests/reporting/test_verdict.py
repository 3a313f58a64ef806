"""The verdict and the notes report every condition that makes the metrics misleading."""

import json
from dataclasses import replace

import numpy as np
import pytest
from samples import rescale_ratings, simulate_ratings, split_train_test

import halfstar as hs
from halfstar.data.ratings import Attributes

SPLITS = "kfold:3", "holdout:0.3", "time:0.2", "last:1", "per-user:2", "loo:5", "loo"


class FailingModel:
    def fit(self, ratings):
        raise OSError("user 17 is missing")

    def predict(self, users, items):
        raise AssertionError


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("fallback", ["mean", "user-mean", "item-mean", "bias", "slope-one"])
def test_every_split_supports_every_fallback(split, fallback):
    models = ["user-mean", "item-mean", "slope-one"]
    result = hs.evaluate(simulate_ratings(600, 250, 200), models, split, fallback=fallback)
    assert np.isfinite(result.table.fallback).all()
    assert "nan" not in result.text(details=True) and json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("factor", "shift"), [(2, 0), (0.5, 0), (1, -1), (3, -7)])
def test_verdict_warns_of_mismatched_test_scale(factor, shift):
    train, test = split_train_test()
    assert "scale" not in hs.evaluate(train, "als", test=test).verdict
    assert hs.evaluate(train, "als", test=rescale_ratings(test, factor, shift)).verdict.startswith("Check the scale")


def test_verdict_reports_zero_coverage_instead_of_tie():
    ratings = {"user": np.arange(60) % 6, "item": np.arange(60), "rating": np.arange(60) % 5}
    for models in (["als"], ["als", "item-knn"], ["als", "item-knn", "bias"]):
        verdict = hs.evaluate(ratings, models, "holdout:0.2").verdict
        assert "predicted nothing" in verdict and "too close" not in verdict


def test_verdict_reports_high_fallback_share():
    ratings = replace(simulate_ratings(), times=simulate_ratings().users)
    assert "predicted nothing" in hs.evaluate(ratings, "als", "time:0.2").verdict
    mostly_new_users = replace(ratings, times=np.where(np.arange(8000) % 50, ratings.times, 999))
    assert "the fallback made 9" in hs.evaluate(mostly_new_users, "als", "time:0.2").verdict


def test_unused_attributes_get_note(caplog):
    ratings = simulate_ratings()
    with_attributes = replace(ratings, item_attributes=Attributes(ratings.item_ids, np.eye(120, dtype=np.float32), ()))
    assert "no chosen model" in hs.evaluate(with_attributes, "als", "holdout").to_dict()["notes"][0]
    assert not hs.evaluate(with_attributes, ["als", "bayes:epochs=2"], "time").to_dict()["notes"]
    caplog.clear()
    hs.Bias().fit(with_attributes)
    assert "no chosen model" in caplog.text


@pytest.mark.parametrize("threads", [1, 2])
def test_failing_model_does_not_affect_other_results(threads):
    result = hs.evaluate(simulate_ratings(), ["sgd:rate=5", FailingModel(), "als"], threads=threads)
    expected = hs.evaluate(simulate_ratings(), "als")["als"]
    assert list(result) == ["als", "bias"]
    assert result["als"] | {"seconds": 0} == expected | {"seconds": 0}
    divergence_note, failure_note, _ = result.to_dict()["notes"]
    assert "diverged" in divergence_note and "FailingModel failed" in failure_note and "17" not in failure_note
    with pytest.raises(OSError, match="user 17"):
        hs.evaluate(simulate_ratings(), FailingModel())


@pytest.mark.parametrize("models", [["mean", "user-mean"], ["mean", "user-mean", "bias"], ["bias", "mean"], ["als"]])
def test_score_of_saved_predictions_gives_same_verdict(models, tmp_path):
    result = hs.evaluate(simulate_ratings(), models)
    result.save_predictions(tmp_path / "predictions.csv")
    rescored = hs.score(tmp_path / "predictions.csv")
    assert (rescored.verdict, list(rescored)) == (result.verdict, list(result))


def test_score_does_not_mutate_fallback_model():
    train, test = split_train_test()
    fallback = hs.ItemMean().fit(simulate_ratings(500, 30, 30))
    expected = fallback.predict(1, [1, 2])
    hs.score(test, {"exact": test}, train=train, fallback=fallback)
    np.testing.assert_array_equal(fallback.predict(1, [1, 2]), expected)
