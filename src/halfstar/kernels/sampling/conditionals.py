"""The Gibbs update of each user's factors, by Bayesian linear regression on the item factors, or the reverse.

It works in whitened coordinates, where a row's prior is `N(prior_mean, I / prior_precision)`. Let `X` and `y` be the
design rows and targets of the row's ratings, each scaled by the square root of its weight. The posterior is normal:

    precision = X.T @ X + prior_precision * I
    mean = solve(precision, X.T @ y + prior_precision * prior_mean)

A draw is `mean + noise`, where `noise` has mean 0 and the posterior covariance.
"""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.cholesky import (
    CHUNK_SIZE,
    add_gram,
    allocate_scratch_matrix,
    back_substitute,
    clear_system,
    compute_dot,
    factorize_system,
)
from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.sampling.normal import fill_with_normals
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, prefetch_line, store_vector
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

_MEAN, _NOISE, _NORMALS, _DUAL_MEAN, _DUAL_NOISE = range(5)  # rows of the workspace
_PREFETCH_DISTANCE = 16  # ratings


class ConditionalProblem(NamedTuple):
    """One Bayesian regression for each row of `ratings`. Matrices are padded with at least one column of zeros."""

    ratings: CsrMatrix
    design: Array  # whitened; one row for each column of `ratings`
    column_biases: Array  # a target is the rating minus the bias of its column
    coefficient_count: int
    row_weights: Array  # a rating's weight is its row's weight times its column's weight
    column_weights: Array
    prior_means: Array  # whitened; one row for each row of `ratings`
    prior_precisions: Array  # one for each row of `ratings`
    covariance_cholesky: Array  # upper triangular; `whitened_row @ covariance_cholesky` is the row itself


@inline
def _gather_design_rows(row: int, start: int, rating_count: int, problem: ConditionalProblem, chunk: Array) -> None:
    """Write `X` to `chunk`, followed by the column `y`, for `rating_count` ratings from entry `start`."""
    _, indices, data = problem.ratings
    width = chunk.shape[1]
    for chunk_row in range(rating_count):
        design_row = indices[np.uint64(start + chunk_row)]
        future_row = indices[np.uint64(min(start + chunk_row + _PREFETCH_DISTANCE, len(indices) - 1))]
        sqrt_weight = np.sqrt(problem.row_weights[np.uint64(row)] * problem.column_weights[design_row])
        for column in range(0, width, LANES):
            prefetch_line(problem.design, np.int64(future_row) * width + column)
            store_vector(
                chunk,
                chunk_row * width + column,
                broadcast_scalar(sqrt_weight) * load_vector(problem.design, np.int64(design_row) * width + column),
            )
        chunk[chunk_row, np.uint64(problem.coefficient_count)] = sqrt_weight * (
            data[np.uint64(start + chunk_row)] - problem.column_biases[design_row]
        )


@inline
def _solve_primal(
    row: int, problem: ConditionalProblem, chunk: Array, system: Array, inverse_diagonal: Array, workspace: Array
) -> None:
    """Write the mean and the noise to `workspace`. With `precision = U.T @ U`, the noise is `solve(U, normals)`."""
    indptr = problem.ratings.indptr
    size = problem.coefficient_count
    prior_precision = problem.prior_precisions[row]
    rhs_column = np.uint64(size)
    clear_system(system, size)
    for chunk_start in range(indptr[row], indptr[row + 1], CHUNK_SIZE):
        chunk_length = min(CHUNK_SIZE, indptr[row + 1] - chunk_start)
        _gather_design_rows(row, chunk_start, chunk_length, problem, chunk)
        add_gram(chunk, chunk_length, size, system)
    for j in range(rhs_column):
        system[j, j] += prior_precision
        system[j, rhs_column] += prior_precision * problem.prior_means[row, j]
    factorize_system(system, size, system.shape[1], inverse_diagonal)
    back_substitute(system, size, inverse_diagonal, size, workspace, _MEAN)
    for j in range(rhs_column):
        system[j, rhs_column] = workspace[_NORMALS, j]
    back_substitute(system, size, inverse_diagonal, size, workspace, _NOISE)


