"""Biased matrix factorization by alternating least squares."""

from typing import Any

import numpy as np

from halfstar.models.matrix_factorization.base import FactorModel, TrainFunction
from halfstar.models.solvers.hyperparameters import compute_l2_penalties
from halfstar.models.solvers.regression import RowRegression, allocate_factor_matrix
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.params import declare_epochs_param, param
from halfstar.training.state import State
from halfstar.training.training_set import ITEMS, USERS, Training

# Tuned, as are the model's `_default_*` attributes.
_INITIAL_ANNEALING_FACTOR = 2.0  # initial factor penalty over the final one
_INITIAL_STD = 0.05  # of the random initial item factors


class ALS(FactorModel):
    """Biased matrix factorisation by alternating least squares.

    Predicts `mean + user bias + item bias + user factors . item factors`, and minimises squared error with L2
    penalties on the biases and the factors. Each epoch solves a ridge regression for every user, then for every item.
    The factor penalty is annealed from twice its final value, which suppresses weak factors while the strong ones
    converge. It abstains on unknown users and items.

    It follows ALS-WR (Zhou, Wilkinson, Schreiber and Pan, 2008), except that the penalty grows with the square root
    of the rating count.
    """

    name = "als"
    tags = BUILTIN_TAGS
    _default_epochs = 12
    _default_relative_regularization = 0.55
    _default_factor_counts = 30, 62  # with the bias and one padding column, multiples of the SIMD width

    epochs: int | None = declare_epochs_param(None, (5, 30))
    non_negative: bool = param(bool, default=False, help="constrain the factors to be non-negative")

    def _make_train_function(self, training: Training) -> TrainFunction:
        baseline = self._get_initial_baseline(training)
        ratings_by_entity = training.workers.map(training.get_csr, (USERS, ITEMS))
        refine = RowRegression.refine_non_negative if self.non_negative else RowRegression.refine_solutions

        def train(settings: dict[str, Any]) -> State:
            factor_count = settings["features"]
            epoch_count = settings["epochs"]
            matrices = [allocate_factor_matrix(row_count, factor_count) for row_count in training.shape]
            user_matrix, item_matrix = matrices
            normal_draws = training.context.rng("als").standard_normal((len(item_matrix), factor_count), np.float32)
            initial_factors = _INITIAL_STD * training.relative_std**0.5 * normal_draws
            item_matrix[:, :factor_count] = np.abs(initial_factors) if self.non_negative else initial_factors
            user_matrix[:, factor_count] = baseline.user_biases[:-1]
            item_matrix[:, factor_count] = baseline.item_biases[:-1]
            l2_penalties = [
                compute_l2_penalties(training.counts[USERS], settings["regularisation"], baseline.user_damping),
                compute_l2_penalties(training.counts[ITEMS], settings["regularisation"], baseline.item_damping),
            ]

            for epoch in training.context.steps(self.name, epoch_count, {"users": user_matrix, "items": item_matrix}):
                annealing_factor = _INITIAL_ANNEALING_FACTOR ** (1 - (epoch + 1) / epoch_count)
                penalty_multipliers = np.array([annealing_factor, 1], np.float32)  # for the factors and the bias
                for entity in (USERS, ITEMS):
                    regression = RowRegression(
                        ratings_by_entity[entity],
                        matrices[1 - entity],
                        factor_count,
                        l2_penalties[entity] * penalty_multipliers,
                        baseline.mean,
                        fit_bias=self.offsets,
                    )
                    refine(regression, matrices[entity], training.workers)

            return self._build_factor_state(
                training,
                settings,
                user_factors=user_matrix[:, :factor_count],
                user_biases=user_matrix[:, factor_count],
                item_factors=item_matrix[:, :factor_count],
                item_biases=item_matrix[:, factor_count],
            )

        return train
