"""The confidence interval of a mean paired difference, by inverting a sign-flip test on clusters of ratings.

If two models are equally good, each cluster's summed difference is as likely to be negative as positive. The test needs
no variance estimate, so it keeps its level and its power where a few clusters or values dominate. Its interval lies
between two quantiles of the mean over a random half of the clusters (Hartigan, 1969).
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from halfstar.metrics.intervals import compute_t_critical_value
from halfstar.utils.arrays import Array

EXACT_CLUSTER_COUNT = 8  # the largest clusters, whose subsets are enumerated; the others' sum is taken to be normal

_SUBSETS = (np.arange(1 << EXACT_CLUSTER_COUNT)[:, None] >> np.arange(EXACT_CLUSTER_COUNT) & 1).astype(float)
_MAX_Z = 8.0
_Z_STEP = 0.004
_NORMAL_CDF = np.array([0.5 * math.erfc(-z / math.sqrt(2)) for z in np.arange(-_MAX_Z, _MAX_Z + _Z_STEP, _Z_STEP)])
_SEARCH_ROUNDS = 6  # each narrows the bracket of a bound by a factor of `_SEARCH_POINTS` + 1
_SEARCH_POINTS = 7
_OUTLIER_FRACTION = 0.02  # of a block's sum of squares
_MIN_FAILED_CLUSTERS = 3
# Fractions of a bound's tail probability. The remainder allows for skewed differences.
_SIGN_FLIP_FRACTION = 0.8
_FAILED_CLUSTER_FRACTION = 0.04


class Moments(NamedTuple):
    """Sums over clusters, of which each has a weight w and a weighted sum s of differences."""

    cluster_count: int
    weight: float  # of w
    total: float  # of s
    squared_weights: float  # of w * w
    products: float  # of w * s
    squared_sums: float  # of s * s

    def sum_squared_residuals(self, means: Array | float) -> Array:
        """Return the sum of `(s - mean * w) ** 2` for each of the `means`."""
        return np.asarray(np.maximum(self.squared_sums - means * (2 * self.products - means * self.squared_weights), 0))


NO_MOMENTS = Moments(0, 0.0, 0.0, 0.0, 0.0, 0.0)


class Clusters(NamedTuple):
    """Paired differences under one clustering: the largest clusters individually, and the moments of the others."""

    weights: Array
    sums: Array
    remainder: Moments

    @property
    def cluster_count(self) -> int:
        return len(self.sums) + self.remainder.cluster_count

    @property
    def mean(self) -> float:
        return float((self.sums.sum() + self.remainder.total) / (self.weights.sum() + self.remainder.weight))

    def sum_squared_residuals(self) -> float:
        """Return the sum of `(sum - mean * weight) ** 2` over all clusters."""
        large_cluster_squares = np.square(self.sums - self.mean * self.weights).sum()
        return float(large_cluster_squares + self.remainder.sum_squared_residuals(self.mean))

    def negate(self) -> Clusters:
        """Return the clusters of the negated differences."""
        remainder = self.remainder._replace(total=-self.remainder.total, products=-self.remainder.products)
        return Clusters(self.weights, -self.sums, remainder)


def summarize_clusters(weights: Array, sums: Array, remainder: Moments = NO_MOMENTS) -> Clusters:
    """Summarize each cluster's weight and sum, plus the moments of any further small ones. Empty ones are dropped."""
    is_nonempty = weights > 0
    weights = weights[is_nonempty].astype(float)
    sums = sums[is_nonempty]
    is_large = np.zeros(len(sums), bool)
    is_large[_find_largest(np.abs(sums), EXACT_CLUSTER_COUNT)] = True
    small_weights = weights[~is_large]
    small_sums = sums[~is_large]
    moments = Moments(
        remainder.cluster_count + len(small_sums),
        remainder.weight + float(small_weights.sum()),
        remainder.total + float(small_sums.sum()),
        remainder.squared_weights + _sum_products(small_weights, small_weights),
        remainder.products + _sum_products(small_weights, small_sums),
        remainder.squared_sums + _sum_products(small_sums, small_sums),
    )
    return Clusters(weights[is_large], sums[is_large], moments)


