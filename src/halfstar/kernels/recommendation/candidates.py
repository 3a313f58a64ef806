"""The item-to-item candidate model: its Gram matrix, and each user's highest interaction scores."""

import numpy as np

from halfstar.kernels.jit import kernel
from halfstar.kernels.recommendation.top_n import replace_heap_min
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array


@kernel
def count_cooccurrences(
    start: int,
    stop: int,
    by_item: CsrMatrix,
    by_user: CsrMatrix,
    row_sums: Array,
    head_indices: Array,
    gram: Array,
    n: int,
) -> tuple[Array, Array]:
    """Rows `start` to `stop` of `G = X.T @ diag(weights) @ X`, for the binary interaction matrix X.

    `by_item` holds the users' weights, and `row_sums` are G's. An entry between two items that both have
    `head_indices` is written to `gram`. Of the others, each row returns the `n` that most exceed their expectation
    under independence: their items, padded with -1, and their excesses.
    """
    top_items = np.full((stop - start, n), -1, np.int32)
    top_excesses = np.zeros((stop - start, n), np.float32)
    sums = np.zeros(len(row_sums), np.float32)
    touched = np.empty(len(row_sums) + 1, np.uint32)
    grand_total = row_sums.sum()
    for item in range(start, stop):
        touched_count = 0
        for entry in range(by_item.indptr[item], by_item.indptr[item + 1]):
            user, weight = by_item.indices[entry], by_item.data[entry]
            row_start, row_stop = np.uint64(by_user.indptr[user]), np.uint64(by_user.indptr[user + 1])
            if len(sums) // 4 < touched_count < len(sums):  # listing all items is now cheaper than tracking them
                touched_count = len(sums)
                for index in range(touched_count):
                    touched[index] = index
            if touched_count < len(sums):
                for position in range(row_start, row_stop):
                    touched[np.uint64(touched_count)] = by_user.indices[position]
                    touched_count += sums[by_user.indices[position]] == 0
            for position in range(row_start, row_stop):
                sums[by_user.indices[position]] += weight
        heap_scores, heap_items = top_excesses[item - start], top_items[item - start]
        for other in touched[:touched_count]:
            cooccurrence = sums[other]
            sums[other] = 0
            excess = cooccurrence - row_sums[item] * row_sums[other] / grand_total
            if head_indices[item] >= 0 and head_indices[other] >= 0:
                gram[head_indices[item], head_indices[other]] = cooccurrence
            elif other != item and excess > heap_scores[0]:
                replace_heap_min(heap_scores, heap_items, excess, other)
    return top_items, top_excesses


@kernel
def select_top_candidates(
    rated: CsrMatrix,
    weights: CsrMatrix,
    trends: Array,
    base_scores: Array,
    base_order: Array,
    is_eligible: Array,
    n: int,
) -> tuple[Array, Array]:
    """Each user's `n` eligible, unrated items with the highest scores, unordered and padded with -1; and the scores.

    `score = max(sum(rated value * weight to the item), 0) * trend + base score`. `base_order` lists the items by
    descending base score, so that those which no weight reaches need not all be visited.
    """
    user_count = len(rated.indptr) - 1
    item_count = len(base_scores)
    top_items = np.full((user_count, n), -1, np.int32)
    top_scores = np.zeros((user_count, n), np.float32)
    sums = np.zeros(item_count, np.float32)
    touched = np.empty(item_count + 1, np.uint32)
    is_touched = np.zeros(item_count, np.uint8)
    for user in range(user_count):
        heap_scores, heap_items = top_scores[user], top_items[user]
        touched_count = 0
        for entry in range(rated.indptr[user], rated.indptr[user + 1]):
            touched[touched_count] = rated.indices[entry]
            is_touched[rated.indices[entry]] = 1
            touched_count += 1
        rated_count = touched_count
        for entry in range(rated.indptr[user], rated.indptr[user + 1]):
            item, strength = rated.indices[entry], rated.data[entry]
            if item < len(weights.indptr) - 1:
                for position in range(np.uint64(weights.indptr[item]), np.uint64(weights.indptr[item + 1])):
                    other = touched[np.uint64(touched_count)] = weights.indices[position]
                    touched_count += 1 - is_touched[other]
                    is_touched[other] = 1
                    sums[other] += strength * weights.data[position]
        for item in touched[rated_count:touched_count]:
            score = max(sums[item], np.float32(0)) * trends[item] + base_scores[item]
            if score > heap_scores[0] and is_eligible[item]:
                replace_heap_min(heap_scores, heap_items, score, item)
        for item in base_order:
            if base_scores[item] <= heap_scores[0]:
                break
            if is_eligible[item] and not is_touched[item]:
                replace_heap_min(heap_scores, heap_items, base_scores[item], item)
        for item in touched[:touched_count]:
            sums[item] = 0
            is_touched[item] = 0
    return top_items, top_scores
