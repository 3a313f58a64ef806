"""A Kalman filter for each user, or each item, over a correction to the fitted prediction.

A filter's state is `[transient biases, full-covariance terms, diagonal terms]`. A transient bias decays as an
Ornstein-Uhlenbeck process. The terms multiply a design vector whose first entry is 1, for the static bias. Transient
biases and full-covariance terms share a covariance matrix; each diagonal term has only a variance.
"""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.jit import inline
from halfstar.utils.arrays import Array

# The columns of `FilterStates.counters`: the filter's latest time, its current entries in the update log, its ratings
# including those of training, its newest entry, and the entries retracted by approximation since its last reset.
COUNTER_COUNT = 5
LATEST_TIME, ENTRY_COUNT, RATING_COUNT, NEWEST_ENTRY, RETRACTED_COUNT = range(COUNTER_COUNT)

_MAX_SAMPLED_RATINGS = 128  # training ratings that represent all of a user's in the initial covariance
_MAX_LEVERAGE = 0.5  # of a removed observation; the diagonal terms' separate variances can overstate it
_MAX_DECAY_EXPONENT = 20.0  # time constants, after which a transient bias is zero


class FilterPrior(NamedTuple):
    """The prior of every user's filter, or of every item's."""

    transient_variances: Array
    time_constants: Array  # of the transient biases, in seconds
    precision: Array  # of the full-covariance terms
    diagonal_variances: Array
    training_precision: float  # the precision contributed by one training rating


class FilterStates(NamedTuple):
    """The filters of the users, or items, with ratings since the fit. Each has a slot, in order of arrival."""

    slots: Array  # by user or item index; -1 for none
    size: Array  # one element: the number of slots in use
    means: Array
    covariances: Array
    variances: Array
    implicit_terms: Array  # for users: the summed effects of the rated items, and the prior mean that they imply
    counters: Array


@inline
def _compute_decay(lag: float, time_constant: float) -> float:
    return 0.0 if lag > _MAX_DECAY_EXPONENT * time_constant else np.exp(-lag / time_constant)


@inline
def reset_filter(
    states: FilterStates,
    prior: FilterPrior,
    slot: int,
    rating_count: int,
    designs: Array,
    rated_items: Array,
    start: int,
    stop: int,
) -> None:
    """Set a zero mean, and the covariance after `rating_count` training ratings of `rated_items[start:stop]`."""
    transient_count = len(prior.transient_variances)
    size = states.covariances.shape[1]
    covariance = states.covariances[slot]
    for a in range(size):
        for b in range(size):
            is_static = min(a, b) >= transient_count
            covariance[a, b] = prior.precision[a - transient_count, b - transient_count] if is_static else 0.0
    step = (stop - start) // _MAX_SAMPLED_RATINGS + 1
    sample_size = (stop - start + step - 1) // step
    if sample_size == 0:
        covariance[transient_count, transient_count] += prior.training_precision * rating_count
    for index in range(start, stop, step):
        design = designs[rated_items[index]]
        for a in range(size - transient_count):
            weighted = prior.training_precision * rating_count / sample_size * design[a]
            for b in range(size - transient_count):
                covariance[transient_count + a, transient_count + b] += weighted * design[b]
    for pivot in range(transient_count, size):  # Gauss-Jordan inversion in place
        inverse = 1.0 / covariance[pivot, pivot]
        covariance[pivot, pivot] = 1.0
        for b in range(transient_count, size):
            covariance[pivot, b] *= inverse
        for a in range(transient_count, size):
            if a != pivot:
                factor = covariance[a, pivot]
                covariance[a, pivot] = 0.0
                for b in range(transient_count, size):
                    covariance[a, b] -= factor * covariance[pivot, b]
    for j in range(transient_count):
        covariance[j, j] = prior.transient_variances[j]
    for k in range(len(prior.diagonal_variances)):
        states.variances[slot, k] = 1.0 / (1.0 / prior.diagonal_variances[k] + prior.training_precision * rating_count)
    for k in range(states.means.shape[1]):
        states.means[slot, k] = 0.0
    states.counters[slot, LATEST_TIME] = -np.inf
    states.counters[slot, ENTRY_COUNT] = 0
    states.counters[slot, RATING_COUNT] = rating_count
    states.counters[slot, RETRACTED_COUNT] = 0


@inline
def sum_transient_biases(states: FilterStates, prior: FilterPrior, slot: int, time: float) -> float:
    """The sum of a filter's transient biases, decayed to `time`."""
    lag = abs(time - states.counters[slot, LATEST_TIME])
    total = 0.0
    for j in range(len(prior.transient_variances)):
        total += states.means[slot, j] * _compute_decay(lag, prior.time_constants[j])
    return total


