import numpy as np
import pytest
from samples import compute_rmse, get_id_columns, split_train_test

import halfstar as hs
from halfstar.calibration.error_curve import fit_error_curve
from halfstar.models.ensembles.base import fit_validated_corrections


class ShrunkenItemMean:
    """Item means, shrunk by 70% toward 3."""

    def fit(self, ratings):
        self.item_mean_model = hs.ItemMean().fit(ratings)

    def predict(self, users, items):
        return 3 + 0.3 * (self.item_mean_model.predict(users, items) - 3)


def evaluate_rmse(model):
    train, test = split_train_test(40_000, 500, 200)
    return hs.evaluate(train, {"model": model}, test=test)["model"]["rmse"]


def test_blend_beats_complementary_members():
    assert (
        evaluate_rmse("blend:members=user-mean+item-mean")
        < min(evaluate_rmse("user-mean"), evaluate_rmse("item-mean")) - 0.02
    )


class PartialOracle:
    """Predicts `true_ratings` for the ids of `entity` where `is_exact` is true, and adds noise for the others."""

    def __init__(self, true_ratings, entity, is_exact):
        self.true_ratings = true_ratings
        self.entity = entity
        self.is_exact = is_exact

    def fit(self, ratings):
        pass

    def predict(self, users, items):
        pairs = np.asarray(users, int), np.asarray(items, int)
        noise = np.random.default_rng(0).normal(0, 0.6, self.true_ratings.shape)
        return self.true_ratings[pairs] + np.where(self.is_exact[pairs[self.entity]], 0, noise[pairs])


@pytest.mark.parametrize("entity", [0, 1], ids=["user", "item"])
def test_blend_weights_depend_on_rating_counts(entity):
    """One member is exact for frequent ids and the other for rare ids, so constant weights are suboptimal."""
    rng = np.random.default_rng(1)
    true_ratings = rng.uniform(2, 4, (400, 400))
    is_frequent = np.arange(400) < 40
    is_rated = rng.random(true_ratings.shape) < np.expand_dims(np.where(is_frequent, 0.9, 0.1), 1 - entity)
    users, items = np.nonzero(is_rated)
    ratings = hs.read({"user": users, "item": items, "rating": true_ratings[is_rated]}, scale=(0, 6))
    blend = hs.Blend(
        [PartialOracle(true_ratings, entity, is_frequent), PartialOracle(true_ratings, entity, ~is_frequent)]
    ).fit(ratings)
    assert compute_rmse(blend.predict(users, items), ratings) < 0.15  # constant weights give 0.3


def test_inaccurate_members_do_not_degrade_blend():
    assert evaluate_rmse(hs.Blend([hs.Mean(), "als", ShrunkenItemMean()])) < evaluate_rmse("als") + 0.001


def test_blend_weights_are_fitted_on_held_out_ratings():
    """On its training ratings, an overfitted member would get all the weight."""
    assert (
        evaluate_rmse("blend:members=bias+als(features=60,epochs=5,regularisation=0.001)")
        < evaluate_rmse("bias") + 0.001
    )


def test_calibration_corrects_biased_model_and_preserves_unbiased_one():
    assert evaluate_rmse(hs.Calibrated(ShrunkenItemMean())) < evaluate_rmse(ShrunkenItemMean()) - 0.05
    train, test = split_train_test()
    np.testing.assert_allclose(
        hs.Calibrated("mean").fit(train).predict(*get_id_columns(test)), train.values.mean(), atol=1e-6
    )
    calibrated_rmse = compute_rmse(hs.Calibrated("bias").fit(train).predict(*get_id_columns(test)), test)
    uncalibrated_rmse = compute_rmse(hs.Bias().fit(train).predict(*get_id_columns(test)), test)
    assert calibrated_rmse < uncalibrated_rmse + 0.002


def test_insignificant_curve_is_not_applied():
    rng = np.random.default_rng(0)
    predictions = rng.uniform(1.5, 4.5, 2000)
    ratings = predictions + rng.normal(0, 0.5, 2000)
    assert fit_error_curve(predictions, ratings, (1, 5), 20).corrections.any()
    assert not fit_validated_corrections(predictions, ratings, 20).any()


def test_ensemble_with_external_estimator_cannot_be_saved(tmp_path):
    with pytest.raises(hs.HalfstarError, match="cannot be saved"):
        hs.Calibrated(ShrunkenItemMean()).fit(split_train_test()[0]).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
