"""Scores, embeddings and similarities of latent factor models."""

from collections.abc import Callable

import numpy as np

from halfstar.kernels.products import compute_pair_scores
from halfstar.training.baseline import Baseline
from halfstar.training.state import State
from halfstar.training.training_set import Queries
from halfstar.utils.arrays import Array


def score_factor_pairs(state: State, pairs: Queries) -> Array:
    """Return `mean + user bias + item bias + user factors . item factors` for each pair."""
    baseline = state.baseline
    return compute_pair_scores(
        pairs.users,
        pairs.items,
        baseline.mean,
        baseline.user_biases,
        baseline.item_biases,
        state["user_features"],
        state["item_features"],
    )


def make_factor_block_scorer(state: State, items: Array) -> Callable[[Array], Array]:
    """Return a function from user indices to their float32 scores, shape (users, items), by one matrix product."""
    baseline = state.baseline
    item_intercepts = baseline.mean + baseline.item_biases[items]
    item_matrix = np.vstack([state["item_features"][items].T, np.ones(len(items)), item_intercepts], dtype=np.float32)

    def score_users(users: Array) -> Array:
        user_factors = state["user_features"][users]
        user_matrix = np.column_stack([user_factors, baseline.user_biases[users], np.ones(len(users))])
        return np.asarray(user_matrix.astype(np.float32) @ item_matrix)

    return score_users


def append_bias_columns(baseline: Baseline, user_factors: Array, item_factors: Array) -> tuple[Array, Array]:
    """Extend both factor matrices by two columns, so that the dot product of two rows includes the baseline."""
    user_columns = user_factors, baseline.mean + baseline.user_biases[:-1], np.ones(len(user_factors))
    item_columns = item_factors, np.ones(len(item_factors)), baseline.item_biases[:-1]
    return np.column_stack(user_columns), np.column_stack(item_columns)


def compute_cosine_similarities(factors: Array, row_index: int) -> Array:
    """Return the cosine similarity of every row of `factors` to the row at `row_index`."""
    norms = np.maximum(np.linalg.norm(factors, axis=1), 1e-12)
    return np.asarray(factors @ factors[row_index] / (norms * norms[row_index]))
