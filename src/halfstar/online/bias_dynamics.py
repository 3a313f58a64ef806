"""Estimation of the variances of a user's, or an item's, static bias and transient biases."""

from typing import NamedTuple

import numpy as np

from halfstar.data.times import SECONDS_PER_DAY
from halfstar.kernels.online.kalman import FilterPrior
from halfstar.kernels.online.state import TrainingHistory
from halfstar.kernels.online.updating import Observations
from halfstar.online.filter_bank import FilterBank
from halfstar.online.priors import create_bias_priors
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array

# In seconds, and far enough apart to be identifiable. The data decide the variance of each, which may be 0.
_TIME_CONSTANTS = {
    USERS: np.array([30, 900, SECONDS_PER_DAY, 60 * SECONDS_PER_DAY], float),
    ITEMS: np.array([2 * SECONDS_PER_DAY, 60 * SECONDS_PER_DAY], float),
}
_SAMPLE_SIZE = 30_000  # ratings replayed in the search
_MAX_SEQUENCE_LENGTH = 400  # of them by one user, or of one item
_MIN_PREDICTED_COUNT = 200  # ratings that follow another in their sequence; with fewer there is no search
# Variances, in units of the noise variance.
_INITIAL_TRANSIENT_VARIANCE = 0.04
_MIN_TRANSIENT_VARIANCE = 0.004
_MIN_STATIC_VARIANCE = 0.03  # a new user may have a bias even if nobody had one in training
_MAX_VARIANCE = 30.0
_EMPTY_HISTORY = TrainingHistory(
    np.zeros(1, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(1, np.int64)
)


class BiasDynamics(NamedTuple):
    """The variances are in units of the noise variance."""

    static_variance: float
    transient_variances: Array
    time_constants: Array


def estimate_bias_dynamics(training: Training, entity: int) -> BiasDynamics:
    """The variances that best predict each training rating from the earlier ones of its user, or its item."""
    baseline = training.baseline
    static_variance = 1 / max((baseline.user_damping, baseline.item_damping)[entity], 1 / _MAX_VARIANCE)
    sequences, times, residuals = _sample_sequences(training, entity)
    if len(sequences) - len(np.unique(sequences)) < _MIN_PREDICTED_COUNT:
        return BiasDynamics(max(static_variance, _MIN_STATIC_VARIANCE), np.zeros(0), np.zeros(0))
    time_constants = np.zeros(0) if training.ratings.times is None else _TIME_CONSTANTS[entity]
    pairs = Queries(sequences, np.zeros(len(sequences), np.int32), times)
    has_time = np.ones(len(sequences), bool)
    batch = Observations(sequences, pairs.items, times, has_time, residuals, np.zeros(len(times)), ~has_time, ~has_time)
    # Ratings with the same time are predicted before any of them is learned.
    group_starts = np.flatnonzero(np.append(True, (np.diff(sequences) != 0) | (np.diff(times) != 0)))
    learned_counts = np.repeat(group_starts, np.diff(group_starts, append=len(sequences)))

    def compute_squared_error(variances: Array) -> float:
        training.workers.raise_if_cancelled()
        prior = FilterPrior(variances[1:], time_constants, np.array([[1 / variances[0]]]), np.zeros(0), 1.0)
        bank = FilterBank(create_bias_priors(prior, None, np.inf), _EMPTY_HISTORY)
        return float(np.square(residuals - bank.run(batch, pairs, learned_counts).scores).sum())

    variances = np.append(static_variance, np.full(len(time_constants), _INITIAL_TRANSIENT_VARIANCE))
    min_error = compute_squared_error(variances)
    for factor in (3, 1.7):  # coordinate descent, coarse and then fine
        for index in range(len(variances)):
            for step in (factor, 1 / factor):
                initial_variance = variances[index]
                while _MIN_TRANSIENT_VARIANCE / 3 < variances[index] * step < _MAX_VARIANCE:
                    candidate = np.where(np.arange(len(variances)) == index, variances * step, variances)
                    if (error := compute_squared_error(candidate)) >= min_error:
                        break
                    variances, min_error = candidate, error
                if variances[index] != initial_variance:
                    break
    is_kept = variances[1:] >= _MIN_TRANSIENT_VARIANCE
    return BiasDynamics(max(float(variances[0]), _MIN_STATIC_VARIANCE), variances[1:][is_kept], time_constants[is_kept])


def _sample_sequences(training: Training, entity: int) -> tuple[Array, Array, Array]:
    """The ratings of some users, or items, in order of time: each one's sequence index, time and residual.

    The residual is the score minus the global mean and the other entity's bias.
    """
    counts = training.counts[entity]
    baseline = training.baseline
    ratings = training.ratings
    rng = training.context.rng("moods", entity)
    candidates = rng.permutation(np.flatnonzero(counts > 1))
    is_sampled = np.zeros(len(counts), bool)
    is_sampled[candidates[np.cumsum(np.minimum(counts[candidates], _MAX_SEQUENCE_LENGTH)) <= _SAMPLE_SIZE]] = True
    row_mask = is_sampled[(ratings.users, ratings.items)[entity]]
    sample = ratings.take(np.flatnonzero(row_mask if training.mask is None else row_mask & training.mask))
    times = rng.permutation(len(sample)) if sample.times is None else sample.times
    indices, other_indices = (sample.users, sample.items) if entity == USERS else (sample.items, sample.users)
    other_biases = baseline.item_biases if entity == USERS else baseline.user_biases
    order = np.lexsort((times, indices))
    _, sequence_starts, sequences = np.unique(indices[order], return_index=True, return_inverse=True)
    is_early = np.arange(len(order)) - sequence_starts[sequences] < _MAX_SEQUENCE_LENGTH
    residuals = training.scale.normalize(sample.values) - baseline.mean - other_biases[other_indices]
    rows = order[is_early]
    return sequences[is_early].astype(np.int32), times[rows].astype(np.float64), residuals[rows].astype(np.float32)
