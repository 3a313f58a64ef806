"""Median calibration, which minimizes the absolute error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import QUICK_SPECS, split_train_test

import halfstar as hs
from halfstar.calibration.medians import fit_median_calibration

UNCALIBRATED_MODELS = "mean", "user-mean", "item-mean"


@pytest.mark.parametrize("name", QUICK_SPECS)
def test_mae_loss_lowers_mae_except_for_mean_baselines(name):
    train, test = split_train_test()
    with_rmse_loss, with_mae_loss = (
        hs.evaluate(train, {"model": QUICK_SPECS[name]}, test=test, loss=loss)["model"] for loss in ("rmse", "mae")
    )
    assert (
        with_mae_loss["mae"] == with_rmse_loss["mae"]
        if name in UNCALIBRATED_MODELS
        else with_mae_loss["mae"] < with_rmse_loss["mae"] - 0.01
    )


def test_loaded_model_keeps_loss_and_ranks_by_mean(tmp_path):
    train, test = split_train_test()
    hs.SGD().fit(train, loss="mae").save(tmp_path / "model")
    model = hs.load(tmp_path / "model")
    predicted = model.predict_pairs(test, level=0.1)
    assert set(predicted.values) <= {1, 2, 3, 4, 5}
    assert ((predicted.lower <= predicted.values) & (predicted.values <= predicted.upper)).all()
    assert set(model.predict_newcomer({1: 5}, [2, 3])) <= {1, 2, 3, 4, 5}
    items, predictions = zip(*model.recommend(1), strict=True)
    assert predictions == tuple(model.predict(1, items)) and list(items) != sorted(items, key=int)


def test_leave_one_out_applies_mae_loss():
    with_rmse_loss, with_mae_loss = (
        hs.evaluate(split_train_test()[0], "bias", "loo", loss=loss)["bias"]["mae"] for loss in ("rmse", "mae")
    )
    assert with_mae_loss < with_rmse_loss - 0.01


def test_calibration_recovers_median_of_skewed_continuous_ratings():
    rng = np.random.default_rng(0)
    means = rng.uniform(2, 3, 20_000)
    ratings = means + 0.5 * (rng.exponential(size=len(means)) - 1)
    medians = fit_median_calibration(ratings, means, ratings).predict_medians(np.array([2.3, 2.5, 2.7]))
    np.testing.assert_allclose(medians, np.array([2.3, 2.5, 2.7]) + 0.5 * (np.log(2) - 1), atol=0.03)


@given(st.lists(st.tuples(st.floats(0, 6), st.integers(1, 5)), max_size=30))
def test_medians_are_rating_levels_monotonic_in_mean(held_out):
    means, ratings = np.array(held_out).reshape(-1, 2).T
    medians = fit_median_calibration(np.arange(1.0, 6), means, ratings).predict_medians(np.linspace(0.6, 5.4, 25))
    assert (np.diff(medians) >= 0).all() and set(medians) <= {1, 2, 3, 4, 5}
    assert held_out or medians.tolist() == np.round(np.linspace(0.6, 5.4, 25)).tolist()


def test_mae_on_movielens_u1(data):
    result = hs.evaluate(data / "ml-100k/u1.base", ["bayes", "sgd"], test=data / "ml-100k/u1.test", loss="mae")
    assert result["bayes"]["mae"] <= 0.642 and result["sgd"]["mae"] <= 0.685
