"""Histograms of prediction errors over equal-width bins of the prediction."""

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.utils.arrays import Array


@inline
def _get_bin_index(prediction: float, low: float, bins_per_unit: float, bin_count: int) -> int:
    return int(min(max((prediction - low) * bins_per_unit, 0.0), bin_count - 1.0))


@kernel
def sum_errors_by_bin(predictions: Array, ratings: Array, low: float, high: float, bin_count: int) -> Array:
    """Return the count, sum and sum of squares of `predictions - ratings` by bin, with shape (bin_count, 3).

    The bins cover `low` to `high`. Predictions outside that range fall in the end bins, and NaN is skipped.
    """
    moments = np.zeros((bin_count, 3))
    bins_per_unit = bin_count / (high - low)
    for row in range(len(predictions)):
        if not np.isnan(predictions[row]):
            bin_index = np.uint64(_get_bin_index(predictions[row], low, bins_per_unit, bin_count))
            error = np.float64(predictions[row]) - ratings[row]
            moments[bin_index, 0] += 1.0
            moments[bin_index, 1] += error
            moments[bin_index, 2] += error * error
    return moments


@kernel
def assign_bins(predictions: Array, low: float, high: float, bin_count: int) -> Array:
    """Return each prediction's bin index as int16, or -1 for NaN."""
    bin_indices = np.empty(len(predictions), np.int16)
    bins_per_unit = bin_count / (high - low)
    for row in range(len(predictions)):
        bin_indices[row] = (
            -1 if np.isnan(predictions[row]) else _get_bin_index(predictions[row], low, bins_per_unit, bin_count)
        )
    return bin_indices
