"""The accuracy that the benchmarks page states, on real ratings."""

import pytest

import halfstar as hs

READ_OPTIONS_BY_PATH = {
    "ml-100k/u.data": {},
    "movietweetings/ratings.dat": {},
    "filmtrust/ratings.txt": {},
    "amazon/amazon_digital_music_rating.txt": {},
    "book-crossing/BX-slice-quoted.csv": {"unrated": 0},
    "coursera/capstone-ratings.csv": {},
    "netflix/combined_data_1.txt": {},
}


def evaluate_rmse_by_model(*args, **options):
    return {model["name"]: model["rmse"] for model in hs.evaluate(*args, **options).models}


@pytest.mark.parametrize(
    ("model", "max_rmse"),
    {
        "funk": 0.852,
        "sgd": 0.845,
        "svd++": 0.843,
        "als": 0.848,
        "item-knn": 0.853,
        "slope-one": 0.908,
        "bayes": 0.816,
    }.items(),
)
def test_rmse_on_movielens_1m(data, model, max_rmse):
    assert evaluate_rmse_by_model(data / "ml-1m/train.tsv", model, test=data / "ml-1m/test.tsv")[model] <= max_rmse


@pytest.mark.parametrize(
    ("model", "max_rmse"), {"funk": 0.932, "bayes": 0.869, "bayes:times=false": 0.877, "blend": 0.880}.items()
)
def test_rmse_on_movielens_100k_u1(data, model, max_rmse):
    assert evaluate_rmse_by_model(data / "ml-100k/u1.base", model, test=data / "ml-100k/u1.test")[model] <= max_rmse


@pytest.mark.parametrize("path", READ_OPTIONS_BY_PATH)
def test_factor_models_match_baseline_and_curves_do_not_degrade_rmse(data, path):
    rmse = evaluate_rmse_by_model(
        data / path, ["funk", "funk:curves=off", "sgd", "svd++", "als"], **READ_OPTIONS_BY_PATH[path]
    )
    assert max(rmse.values()) <= rmse["bias"] + 0.002
    assert rmse["funk"] <= rmse["funk:curves=off"] + 0.001
