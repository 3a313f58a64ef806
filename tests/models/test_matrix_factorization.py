import numpy as np
import pytest
from samples import compute_rmse, get_id_columns, split_train_test

import halfstar as hs
from halfstar.training.context import FitContext

FACTOR_MODELS = "funk", "sgd", "svd++", "als", "bayes"


@pytest.mark.parametrize("name", FACTOR_MODELS)
def test_factor_model_recovers_low_rank_structure(name):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((400, 150)) < 0.5)
    scores = (rng.normal(size=(400, 2)) @ rng.normal(size=(2, 150)))[users, items]
    ratings = hs.read({"user": users, "item": items, "rating": np.tanh(scores / 2) + rng.normal(0, 0.1, len(users))})
    result = hs.evaluate(ratings, name, "holdout:0.2")
    assert result[name]["rmse"] < 0.4 * result["bias"]["rmse"]


@pytest.mark.parametrize("name", FACTOR_MODELS)
def test_factor_model_matches_baseline_on_permuted_ratings(name):
    train, test = (
        hs.read(subset.columns() | {"rating": np.random.default_rng(len(subset)).permutation(subset.values)})
        for subset in split_train_test(30_000, 3000, 2000)
    )
    result = hs.evaluate(train, name, test=test)
    assert result.models[0]["rmse"] < result["bias"]["rmse"] + 0.004


@pytest.mark.parametrize("name", FACTOR_MODELS[1:])
def test_explicit_features_and_epochs_are_used(name, monkeypatch):
    step_counts = []
    original_steps = FitContext.steps

    def record_steps(context, label, step_count, arrays):
        step_counts.append(step_count)
        return original_steps(context, label, step_count, arrays)

    monkeypatch.setattr(FitContext, "steps", record_steps)
    model = hs.as_model(f"{name}:features=7,epochs=3").fit(split_train_test()[0])
    assert step_counts == [3] * (2 if name == "bayes" else 1)  # a chain with and one without time effects
    assert (model.settings["features"], model.settings["epochs"]) == (7, 3)
    assert model._state["item_features"].shape[1] == (14 if name == "bayes" else 7)


def test_non_negative_als_has_no_negative_factors():
    state = hs.ALS(non_negative=True).fit(split_train_test()[0])._state
    assert state["user_features"].min() == state["item_features"].min() == 0 < state["item_features"].max()


def test_svdpp_learns_from_implicit_feedback():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(3000), 6)
    is_liked = rng.random(len(users)) < 0.75  # each user likes half of the items
    items = 2 * rng.integers(0, 40, len(users)) + (users % 2 == is_liked)
    ratings = hs.read({"user": users, "item": items, "rating": 2 * is_liked + rng.normal(0, 0.7, len(users))})
    train = ratings.take(np.arange(len(ratings)) % 5 > 0)
    test = ratings.take(slice(0, None, 5))
    models = [model_class(regularisation=0.1, features=4, epochs=300) for model_class in (hs.SGD, hs.SVDpp)]
    sgd_rmse, svdpp_rmse = (compute_rmse(model.fit(train).predict(*get_id_columns(test)), test) for model in models)
    assert svdpp_rmse < sgd_rmse - 0.01


@pytest.mark.parametrize("spec", [*FACTOR_MODELS[:-1], "bayes:epochs=60", "bayes:epochs=60,ordinal=false"])
def test_wide_explicit_scale_does_not_degrade_rmse(spec):
    train, test = split_train_test(40_000, 500, 200)
    inferred_scale_rmse, wide_scale_rmse = (
        compute_rmse(hs.as_model(spec).fit(hs.read(train, scale=scale)).predict(*get_id_columns(test)).clip(1, 5), test)
        for scale in (None, (0, 100))
    )
    assert wide_scale_rmse < inferred_scale_rmse + 0.005
