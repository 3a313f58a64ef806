"""Vectors by id, whose dot product is the prediction."""

from copy import deepcopy

import numpy as np
import pyarrow as pa
import pytest
from samples import QUICK_SPECS, get_fitted_model, rescale_ratings, simulate_ratings, split_by_time

import halfstar as hs


def compute_products_and_predictions(model):
    users, items = model.user_vectors(), model.item_vectors()
    assert users.column_names == items.column_names == ["id", "vector"]
    user_vectors, item_vectors = (np.array(table["vector"].to_pylist()) for table in (users, items))
    user_ids, item_ids = np.meshgrid(users["id"].to_pylist(), items["id"].to_pylist(), indexing="ij")
    return (user_vectors @ item_vectors.T).ravel(), model.predict(user_ids.ravel(), item_ids.ravel())


@pytest.mark.parametrize("spec", ["sgd:features=5", "svd++:features=5", "als:features=5"])
@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (25, -25), (0.5, -10)])
def test_dot_product_equals_unclipped_prediction(spec, factor, shift):
    train, later_ratings = split_by_time(rescale_ratings(simulate_ratings(3000, 80, 70), factor, shift), 0.3)
    model = hs.as_model(spec).fit(train)
    low, high = factor + shift, 5 * factor + shift
    revisions = train.take(slice(5)).columns() | {"rating": [high] * 5}
    new_user_ratings = [("new user", item, high) for item in [*range(1, 30), "new item"]]
    for batch in (None, later_ratings, revisions, new_user_ratings):
        products, predictions = compute_products_and_predictions(model if batch is None else model.update(batch))
        np.testing.assert_allclose(np.clip(products, low, high), predictions, atol=1e-4 * factor)
    assert products.max() > high
    assert "new user" in model.user_vectors()["id"].to_pylist() and "new item" in model.item_vectors()["id"].to_pylist()


@pytest.mark.parametrize("name", [name for name in QUICK_SPECS if name != "mean"])
def test_dot_products_correlate_with_predictions(name):
    for model in (
        get_fitted_model(name),
        deepcopy(get_fitted_model(name)).update([("new user", 1, 5), (1, "new item", 4)]),
    ):
        assert np.corrcoef(*compute_products_and_predictions(model))[0, 1] > 0.9


def test_vectors_preserve_integer_ids():
    model = hs.ALS(features=2).fit({"user": [7, 7, 9], "item": ["a", "b", "a"], "rating": [1, 5, 3]})
    assert model.user_vectors()["id"].equals(pa.chunked_array([[7, 9]]))
    assert model.item_vectors()["id"].to_pylist() == ["a", "b"]
