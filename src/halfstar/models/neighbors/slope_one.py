"""Weighted Slope One."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from halfstar.estimator.model import Model
from halfstar.kernels.neighbors.slope_one import (
    SLOPE_ONE_BATCH_SIZE,
    compute_path_costs,
    predict_slope_one_block,
    predict_slope_one_pairs,
)
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.neighbors.common import deserialize_csr, score_by_group, serialize_csr
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.fitted_algorithm import fit_algorithm
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator, require
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

_NO_HELD_OUT_RATINGS = np.zeros(0, np.float32)
_SIMD_STEP_COST = 3  # of one step for a batch of users, in units of a step for one user
_BATCH_COST = 3e7  # CSR entries visited per scoring task


class SlopeOne(Model):
    """Weighted Slope One (Lemire and Maclachlan, 2005).

    Predicts the mean of `rating of j + mean difference between the item and j` over the user's rated items `j`,
    weighted by the number of users who rated both. Each mean difference is the least-squares fit of a line with slope
    1. It is computed at prediction time, so the model stores the ratings and no item-item matrix.

    It abstains on unknown users and items, and where no user rated both the item and any of the user's items.
    """

    name = "slope-one"
    tags = BUILTIN_TAGS

    def learn(self, training: Training) -> State:
        by_user, by_item = training.workers.map(training.get_csr, (USERS, ITEMS))
        user_costs, item_costs = training.workers.map(
            lambda matrices: compute_row_costs(*matrices), [(by_user, by_item), (by_item, by_user)]
        )
        arrays = serialize_csr("by_user", by_user) | serialize_csr("by_item", by_item)
        return State(arrays | {"user_costs": user_costs, "item_costs": item_costs}, {"users": training.shape[USERS]})

    def estimate(self, state: State, pairs: Queries) -> Array:
        return _score_with_cheapest_traversal(state, pairs, ThreadPool(1))

    def estimate_all(self, state: State, pairs: Queries, workers: ThreadPool) -> Array:
        return _score_with_cheapest_traversal(state, pairs, workers)

    def block_scorer(self, state: State, items: Array) -> Callable[[Array], Array]:
        score_pairwise = super().block_scorer(state, items)
        by_user = deserialize_csr(state, "by_user")
        by_item = deserialize_csr(state, "by_item")
        item_rating_count = np.diff(by_item.indptr)[items].sum()

        def score_users(users: Array) -> Array:
            pairwise_cost = state["user_costs"][users].sum() + len(users) * item_rating_count
            batch_count = -(-len(users) // SLOPE_ONE_BATCH_SIZE)
            block_cost = _SIMD_STEP_COST * batch_count * (len(by_user.indices) + item_rating_count)
            if len(users) == 1 or pairwise_cost < block_cost:
                return score_pairwise(users)
            item_scratch = allocate_aligned_zeros(len(by_item.indptr) - 1, 2 * SLOPE_ONE_BATCH_SIZE)
            user_scratch = allocate_aligned_zeros(len(by_user.indptr) - 1, 2 * SLOPE_ONE_BATCH_SIZE)
            return predict_slope_one_block(users, items, by_user, by_item, item_scratch, user_scratch)

        return score_users

    def leave_one_out(self, training: Training) -> tuple[Array, dict[str, Any]]:
        ratings = training.ratings
        held_out_ratings = training.scale.normalize(ratings.values).astype(np.float32)
        state = fit_algorithm(self, training).state
        pairs = Queries(ratings.users, ratings.items)
        return _score_with_cheapest_traversal(state, pairs, training.workers, held_out_ratings), {}

    def verify(self, check: StateValidator) -> None:
        by_user = check.rows("by_user", check.users, check.items)
        by_item = check.rows("by_item", check.items, check.users)
        user_count = check.number("users")
        require(user_count == check.users, f"users must equal the id count, {check.users}; got {user_count}")
        for key, matrix, transposed in (("user_costs", by_user, by_item), ("item_costs", by_item, by_user)):
            counts = np.bincount(transposed.indices, minlength=len(matrix.indptr) - 1)
            require(np.array_equal(counts, np.diff(matrix.indptr)), "by_item must be the transpose of by_user")
            costs = check.array(key, np.int64, len(counts))
            require(np.array_equal(costs, compute_row_costs(matrix, transposed)), f"{key} must match the ratings")

    def _estimate_memory_bytes(self, training: Training) -> float:
        return 16 * training.rating_count


class _Traversal(NamedTuple):
    """The inputs for scoring pairs grouped by user or by item. Slope One is symmetric in the two."""

    groups: Array  # each pair's row in `matrix`
    targets: Array  # each pair's row in `transposed`
    matrix: CsrMatrix
    transposed: CsrMatrix
    group_costs: Array
    group_count: int  # in the training set

    def estimate_cost(self) -> int:
        """Return the number of CSR entries that scoring visits."""
        group_cost = self.group_costs @ (np.bincount(self.groups, minlength=len(self.group_costs)) > 0)
        return int(2 * group_cost + np.diff(self.transposed.indptr).take(self.targets).sum())


def compute_row_costs(matrix: CsrMatrix, transposed: CsrMatrix) -> Array:
    """Return the number of two-step paths from each row, through its columns, to any row."""
    return np.diff(compute_path_costs(matrix, transposed))


def _score_with_cheapest_traversal(
    state: State, pairs: Queries, workers: ThreadPool, held_out_ratings: Array = _NO_HELD_OUT_RATINGS
) -> Array:
    """Score the pairs. If `held_out_ratings` holds each pair's training rating, exclude it from that pair's score."""
    by_user = deserialize_csr(state, "by_user")
    by_item = deserialize_csr(state, "by_item")
    user_count = int(state.numbers["users"])
    item_count = len(by_item.indptr) - 1
    traversals = [_Traversal(pairs.users, pairs.items, by_user, by_item, state["user_costs"], user_count)]
    if len(state["item_costs"]):  # empty after a fold-in
        traversals.append(_Traversal(pairs.items, pairs.users, by_item, by_user, state["item_costs"], item_count))
    groups, targets, matrix, transposed, group_costs, group_count = min(traversals, key=_Traversal.estimate_cost)

    def score_rows(rows: Array) -> Array:
        batch_ratings = held_out_ratings[rows] if len(held_out_ratings) else held_out_ratings
        return predict_slope_one_pairs(
            groups[rows], targets[rows], matrix, transposed, batch_ratings, np.zeros((group_count, 2))
        )

    pair_costs = np.diff(transposed.indptr)[targets] + 1
    return score_by_group(score_rows, groups, pair_costs, group_costs, _BATCH_COST, workers)
