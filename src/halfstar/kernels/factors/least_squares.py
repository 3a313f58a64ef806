"""The ridge regression of each user on the item factors, or the reverse, for ALS and fold-in.

A row's coefficients are its factors followed by its bias, so the design matrix has a column of ones after the factors.
`design` and `solutions` are padded, with at least one extra column of zeros. Each kernel solves the rows in
`range(start, stop)`.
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
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, store_vector
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

# Rows of the conjugate gradient workspace.
_DIRECTION = 0
_PRODUCT = 1
_RESIDUAL = 2


class RidgeProblem(NamedTuple):
    """One ridge regression for each row of `ratings`.

    With `X` the rows of `design` for the row's ratings, `y` the ratings minus their `column_biases`, and `L` the
    diagonal matrix of its penalties, the solution is `solve(X.T @ X + L, X.T @ y)`.
    """

    ratings: CsrMatrix
    design: Array  # one row for each column of `ratings`
    column_biases: Array  # one for each column of `ratings`
    coefficient_count: int
    l2_penalties: Array  # shape (row_count, 2): the penalty on the factors, and on the bias


@inline
def _build_normal_equations(row: int, problem: RidgeProblem, chunk: Array, system: Array) -> None:
    """Write the upper triangle of the row's normal equations to `system`, followed by the right-hand side column."""
    indptr, indices, data = problem.ratings
    size = problem.coefficient_count
    width = system.shape[1]
    clear_system(system, size)
    for chunk_start in range(indptr[row], indptr[row + 1], CHUNK_SIZE):
        chunk_length = min(CHUNK_SIZE, indptr[row + 1] - chunk_start)
        for chunk_row in range(chunk_length):
            design_row = indices[np.uint64(chunk_start + chunk_row)]
            for column in range(0, width, LANES):
                store_vector(
                    chunk,
                    chunk_row * width + column,
                    load_vector(problem.design, np.int64(design_row) * width + column),
                )
            chunk[chunk_row, np.uint64(size)] = (
                data[np.uint64(chunk_start + chunk_row)] - problem.column_biases[design_row]
            )
        add_gram(chunk, chunk_length, size, system)
    for j in range(size):
        system[j, j] += problem.l2_penalties[row, 1 if j == size - 1 else 0]


@kernel
def solve_cholesky(start: int, stop: int, problem: RidgeProblem, solutions: Array) -> None:
    """Write the exact solutions, by Cholesky factorization."""
    size = problem.coefficient_count
    width = problem.design.shape[1]
    chunk = allocate_scratch_matrix(CHUNK_SIZE, width)
    system = allocate_scratch_matrix(width, width)
    inverse_diagonal = np.empty(width, np.float32)
    for row in range(start, stop):
        _build_normal_equations(row, problem, chunk, system)
        factorize_system(system, size, width, inverse_diagonal)
        back_substitute(system, size, inverse_diagonal, size, solutions, row)


@kernel
def solve_non_negative(start: int, stop: int, problem: RidgeProblem, solutions: Array, sweep_count: int) -> None:
    """Refine `solutions` by coordinate descent, constraining the factors (but not the bias) to be non-negative."""
    size = problem.coefficient_count
    width = problem.design.shape[1]
    chunk = allocate_scratch_matrix(CHUNK_SIZE, width)
    system = allocate_scratch_matrix(width, width)
    for row in range(start, stop):
        _build_normal_equations(row, problem, chunk, system)
        for j in range(size):
            for k in range(j):
                system[j, k] = system[k, j]
        for _ in range(sweep_count):
            for j in range(size):
                residual = system[j, size]
                for k in range(size):
                    residual -= system[j, k] * solutions[row, k]
                unconstrained = solutions[row, j] + residual / system[j, j]
                solutions[row, j] = unconstrained if j == size - 1 else max(unconstrained, np.float32(0))


@inline
def _multiply_normal_matrix(
    row: int, problem: RidgeProblem, workspace: Array, subtract_rhs: bool, dot_products: Array
) -> None:
    """Set `workspace[_PRODUCT] = (X.T @ X + L) @ workspace[_DIRECTION]`, minus `X.T @ y` if `subtract_rhs`."""
    indptr, indices, data = problem.ratings
    design = problem.design
    width = problem.design.shape[1]
    bias_column = problem.coefficient_count - 1
    for column in range(0, width, LANES):
        store_vector(
            workspace, width + column, broadcast_scalar(problem.l2_penalties[row, 0]) * load_vector(workspace, column)
        )
    workspace[_PRODUCT, bias_column] = problem.l2_penalties[row, 1] * workspace[_DIRECTION, bias_column]
    for chunk_start in range(indptr[row], indptr[row + 1], CHUNK_SIZE):
        chunk_length = min(CHUNK_SIZE, indptr[row + 1] - chunk_start)
        for chunk_row in range(chunk_length):
            design_row = indices[np.uint64(chunk_start + chunk_row)]
            dot_products[chunk_row] = compute_dot(design, np.int64(design_row) * width, workspace, 0, width)
            if subtract_rhs:
                dot_products[chunk_row] -= data[np.uint64(chunk_start + chunk_row)] - problem.column_biases[design_row]
        for column in range(0, width, LANES):
            # Two alternating accumulators halve the dependency chain of the additions.
            even_sum = load_vector(workspace, width + column)
            odd_sum = broadcast_scalar(0)
            for chunk_row in range(chunk_length):
                term = broadcast_scalar(dot_products[chunk_row]) * load_vector(
                    design, np.int64(indices[np.uint64(chunk_start + chunk_row)]) * width + column
                )
                even_sum, odd_sum = odd_sum, even_sum + term
            store_vector(workspace, width + column, even_sum + odd_sum)


@kernel
def solve_conjugate_gradient(start: int, stop: int, problem: RidgeProblem, solutions: Array, step_count: int) -> None:
    """Refine `solutions` by at most `step_count` matrix-free conjugate gradient steps."""
    width = problem.design.shape[1]
    workspace = allocate_scratch_matrix(3, width)
    dot_products = np.empty(CHUNK_SIZE, np.float32)
    for row in range(start, stop):
        for j in range(width):
            workspace[_DIRECTION, j] = solutions[row, j]
        previous_squared_norm = np.float32(1)
        for step in range(step_count + 1):  # step 0 only computes the initial residual
            _multiply_normal_matrix(row, problem, workspace, step == 0, dot_products)
            step_size = (
                previous_squared_norm / compute_dot(workspace, 0, workspace, width, width) if step else np.float32(0)
            )
            for j in range(width):
                solutions[row, j] += step_size * workspace[_DIRECTION, j]
                workspace[_RESIDUAL, j] = (
                    workspace[_RESIDUAL, j] - step_size * workspace[_PRODUCT, j] if step else -workspace[_PRODUCT, j]
                )
            squared_norm = compute_dot(workspace, _RESIDUAL * width, workspace, _RESIDUAL * width, width)
            if squared_norm < 1e-12:
                break
            beta = squared_norm / previous_squared_norm if step else np.float32(0)
            for j in range(width):
                workspace[_DIRECTION, j] = workspace[_RESIDUAL, j] + beta * workspace[_DIRECTION, j]
            previous_squared_norm = squared_norm
