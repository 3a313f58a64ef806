"""L2 penalties and learning rates derived from the sparsity and noise of the training set."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from halfstar.training.algorithm import Algorithm, DivergenceError
from halfstar.training.state import State
from halfstar.training.training_set import Training
from halfstar.utils.arrays import Array

_MIN_L2_PENALTY = 1e-4  # keeps every linear system positive definite
_MIN_NOISE_FRACTION = 0.1  # of the rating spread, so that a near-perfect baseline still gives a positive penalty
_MAX_STEP_SIZE = 0.4  # learning rate times residual; SGD on a single rating diverges above 1
_MAX_BACKOFF_COUNT = 8  # reductions of the learning rate before divergence is an error


def estimate_regularization_scale(training: Training) -> float:
    """Estimate the largest singular value of pure noise, with rows and columns scaled by their rating counts.

    A per-rating L2 penalty soft-thresholds these singular values, so this is the natural unit of the penalty.
    """
    sparsity = sum(np.sqrt(np.count_nonzero(counts) / training.rating_count) for counts in training.counts)
    return float(max(training.baseline.residual_std, _MIN_NOISE_FRACTION * training.relative_std) * sparsity)


def compute_mean_count(counts: Array) -> float:
    """Return the mean of the nonzero rating counts."""
    return float(counts.sum() / np.count_nonzero(counts))


def compute_l2_penalties(
    counts: Array, regularization: float, damping: float, mean_count: float | None = None
) -> Array:
    """Return each row's total L2 penalty on its factors and on its bias: float32, shape (rows, 2).

    The factor penalty is `regularization * sqrt(count * mean_count)`. It lies between a constant penalty and one
    proportional to the count, both of which give a higher validation error.
    """
    factor_penalties = regularization * np.sqrt(np.maximum(counts, 1) * (mean_count or compute_mean_count(counts)))
    bias_penalties = np.full(len(counts), damping)
    return np.column_stack([factor_penalties, bias_penalties]).clip(_MIN_L2_PENALTY).astype(np.float32)


def round_hyperparameter(value: float) -> float:
    """Round to three significant digits, which keeps SPECs short."""
    return float(f"{value:.3g}")


def scale_learning_rate(base_rate: float, training: Training) -> float:
    """Adapt a learning rate for ratings of unit spread to the training set.

    Factors grow with the residuals that they fit, so for heavy-tailed ratings the largest residual bounds the rate.
    """
    return round_hyperparameter(min(base_rate / training.relative_std, _MAX_STEP_SIZE / training.normalized_range))


def estimate_noise_growth_rate(training: Training) -> float:
    """Estimate how fast SGD grows a pure-noise factor, per unit of learning rate times epochs.

    Informative factors grow only slightly faster, so sparser ratings need more epochs.
    """
    return float(sum(compute_mean_count(counts) ** 0.5 for counts in training.counts))


def train_with_backoff(model: Algorithm, train: Callable[[float], State], learning_rate: float) -> State:
    """Call `train(learning_rate)`, dividing the rate by 3 after each divergence unless `rate` was set explicitly."""
    for _ in range(0 if "rate" in model._explicit_params else _MAX_BACKOFF_COUNT):
        with suppress(DivergenceError):
            return train(learning_rate)
        learning_rate = round_hyperparameter(learning_rate / 3)
    return train(learning_rate)
