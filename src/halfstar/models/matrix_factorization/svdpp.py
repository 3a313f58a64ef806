"""SVD++: matrix factorization with implicit feedback."""

from collections.abc import Callable
from typing import Any

import numpy as np

from halfstar.kernels.factors.svdpp import (
    compute_search_direction,
    scale_explicit_factors,
    sum_weighted_squares,
    update_prior_means,
)
from halfstar.kernels.products import DENSE_ROWS_PER_TASK, sum_factors_by_row
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.models.matrix_factorization.sgd import SGD, SgdTrainer
from halfstar.models.solvers.blocks import BlockGrid
from halfstar.models.solvers.hyperparameters import compute_l2_penalties
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import ITEMS, USERS, Training
from halfstar.utils.arrays import Array

_IMPLICIT_PENALTY_RATIO = 50  # L2 penalty on the implicit item factors over `regularisation`; tuned


class ImplicitFactorSolver:
    """Fits the implicit item factors, the `y` of SVD++.

    SGD updates each user's total factors and regularizes them towards `user_prior_means`, which is
    `sum(y[rated items]) / sqrt(count)` in slot order. Given the total factors, `y` solves a ridge regression.
    """

    def __init__(self, training: Training, grid: BlockGrid, user_factors: Array, regularization: float) -> None:
        """`user_factors` is the padded matrix, in slot order, that SGD updates in place."""
        user_count, item_count = training.shape
        slot_count, column_count = user_factors.shape
        self._user_factors = user_factors
        self._user_slots = grid.users.slots
        self._workers = training.workers
        self._ratings_by_user = training.get_csr(USERS)
        self._ratings_by_item = training.get_csr(ITEMS)
        self.implicit_factors = allocate_aligned_zeros(item_count, column_count)
        self.user_prior_means = allocate_aligned_zeros(slot_count, column_count)
        self._scaled_residuals = allocate_aligned_zeros(user_count, column_count)
        self._search_direction = allocate_aligned_zeros(item_count, column_count)

        counts = training.counts[USERS]
        self._normalizers = (np.maximum(counts, 1) ** -0.5).astype(np.float32)
        self._residual_scales = compute_l2_penalties(counts, regularization, 0)[:, 0] * self._normalizers
        self._user_weights = self._residual_scales * self._normalizers
        self._l2_penalty = np.float32(_IMPLICIT_PENALTY_RATIO * regularization)
        padded_weights = np.zeros((user_count, 16), np.float32) + self._user_weights[:, None]
        item_weights = sum_factors_by_row(self._ratings_by_item, padded_weights, self._workers)[:, 0]
        self._hessian_diagonal = item_weights + self._l2_penalty + np.float32(1e-6)

    def take_step(self) -> None:
        """Take one steepest descent step, with a Jacobi preconditioner and an exact line search per factor."""
        slots = self._user_slots
        direction = self._search_direction
        residuals = self._scaled_residuals
        prior_means = self.user_prior_means

        self._map_kernel(
            scale_explicit_factors, len(slots), slots, self._user_factors, prior_means, self._residual_scales, residuals
        )
        item_sums = sum_factors_by_row(self._ratings_by_item, residuals, self._workers)
        chunk_sums = self._map_kernel(
            compute_search_direction,
            len(item_sums),
            item_sums,
            self.implicit_factors,
            self._l2_penalty,
            self._hessian_diagonal,
            direction,
        )
        slopes, squared_norms = np.sum(chunk_sums, axis=0)

        user_directions = sum_factors_by_row(self._ratings_by_user, direction, self._workers)
        data_curvatures = sum(
            self._map_kernel(sum_weighted_squares, len(user_directions), user_directions, self._user_weights)
        )
        step_sizes = slopes / np.maximum(self._l2_penalty * squared_norms + data_curvatures, 1e-20)
        self.implicit_factors += step_sizes * direction
        self._map_kernel(
            update_prior_means, len(slots), slots, user_directions, self._normalizers, step_sizes, prior_means
        )

    def _map_kernel(self, kernel: Callable[..., Any], row_count: int, *args: Any) -> list[Any]:
        """Call `kernel(start, stop, *args)` on chunks of rows in parallel."""
        return self._workers.map_chunks(
            lambda rows: kernel(rows.start, rows.stop, *args), row_count, DENSE_ROWS_PER_TASK
        )


class SVDpp(SGD):
    """Biased matrix factorisation with implicit feedback: the set of items that each user rated.

    Predicts `mean + user bias + item bias + (user factors + sum(y[rated items]) / sqrt(count)) . item factors`, and
    minimises squared error with L2 penalties on the biases, the factors and the implicit item factors `y`. Each SGD
    epoch is followed by one batch gradient step on `y`. It abstains on unknown users and items.

    The prediction rule is that of SVD++ (Koren, 2008).
    """

    name = "svd++"
    tags = BUILTIN_TAGS
    _default_relative_regularization = 0.6  # tuned

    def _run_epochs(self, training: Training, grid: BlockGrid, settings: dict[str, Any]) -> State:
        trainer = SgdTrainer(training, grid, settings, self._get_initial_baseline(training))
        solver = ImplicitFactorSolver(training, grid, trainer.users.factors, settings["regularisation"])
        arrays = trainer.checkpoint_arrays | {"y": solver.implicit_factors, "centres": solver.user_prior_means}
        for epoch in training.context.steps(self.name, settings["epochs"], arrays):
            trainer.train_epoch(epoch, solver.user_prior_means)
            solver.take_step()
        state = self._build_factor_state(training, settings, *trainer.export_parameters())
        return state.with_arrays(implicit=solver.implicit_factors[:, : settings["features"]].copy())

    def verify(self, check: StateValidator) -> None:
        super().verify(check)
        check.array("implicit", np.float32, *check.state["item_features"].shape)
