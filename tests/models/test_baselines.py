import numpy as np
import pytest
from hypothesis import given
from samples import compute_rmse, draw_tiny_ratings, get_id_columns, split_train_test, to_dense_matrix

import halfstar as hs


@given(draw_tiny_ratings())
def test_mean_models_match_numpy(ratings):
    matrix = to_dense_matrix(ratings)
    mean = ratings.values.mean(dtype=float)
    for model, expected in (
        (hs.Mean(), np.full(len(ratings), mean)),
        (hs.UserMean(), np.nanmean(matrix, axis=1)[ratings.users]),
        (hs.ItemMean(), np.nanmean(matrix, axis=0)[ratings.items]),
        (hs.ItemMean(damping=3), ((np.nansum(matrix, axis=0) + 3 * mean) / (ratings.item_counts + 3))[ratings.items]),
    ):
        np.testing.assert_allclose(model.fit(ratings).predict(*get_id_columns(ratings)), expected, atol=1e-12)


@given(draw_tiny_ratings())
def test_bias_fits_item_biases_before_user_biases(ratings):
    mean = ratings.values.mean(dtype=float)
    residuals = to_dense_matrix(ratings) - mean
    item_biases = np.nansum(residuals, axis=0) / (ratings.item_counts + 2)
    user_biases = np.nansum(residuals - item_biases, axis=1) / (ratings.user_counts + 7)
    expected = np.clip(mean + item_biases[ratings.items] + user_biases[ratings.users], 1, 5)
    np.testing.assert_allclose(
        hs.Bias(damping=2, user_damping=7).fit(ratings).predict(*get_id_columns(ratings)), expected, atol=1e-12
    )


def test_selected_damping_is_near_optimal_on_sparse_ratings():
    train, test = split_train_test(30_000, 8000, 5000)
    rmse_by_damping = {
        damping: compute_rmse(hs.Bias(damping=damping).fit(train).predict_pairs(test).values, test)
        for damping in (None, 0, 1, 3, 5, 10, 25)
    }
    assert rmse_by_damping[None] < min(rmse_by_damping.values()) + 0.002 < rmse_by_damping[25] - 0.01


def test_scaled_bias_learns_per_user_scale():
    item_biases = np.linspace(-1, 1, 60)
    user_scales = np.tile([0.2, 1.8], 10)
    users, items = np.indices((20, 60)).reshape(2, -1)
    ratings = hs.read({"user": users, "item": items, "rating": 3 + user_scales[users] * item_biases[items]})
    unscaled_rmse = compute_rmse(hs.Bias(scaled=False).fit(ratings).predict(users, items), ratings)
    scaled_rmse = compute_rmse(hs.Bias(scaled=True).fit(ratings).predict(users, items), ratings)
    assert scaled_rmse < unscaled_rmse / 2


@pytest.mark.parametrize(("scale", "expected"), [(None, 4), ((0, 5), 5), ((0, 10), 6)])
def test_predictions_are_clipped_to_explicit_scale(scale, expected):
    """The unclipped prediction is 6: user 2's rating of item 2 (4) plus the deviation of item 1 (2)."""
    ratings = hs.read({"user": [1, 1, 2], "item": [1, 2, 2], "rating": [4, 2, 4]}, scale=scale)
    assert hs.SlopeOne().fit(ratings).predict(2, 1) == pytest.approx(expected)
