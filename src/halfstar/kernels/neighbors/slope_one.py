"""Weighted Slope One, as sums over paths in the bipartite rating graph, without an item-item deviation matrix.

The rows of `ratings` are the groups, either users or items, and its columns are the targets.
"""

from typing import Any

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, store_vector
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

SLOPE_ONE_BATCH_SIZE = 2 * LANES  # users that share one traversal of the ratings
_SCALE_MIDPOINT = np.float32(3)  # of normalized ratings; centering reduces the rounding error of float32 sums


@kernel
def compute_path_costs(ratings: CsrMatrix, transposed: CsrMatrix) -> Array:
    """Return the cumulative cost of the rows, from 0. A row costs 1 plus its number of paths of length 2."""
    costs = np.zeros(len(ratings.indptr), np.int64)
    for row in range(len(costs) - 1):
        costs[row + 1] = costs[row] + 1
        for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
            costs[row + 1] += transposed.indptr[ratings.indices[entry] + 1] - transposed.indptr[ratings.indices[entry]]
    return costs


@kernel
def predict_slope_one_pairs(
    group_indices: Array,
    target_indices: Array,
    ratings: CsrMatrix,
    transposed: CsrMatrix,
    held_out_ratings: Array,
    sums: Array,
) -> Array:
    """For each pair (u, i), return the mean of `r(u, j) - r(v, j) + r(v, i)` over all (v, j) with those three ratings.

    The formula is symmetric in users and items. The result is NaN if there is no such path. If `held_out_ratings` is
    not empty, it holds each pair's training rating, which is left out of its estimate. Pairs of one group should be
    adjacent, for speed. `sums` is scratch of shape (row_count, 2), all zero on entry and on return.
    """
    estimates = np.empty(len(group_indices))
    for pair in range(len(group_indices)):
        group = group_indices[pair]
        target = target_indices[pair]
        if pair == 0 or group != group_indices[pair - 1]:
            for entry in range(ratings.indptr[group], ratings.indptr[group + 1]):
                column = ratings.indices[entry]
                rating = np.float64(ratings.data[entry])
                for posting in range(np.uint64(transposed.indptr[column]), np.uint64(transposed.indptr[column + 1])):
                    sums[transposed.indices[posting], 0] += 1.0
                    sums[transposed.indices[posting], 1] += rating - transposed.data[posting]
        path_count = 0.0
        rating_sum = 0.0
        for posting in range(np.uint64(transposed.indptr[target]), np.uint64(transposed.indptr[target + 1])):
            other_row = transposed.indices[posting]
            path_count += sums[other_row, 0]
            rating_sum += sums[other_row, 1] + sums[other_row, 0] * transposed.data[posting]
        if len(held_out_ratings):  # each path with v = u or j = i contributes the held-out rating itself
            leaked_path_count = (
                ratings.indptr[group + 1]
                - ratings.indptr[group]
                + transposed.indptr[target + 1]
                - transposed.indptr[target]
                - 1
            )
            path_count -= leaked_path_count
            rating_sum -= leaked_path_count * np.float64(held_out_ratings[pair])
        estimates[pair] = rating_sum / path_count if path_count > 0 else np.nan
        if pair == len(group_indices) - 1 or group != group_indices[pair + 1]:
            _clear_sums(group, ratings, transposed, sums)
    return estimates


@kernel
def _clear_sums(group: int, ratings: CsrMatrix, transposed: CsrMatrix, sums: Array) -> None:
    """Zero the rows of `sums` that `group` modified, or all rows once that is cheaper."""
    posting_count = 0
    for entry in range(ratings.indptr[group], ratings.indptr[group + 1]):
        column = ratings.indices[entry]
        posting_count += transposed.indptr[column + 1] - transposed.indptr[column]
        if posting_count > len(sums):
            for row in range(len(sums)):
                sums[row, 0] = sums[row, 1] = 0.0
            return
        for posting in range(transposed.indptr[column], transposed.indptr[column + 1]):
            sums[transposed.indices[posting], 0] = sums[transposed.indices[posting], 1] = 0.0


@kernel
def predict_slope_one_block(
    user_indices: Array, item_indices: Array, by_user: CsrMatrix, by_item: CsrMatrix, item_sums: Array, user_sums: Array
) -> Array:
    """Return `predict_slope_one_pairs` for every user and every item, as a float32 matrix.

    One traversal of the ratings serves a batch of users, with one SIMD lane each. `item_sums` (all zero on entry and
    on return) and `user_sums` are scratch with one row per item and per user. A row holds `SLOPE_ONE_BATCH_SIZE` path
    counts, followed by as many rating sums.
    """
    estimates = np.empty((len(user_indices), len(item_indices)), np.float32)
    totals = np.empty((1, 2 * SLOPE_ONE_BATCH_SIZE), np.float32)
    for batch_start in range(0, len(user_indices), SLOPE_ONE_BATCH_SIZE):
        batch_users = user_indices[batch_start : batch_start + SLOPE_ONE_BATCH_SIZE]
        for lane, user in enumerate(batch_users):
            for entry in range(by_user.indptr[user], by_user.indptr[user + 1]):
                item_sums[by_user.indices[entry], lane] += 1
                item_sums[by_user.indices[entry], SLOPE_ONE_BATCH_SIZE + lane] += by_user.data[entry] - _SCALE_MIDPOINT
        for other_user in range(len(user_sums)):
            _extend_paths(by_user, other_user, np.float32(-1), item_sums, user_sums, other_user)
        for column, item in enumerate(item_indices):
            _extend_paths(by_item, item, np.float32(1), user_sums, totals, 0)
            for lane in range(len(batch_users)):
                path_count = totals[0, lane]
                rating_sum = totals[0, SLOPE_ONE_BATCH_SIZE + lane]
                estimates[batch_start + lane, column] = (
                    _SCALE_MIDPOINT + rating_sum / path_count if path_count > 0 else np.nan
                )
        for lane, user in enumerate(batch_users):
            for entry in range(by_user.indptr[user], by_user.indptr[user + 1]):
                item_sums[by_user.indices[entry], lane] = 0
                item_sums[by_user.indices[entry], SLOPE_ONE_BATCH_SIZE + lane] = 0
    return estimates


@inline
def _extend_paths(ratings: CsrMatrix, row: int, sign: Any, source: Array, output: Array, output_row: int) -> None:
    """Extend the paths in `source` by each rating of `row`, and write their totals to `output[output_row]`.

    Each path's sum gains `sign` times the centered rating.
    """
    counts0 = counts1 = sums0 = sums1 = broadcast_scalar(0)
    for entry in range(np.uint64(ratings.indptr[row]), np.uint64(ratings.indptr[row + 1])):
        offset = 4 * LANES * np.int64(ratings.indices[entry])
        increment = broadcast_scalar(sign * (ratings.data[entry] - _SCALE_MIDPOINT))
        source_counts0 = load_vector(source, offset)
        source_counts1 = load_vector(source, offset + LANES)
        counts0 = counts0 + source_counts0
        sums0 = sums0 + (load_vector(source, offset + 2 * LANES) + increment * source_counts0)
        counts1 = counts1 + source_counts1
        sums1 = sums1 + (load_vector(source, offset + 3 * LANES) + increment * source_counts1)
    for register, vector in enumerate((counts0, counts1, sums0, sums1)):
        store_vector(output, (4 * output_row + register) * LANES, vector)
