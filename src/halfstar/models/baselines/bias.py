"""The damped bias model, and its variant on per-user z-scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from halfstar.estimator.model import Model
from halfstar.kernels.sparse import accumulate_moments
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.baseline import Baseline, center_moments, compute_damped_means
from halfstar.training.params import param
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator, require
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array

_STD_DAMPING = 5.0  # prior pseudo-count of the pooled variance in each user's variance; tuned


class Bias(Model):
    """The global mean plus a damped item bias and a damped user bias.

    A bias is `sum of residuals / (count + damping)`, which minimises squared error with an L2 penalty of `damping`.
    Item biases are fitted first and user biases on their residuals, in one pass. With `scaled`, the prediction is
    `user mean + user standard deviation * item score`, where the item score is the item's damped mean z-score.

    An unknown user or item has a bias of 0, so the model never abstains.
    """

    name = "bias"
    tags = BUILTIN_TAGS
    needs = ()

    damping: float | None = param(
        float, default=None, valid=(0, 1e6), search=(0.5, 100), help="prior pseudo-count that shrinks biases to 0"
    )
    user_damping: float | None = param(float, default=None, valid=(0, 1e6), help="damping of the user biases only")
    item_damping: float | None = param(float, default=None, valid=(0, 1e6), help="damping of the item biases only")
    scaled: bool = param(bool, default=False, help="fit item biases on each user's z-scores")

    def learn(self, training: Training) -> State:
        if self.scaled:
            return self._fit_z_scores(training)
        baseline = training.fit_damped_baseline(*self._resolve_dampings())
        return State({}, settings=_get_damping_settings(baseline)).with_baseline(baseline)

    def _fit_z_scores(self, training: Training) -> State:
        user_damping, item_damping = self._resolve_dampings()
        global_mean = training.baseline.mean
        user_moments = training.moments[USERS]
        user_biases, user_damping = compute_damped_means(center_moments(user_moments, global_mean), user_damping)

        # The last row is for unknown users.
        residual_moments = np.vstack([center_moments(user_moments, global_mean + user_biases[:-1]), np.zeros(3)])
        counts, _, sums_of_squares = residual_moments.T
        pooled_std = max(float(np.sqrt(max(sums_of_squares.sum(), 0) / training.rating_count)), 1e-6)
        user_stds = estimate_damped_stds(sums_of_squares, counts, pooled_std)

        item_moments = np.zeros((training.shape[ITEMS], 3))
        for users, items, ratings in training.iterate_blocks():
            accumulate_moments(items, (ratings - global_mean - user_biases[users]) / user_stds[users], item_moments)
        item_z_scores, item_damping = compute_damped_means(item_moments, item_damping)
        baseline = Baseline(global_mean, user_biases, item_z_scores, user_damping, item_damping, pooled_std)
        return State({"spreads": user_stds}, settings=_get_damping_settings(baseline)).with_baseline(baseline)

    def estimate(self, state: State, pairs: Queries) -> Array:
        baseline = state.baseline
        if not self.scaled:
            return baseline.predict(pairs.users, pairs.items)
        item_effects = state["spreads"][pairs.users] * baseline.item_biases[pairs.items]
        return np.asarray(baseline.mean + baseline.user_biases[pairs.users] + item_effects)

    def block_scorer(self, state: State, items: Array) -> Callable[[Array], Array]:
        return lambda users: self.estimate(state, Queries(users[:, None], items)).astype(np.float32)

    def verify(self, check: StateValidator) -> None:
        check.baseline()
        has_stds = "spreads" in check.state.arrays
        require(self.scaled == has_stds, "spreads must be present if and only if scaled is true")
        if self.scaled:
            check.array("spreads", np.float64, check.users + 1)

    def leave_one_out(self, training: Training) -> tuple[Array, dict[str, Any]] | None:
        """Use the closed form: removing a rating changes the global mean, and every item bias is linear in it."""
        if self.scaled:
            return None
        baseline = training.fit_damped_baseline(*self._resolve_dampings())
        item_counts, item_sums, _ = training.moments[ITEMS].T
        # The residual of a rating after its item's bias is `rating - intercept - global mean * slope`.
        intercepts = _divide_damped(item_sums, item_counts, baseline.item_damping)
        slopes = 1 - _divide_damped(item_counts, item_counts, baseline.item_damping)
        residual_moments, slope_moments = np.zeros((2, training.shape[USERS], 3))
        for users, items, ratings in training.iterate_blocks():
            accumulate_moments(users, ratings - intercepts[items], residual_moments)
            accumulate_moments(users, slopes[items], slope_moments)

        predictions = []
        for users, items, ratings in training.iterate_blocks():
            global_means = training.compute_leave_one_out_means(ratings)
            remaining_counts = item_counts[items] - 1
            item_residuals = item_sums[items] - ratings - remaining_counts * global_means
            item_biases = _divide_damped(item_residuals, remaining_counts, baseline.item_damping)
            slope_sums = slope_moments[users, 1] - slopes[items]
            user_residuals = residual_moments[users, 1] - (ratings - intercepts[items]) - global_means * slope_sums
            user_biases = _divide_damped(user_residuals, residual_moments[users, 0] - 1, baseline.user_damping)
            predictions.append(global_means + item_biases + user_biases)
        return np.concatenate(predictions), _get_damping_settings(baseline)

    def _resolve_dampings(self) -> tuple[float | None, float | None]:
        """Return the user damping and the item damping; None selects a value from the data."""
        user_damping = self.damping if self.user_damping is None else self.user_damping
        item_damping = self.damping if self.item_damping is None else self.item_damping
        return user_damping, item_damping


def _get_damping_settings(baseline: Baseline) -> dict[str, Any]:
    return {"user_damping": baseline.user_damping, "item_damping": baseline.item_damping}


def estimate_damped_stds(sums_of_squares: Array, counts: Array, pooled_std: float) -> Array:
    """Return standard deviations shrunk towards `pooled_std`."""
    variances = (np.maximum(sums_of_squares, 0) + _STD_DAMPING * pooled_std**2) / (counts + _STD_DAMPING)
    return np.asarray(np.sqrt(variances))


def _divide_damped(sums: Array, counts: Array, damping: float) -> Array:
    """Return `sums / (counts + damping)`, or 0 where the count is 0."""
    return np.asarray(np.divide(sums, counts + damping, out=np.zeros(len(sums)), where=counts > 0))
