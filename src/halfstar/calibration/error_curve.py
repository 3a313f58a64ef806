"""The error curve: the mean or median error (prediction minus rating) in bins of the prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from halfstar.kernels.histogram import assign_bins, sum_errors_by_bin
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

CURVE_BIN_COUNT = 20
_CHUNK_SIZE = 1 << 17


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """Errors in equal-width bins from `low` to `high`. The outer bins include predictions beyond the scale.

    Attributes:
        counts: The number of ratings in each bin.
        offsets: Each bin's mean error (its median under the loss "mae"); 0 for an empty bin.
        standard_errors: Those of `offsets`; infinite for a bin with fewer than two ratings.
    """

    low: float
    high: float
    counts: Array
    offsets: Array
    standard_errors: Array

    @property
    def predicted(self) -> Array:
        """The center of each bin."""
        return _compute_bin_centers(self.low, self.high, len(self.counts))

    @property
    def adjusted(self) -> Array:
        """The adjusted rating of each bin: its center minus its offset."""
        return np.asarray(self.predicted - self.offsets)

    @property
    def corrections(self) -> Array:
        """What `apply` subtracts: `offset * max(1 - (standard_error / offset) ** 2, 0)`, the non-negative garrote."""
        with np.errstate(divide="ignore", invalid="ignore"):
            shrinkage_factors = 1 - np.square(self.standard_errors / self.offsets)
        return np.where(shrinkage_factors > 0, shrinkage_factors, 0) * self.offsets

    @property
    def strength(self) -> float:
        """The root mean square offset over ratings, less the contribution of sampling noise."""
        return float(np.sqrt(self.counts @ (self.corrections * self.offsets) / max(self.counts.sum(), 1)))

    @property
    def is_significant(self) -> bool:
        """Whether the chi-square statistic of the offsets exceeds its mean by three standard deviations."""
        degrees_of_freedom = np.count_nonzero(self.counts > 1)
        with np.errstate(invalid="ignore"):
            chi_square = np.nansum(np.square(self.offsets / self.standard_errors))
        return bool(chi_square > degrees_of_freedom + 3 * np.sqrt(2 * degrees_of_freedom))

    def apply(self, predictions: Array) -> Array:
        """Subtract the corrections, interpolated linearly between bin centers, and clip to the scale."""
        return apply_curve_corrections(predictions, self.corrections, self.low, self.high)

    def to_records(self) -> list[dict[str, Any]]:
        """Return a JSON-serializable dict for each non-empty bin."""
        columns = {
            "predicted": self.predicted.tolist(),
            "ratings": self.counts.tolist(),
            "offset": self.offsets.tolist(),
            "standard_error": [error if np.isfinite(error) else None for error in self.standard_errors.tolist()],
            "adjusted": self.adjusted.tolist(),
        }
        records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [record for record in records if record["ratings"]]


def apply_curve_corrections(predictions: Array, corrections: Array, low: float, high: float) -> Array:
    """Compute `ErrorCurve.apply` from stored `corrections`, without the curve."""
    interpolated = np.interp(predictions, _compute_bin_centers(low, high, len(corrections)), corrections)
    return np.asarray(np.clip(predictions - interpolated, low, high))


def _compute_bin_centers(low: float, high: float, bin_count: int) -> Array:
    return low + (np.arange(bin_count) + 0.5) * (high - low) / bin_count


def fit_error_curve(
    predictions: Array,
    ratings: Array,
    scale: tuple[float, float],
    bin_count: int = CURVE_BIN_COUNT,
    loss: str = "rmse",
    workers: ThreadPool | None = None,
) -> ErrorCurve:
    """Return the error curve of `predictions`, ignoring those that are NaN."""
    return fit_error_curve_with_rmse(predictions, ratings, scale, bin_count, loss, workers or ThreadPool(1))[0]


def fit_error_curve_with_rmse(
    predictions: Array, ratings: Array, scale: tuple[float, float], bin_count: int, loss: str, workers: ThreadPool
) -> tuple[ErrorCurve, float]:
    """Return the error curve and the RMSE of `predictions`, from one pass over them."""
    low, high = map(float, scale)
    chunk_sums = workers.map_chunks(
        lambda rows: sum_errors_by_bin(predictions[rows], ratings[rows], low, high, bin_count),
        len(ratings),
        _CHUNK_SIZE,
    )
    counts, error_sums, squared_error_sums = sum(chunk_sums, np.zeros((bin_count, 3))).T
    offsets = error_sums / np.maximum(counts, 1)
    rmse = float(np.sqrt(squared_error_sums.sum() / max(counts.sum(), 1)))
    # One pseudo-observation with the overall MSE keeps the variance positive in a bin of a few equal errors.
    variances = (np.maximum(squared_error_sums - error_sums * offsets, 0) + rmse**2) / np.maximum(counts, 1)
    standard_errors = np.where(counts > 1, np.sqrt(variances / np.maximum(counts, 1)), np.inf)
    if loss == "mae":
        bin_indices = assign_bins(predictions, low, high, bin_count)
        errors = predictions - ratings
        offsets = np.array(
            [np.median(errors[bin_indices == index]) if counts[index] else 0.0 for index in range(bin_count)]
        )
        standard_errors *= np.sqrt(np.pi / 2)  # the median's standard error under normal errors
    return ErrorCurve(low, high, counts.astype(np.int64), offsets, standard_errors), rmse
