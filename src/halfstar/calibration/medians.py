"""The mapping from a predicted mean, which minimizes squared error, to the median, which minimizes absolute error."""

from typing import NamedTuple

import numpy as np

from halfstar.training.state_validation import require
from halfstar.utils.arrays import Array

_MAX_DISCRETE_LEVELS = 101  # ratings with more distinct values are treated as continuous
_CONTINUOUS_LEVEL_COUNT = 41  # the number of quantiles that serve as the levels of continuous ratings
_GRID_SIZE = 400  # the number of candidate values for each threshold
# Both were tuned on MovieLens, Amazon and MovieTweetings validation sets of 600 and 12,000 ratings.
_TEMPERATURE = 3.0  # this many misclassified ratings reduce a threshold's likelihood by a factor of e
_PRIOR_STD = 0.4  # of a threshold around the midpoint of its two levels, in units of the RMSE


class MedianCalibration(NamedTuple):
    """The median exceeds `levels[k]` wherever the mean exceeds `thresholds[k]`.

    Both arrays are ascending, and normalized to the scale from 1 to 5.
    """

    levels: Array
    thresholds: Array
    is_discrete: bool  # whether ratings take only these levels; otherwise the median is interpolated between them

    @classmethod
    def from_stored(cls, levels: list[float], thresholds: list[float], is_discrete: bool) -> MedianCalibration:
        """Validate and convert the values of a model file."""
        calibration = cls(np.array(levels, float), np.array(thresholds, float), is_discrete is True)
        arrays = calibration.levels, calibration.thresholds
        is_ascending = all(np.isfinite(array).all() and (np.diff(array) >= 0).all() for array in arrays)
        has_valid_shapes = calibration.levels.shape == (calibration.thresholds.size + 1,)
        require(is_ascending and has_valid_shapes, "the medians are not in order")
        return calibration

    def predict_medians(self, means: Array) -> Array:
        """Return the median for each predicted mean."""
        if self.is_discrete:
            return np.asarray(self.levels[np.searchsorted(self.thresholds, means)])
        shifts = _compute_midpoints(self.levels) - self.thresholds
        return np.asarray(means + np.interp(means, self.thresholds, shifts))


def fit_median_calibration(training_sample: Array, means: Array, held_out_ratings: Array) -> MedianCalibration:
    """Fit an isotonic median regression of `held_out_ratings` on their predicted `means`, one threshold at a time.

    `training_sample` is a sample of the training ratings, and determines the levels. All values are normalized.
    Each threshold is a posterior mean, so without held-out ratings the median is the level nearest to the mean.
    """
    levels = np.unique(training_sample)
    is_discrete = len(levels) <= _MAX_DISCRETE_LEVELS
    if not is_discrete:
        levels = np.unique(np.quantile(training_sample, np.linspace(0, 1, _CONTINUOUS_LEVEL_COUNT)))
    thresholds = midpoints = _compute_midpoints(levels)
    if len(means):
        order = np.argsort(means)
        sorted_means = means[order]
        ratings = held_out_ratings[order]
        prior_std = _PRIOR_STD * np.sqrt(np.mean(np.square(sorted_means - ratings)))
        thresholds = np.sort(
            [_estimate_threshold(sorted_means, ratings > midpoint, midpoint, prior_std) for midpoint in midpoints]
        )
    return MedianCalibration(levels, thresholds, is_discrete or len(levels) < 2)


def _estimate_threshold(sorted_means: Array, is_above: Array, prior_mean: float, prior_std: float) -> float:
    """Return the posterior mean of the threshold on `sorted_means` that classifies `is_above`, under a normal prior."""
    z_scores = np.linspace(-4, 4, _GRID_SIZE)
    candidates = prior_mean + prior_std * z_scores
    # The number of misclassified ratings, up to a constant.
    error_counts = np.append(0, np.cumsum(np.where(is_above, 1, -1)))[np.searchsorted(sorted_means, candidates)]
    log_weights = -error_counts / _TEMPERATURE - z_scores**2 / 2
    return float(np.average(candidates, weights=np.exp(log_weights - log_weights.max())))


def _compute_midpoints(levels: Array) -> Array:
    return np.asarray((levels[1:] + levels[:-1]) / 2)