@inline
def predict_correction(states: FilterStates, prior: FilterPrior, slot: int, design: Array, time: float) -> float:
    """What a filter adds to the prediction of a rating with this design at this time."""
    transient_count = len(prior.transient_variances)
    means = states.means[slot]
    total = sum_transient_biases(states, prior, slot, time)
    for k in range(len(design)):
        total += means[np.uint64(transient_count + k)] * design[k]
    return total


@inline
def compute_gains(
    states: FilterStates, prior: FilterPrior, slot: int, design: Array, time: float, uses_transients: bool, work: Array
) -> float:
    """Set `work[1]` to the covariance of the state with a rating's correction, and return that correction's variance.

    If the rating `uses_transients` and is the latest so far, the filter first advances to its time.
    """
    transient_count = len(prior.transient_variances)
    size = states.covariances.shape[1]
    covariance = states.covariances[slot]
    loadings, gains = work[0], work[1]
    lag = time - states.counters[slot, LATEST_TIME]
    variance = 0.0
    for j in range(transient_count):
        decay = _compute_decay(abs(lag), prior.time_constants[j])
        loadings[j] = 1.0 if uses_transients else 0.0
        if uses_transients and lag > 0:
            states.means[slot, j] *= decay
            for a in range(size):
                covariance[j, a] *= decay
                covariance[a, j] *= decay
            covariance[j, j] += prior.transient_variances[j] * (1 - decay**2)
        elif uses_transients:  # a late rating shares only part of the current transient bias
            loadings[j] = decay
            variance += prior.transient_variances[j] * (1 - decay**2)
    if uses_transients and lag > 0:
        states.counters[slot, LATEST_TIME] = time
    for k in range(size - transient_count):
        loadings[np.uint64(transient_count + k)] = design[k]
    for a in range(size):
        gain = 0.0
        for b in range(size):
            gain += covariance[a, b] * loadings[b]
        gains[a] = gain
        variance += gain * loadings[a]
    for k in range(len(prior.diagonal_variances)):
        loading = design[np.uint64(size - transient_count + k)]
        gains[np.uint64(size + k)] = states.variances[slot, k] * loading
        variance += states.variances[slot, k] * loading * loading
    return variance


@inline
def apply_kalman_update(states: FilterStates, slot: int, work: Array, step: float, precision: float) -> None:
    """After `compute_gains`: `mean += gain * step` and `covariance -= gain * gain.T * precision`."""
    size = states.covariances.shape[1]
    covariance = states.covariances[slot]
    gains = work[1]
    for k in range(states.means.shape[1]):
        states.means[slot, k] += gains[k] * step
    for a in range(size):
        for b in range(size):
            covariance[a, b] -= gains[a] * precision * gains[b]
    for k in range(states.variances.shape[1]):
        states.variances[slot, k] -= gains[np.uint64(size + k)] ** 2 * precision


@inline
def shift_training_rating(
    states: FilterStates, prior: FilterPrior, slot: int, design: Array, change: float, work: Array
) -> None:
    """Apply a `change` of a rating that the fit has learned, in proportion to that rating's leverage."""
    variance = compute_gains(states, prior, slot, design, 0.0, False, work)
    step = change * prior.training_precision / max(variance * prior.training_precision, 1.0)
    apply_kalman_update(states, slot, work, step, 0.0)


@inline
def remove_observation(
    states: FilterStates, prior: FilterPrior, slot: int, design: Array, target: float, noise: float, work: Array
) -> None:
    """The downdate of a filter without transient biases: the inverse of an update, exact for full-covariance terms."""
    variance = compute_gains(states, prior, slot, design, 0.0, False, work)
    precision = 1 / (min(variance, _MAX_LEVERAGE * noise) - noise)
    residual = target - predict_correction(states, prior, slot, design, 0.0)
    apply_kalman_update(states, slot, work, residual * precision, precision)


@inline
def remove_innovation(
    states: FilterStates,
    prior: FilterPrior,
    slot: int,
    design: Array,
    time: float,
    uses_transients: bool,
    step: float,
    work: Array,
) -> None:
    """Undo, to first order, an update whose innovation over its noise variance was `step`. The covariance stays.

    The transient biases lose what is left of it since `time`, and the static bias at most an average entry's share.
    """
    transient_count = len(prior.transient_variances)
    latest_time = states.counters[slot, LATEST_TIME]
    gains = work[1]
    compute_gains(states, prior, slot, design, latest_time if uses_transients else time, uses_transients, work)
    for j in range(transient_count):
        gains[j] *= _compute_decay(abs(latest_time - time), prior.time_constants[j])
    max_gain = 1 / (prior.training_precision * (states.counters[slot, ENTRY_COUNT] + 1))
    gains[transient_count] = min(max(gains[transient_count], -max_gain), max_gain)
    apply_kalman_update(states, slot, work, -step, 0.0)
