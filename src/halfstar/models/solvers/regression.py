"""Parallel per-row ridge regression of one entity's factors on the other's, for ALS and fold-in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from halfstar.kernels.factors.least_squares import (
    RidgeProblem,
    solve_cholesky,
    solve_conjugate_gradient,
    solve_non_negative,
)
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

_MAX_CHOLESKY_COLUMNS = 16  # conjugate gradients are faster on wider matrices
# Each epoch is warm-started from the previous solutions, so a few iterations suffice.
_CONJUGATE_GRADIENT_STEPS = 3
_COORDINATE_DESCENT_SWEEPS = 4


def allocate_factor_matrix(row_count: int, factor_count: int) -> Array:
    """Return aligned float32 zeros with `factor_count` factor columns, one bias column, and padding."""
    return allocate_aligned_zeros(row_count, factor_count + 2)


def solve_rows_in_parallel(
    solve_range: Callable[[int, int], None], ratings: CsrMatrix, column_count: int, workers: ThreadPool
) -> None:
    """Call `solve_range(start, stop)` on row ranges of similar cost. A row costs its ratings plus `column_count`."""
    cumulative_costs = ratings.indptr + np.arange(len(ratings.indptr)) * column_count
    workers.map_row_ranges(solve_range, cumulative_costs, max(2_000, 2_000_000 // column_count))


class RowRegression:
    """One ridge regression per row of `ratings`, with the opposite entity's factors held fixed.

    `fixed_factors` and the solutions have the layout of `allocate_factor_matrix`. `l2_penalties` has shape (rows, 2):
    the penalty on the factors and on the bias. The methods update `solutions` in place.
    """

    def __init__(
        self,
        ratings: CsrMatrix,
        fixed_factors: Array,
        factor_count: int,
        l2_penalties: Array,
        global_mean: float = 0.0,
        *,
        fit_bias: bool = True,
    ) -> None:
        self._ratings = ratings
        self._column_count = fixed_factors.shape[1]
        self._bias_column = fixed_factors[:, factor_count]
        self._fixed_biases = self._bias_column.copy()
        self._fit_bias = fit_bias
        intercepts = self._fixed_biases + np.float32(global_mean)
        self._problem = RidgeProblem(ratings, fixed_factors, intercepts, factor_count + 1, l2_penalties)

    def solve_exact(self, solutions: Array, workers: ThreadPool) -> None:
        """Solve by Cholesky decomposition."""
        self._run_kernel(solve_cholesky, workers, solutions)

    def refine_solutions(self, solutions: Array, workers: ThreadPool) -> None:
        """Solve exactly if there are few columns; otherwise take a few conjugate gradient steps."""
        if solutions.shape[1] <= _MAX_CHOLESKY_COLUMNS:
            self.solve_exact(solutions, workers)
        else:
            self._run_kernel(solve_conjugate_gradient, workers, solutions, _CONJUGATE_GRADIENT_STEPS)

    def refine_non_negative(
        self, solutions: Array, workers: ThreadPool, sweeps: int = _COORDINATE_DESCENT_SWEEPS
    ) -> None:
        """Run coordinate descent with the factors, but not the bias, constrained to be non-negative."""
        self._run_kernel(solve_non_negative, workers, solutions, sweeps)

    def _run_kernel(self, kernel: Callable[..., None], workers: ThreadPool, *args: Any) -> None:
        def solve_range(start: int, stop: int) -> None:
            kernel(start, stop, self._problem, *args)

        # Temporarily overwriting the bias column turns the fixed factors into the design matrix without a copy.
        self._bias_column[:] = self._fit_bias
        try:
            solve_rows_in_parallel(solve_range, self._ratings, self._column_count, workers)
        finally:
            self._bias_column[:] = self._fixed_biases
