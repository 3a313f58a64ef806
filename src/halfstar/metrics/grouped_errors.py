"""Errors summed by group (user, item, fold or slice), from which MAE, MSE and RMSE follow."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from halfstar.utils.arrays import Array

LOSSES = ("rmse", "mae")
ERROR_METRICS = ("mae", "mse", "rmse")


@dataclass(frozen=True, eq=False)
class GroupedErrors:
    """For each group, the count and total weight of its errors, and their weighted sums."""

    counts: Array
    weights: Array  # equal to `counts` unless the ratings are weighted
    signed_sums: Array
    absolute_sums: Array
    squared_sums: Array

    def get_loss_sums(self, metric: str) -> Array:
        """Return the absolute sums for "mae", and otherwise the squared sums."""
        return self.absolute_sums if metric == "mae" else self.squared_sums

    def compute_per_group(self, metric: str) -> Array:
        """Return each group's "mae", "mse", "rmse" or "mean_error"; 0 for an empty group."""
        sums = self.signed_sums if metric == "mean_error" else self.get_loss_sums(metric)
        means: Array = sums / np.where(self.counts > 0, self.weights, 1)
        return np.sqrt(means) if metric == "rmse" else means

    def compute_micro_average(self) -> dict[str, float]:
        """Return `ERROR_METRICS` over all ratings, each with its own weight."""
        total_weight = self.weights.sum()
        mse = float(self.squared_sums.sum() / total_weight)
        return {"mae": float(self.absolute_sums.sum() / total_weight), "mse": mse, "rmse": mse**0.5}

    @property
    def mean_error(self) -> float:
        return float(self.signed_sums.sum() / self.weights.sum())

    def compute_macro_average(self) -> dict[str, float]:
        """Return the unweighted mean of `ERROR_METRICS` over non-empty groups. RMSE is a mean of square roots."""
        group_count = np.count_nonzero(self.counts)
        return {metric: float(self.compute_per_group(metric).sum() / group_count) for metric in ERROR_METRICS}

    def count_effective_errors(self, groups: Array) -> Array:
        """Return the effective number of errors in each of `groups`: near 1 if a single error dominates."""
        mean_weights = self.weights[groups] / self.counts[groups]
        return np.asarray(np.square(self.absolute_sums[groups]) / (self.squared_sums[groups] * mean_weights))

    def merge_groups(self, parent_indices: Array, parent_count: int) -> GroupedErrors:
        """Aggregate into `parent_count` coarser groups. `parent_indices` has an entry for each present group."""
        columns = (self.counts, self.weights, self.signed_sums, self.absolute_sums, self.squared_sums)
        return GroupedErrors(*(np.bincount(parent_indices, column, parent_count) for column in columns))


def sum_errors(chunks: Iterable[tuple[Array, Array, Array | None]], counts: Array, weights: Array) -> GroupedErrors:
    """Accumulate chunks of (group indices, errors, sample weights or None). `counts` and `weights` are by group."""
    sums = np.zeros((3, len(counts)))
    for group_indices, errors, sample_weights in chunks:
        groups = group_indices.astype(np.intp)
        for total, terms in zip(sums, (errors, np.abs(errors), np.square(errors)), strict=True):
            total += np.bincount(groups, terms if sample_weights is None else terms * sample_weights, len(counts))
    return GroupedErrors(counts, weights, *sums)
