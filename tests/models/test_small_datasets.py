"""With default parameters, `funk` and `sgd` learn the same latent factors as `als` on small datasets."""

from pathlib import Path

import numpy as np
import pytest

import halfstar as hs

CASES_DIRECTORY = Path(__file__).parents[1] / "cases"


def simulate_low_rank_ratings(user_count, item_count, density, interaction_std, seed):
    rng = np.random.default_rng(seed)
    interactions = rng.normal(size=(user_count, 3)) @ rng.normal(size=(3, item_count)) * interaction_std / 3**0.5
    user_biases = rng.normal(0, 0.3, (user_count, 1))
    item_biases = rng.normal(0, 0.4, item_count)
    scores = 3.3 + user_biases + item_biases + interactions + rng.normal(0, 0.5, interactions.shape)
    users, items = np.nonzero(rng.random(scores.shape) < density)
    return {"user": users, "item": items, "rating": scores[users, items].round().clip(1, 5)}


def evaluate_rmse_by_model(*args, **options):
    return {model["name"]: model["rmse"] for model in hs.evaluate(*args, **options).models}


@pytest.mark.parametrize(("user_count", "item_count", "density"), [(70, 60, 0.6), (250, 150, 0.2), (900, 500, 0.05)])
@pytest.mark.parametrize("interaction_std", [0.0, 0.6, 1.0])
def test_funk_and_sgd_approach_als_and_match_baseline(user_count, item_count, density, interaction_std):
    ratings = simulate_low_rank_ratings(user_count, item_count, density, interaction_std, seed=1)
    rmse = evaluate_rmse_by_model(ratings, ["funk", "sgd", "als"], "kfold:4")
    gains = {name: rmse["bias"] - model_rmse for name, model_rmse in rmse.items()}
    assert min(gains["funk"], gains["sgd"]) > -0.002
    if interaction_std:
        assert gains["funk"] > 0.7 * gains["als"] > 0.007 and gains["sgd"] > 0.9 * gains["als"]


def test_funk_and_sgd_beat_baseline_on_small_dense_matrix():
    rmse = evaluate_rmse_by_model(
        CASES_DIRECTORY / "dense-train.csv", ["funk", "sgd"], test=CASES_DIRECTORY / "dense-test.csv"
    )
    assert rmse["funk"] < 0.7 and rmse["sgd"] < 0.69 and rmse["bias"] > 0.93


def test_reference_fit_without_curves_uses_same_penalties():
    curves = hs.curves(CASES_DIRECTORY / "dense-train.csv")
    assert curves.records_without_curves[0].probe.rmse_before == pytest.approx(
        curves.records[0].probe.rmse_before, abs=1e-6
    )


def test_funk_and_sgd_learn_weak_factors_from_sparse_ratings():
    rmse = evaluate_rmse_by_model(
        simulate_low_rank_ratings(2000, 1200, 0.016, 0.5, seed=2), ["funk", "sgd", "als"], "holdout:0.2"
    )
    gains = {name: rmse["bias"] - model_rmse for name, model_rmse in rmse.items()}
    assert gains["funk"] > 0.7 * gains["als"] > 0.007 and gains["sgd"] > gains["als"]
