"""Models compared with their published formulas."""

import numpy as np
import pytest
from samples import compute_rmse, get_id_columns, simulate_ratings, split_train_test, to_dense_matrix

import halfstar as hs


def compute_similarity(first, second, measure):
    is_corated = ~np.isnan(first + second)
    first, second = first[is_corated], second[is_corated]
    if not len(first):
        return 0
    if measure == "msd":
        return 1 / (1 + np.mean((first - second) ** 2))
    if measure == "pearson":
        first, second = first - first.mean(), second - second.mean()
    return first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or np.inf)


def predict_naive_knn(matrix, centering, measure):
    """Predict every cell of `matrix` from all other rows that have a positive similarity."""
    weights = np.array([[compute_similarity(first, second, measure) for second in matrix] for first in matrix])
    weights = np.where((weights > 1e-9) & ~np.eye(len(matrix), dtype=bool), weights, 0)
    means = 0 if centering == "none" else np.nanmean(matrix, axis=1, keepdims=True)
    stds = np.nanstd(matrix, axis=1, keepdims=True) if centering == "z-score" else np.ones((1, 1))
    stds = np.where(stds > 0, stds, np.nanstd(matrix))
    with np.errstate(invalid="ignore"):
        return means + stds * (weights @ np.nan_to_num((matrix - means) / stds)) / (weights @ ~np.isnan(matrix))


@pytest.mark.parametrize("model_class", [hs.UserKNN, hs.ItemKNN])
@pytest.mark.parametrize("centering", ["none", "mean", "z-score"])
@pytest.mark.parametrize("measure", ["msd", "pearson", "cosine"])
@pytest.mark.parametrize("scale", [(1, 5), (2, 10)])
def test_knn_matches_reference_formula(model_class, centering, measure, scale, tmp_path):
    columns = simulate_ratings(300, 25, 30).columns()
    ratings = hs.read(columns | {"rating": columns["rating"] * scale[0]})
    orient = np.asarray if model_class is hs.UserKNN else np.transpose
    expected = orient(predict_naive_knn(orient(to_dense_matrix(ratings)), centering, measure)).clip(*scale).ravel()
    model_class(centre=centering, similarity=measure, neighbours=100).fit(ratings).save(tmp_path / "model")
    users, items = np.indices(to_dense_matrix(ratings).shape).reshape(2, -1)
    pairs = {"user": ratings.user_ids.decode(users), "item": ratings.item_ids.decode(items)}
    predictions = hs.load(tmp_path / "model").predict_pairs(pairs)
    np.testing.assert_allclose(np.where(predictions.own, predictions.values, np.nan), expected, atol=2e-4)


@pytest.mark.parametrize("spec", ["sgd:offsets=false", "als:offsets=false", "als:offsets=false,non_negative=true"])
def test_prediction_without_biases_is_dot_product(spec):
    train, test = split_train_test()
    model = hs.as_model(spec).fit(train)
    user_factors = model._state["user_features"][train.users]
    item_factors = model._state["item_features"][train.items]
    dot_products = np.einsum("pf,pf->p", user_factors, item_factors)
    np.testing.assert_allclose(model.predict(*get_id_columns(train)), dot_products.clip(1, 5), atol=1e-5)
    baseline_rmse = compute_rmse(hs.Bias().fit(train).predict(*get_id_columns(test)), test)
    assert compute_rmse(model.predict(*get_id_columns(test)), test) < baseline_rmse


@pytest.mark.parametrize(("centering", "surprise_rmse"), {"none": 0.9889, "mean": 0.9649, "z-score": 0.9635}.items())
def test_user_knn_matches_surprise_on_movielens_100k_u1(data, centering, surprise_rmse):
    spec = f"user-knn:centre={centering},similarity=msd,neighbours=40"
    result = hs.evaluate(data / "ml-100k/u1.base", spec, test=data / "ml-100k/u1.test")
    assert result[spec]["rmse"] == pytest.approx(surprise_rmse, abs=0.002)
