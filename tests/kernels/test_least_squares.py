from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from halfstar.kernels.products import compute_gram, compute_pair_scores, parallel_matmul, sum_factors_by_row
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.solvers.regression import RowRegression, allocate_factor_matrix
from halfstar.utils.threads import ThreadPool

WORKERS = ThreadPool(2)


def make_problem(factor_count, row_lengths, seed=0):
    rng = np.random.default_rng(seed)
    fixed_factors = allocate_factor_matrix(200, factor_count)
    fixed_factors[:, : factor_count + 1] = rng.normal(0, 0.5, (200, factor_count + 1))
    indices = np.concatenate([rng.choice(200, length, replace=False) for length in row_lengths]).astype(np.uint32)
    ratings = CsrMatrix(np.cumsum([0, *row_lengths]), indices, rng.normal(3, 1, len(indices)).astype(np.float32))
    return ratings, fixed_factors, rng.uniform(1, 5, (len(row_lengths), 2)).astype(np.float32)


def build_normal_equations(ratings, fixed_factors, factor_count, l2_penalties, row):
    entries = slice(*ratings.indptr[row : row + 2])
    rated_factors = fixed_factors[ratings.indices[entries]].astype(float)
    design = np.column_stack([rated_factors[:, :factor_count], np.ones(len(rated_factors))])
    matrix = design.T @ design + np.diag([l2_penalties[row, 0]] * factor_count + [l2_penalties[row, 1]])
    return matrix, design.T @ (ratings.data[entries] - rated_factors[:, factor_count] - 3)


@given(st.integers(1, 70), st.lists(st.integers(0, 200), min_size=1, max_size=4), st.booleans())
def test_ridge_solutions_match_numpy(factor_count, row_lengths, is_iterative):
    ratings, fixed_factors, l2_penalties = make_problem(factor_count, row_lengths)
    regression = RowRegression(ratings, fixed_factors, factor_count, l2_penalties, 3)
    solutions = allocate_factor_matrix(len(row_lengths), factor_count)
    for _ in range(100 if is_iterative else 1):
        (regression.refine_solutions if is_iterative else regression.solve_exact)(solutions, WORKERS)
    for row in range(len(row_lengths)):
        expected = np.linalg.solve(*build_normal_equations(ratings, fixed_factors, factor_count, l2_penalties, row))
        np.testing.assert_allclose(solutions[row, : factor_count + 1], expected, atol=2e-3)
    assert not solutions[:, factor_count + 1 :].any()


def test_non_negative_solutions_match_scipy():
    ratings, fixed_factors, l2_penalties = make_problem(9, [5, 120])
    solutions = allocate_factor_matrix(2, 9)
    RowRegression(ratings, fixed_factors, 9, l2_penalties, 3).refine_non_negative(solutions, WORKERS, sweeps=300)
    for row in range(2):
        matrix, rhs = build_normal_equations(ratings, fixed_factors, 9, l2_penalties, row)
        cholesky_factor = np.linalg.cholesky(matrix)
        expected = lsq_linear(
            cholesky_factor.T, np.linalg.solve(cholesky_factor, rhs), ([0] * 9 + [-np.inf], np.inf), method="bvls"
        ).x
        np.testing.assert_allclose(solutions[row, :10], expected, atol=1e-4)


def test_products_match_numpy():
    ratings, fixed_factors, _ = make_problem(20, [0, 70, 200])
    expected_sums = [fixed_factors[ratings.indices[start:stop]].sum(axis=0) for start, stop in pairwise(ratings.indptr)]
    np.testing.assert_allclose(sum_factors_by_row(ratings, fixed_factors, WORKERS), expected_sums, atol=1e-4)
    indices = np.arange(200, dtype=np.int32)
    scores = compute_pair_scores(
        indices, indices[::-1].copy(), 3.0, indices / 10, indices / 100, fixed_factors, fixed_factors
    )
    expected = 3 + indices / 10 + indices[::-1] / 100 + (fixed_factors * fixed_factors[::-1]).sum(axis=1)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    tall_matrix = np.tile(fixed_factors, (20, 1))
    np.testing.assert_allclose(
        compute_gram(tall_matrix, tall_matrix, WORKERS), tall_matrix.T.astype(float) @ tall_matrix, atol=1e-2
    )
    np.testing.assert_allclose(
        parallel_matmul(tall_matrix, fixed_factors[:5].T, WORKERS), tall_matrix @ fixed_factors[:5].T, atol=1e-5
    )
