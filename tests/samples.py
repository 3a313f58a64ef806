"""Small rating sets, and every model in a quick form."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import halfstar as hs
from halfstar.training.context import FitContext
from halfstar.training.registry import MODELS
from halfstar.training.training_set import Training
from halfstar.utils.threads import ThreadPool

runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_model.py"))  # registers "residual-svd"

QUICK_SPECS = {name: name for name in [*MODELS, "residual-svd"]} | {
    "bayes": "bayes:epochs=20,features=6",
    "blend": "blend:members=bayes(epochs=12,features=6)+als(features=4)+item-knn",
    "scaled": "bias:scaled=true",
    "non-negative": "als:non_negative=true,features=8",
}


@cache
def simulate_ratings(rating_count=8000, users=150, items=120, seed=0):
    return hs.simulate(rating_count, users, items, seed=seed)


@cache
def split_train_test(rating_count=8000, users=150, items=120):
    """Training and test ratings."""
    ratings = simulate_ratings(rating_count, users, items)
    test = np.random.default_rng(1).random(rating_count) < 0.2
    return ratings.take(~test), ratings.take(test)


@cache
def get_fitted_model(name):
    return hs.as_model(QUICK_SPECS[name]).fit(split_train_test()[0], intervals=True)


def split_by_time(ratings, test_fraction):
    """The earlier ratings, and the latest `test_fraction` of them."""
    later = ratings.times > np.quantile(ratings.times, 1 - test_fraction)
    return ratings.take(~later), ratings.take(later)


def rescale_ratings(ratings, factor, shift=0.0):
    return replace(ratings, values=ratings.values.astype(float) * factor + shift)


def get_id_columns(ratings):
    columns = ratings.columns()
    return columns["user"], columns["item"]


def compute_rmse(predictions, ratings):
    return float(np.sqrt(np.mean((predictions - ratings.values) ** 2)))


def to_dense_matrix(ratings):
    """Users by items, with NaN for no rating."""
    matrix = np.full((len(ratings.user_ids), len(ratings.item_ids)), np.nan)
    matrix[ratings.users, ratings.items] = ratings.values
    return matrix


def make_training_set(ratings, **context) -> Training:
    return Training(ratings, FitContext(**{"workers": ThreadPool(2)} | context))


@st.composite
def draw_tiny_ratings(draw, max_id=7):
    """A few ratings from 1 to 5 in half stars, with both ends of the scale among them."""
    pairs = draw(
        st.lists(st.tuples(st.integers(0, max_id), st.integers(0, max_id)), min_size=3, max_size=40, unique=True)
    )
    values = [1, 5, *(draw(st.integers(2, 10)) / 2 for _ in pairs[2:])]
    users, items = zip(*pairs, strict=True)
    return hs.read({"user": users, "item": items, "rating": values})
