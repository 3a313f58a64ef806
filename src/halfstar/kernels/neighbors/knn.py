"""k-nearest-neighbor prediction from precomputed neighbor lists.

In item-based k-NN a target is an item and a group is a user; in user-based k-NN it is the reverse. `neighbors` has one
row per target, sorted by descending similarity, and `residuals` has one row per group.
"""

from typing import Any, NamedTuple

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, select_if_less, store_vector, sum_lanes
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

GROUP_BATCH_SIZE = 4 * LANES  # groups that share one traversal of a neighbor list
_NEIGHBOR_CHUNK_SIZE = 64  # neighbors processed between checks for early termination
_CAPACITY_UNIT = 2.0**64  # the capacity that one neighbor uses; larger than any residual, and exact in float32

# Rows of `_GroupBatch.sums`.
_CAPACITY = 0
_WEIGHTED_SUM = 1
_WEIGHT_SUM = 2


class _GroupBatch(NamedTuple):
    """The scratch arrays for a batch of groups, with one SIMD lane per group."""

    residuals: Array  # shape (entity_count, GROUP_BATCH_SIZE); NaN if unrated
    is_rated: Array  # uint8; 1 for each neighbor that has a rating in any lane
    sums: Array  # shape (3, GROUP_BATCH_SIZE)
    chunk_neighbors: Array  # the rated neighbors of the current chunk
    chunk_similarities: Array


@kernel
def predict_knn_pairs(
    group_indices: Array,
    target_indices: Array,
    residuals: CsrMatrix,
    neighbors: CsrMatrix,
    max_neighbors: int,
    min_neighbors: int,
    damping: float,
    dense_residuals: Array,
) -> Array:
    """Return `sum(similarity * residual) / (sum(similarity) + damping)` for each (group, target) pair.

    The sums are over the target's first `max_neighbors` neighbors that have a residual in the group. The result is NaN
    if there are fewer than `min_neighbors`. Pairs of one group should be adjacent, for speed. `dense_residuals` is
    scratch of shape (entity_count,), all NaN on entry and on return.
    """
    estimates = np.empty(len(group_indices), np.float32)
    for pair in range(len(group_indices)):
        group = group_indices[pair]
        target = target_indices[pair]
        if pair == 0 or group != group_indices[pair - 1]:
            for entry in range(residuals.indptr[group], residuals.indptr[group + 1]):
                dense_residuals[residuals.indices[entry]] = residuals.data[entry]
        neighbor_count = 0
        weighted_sum = np.float32(0)
        weight_sum = np.float32(0)
        for neighbor_entry in range(np.uint64(neighbors.indptr[target]), np.uint64(neighbors.indptr[target + 1])):
            residual = dense_residuals[neighbors.indices[neighbor_entry]]
            if not np.isnan(residual):
                weighted_sum += neighbors.data[neighbor_entry] * residual
                weight_sum += neighbors.data[neighbor_entry]
                neighbor_count += 1
                if neighbor_count == max_neighbors:
                    break
        estimates[pair] = weighted_sum / (weight_sum + damping) if neighbor_count >= min_neighbors else np.nan
        if pair == len(group_indices) - 1 or group != group_indices[pair + 1]:
            for entry in range(residuals.indptr[group], residuals.indptr[group + 1]):
                dense_residuals[residuals.indices[entry]] = np.nan
    return estimates


@kernel
def predict_knn_block(
    group_indices: Array,
    target_indices: Array,
    residuals: CsrMatrix,
    neighbors: CsrMatrix,
    max_neighbors: int,
    min_neighbors: int,
    damping: float,
    dense_residuals: Array,
) -> Array:
    """Return `predict_knn_pairs` for every group and every target, with shape (group_count, target_count).

    One traversal of a neighbor list serves a batch of groups. It ends once every lane has `max_neighbors` neighbors,
    so groups with similar rating counts should be adjacent. `dense_residuals` is scratch of shape
    (entity_count, GROUP_BATCH_SIZE), all NaN on entry and on return.
    """
    estimates = np.empty((len(group_indices), len(target_indices)), np.float32)
    sums = np.empty((3, GROUP_BATCH_SIZE), np.float32)
    chunk_buffers = np.empty(_NEIGHBOR_CHUNK_SIZE, np.uint32), np.empty(_NEIGHBOR_CHUNK_SIZE, np.float32)
    batch = _GroupBatch(dense_residuals, np.zeros(len(dense_residuals), np.uint8), sums, *chunk_buffers)
    for batch_start in range(0, len(group_indices), GROUP_BATCH_SIZE):
        batch_groups = group_indices[batch_start : batch_start + GROUP_BATCH_SIZE]
        for lane, group in enumerate(batch_groups):
            for entry in range(residuals.indptr[group], residuals.indptr[group + 1]):
                dense_residuals[residuals.indices[entry], lane] = residuals.data[entry]
                batch.is_rated[residuals.indices[entry]] = 1
        for column, target in enumerate(target_indices):
            for lane in range(GROUP_BATCH_SIZE):
                sums[_CAPACITY, lane] = (max_neighbors - 0.5) * _CAPACITY_UNIT if lane < len(batch_groups) else 0
                sums[_WEIGHTED_SUM, lane] = 0
                sums[_WEIGHT_SUM, lane] = 0
            _accumulate_neighbors(target, neighbors, batch)
            for lane in range(len(batch_groups)):
                neighbor_count = min(max_neighbors - 0.5 - sums[_CAPACITY, lane] / _CAPACITY_UNIT, max_neighbors)
                weighted_mean = sums[_WEIGHTED_SUM, lane] / (sums[_WEIGHT_SUM, lane] + damping)
                estimates[batch_start + lane, column] = weighted_mean if neighbor_count >= min_neighbors else np.nan
        for lane, group in enumerate(batch_groups):
            for entry in range(residuals.indptr[group], residuals.indptr[group + 1]):
                dense_residuals[residuals.indices[entry], lane] = np.nan
                batch.is_rated[residuals.indices[entry]] = 0
    return estimates


