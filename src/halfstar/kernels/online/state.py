"""The constants and variables of one model's filters, and look-ups in them.

A table by user or item ends in a row for all the ids that it does not cover.
"""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.online.kalman import FilterPrior, FilterStates
from halfstar.kernels.online.update_log import UpdateLog
from halfstar.utils.arrays import Array


class ObservationModel(NamedTuple):
    """How ratings depend on the filters' states. The kernels only read it."""

    noise_variance: float
    item_loadings: Array  # by item, the users' design: 1, then the full-covariance and the diagonal loadings
    user_components: Array  # by user: the bias, then a coordinate for each full-covariance loading
    component_scales: Array  # bring those coordinates to unit variance
    implicit_effects: Array  # by item: what rating it at all says about a user's components
    implicit_regression: Array  # rows: the intercept, the slope on the log count, and each term's prior variance
    min_rating_count: float  # a smaller count is raised to this in that regression
    drift_prior_counts: Array  # each drift's prior pseudo-count at 0
    drift_decay: float  # the share of its past that a drift keeps at each rating


class TrainingHistory(NamedTuple):
    """The training ratings in CSR form by user, each row sorted by item."""

    indptr: Array
    items: Array
    scores: Array
    times: Array  # empty if the ratings had none
    item_counts: Array


class UpdateLimits(NamedTuple):
    """Bounds on the influence of one user or one burst of ratings, and on the cost of a revision."""

    is_strict: bool  # new users are always isolated, and revised training ratings move no drift
    max_drifts: Array  # the largest magnitude of each drift
    user_quota: float  # a user's k-th entry has a weight of at most user_quota / k in the drifts
    max_rebuild_cost: float  # entries learned again for each revision, on average


class KalmanState(NamedTuple):
    model: ObservationModel
    limits: UpdateLimits
    training: TrainingHistory
    user_prior: FilterPrior
    item_prior: FilterPrior
    users: FilterStates
    items: FilterStates
    drifts: Array
    log: UpdateLog


@inline
def get_row(table: Array, index: int) -> int:
    return index if 0 <= index < len(table) else len(table) - 1


@inline
def get_slot(states: FilterStates, index: int) -> int:
    return states.slots[index] if 0 <= index < len(states.slots) else -1


@inline
def get_training_range(training: TrainingHistory, user: int) -> tuple[int, int]:
    indptr = training.indptr
    return (indptr[user], indptr[user + 1]) if 0 <= user < len(indptr) - 1 else (0, 0)


@inline
def is_new_user(training: TrainingHistory, user: int) -> bool:
    start, stop = get_training_range(training, user)
    return start == stop


@inline
def count_item_ratings(training: TrainingHistory, item: int) -> int:
    return training.item_counts[get_row(training.item_counts, item)]  # type: ignore[no-any-return]


@inline
def find_training_row(training: TrainingHistory, user: int, item: int) -> int:
    """The pair's index among the training ratings, or -1."""
    low, stop = get_training_range(training, user)
    high = stop
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if training.items[middle] < item else (low, middle)
    return low if low < stop and training.items[low] == item else -1


@kernel
def find_training_pairs(training: TrainingHistory, users: Array, items: Array) -> Array:
    """A mask of the pairs that have a training rating."""
    is_training_pair = np.empty(len(users), np.bool_)
    for index in range(len(users)):
        is_training_pair[index] = find_training_row(training, users[index], items[index]) >= 0
    return is_training_pair
