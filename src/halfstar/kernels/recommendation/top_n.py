"""Selection of the highest scores with a min-heap."""

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.utils.arrays import Array


@inline
def replace_heap_min(heap_scores: Array, heap_indices: Array, score: float, index: int) -> None:
    """Replace the root of a min-heap by a higher `score` with its `index`, and sift it down."""
    position = 0
    size = len(heap_scores)
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size and heap_scores[child + 1] < heap_scores[child]:
            child += 1
        if heap_scores[child] >= score:
            break
        heap_scores[position], heap_indices[position] = heap_scores[child], heap_indices[child]
        position = child
    heap_scores[position], heap_indices[position] = score, index


@kernel
def select_top_columns(scores: Array, rated_indptr: Array, rated_items: Array, item_columns: Array, n: int) -> Array:
    """The `n` highest columns of each user's row of `scores`, unordered and padded with -1. Overwrites `scores`.

    NaN is never selected, nor is an item that the user rated. `item_columns` is each item's column, or -1.
    """
    top_columns = np.full((len(scores), n), -1, np.int32)
    heap_scores = np.empty(n, np.float32)
    for row in range(len(scores)):
        for entry in range(rated_indptr[row], rated_indptr[row + 1]):
            if item_columns[rated_items[entry]] >= 0:
                scores[row, item_columns[rated_items[entry]]] = np.nan
        for position in range(n):
            heap_scores[position] = -np.inf
        heap_columns = top_columns[row]
        for column in range(scores.shape[1]):
            if scores[row, column] > heap_scores[0]:
                replace_heap_min(heap_scores, heap_columns, scores[row, column], column)
    return top_columns
