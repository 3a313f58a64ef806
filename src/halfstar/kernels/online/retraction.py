"""Removal of a superseded rating from the filters, at a bounded average cost."""

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.online.drifts import remove_from_drifts
from halfstar.kernels.online.kalman import (
    ENTRY_COUNT,
    RATING_COUNT,
    RETRACTED_COUNT,
    FilterPrior,
    FilterStates,
    apply_kalman_update,
    predict_correction,
    remove_innovation,
    remove_observation,
    shift_training_rating,
)
from halfstar.kernels.online.state import KalmanState, get_row
from halfstar.kernels.online.steps import (
    EFFECT_SUM,
    apply_implicit_feedback,
    compute_entry_gains,
    reset_item,
    reset_user,
)
from halfstar.kernels.online.update_log import ITEM, USER, UpdateLog, list_entries, unlink_entry
from halfstar.utils.arrays import Array

_TRAINING_RATINGS_PER_ENTRY = 128  # a reset reads this many of them in the time that learning one entry takes


@kernel
def retract_entry(state: KalmanState, entry: int, work: Array) -> None:
    """Remove a superseded entry from the drifts, and from the filters of its user and item.

    A filter is rebuilt from its other entries, which is exact. One with many entries is corrected in constant time,
    and rebuilt only when enough such corrections have accumulated to pay for it.
    """
    log = state.log
    remove_from_drifts(state, entry)
    for entity in range(2):
        states, prior = (state.users, state.user_prior) if entity == USER else (state.items, state.item_prior)
        slot = states.slots[log.indices[entry, entity]]
        counters = states.counters[slot]
        unlink_entry(states, log, slot, entity, entry)
        counters[ENTRY_COUNT] -= 1
        counters[RETRACTED_COUNT] += 1
        rebuild_cost = counters[ENTRY_COUNT] + counters[RATING_COUNT] / _TRAINING_RATINGS_PER_ENTRY
        if rebuild_cost <= counters[RETRACTED_COUNT] * state.limits.max_rebuild_cost:
            _rebuild_filter(state, states, prior, log.indices[entry, entity], entity, work[entity])
        else:
            _downdate_filter(state, states, prior, entry, entity, work[entity])


@kernel
def _rebuild_filter(
    state: KalmanState, states: FilterStates, prior: FilterPrior, index: int, entity: int, work: Array
) -> None:
    log = state.log
    loadings = state.model.item_loadings
    slot = states.slots[index]
    entries = list_entries(states, log, slot, entity)
    if entity == USER:
        reset_user(state, slot, index)
    else:
        reset_item(state, slot, index)
    for entry in entries:
        if entity == USER:
            item = log.indices[entry, ITEM]
            if not log.is_training_pair[entry]:
                apply_implicit_feedback(state, slot, item, True)
            _relearn_entry(states, prior, slot, loadings[get_row(loadings, item)], log, entry, entity, work)
        else:
            _relearn_entry(states, prior, slot, log.item_designs[entry], log, entry, entity, work)


@inline
def _relearn_entry(
    states: FilterStates,
    prior: FilterPrior,
    slot: int,
    design: Array,
    log: UpdateLog,
    entry: int,
    entity: int,
    work: Array,
) -> None:
    """Learn an entry of the log from its recorded target."""
    target, noise = log.observations[entry, entity, 0], log.observations[entry, entity, 1]
    if log.is_training_pair[entry]:
        shift_training_rating(states, prior, slot, design, target, work)
    else:
        innovation = target - predict_correction(states, prior, slot, design, log.times[entry])
        precision = 1 / (compute_entry_gains(states, prior, slot, design, log, entry, entity, work) + noise)
        apply_kalman_update(states, slot, work, innovation * precision, precision)
        states.counters[slot, RATING_COUNT] += 1
    states.counters[slot, ENTRY_COUNT] += 1


@kernel
def _downdate_filter(
    state: KalmanState, states: FilterStates, prior: FilterPrior, entry: int, entity: int, work: Array
) -> None:
    log = state.log
    effects = state.model.implicit_effects
    item_row = get_row(effects, log.indices[entry, ITEM])
    design = state.model.item_loadings[item_row] if entity == USER else log.item_designs[entry]
    slot = states.slots[log.indices[entry, entity]]
    target, noise = log.observations[entry, entity, 0], log.observations[entry, entity, 1]
    if log.is_training_pair[entry]:
        shift_training_rating(states, prior, slot, design, -target, work)
        return
    if len(prior.transient_variances):
        step = log.innovations[entry] / noise
        remove_innovation(states, prior, slot, design, log.times[entry], log.uses_transients[entry, entity], step, work)
    else:
        remove_observation(states, prior, slot, design, target, noise, work)
    for term in range(states.implicit_terms.shape[2]):
        states.implicit_terms[slot, EFFECT_SUM, term] -= effects[item_row, term]
    states.counters[slot, RATING_COUNT] -= 1
