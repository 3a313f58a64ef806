"""Confidence intervals for a mean over ratings, which are correlated within each user and each item."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from halfstar.utils.arrays import Array

ALPHA = 0.05
_MIN_LEVERAGE_COMPLEMENT = 1e-9  # a lower bound on `1 - leverage`, which is a divisor
_MAX_LOG_FACTOR = 50  # keeps the multiplicative width of an interval finite


@dataclass(frozen=True)
class MeanEstimate:
    """A mean, its standard error, and the degrees of freedom of that standard error."""

    mean: float
    standard_error: float
    degrees_of_freedom: float

    def compute_margin(self, comparison_count: int = 1) -> float:
        """Return the half-width of the 95% interval, Bonferroni-corrected for `comparison_count` intervals."""
        return compute_t_critical_value(ALPHA / comparison_count, self.degrees_of_freedom) * self.standard_error

    def compute_log_interval(self) -> tuple[float, float]:
        """Return a 95% interval that is symmetric on the log scale, as suits a positive and skewed loss."""
        factor = float(np.exp(min(self.compute_margin() / self.mean, _MAX_LOG_FACTOR))) if self.mean else 1.0
        return self.mean / factor, self.mean * factor


def estimate_clustered_mean(
    clusterings: Sequence[tuple[Array, Array]], sum_of_squares: float, cell_count: int
) -> MeanEstimate | None:
    """Estimate a mean with the two-way cluster-robust variance of Cameron, Gelbach and Miller (2011).

    A cell is one (user, item) pair with all its repeats. The variance is that by user plus that by item minus that by
    cell, and never below any of the three. Its degrees of freedom follow Satterthwaite's approximation.

    Args:
        clusterings: The (counts, sums) of the values by user and by item. One with a single cluster is ignored.
        sum_of_squares: The sum over cells of `(cell_sum - cell_size * mean) ** 2`.
        cell_count: The number of cells. With fewer than two, the result is None.
    """
    if cell_count < 2:
        return None
    row_count = clusterings[0][0].sum()
    mean = float(clusterings[0][1].sum() / row_count)
    cell_variance = sum_of_squares / row_count**2 * cell_count / (cell_count - 1)
    components = [
        _compute_one_way_variance(
            counts[counts > 0] / row_count, sums[counts > 0] / row_count, mean, cell_variance, cell_count
        )
        for counts, sums in clusterings
        if np.count_nonzero(counts) > 1
    ]
    variance = cell_variance + sum(max(component - cell_variance, 0) for component, _ in components)
    if not variance:
        return MeanEstimate(mean, 0.0, cell_count - 1)
    reciprocal = sum((component / variance) ** 2 / degrees_of_freedom for component, degrees_of_freedom in components)
    degrees_of_freedom = min(1 / reciprocal if reciprocal else np.inf, cell_count - 1)
    return MeanEstimate(mean, float(np.sqrt(variance)), max(float(degrees_of_freedom), 1.0))


def estimate_weighted_mean(
    clusterings: Sequence[tuple[Array, Array]], cell_weights: Array, cell_sums: Array
) -> MeanEstimate | None:
    """Like `estimate_clustered_mean`, for Hájek's weighted mean. `clusterings` holds (weights, weighted sums).

    A cell with a large weight has high leverage, so its residual gets the jackknife correction. Such cells dominate the
    variance, so their effective number bounds its degrees of freedom.
    """
    leverages = cell_weights / cell_weights.sum()
    residuals = (cell_sums - leverages * cell_sums.sum()) / np.maximum(1 - leverages, _MIN_LEVERAGE_COMPLEMENT)
    estimate = estimate_clustered_mean(clusterings, float(np.square(residuals).sum()), len(cell_weights))
    if estimate is None:
        return None
    max_degrees_of_freedom = max(compute_effective_sample_size(np.square(leverages)) - 1, 1.0)
    return replace(estimate, degrees_of_freedom=min(estimate.degrees_of_freedom, max_degrees_of_freedom))


def compute_effective_sample_size(weights: Array) -> float:
    """Return Kish's effective sample size, `sum(weights) ** 2 / sum(weights ** 2)`."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _compute_one_way_variance(
    leverages: Array, scaled_sums: Array, mean: float, cell_variance: float, cell_count: int
) -> tuple[float, float]:
    """Return the variance of the mean under one clustering, and its degrees of freedom.

    `leverages` and `scaled_sums` are each cluster's count and sum, divided by the total count.
    """
    # A large cluster biases its own residual towards zero. Dividing by `1 - leverage` is the CR2 correction for that.
    squared_residuals = np.square(scaled_sums - leverages * mean)
    variance = float((squared_residuals / np.maximum(1 - leverages, _MIN_LEVERAGE_COMPLEMENT)).sum())
    # The degrees of freedom are the effective number of clusters, weighted by their expected variance contributions.
    covariance_weights = np.maximum(leverages * (leverages - 1 / cell_count), 0)
    excess_variance = max(variance - cell_variance, 0)
    contributions = leverages * cell_variance + covariance_weights * excess_variance / (covariance_weights.sum() or 1)
    if not contributions.any():
        return variance, len(leverages) - 1
    return variance, max(1 / float(np.square(contributions / contributions.sum()).sum()) - 1, 1.0)


def is_significant_gain(gains: Array, z_threshold: float = 1.0) -> bool:
    """Return whether the mean of paired `gains` exceeds `z_threshold` standard errors, which may be negative."""
    return len(gains) > 1 and bool(gains.mean() > z_threshold * gains.std() / np.sqrt(len(gains)))


def compute_t_critical_value(alpha: float, degrees_of_freedom: float) -> float:
    """Return the two-sided critical value of Student's t: `P(|t| > value) = alpha`.

    Importing SciPy for this would take longer than a small job. With `t = sqrt(df) * tan(angle)`, the density of the
    angle is proportional to `cos(angle) ** (df - 1)`, which the midpoint rule integrates from the tail.
    """
    edges = np.linspace(min(np.pi / 2, 9 / np.sqrt(degrees_of_freedom)), 0, 2049)
    tail_mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1))
    angle = np.interp(alpha * tail_mass[-1], np.append(0, tail_mass), edges)
    return float(np.sqrt(degrees_of_freedom) * np.tan(angle))