@inline
def _accumulate_neighbors(target: int, neighbors: CsrMatrix, batch: _GroupBatch) -> None:
    """Add the neighbors of `target` to `batch.sums`, which are held in registers during the traversal."""
    residuals = batch.residuals
    sums = batch.sums
    stop = neighbors.indptr[target + 1]
    sums0 = _load_sums(sums, 0)
    sums1 = _load_sums(sums, 1)
    sums2 = _load_sums(sums, 2)
    sums3 = _load_sums(sums, 3)
    for chunk_start in range(neighbors.indptr[target], stop, _NEIGHBOR_CHUNK_SIZE):
        rated_count = _filter_rated_neighbors(
            chunk_start, min(chunk_start + _NEIGHBOR_CHUNK_SIZE, stop), neighbors, batch
        )
        for position in range(rated_count):
            offset = GROUP_BATCH_SIZE * np.int64(batch.chunk_neighbors[position])
            similarity = broadcast_scalar(batch.chunk_similarities[position])
            sums0 = _add_neighbor(sums0, similarity, load_vector(residuals, offset))
            sums1 = _add_neighbor(sums1, similarity, load_vector(residuals, offset + LANES))
            sums2 = _add_neighbor(sums2, similarity, load_vector(residuals, offset + 2 * LANES))
            sums3 = _add_neighbor(sums3, similarity, load_vector(residuals, offset + 3 * LANES))
        if not sum_lanes(_has_capacity(sums0) + _has_capacity(sums1) + _has_capacity(sums2) + _has_capacity(sums3)):
            break
    for register, vectors in enumerate((sums0, sums1, sums2, sums3)):
        for row, vector in enumerate(vectors):
            store_vector(sums, row * GROUP_BATCH_SIZE + register * LANES, vector)


@inline
def _filter_rated_neighbors(start: int, stop: int, neighbors: CsrMatrix, batch: _GroupBatch) -> Any:
    """Copy the neighbors that are rated in any lane to the chunk buffers, without branching; return their number."""
    rated_count = np.uint64(0)
    for entry in range(np.uint64(start), np.uint64(stop)):
        neighbor = neighbors.indices[entry]
        batch.chunk_neighbors[rated_count] = neighbor
        batch.chunk_similarities[rated_count] = neighbors.data[entry]
        rated_count += batch.is_rated[neighbor]
    return rated_count


@inline
def _load_sums(sums: Array, register: int) -> Any:
    offset = register * LANES
    return (
        load_vector(sums, offset),
        load_vector(sums, GROUP_BATCH_SIZE + offset),
        load_vector(sums, 2 * GROUP_BATCH_SIZE + offset),
    )


@inline
def _add_neighbor(sums: Any, similarity: Any, residual: Any) -> Any:
    """Return the sums after adding one neighbor in the lanes where `residual < capacity`.

    That one comparison excludes both unrated lanes (NaN) and full lanes, whose capacity is below every residual.
    """
    capacity, weighted_sum, weight_sum = sums
    return (
        select_if_less(
            residual, broadcast_scalar(_CAPACITY_UNIT), capacity - broadcast_scalar(_CAPACITY_UNIT), capacity
        ),
        select_if_less(residual, capacity, weighted_sum + similarity * residual, weighted_sum),
        select_if_less(residual, capacity, weight_sum + similarity, weight_sum),
    )


@inline
def _has_capacity(sums: Any) -> Any:
    """Return 1 in the lanes that accept more neighbors, and 0 in the others."""
    return select_if_less(broadcast_scalar(0), sums[_CAPACITY], broadcast_scalar(1), broadcast_scalar(0))
