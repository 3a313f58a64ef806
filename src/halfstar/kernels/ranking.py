"""Kernels of the ranking metrics. A group is one ranked list, and `indptr` delimits the groups."""

import numpy as np

from halfstar.kernels.jit import exact_kernel
from halfstar.kernels.simd import prefetch_line
from halfstar.utils.arrays import Array

_PREFETCH_DISTANCE = 48  # elements


@exact_kernel
def gather_values(values: Array, indices: Array) -> Array:
    """Return `values[indices]`. Prefetching makes random access twice as fast when `values` exceeds the CPU cache."""
    gathered = np.empty(len(indices), values.dtype)
    for position in range(len(indices)):
        prefetch_line(values, indices[min(position + _PREFETCH_DISTANCE, len(indices) - 1)])
        gathered[position] = values[np.uint64(indices[position])]
    return gathered


@exact_kernel
def argsort_groups_descending(indptr: Array, group_indices: Array, ascending_order: Array) -> Array:
    """Return the permutation that sorts rows by group, and by descending value within each group.

    `ascending_order` is the permutation that sorts all rows by ascending value.
    """
    order = np.empty(len(ascending_order), np.int64)
    cursors = indptr[1:].copy()
    for row in ascending_order:
        group = np.uint64(group_indices[np.uint64(row)])
        cursors[group] -= 1
        order[np.uint64(cursors[group])] = row
    return order


@exact_kernel
def sum_top_k_metrics(
    indptr: Array,
    predictions: Array,
    ratings: Array,
    cumulative_discounts: Array,
    min_rating: float,
    liked_threshold: float,
) -> Array:
    """Return sums over the top k ranks of each group, with shape (4, group_count).

    The rows are absolute error, squared error, number of liked ratings and discounted gain. Each group must be sorted
    by descending prediction, and tied predictions share their ranks equally. `cumulative_discounts` has k + 1
    elements and starts at 0.
    """
    sums = np.zeros((4, len(indptr) - 1))
    k = len(cumulative_discounts) - 1
    for group in range(len(indptr) - 1):
        start = indptr[group]
        stop = indptr[group + 1]
        tie_start = start
        while tie_start < min(stop, start + k):
            tie_stop = tie_start + 1
            while tie_stop < stop and predictions[tie_stop] == predictions[tie_start]:
                tie_stop += 1
            rank_start = tie_start - start
            rank_stop = min(tie_stop - start, k)
            weight = (rank_stop - rank_start) / (tie_stop - tie_start)
            discount = (cumulative_discounts[rank_stop] - cumulative_discounts[rank_start]) / (tie_stop - tie_start)
            for row in range(tie_start, tie_stop):
                error = predictions[row] - ratings[row]
                sums[0, group] += weight * abs(error)
                sums[1, group] += weight * error * error
                sums[2, group] += weight * (ratings[row] >= liked_threshold)
                sums[3, group] += discount * (ratings[row] - min_rating)
            tie_start = tie_stop
    return sums


@exact_kernel
def count_net_concordant_pairs(indptr: Array, predictions: Array, level_indices: Array, level_count: int) -> Array:
    """Return each group's number of concordant pairs minus its number of discordant pairs.

    Each group must be sorted by descending prediction. `level_indices` are the dense ranks of the ratings, from 0 to
    `level_count - 1`. A Fenwick tree counts the levels of the rows with a strictly higher prediction.
    """
    net_counts = np.zeros(len(indptr) - 1)
    fenwick_tree = np.zeros(level_count + 1)
    level_histogram = np.zeros(level_count + 1)
    for group in range(len(indptr) - 1):
        start = indptr[group]
        stop = indptr[group + 1]
        tie_start = start  # the rows before it are in the tree
        for row in range(start, stop):
            while predictions[tie_start] != predictions[row]:
                level_histogram[level_indices[tie_start]] += 1
                node = level_indices[tie_start] + 1
                while node <= level_count:
                    fenwick_tree[node] += 1
                    node += node & -node
                tie_start += 1
            discordant_count = 0.0
            node = np.int64(level_indices[row])
            while node > 0:
                discordant_count += fenwick_tree[node]
                node -= node & -node
            net_counts[group] += tie_start - start - level_histogram[level_indices[row]] - 2 * discordant_count
        for row in range(start, tie_start):  # reset only the nodes that this group modified
            level_histogram[level_indices[row]] = 0
            node = level_indices[row] + 1
            while node <= level_count and fenwick_tree[node]:
                fenwick_tree[node] = 0
                node += node & -node
    return net_counts
