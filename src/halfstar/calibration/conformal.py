"""Conformal prediction intervals and error estimates, from a model's errors on held-out ratings."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from halfstar.metrics.intervals import estimate_clustered_mean
from halfstar.training.state_validation import require
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

_MAX_QUANTILE_COUNT = 2000
_MIN_COEFFICIENT_FRACTION = 0.1  # of the MAE, so that a low rating count always widens an interval
# These two were tuned on five temporal splits of each of five real data sets; coverage is flat around them.
_MAX_USER_WEIGHT = 100  # one user's errors are correlated, so their total sample weight is bounded by this
_PRIOR_WEIGHT = 300  # the maximum total weight of the other user group's errors, which regularize a small group


class ErrorScaleFeatures(NamedTuple):
    """The predictors of a pair's expected absolute error. Each has one entry for each pair."""

    user_counts: Array  # of training ratings; 0 for a new user
    item_counts: Array
    predicted_means: Array  # normalized to the scale from 1 to 5

    def build_design_matrix(self) -> Array:
        """Return shape `(pair_count, 4)`: an intercept, and terms for low user count, low item count and mid-scale."""
        midscale_term = np.maximum((self.predicted_means - 1) * (5 - self.predicted_means) / 4, 0)
        count_terms = ((1.0 + counts) ** -0.5 for counts in (self.user_counts, self.item_counts))
        return np.column_stack([np.ones(len(midscale_term)), *count_terms, midscale_term])


class ConformalCalibration(NamedTuple):
    """Normalized split-conformal intervals, in rating units, calibrated separately for new and known users.

    A nonconformity score is the absolute error divided by the error scale, `design_matrix @ coefficients`.
    """

    coefficients: Array  # of the columns of `ErrorScaleFeatures.build_design_matrix`
    score_quantiles: Array  # evenly spaced, of shape (2, quantile_count): new users, then known users

    @classmethod
    def from_stored(cls, coefficients: list[float], score_quantiles: list[list[float]]) -> ConformalCalibration:
        """Validate and convert the values of a model file."""
        calibration = cls(np.array(coefficients, float), np.array(score_quantiles, float))
        quantiles = calibration.score_quantiles
        has_valid_shapes = calibration.coefficients.shape == (4,) and quantiles.shape[:-1] == (2,) and quantiles.size
        is_nonnegative = all(np.isfinite(array).all() and (array >= 0).all() for array in calibration)
        require(
            has_valid_shapes and is_nonnegative and (np.diff(quantiles) >= 0).all(), "the intervals are out of range"
        )
        return calibration

    def compute_half_widths(self, level: float, features: ErrorScaleFeatures) -> Array:
        """Return each pair's distance from the predicted mean within which the rating lies with probability `level`."""
        if not 0 < level < 1:
            raise HalfstarError(f"An interval is a probability between 0 and 1, such as 0.9, not {level!r}.")
        quantile_count = self.score_quantiles.shape[1]
        rank = int(np.ceil((quantile_count + 1) * level))
        new_user_score, known_user_score = (
            self.score_quantiles[:, rank - 1] if rank <= quantile_count else (np.inf, np.inf)
        )
        error_scales = features.build_design_matrix() @ self.coefficients
        return np.asarray(np.where(features.user_counts > 0, known_user_score, new_user_score) * error_scales)


def fit_conformal_calibration(errors: Array, users: Array, features: ErrorScaleFeatures) -> ConformalCalibration:
    """Fit the error scale and the score quantiles to the `errors` of predicted means on held-out ratings."""
    absolute_errors = np.abs(errors)
    design_matrix = features.build_design_matrix()
    sample_weights = 1 / (1 + np.bincount(users)[users] / _MAX_USER_WEIGHT)
    min_coefficient = max(_MIN_COEFFICIENT_FRACTION * float(absolute_errors.mean()), np.finfo(float).tiny)
    targets = absolute_errors - min_coefficient * design_matrix.sum(axis=1)
    coefficients = min_coefficient + _fit_nonnegative_coefficients(design_matrix, targets, sample_weights)
    scores = absolute_errors / (design_matrix @ coefficients)
    quantile_count = min(len(scores), _MAX_QUANTILE_COUNT)
    probabilities = np.arange(1, quantile_count + 1) / (quantile_count + 1)

    def compute_quantiles(group_mask: Array) -> Array:
        other_group_factor = min(1, _PRIOR_WEIGHT / max(sample_weights[~group_mask].sum(), 1))
        weights = np.where(group_mask, sample_weights, sample_weights * other_group_factor)
        return np.asarray(np.quantile(scores, probabilities, weights=weights, method="inverted_cdf"))

    is_known_user = features.user_counts > 0
    score_quantiles = np.array([compute_quantiles(~is_known_user), compute_quantiles(is_known_user)])
    return ConformalCalibration(coefficients, score_quantiles)


def summarize_held_out_errors(errors: Array, users: Array, items: Array) -> dict[str, Any] | None:
    """Return RMSE and MAE with 95% confidence intervals, clustered by user and by item; None if `errors` is empty."""
    if not len(errors):
        return None
    summary: dict[str, Any] = {"ratings": len(errors), "users": len(np.unique(users))}
    for metric, losses, exponent in (("rmse", np.square(errors), 0.5), ("mae", np.abs(errors), 1)):
        clusterings = [(np.bincount(indices), np.bincount(indices, losses)) for indices in (users, items)]
        estimate = estimate_clustered_mean(clusterings, float(losses.var()) * len(losses), len(losses))
        summary[metric] = float(losses.mean() ** exponent)
        summary[f"{metric}_interval"] = estimate and [bound**exponent for bound in estimate.compute_log_interval()]
    return summary


def _fit_nonnegative_coefficients(design_matrix: Array, targets: Array, sample_weights: Array) -> Array:
    """Weighted non-negative least squares. SciPy's solver is slow to import, so it runs only if a constraint binds."""
    row_scales = np.sqrt(sample_weights)
    scaled_design = design_matrix * row_scales[:, None]
    scaled_targets = targets * row_scales
    coefficients = np.linalg.lstsq(scaled_design, scaled_targets)[0]
    return np.asarray(coefficients if coefficients.min() >= 0 else nnls(scaled_design, scaled_targets)[0])