@inline
def _solve_dual(
    row: int, problem: ConditionalProblem, chunk: Array, system: Array, inverse_diagonal: Array, workspace: Array
) -> None:
    """Like `_solve_primal`, with one equation per rating (Bhattacharya, Chakraborty and Mallick, 2016).

    With `K = X @ X.T + prior_precision * I`, `z ~ N(0, I / prior_precision)` and `e ~ N(0, I)`:

        mean = prior_mean + X.T @ solve(K, y - X @ prior_mean)
        noise = z + X.T @ solve(K, e - X @ z)
    """
    indptr = problem.ratings.indptr
    size = problem.coefficient_count
    width = system.shape[1]
    prior_precision = problem.prior_precisions[row]
    rating_count = indptr[row + 1] - indptr[row]
    prior_std = np.float32(1) / np.sqrt(prior_precision)
    _gather_design_rows(row, indptr[row], rating_count, problem, chunk)
    clear_system(system, rating_count)
    for i in range(rating_count):
        target = chunk[i, size]
        chunk[i, size] = 0
        for j in range(i + 1):
            system[i, j] = system[j, i] = compute_dot(chunk, i * width, chunk, j * width, width)
        system[i, i] += prior_precision
        system[i, rating_count] = target - compute_dot(chunk, i * width, problem.prior_means, row * width, width)
        system[i, rating_count + 1] = workspace[_DUAL_NOISE, i] - prior_std * compute_dot(
            chunk, i * width, workspace, _NORMALS * width, width
        )
    factorize_system(system, rating_count, rating_count + 2, inverse_diagonal)
    back_substitute(system, rating_count, inverse_diagonal, rating_count, workspace, _DUAL_MEAN)
    back_substitute(system, rating_count, inverse_diagonal, rating_count + 1, workspace, _DUAL_NOISE)
    for column in range(0, width, LANES):
        mean = load_vector(problem.prior_means, row * width + column)
        noise = broadcast_scalar(prior_std) * load_vector(workspace, _NORMALS * width + column)
        for i in range(rating_count):
            mean = mean + broadcast_scalar(workspace[_DUAL_MEAN, i]) * load_vector(chunk, i * width + column)
            noise = noise + broadcast_scalar(workspace[_DUAL_NOISE, i]) * load_vector(chunk, i * width + column)
        store_vector(workspace, _MEAN * width + column, mean)
        store_vector(workspace, _NOISE * width + column, noise)


@kernel
def sample_factor_rows(
    start: int,
    stop: int,
    problem: ConditionalProblem,
    relaxation: float,
    sample_table: Array,
    seed: int,
    means: Array,
    samples: Array,
) -> None:
    """Write the conditional `means` of the rows in `range(start, stop)`, and update their `samples` in place.

    The update is Adler's overrelaxation, which leaves the posterior invariant:

        sample = mean + relaxation * (sample - mean) + sqrt(1 - relaxation ** 2) * noise
    """
    indptr = problem.ratings.indptr
    size = problem.coefficient_count
    width = problem.design.shape[1]
    chunk = allocate_scratch_matrix(CHUNK_SIZE, width)
    system = allocate_scratch_matrix(width, width)
    workspace = allocate_scratch_matrix(5, width)
    inverse_diagonal = np.empty(width, np.float32)
    deviation_scale = broadcast_scalar(relaxation)
    noise_scale = broadcast_scalar(np.sqrt(1 - relaxation**2))
    for row in range(start, stop):
        rating_count = indptr[row + 1] - indptr[row]
        fill_with_normals(sample_table, seed, 2 * row * size, workspace, _NORMALS, size)
        if rating_count <= min(size // 2, CHUNK_SIZE):  # the dual form is faster for few ratings
            fill_with_normals(sample_table, seed, (2 * row + 1) * size, workspace, _DUAL_NOISE, rating_count)
            _solve_dual(row, problem, chunk, system, inverse_diagonal, workspace)
        else:
            _solve_primal(row, problem, chunk, system, inverse_diagonal, workspace)
        for column in range(0, width, LANES):
            mean = noise = broadcast_scalar(0)
            for j in range(min(column + LANES, size)):
                cholesky_vector = load_vector(problem.covariance_cholesky, j * width + column)
                mean = mean + broadcast_scalar(workspace[_MEAN, j]) * cholesky_vector
                noise = noise + broadcast_scalar(workspace[_NOISE, j]) * cholesky_vector
            store_vector(means, row * width + column, mean)
            store_vector(
                samples,
                row * width + column,
                mean + deviation_scale * (load_vector(samples, row * width + column) - mean) + noise_scale * noise,
            )
