"""Drifts: running mean errors since the fit, of all ratings and of those whose user, or item, is new."""

from halfstar.kernels.jit import inline
from halfstar.kernels.online.state import KalmanState, TrainingHistory, count_item_ratings, is_new_user
from halfstar.kernels.online.update_log import ITEM, USER

DRIFT_COUNT = 3
ALL_RATINGS, NEW_USERS, NEW_ITEMS = range(DRIFT_COUNT)
_TOTAL, _WEIGHT, _STEP_COUNT = range(3)  # the columns of a drift
_BURST_SHARE = 0.5  # of the limit on the new users' drift


@inline
def _is_in_drift(training: TrainingHistory, drift: int, user: int, item: int) -> bool:
    if drift == NEW_ITEMS:
        return count_item_ratings(training, item) == 0
    return drift == ALL_RATINGS or is_new_user(training, user)


@inline
def _get_drift(state: KalmanState, drift: int) -> float:
    weight = state.drifts[drift, _WEIGHT] + state.model.drift_prior_counts[drift]
    return state.drifts[drift, _TOTAL] / weight  # type: ignore[no-any-return]


@inline
def get_user_drift(state: KalmanState, user: int) -> float:
    """What the drifts add to every prediction for a user."""
    return _get_drift(state, ALL_RATINGS) + (_get_drift(state, NEW_USERS) if is_new_user(state.training, user) else 0.0)


@inline
def get_item_drift(state: KalmanState, item: int) -> float:
    """What the drifts add to every prediction for an item, besides the user's."""
    return _get_drift(state, NEW_ITEMS) if count_item_ratings(state.training, item) == 0 else 0.0


@inline
def is_isolated(state: KalmanState, user: int) -> bool:
    """Whether a user may not move the drift of all ratings or items' transient biases, as anyone can open accounts.

    Without strict limits, that holds for new users only during a burst, which takes their drift near its limit.
    """
    limits = state.limits
    is_burst = abs(_get_drift(state, NEW_USERS)) > _BURST_SHARE * limits.max_drifts[NEW_USERS]
    return (limits.is_strict or is_burst) and is_new_user(state.training, user)


@inline
def update_drifts(state: KalmanState, entry: int, weight: float) -> None:
    """Add an entry's innovation to the running means that it belongs to, keeping each within its limit."""
    model, limits, log = state.model, state.limits, state.log
    user, item = log.indices[entry, USER], log.indices[entry, ITEM]
    innovation = log.innovations[entry]
    is_revision = log.is_training_pair[entry]
    excludes_entry = limits.is_strict and is_revision
    excludes_user = is_isolated(state, user)
    for drift in range(DRIFT_COUNT):
        running = state.drifts[drift]
        added = log.drift_terms[entry, drift]
        added[_TOTAL] = added[_WEIGHT] = 0.0
        is_excluded = excludes_entry or (drift == ALL_RATINGS and excludes_user)
        if _is_in_drift(state.training, drift, user, item) and not is_excluded:
            total = innovation if is_revision else weight * (innovation + _get_drift(state, drift))
            added[_WEIGHT] = 0.0 if is_revision else weight
            if log.replaced[entry] < 0:
                running[_TOTAL] *= model.drift_decay
                running[_WEIGHT] *= model.drift_decay
                running[_STEP_COUNT] += 1
            running[_WEIGHT] += added[_WEIGHT]
            max_total = limits.max_drifts[drift] * (running[_WEIGHT] + model.drift_prior_counts[drift])
            added[_TOTAL] = min(max(total, -max_total - running[_TOTAL]), max_total - running[_TOTAL])
            running[_TOTAL] += added[_TOTAL]
        added[_STEP_COUNT] = running[_STEP_COUNT]


@inline
def remove_from_drifts(state: KalmanState, entry: int) -> None:
    """Subtract what is left of an entry's terms."""
    for drift in range(DRIFT_COUNT):
        running = state.drifts[drift]
        added = state.log.drift_terms[entry, drift]
        decay = state.model.drift_decay ** (running[_STEP_COUNT] - added[_STEP_COUNT])
        running[_TOTAL] -= decay * added[_TOTAL]
        running[_WEIGHT] -= decay * added[_WEIGHT]