class BlockSummary(NamedTuple):
    """A block of values: the outliers that dominate its sum of squares, and the moments of the inliers."""

    outliers: Array
    inlier_count: int
    inlier_sum: float
    inlier_sum_of_squares: float


def summarize_block(values: Array) -> BlockSummary:
    """Separate the outliers of a non-empty block, and sum its other values."""
    sum_of_squares = _sum_products(values, values)
    threshold = math.sqrt(_OUTLIER_FRACTION * sum_of_squares)
    if max(values.max(), -values.min()) <= threshold:
        return BlockSummary(np.zeros(0), len(values), float(values.sum()), sum_of_squares)
    is_outlier = np.abs(values) > threshold
    inliers = values[~is_outlier]
    return BlockSummary(values[is_outlier], len(inliers), float(inliers.sum()), _sum_products(inliers, inliers))


def merge_blocks(blocks: Sequence[BlockSummary]) -> Clusters:
    """Combine the values of all blocks, each as a cluster of weight 1."""
    outliers = np.concatenate([block.outliers for block in blocks])
    inlier_count = sum(block.inlier_count for block in blocks)
    inlier_sum = sum(block.inlier_sum for block in blocks)
    remainder = Moments(
        cluster_count=inlier_count,
        weight=inlier_count,
        total=inlier_sum,
        squared_weights=inlier_count,
        products=inlier_sum,
        squared_sums=sum(block.inlier_sum_of_squares for block in blocks),
    )
    return summarize_clusters(np.ones(len(outliers)), outliers, remainder)


def compute_lower_bound(cells: Clusters, clusterings: Sequence[Clusters], tail: float) -> float:
    """Return a value that the true mean is below with probability `tail`.

    `cells` has one cluster for each of two or more pairs. The bound's distance from the mean is combined as two-way
    clustered variances are: its square is that by cell, plus any excess over it by user and by item. A clustering with
    one cluster is ignored.
    """
    mean = cells.mean

    def compute_slack(clusters: Clusters) -> float:
        """Return `mean ** 2 - distance ** 2`, in a form that stays precise where an outlier dominates both terms."""
        bound = min(_compute_one_way_bound(clusters, _SIGN_FLIP_FRACTION * tail), mean)
        return bound * (2 * mean - bound)

    cell_slack = compute_slack(cells)
    slack = cell_slack - sum(
        max(cell_slack - compute_slack(clusters), 0) for clusters in clusterings if clusters.cluster_count > 1
    )
    distance = math.sqrt(max(mean**2 - slack, 0))
    return slack / (mean + distance) if mean > 0 else mean - distance


def find_failed_clusters(weights: Array, sums: Array, tail: float) -> Array:
    """Return the indices of three or more clusters whose differences are positive and far larger than any other's.

    Under a Pareto tail of index 1, the heaviest with a mean, the k largest values are all positive and at least r
    times the next with probability `(2 * r) ** -k`.
    """
    scores = np.divide(sums, np.sqrt(weights), out=np.zeros(len(sums)), where=weights > 0)
    top_indices = _find_largest(np.abs(scores), EXACT_CLUSTER_COUNT + 1)
    max_failed_count = min(len(top_indices), int(np.count_nonzero(weights)) // 2) - 1
    for failed_count in range(max_failed_count, _MIN_FAILED_CLUSTERS - 1, -1):
        min_score = scores[top_indices[:failed_count]].min()
        next_score = abs(scores[top_indices[failed_count]])
        max_probability = _FAILED_CLUSTER_FRACTION * tail / (failed_count - _MIN_FAILED_CLUSTERS + 1) ** 2
        if min_score > 0 and (next_score / (2 * min_score)) ** failed_count < max_probability:
            return top_indices[:failed_count]
    return top_indices[:0]


def compute_min_rate_ratio(event_count: int, tail: float) -> float:
    """Return a lower confidence bound on a Poisson mean, divided by `event_count` (Wilson and Hilferty)."""
    z_score = -NormalDist().inv_cdf(tail)
    return max(1 - 1 / (9 * event_count) - z_score / (3 * math.sqrt(event_count)), 0.1) ** 3


def _sum_products(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))


