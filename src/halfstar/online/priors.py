"""The constants of one model's filters."""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.online.drifts import DRIFT_COUNT
from halfstar.kernels.online.kalman import FilterPrior
from halfstar.kernels.online.state import ObservationModel, UpdateLimits
from halfstar.utils.arrays import Array

UNBOUNDED = 1e12  # a precision, pseudo-count or limit that stands for infinity, and that JSON can hold
NO_LIMITS = UpdateLimits(False, np.full(DRIFT_COUNT, UNBOUNDED), UNBOUNDED, UNBOUNDED)

# Chosen by replaying the ratings before the benchmark's cuts in time.
_MAX_DRIFTS = np.array([0.05, 0.2, 0.25])  # in standard deviations of the noise
_USER_QUOTA = 20.0
_MAX_REBUILD_COST = 32.0


class OnlinePriors(NamedTuple):
    model: ObservationModel
    limits: UpdateLimits
    users: FilterPrior
    items: FilterPrior
    item_means: Array  # by item: the average user's predicted score, which is where a new user starts


def create_limits(noise_variance: float, drift_decay: float) -> UpdateLimits:
    """The limits for filters with this noise and drift. A plain mean, whose drift does not decay, stays exact."""
    if drift_decay == 1:
        return NO_LIMITS._replace(max_rebuild_cost=_MAX_REBUILD_COST)
    return UpdateLimits(True, _MAX_DRIFTS * noise_variance**0.5, _USER_QUOTA, _MAX_REBUILD_COST)


def create_bias_priors(users: FilterPrior | None, items: FilterPrior | None, global_count: float) -> OnlinePriors:
    """Filters of biases alone, with unit noise. A prior of None fixes those biases at 0.

    `global_count` is the prior pseudo-count of the drift of all ratings.
    """
    fixed_prior = FilterPrior(np.zeros(0), np.zeros(0), np.array([[UNBOUNDED]]), np.zeros(0), 1.0)
    model = ObservationModel(
        noise_variance=1.0,
        item_loadings=np.ones((1, 1), np.float32),
        user_components=np.zeros((1, 1), np.float32),
        component_scales=np.ones(1),
        implicit_effects=np.zeros((1, 0), np.float32),
        implicit_regression=np.zeros((3, 0)),
        min_rating_count=1.0,
        drift_prior_counts=np.array([min(global_count, UNBOUNDED), UNBOUNDED, UNBOUNDED]),
        drift_decay=1.0,
    )
    limits = create_limits(model.noise_variance, model.drift_decay)
    return OnlinePriors(model, limits, users or fixed_prior, items or fixed_prior, np.zeros(1, np.float32))
