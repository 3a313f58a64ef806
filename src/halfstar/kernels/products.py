"""Products of factor matrices: for (user, item) pairs, sparse by dense, and dense by dense."""

from collections.abc import Callable

import numpy as np

from halfstar.kernels.jit import kernel
from halfstar.kernels.simd import LANES, allocate_aligned_zeros, broadcast_scalar, load_vector, store_vector
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

DENSE_ROWS_PER_TASK = 1024
_SPARSE_ENTRIES_PER_TASK = 1 << 16
_PARTIAL_SUM_SIZE = 64  # entries summed in a register before they are added to the output


@kernel
def compute_pair_scores(
    user_indices: Array,
    item_indices: Array,
    global_mean: float,
    user_biases: Array,
    item_biases: Array,
    user_factors: Array,
    item_factors: Array,
) -> Array:
    """Return `global_mean + item bias + user bias + user factors @ item factors` for each pair, in float64."""
    scores = np.empty(len(user_indices))
    for pair in range(len(user_indices)):
        user = np.uint32(user_indices[pair])
        item = np.uint32(item_indices[pair])
        dot_product = np.float32(0)
        for factor in range(user_factors.shape[1]):
            dot_product += user_factors[user, factor] * item_factors[item, factor]
        scores[pair] = global_mean + item_biases[item] + user_biases[user] + dot_product
    return scores


@kernel
def _accumulate_factor_sums(start: int, stop: int, indptr: Array, indices: Array, factors: Array, sums: Array) -> None:
    width = factors.shape[1]
    for row in range(start, stop):
        for chunk_start in range(indptr[row], indptr[row + 1], _PARTIAL_SUM_SIZE):
            for column in range(0, width, LANES):
                partial_sum = broadcast_scalar(0)
                for entry in range(chunk_start, min(chunk_start + _PARTIAL_SUM_SIZE, indptr[row + 1])):
                    partial_sum = partial_sum + load_vector(
                        factors, np.int64(indices[np.uint64(entry)]) * width + column
                    )
                store_vector(sums, row * width + column, load_vector(sums, row * width + column) + partial_sum)


def sum_factors_by_row(matrix: CsrMatrix, factors: Array, workers: ThreadPool) -> Array:
    """Return `B @ factors`, where `B` is the binary sparsity pattern of `matrix`.

    `factors` must be float32, with its rows padded to a multiple of `LANES`.
    """
    sums = allocate_aligned_zeros(len(matrix.indptr) - 1, factors.shape[1])
    workers.map_row_ranges(
        lambda start, stop: _accumulate_factor_sums(start, stop, matrix.indptr, matrix.indices, factors, sums),
        matrix.indptr,
        _SPARSE_ENTRIES_PER_TASK,
    )
    return sums


def sum_over_chunks(function: Callable[[slice], Array], row_count: int, workers: ThreadPool) -> Array:
    """Return the float64 sum of `function(chunk)` over slices that partition `range(row_count)`."""
    partial_sums = workers.map_chunks(function, row_count, max(DENSE_ROWS_PER_TASK, row_count // 64))
    return np.asarray(np.sum(partial_sums, axis=0, dtype=np.float64))


def compute_gram(left: Array, right: Array, workers: ThreadPool) -> Array:
    """Return `left.T @ right` in float64, parallelized over the rows."""
    return sum_over_chunks(lambda chunk: left[chunk].T @ right[chunk], len(left), workers)


def parallel_matmul(left: Array, right: Array, workers: ThreadPool) -> Array:
    """Return `left @ right` in float32, parallelized over the rows of `left`."""
    product = np.empty((len(left), right.shape[1]), np.float32)
    right = right.astype(np.float32)
    workers.map_chunks(lambda chunk: np.matmul(left[chunk], right, out=product[chunk]), len(left), DENSE_ROWS_PER_TASK)
    return product
