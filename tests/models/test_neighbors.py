"""The batched and parallel code paths of the neighborhood models agree with the pairwise and serial ones."""

import numpy as np
import pytest
from samples import simulate_ratings, to_dense_matrix

import halfstar as hs
from halfstar.training.training_set import Queries

SPECS = ["item-knn:neighbours=5", "user-knn:neighbours=5,min_neighbours=3", "user-knn:centre=z-score", "slope-one"]


@pytest.mark.parametrize("spec", SPECS)
def test_block_scores_match_pair_estimates(spec):
    ratings = simulate_ratings(3000)
    model = hs.as_model(spec).fit(ratings)
    rng = np.random.default_rng(0)
    users, items = (rng.permutation(id_count)[:100].astype(np.int32) for id_count in to_dense_matrix(ratings).shape)
    expected = model.estimate(model._state, Queries(np.repeat(users, 100), np.tile(items, 100))).reshape(100, 100)
    np.testing.assert_allclose(model.block_scorer(model._state, items)(users), expected, atol=1e-5)


@pytest.mark.parametrize("spec", SPECS)
def test_recommend_all_returns_highest_predictions(spec):
    ratings = simulate_ratings(6000, 600, 120)
    model = hs.as_model(spec).fit(ratings, fallback="item-mean")
    is_rated = ~np.isnan(to_dense_matrix(ratings))
    users, items = np.indices(is_rated.shape).reshape(2, -1)
    predictions = model.predict(ratings.user_ids.decode(users), ratings.item_ids.decode(items)).reshape(is_rated.shape)
    expected = -np.sort(-np.where(is_rated, -np.inf, predictions))[:, :3]
    recommendations = model.recommend_all(3, rank="rating", min_ratings=1)
    np.testing.assert_allclose(recommendations["prediction"], expected[np.isfinite(expected)], atol=1e-5)


@pytest.mark.parametrize("spec", ["item-knn", "user-knn:centre=mean,similarity=pearson"])
def test_neighbors_are_independent_of_thread_count(spec, monkeypatch):
    monkeypatch.setattr("halfstar.models.neighbors.search._MAX_KEYS_PER_BATCH", 1000)
    serial_state = hs.as_model(spec).fit(simulate_ratings(), threads=1)._state
    parallel_state = hs.as_model(spec).fit(simulate_ratings(), threads=3)._state
    for name, array in serial_state.arrays.items():
        np.testing.assert_array_equal(array, parallel_state[name])