def _find_largest(values: Array, max_count: int) -> Array:
    """Return the indices of the largest values, in descending order."""
    indices = np.arange(len(values)) if len(values) <= max_count else np.argpartition(values, -max_count)[-max_count:]
    return indices[np.argsort(-values[indices], kind="stable")]


def _compute_one_way_bound(clusters: Clusters, tail: float) -> float:
    """Return the lower bound under one clustering, by a bracketing search on the sign-flip test."""
    if 0.5 ** min(clusters.cluster_count, 64) > tail / 2:  # too few clusters for any sign pattern to be so rare
        return _compute_student_bound(clusters, tail)
    subsets = _SUBSETS[: 1 << len(clusters.sums), : len(clusters.sums)]
    remainder = clusters.remainder
    subset_sums = subsets @ clusters.sums + remainder.total / 2
    subset_weights = subsets @ clusters.weights + remainder.weight / 2

    def compute_tail_probabilities(means: Array) -> Array:
        """Return, for each of the `means`, the probability that a random half of the clusters has one as low."""
        stds = np.sqrt(remainder.sum_squared_residuals(means)) / 2
        differences = means[:, None] * subset_weights - subset_sums
        z_scores = np.where(differences < 0, -np.inf, np.inf)
        np.divide(differences, stds[:, None], out=z_scores, where=stds[:, None] > 0)
        indices = np.rint((z_scores.clip(-_MAX_Z, _MAX_Z) + _MAX_Z) / _Z_STEP).astype(np.intp)
        return np.asarray(_NORMAL_CDF[indices].mean(axis=1))

    # The bracket is narrowed on an asinh scale about the small clusters, as an outlier can be 1e20 times their size.
    cluster_means = clusters.sums / clusters.weights
    if remainder.cluster_count:
        center = remainder.total / remainder.weight
        scale = math.sqrt(remainder.sum_squared_residuals(center)) / remainder.weight
    else:
        center = float(np.median(cluster_means))
        scale = 0.0
    radius = float(np.abs(cluster_means - center).max(initial=0)) + 100 * scale
    if not radius:
        return center
    scale = scale or 1e-12 * radius
    low, high = -math.asinh(radius / scale), math.asinh(radius / scale)
    for _ in range(_SEARCH_ROUNDS):
        points = np.linspace(low, high, _SEARCH_POINTS + 2)
        is_rejected = compute_tail_probabilities(center + scale * np.sinh(points[1:-1])) <= tail
        index = int(np.argmin(np.append(is_rejected, False)))
        low, high = points[index], points[index + 1]
    return center + scale * math.sinh(low)


def _compute_student_bound(clusters: Clusters, tail: float) -> float:
    """Return a t bound from the cluster-robust variance, with the CR2 correction and the effective cluster count."""
    mean = clusters.mean
    remainder = clusters.remainder
    total_weight = clusters.weights.sum() + remainder.weight
    leverages = np.minimum(clusters.weights / total_weight, 1 - 1e-9)
    sum_of_squares = (np.square(clusters.sums - mean * clusters.weights) / (1 - leverages)).sum()
    sum_of_squares += remainder.sum_squared_residuals(mean) * clusters.cluster_count / (clusters.cluster_count - 1)
    effective_count = total_weight**2 / (np.square(clusters.weights).sum() + remainder.squared_weights)
    critical_value = compute_t_critical_value(2 * tail, max(effective_count - 1, 1.0))
    return float(mean - critical_value * math.sqrt(sum_of_squares) / total_weight)
