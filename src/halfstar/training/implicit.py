"""Embeddings of the binary interaction matrix, which ignore the rating values."""

import math

import numpy as np

from halfstar.kernels.products import compute_gram, parallel_matmul, sum_factors_by_row
from halfstar.training.training_set import Training
from halfstar.utils.arrays import Array

_COLUMN_MULTIPLE = 16  # a multiple of every SIMD width, so that all processors draw the same initial basis
_ITERATION_COUNT = 4
_POPULARITY_EXPONENT = -0.25  # 0 would weight all ratings equally, and -0.5 all items


def compute_implicit_embeddings(
    training: Training, entity: int, dimension_count: int, rng: np.random.Generator
) -> Array:
    """The top right singular vectors of the normalized interaction matrix `M`, whose rows belong to `entity`.

    Each step of the subspace iteration orthonormalizes `M.T @ M @ basis`. The result has a row for each id of the
    other entity, and `dimension_count` columns, rounded up to a multiple of 16.
    """
    workers = training.workers
    matrix = training.get_csr(entity)
    transposed = training.get_csr(1 - entity)
    row_weights = (1 / np.maximum(training.counts[entity], 1)).astype(np.float32)[:, None]
    column_weights = ((training.counts[1 - entity] + 1.0) ** _POPULARITY_EXPONENT).astype(np.float32)[:, None]
    padded_width = _COLUMN_MULTIPLE * math.ceil(max(dimension_count, 1) / _COLUMN_MULTIPLE)
    basis = rng.standard_normal((len(column_weights), padded_width), np.float32)
    for _ in range(_ITERATION_COUNT if dimension_count else 0):
        projected = sum_factors_by_row(matrix, basis * column_weights, workers) * row_weights
        basis = sum_factors_by_row(transposed, projected, workers) * column_weights
        eigenvalues, eigenvectors = np.linalg.eigh(compute_gram(basis, basis, workers))
        is_nonzero = eigenvalues > 1e-6 * eigenvalues[-1]
        whitening = np.where(is_nonzero, eigenvectors, 0) / np.sqrt(np.where(is_nonzero, eigenvalues, 1))
        basis = parallel_matmul(basis, whitening[:, ::-1], workers)  # in descending order of eigenvalue
    return np.asarray(basis * column_weights)
