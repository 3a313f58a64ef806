"""The baseline predictor: global mean + damped item bias + damped user bias, fitted in one pass, items first.

Moments are arrays of shape (group_count, 3) that hold each group's count, sum and sum of squares.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halfstar.utils.arrays import Array

# From an entity (0 for users, 1 for items) and scores indexed by the other entity, to the moments of the residuals.
type ResidualMomentsFunction = Callable[[int, Array], Array]

_DAMPING_GRID = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 35, 50, 100, 300, 1000])
_DEFAULT_DAMPING = 5.0
_MIN_RATINGS_TO_SELECT_DAMPING = 100
_REFINEMENT_PASS_COUNT = 4


class Baseline(NamedTuple):
    """A fitted baseline on the normalized scale. Each bias array ends in a 0, which `UNKNOWN_INDEX` selects."""

    mean: float
    user_biases: Array
    item_biases: Array
    user_damping: float  # prior pseudo-counts
    item_damping: float
    residual_std: float

    def predict(self, users: Array, items: Array) -> Array:
        return np.asarray(self.mean + self.item_biases.take(items) + self.user_biases.take(users))


def fit_baseline(
    compute_residual_moments: ResidualMomentsFunction,
    item_moments: Array,
    user_damping: float | None = None,
    item_damping: float | None = None,
) -> Baseline:
    """Fit from the moments of each item's normalized ratings. A damping of None is selected by leave-one-out."""
    rating_count, rating_sum, _ = item_moments.sum(axis=0)
    mean = float(rating_sum / rating_count)
    item_biases, item_damping = compute_damped_means(center_moments(item_moments, mean), item_damping)
    user_moments = compute_residual_moments(0, mean + item_biases)
    user_biases, user_damping = compute_damped_means(user_moments, user_damping)
    residual_std = np.sqrt(max(center_moments(user_moments, user_biases[:-1])[:, 2].sum(), 0) / rating_count)
    return Baseline(mean, user_biases, item_biases, user_damping, item_damping, float(residual_std))


def refine_baseline(baseline: Baseline, compute_residual_moments: ResidualMomentsFunction) -> Baseline:
    """Run further alternating passes, each refitting one entity's biases to the residuals of the other's."""
    biases = [baseline.user_biases, baseline.item_biases]
    dampings = (baseline.user_damping, baseline.item_damping)
    for entity in (1, 0) * _REFINEMENT_PASS_COUNT:
        moments = compute_residual_moments(entity, baseline.mean + biases[1 - entity])
        biases[entity], _ = compute_damped_means(moments, dampings[entity])
    return baseline._replace(user_biases=biases[0], item_biases=biases[1])


def center_moments(moments: Array, center: float | Array) -> Array:
    """The moments after `center` is subtracted from each group's values."""
    counts, sums, squares = moments.T
    return np.column_stack([counts, sums - counts * center, squares - 2 * center * sums + counts * center**2])


def compute_damped_means(moments: Array, damping: float | None) -> tuple[Array, float]:
    """Each group's `sum / (count + damping)` followed by a 0, and the damping, which is selected if it is None."""
    if damping is None:
        damping = _select_damping(moments)
    counts, sums, _ = moments.T
    means = np.divide(sums, counts + damping, out=np.zeros(len(sums)), where=counts > 0)
    return np.append(means, 0.0), damping


def _select_damping(moments: Array) -> float:
    """The damping that minimizes the leave-one-out squared error within groups.

    That error depends on a group only through its moments, so no validation set is needed.
    """
    counts, sums, squares = moments[moments[:, 0] > 1].T
    if counts.sum() < _MIN_RATINGS_TO_SELECT_DAMPING:
        return _DEFAULT_DAMPING
    unique_counts, count_indices = np.unique(counts, return_inverse=True)
    weights = 1 / (unique_counts - 1 + _DAMPING_GRID[:, None])
    errors = (1 + weights) ** 2 @ np.bincount(count_indices, squares)
    errors += (weights * (unique_counts * weights - 2 - 2 * weights)) @ np.bincount(count_indices, sums**2)
    return float(_DAMPING_GRID[errors.round(6).argmin()])
