"""Ratings learned one at a time by the filters of their user and item.

rating = fitted prediction + correction + noise
"""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.online.corrections import predict_pair_correction
from halfstar.kernels.online.drifts import get_item_drift, get_user_drift, is_isolated, update_drifts
from halfstar.kernels.online.kalman import (
    ENTRY_COUNT,
    NEWEST_ENTRY,
    RATING_COUNT,
    FilterStates,
    apply_kalman_update,
    predict_correction,
    shift_training_rating,
)
from halfstar.kernels.online.retraction import retract_entry
from halfstar.kernels.online.state import KalmanState, TrainingHistory, find_training_row, get_row, get_slot
from halfstar.kernels.online.steps import (
    apply_implicit_feedback,
    compute_entry_gains,
    reset_item,
    reset_user,
    write_item_design,
)
from halfstar.kernels.online.update_log import ITEM, USER, UpdateLog, find_entry, link_entry
from halfstar.utils.arrays import Array


class Observations(NamedTuple):
    """Ratings to learn, in order."""

    users: Array
    items: Array
    times: Array
    has_time: Array  # false where the time is the model's clock, and cannot show that a rating is outdated
    scores: Array  # the normalized ratings
    fitted_scores: Array  # what the fit predicts
    may_repeat: Array  # false where the pair is known to be new
    is_outdated: Array  # output: where a rating is ignored because the pair has a different, later one


@kernel
def run_filters(
    state: KalmanState, batch: Observations, users: Array, items: Array, times: Array, learned_counts: Array
) -> Array:
    """Learn a batch, and predict pairs on the way: each after as many of its ratings as `learned_counts` says.

    Returns shape (3, pairs): each pair's correction, and the entry counts of its user and its item at that point.
    """
    outputs = np.zeros((3, len(users)))
    work = np.empty((2, 2, max(state.users.means.shape[1], state.items.means.shape[1])))
    item_design = np.empty(state.log.item_designs.shape[1], np.float32)
    index = 0
    for pair in range(len(users) + 1):
        while index < (learned_counts[pair] if pair < len(users) else len(batch.users)):
            row, entry = -1, -1
            is_accepted = True
            if batch.may_repeat[index]:
                row = find_training_row(state.training, batch.users[index], batch.items[index])
                entry = find_entry(state.users, state.items, state.log, batch.users[index], batch.items[index])
            if entry >= 0:
                is_accepted = _supersedes_entry(batch, index, state.log, entry)
                batch.is_outdated[index] = not is_accepted and batch.scores[index] != state.log.scores[entry]
            elif row >= 0:
                is_accepted = _supersedes_training_rating(batch, index, state.training, row)
                batch.is_outdated[index] = not is_accepted and batch.scores[index] != state.training.scores[row]
            if is_accepted and entry >= 0:
                retract_entry(state, entry, work)
            if is_accepted:
                _learn_rating(state, batch, index, row, entry, work)
            index += 1
        if pair < len(users):
            outputs[0, pair] = predict_pair_correction(state, users[pair], items[pair], times[pair], item_design)
            outputs[1, pair] = _count_entries(state.users, users[pair])
            outputs[2, pair] = _count_entries(state.items, items[pair])
    return outputs


@inline
def _count_entries(states: FilterStates, index: int) -> float:
    slot = get_slot(states, index)
    return states.counters[slot, ENTRY_COUNT] if slot >= 0 else 0.0


@inline
def _supersedes_entry(batch: Observations, index: int, log: UpdateLog, entry: int) -> bool:
    """Whether a rating is later than its pair's current entry, or else no earlier and different.

    A rating without a time that repeats the undated rating which a dated one replaced is a retry.
    """
    score, time = batch.scores[index], batch.times[index]
    if batch.has_time[index] and time != log.times[entry]:
        return time > log.times[entry]  # type: ignore[no-any-return]
    earlier = log.replaced[entry]
    if not batch.has_time[index] and log.has_time[entry] and earlier >= 0 and not log.has_time[earlier]:
        return score != log.scores[entry] and score != log.scores[earlier]  # type: ignore[no-any-return]
    return score != log.scores[entry]  # type: ignore[no-any-return]


@inline
def _supersedes_training_rating(batch: Observations, index: int, training: TrainingHistory, row: int) -> bool:
    """The same for a training rating, whose time is in whole seconds."""
    time = np.floor(batch.times[index])
    training_time = training.times[row] if len(training.times) else -np.inf
    if batch.has_time[index] and time != training_time:
        return time > training_time  # type: ignore[no-any-return]
    return batch.scores[index] != training.scores[row]  # type: ignore[no-any-return]


@inline
def _learn_rating(state: KalmanState, batch: Observations, index: int, row: int, replaced: int, work: Array) -> None:
    """Learn a rating whose pair has the training `row` and had the entry `replaced`; either may be -1."""
    model, users, items, log = state.model, state.users, state.items, state.log
    entry = _append_entry(state, batch, index, row >= 0, replaced)
    user, item, time = batch.users[index], batch.items[index], batch.times[index]
    user_slot, item_slot = users.slots[user], items.slots[item]
    user_design = model.item_loadings[get_row(model.item_loadings, item)]
    item_design = log.item_designs[entry]
    observations = log.observations[entry]
    if row >= 0:
        write_item_design(state, user, user_slot, item_design)
        innovation = np.float64(batch.scores[index]) - state.training.scores[row]
        observations[USER, 0] = observations[ITEM, 0] = innovation
        shift_training_rating(users, state.user_prior, user_slot, user_design, innovation, work[USER])
        shift_training_rating(items, state.item_prior, item_slot, item_design, innovation, work[ITEM])
        weight = 1.0
    else:
        apply_implicit_feedback(state, user_slot, item, True)
        write_item_design(state, user, user_slot, item_design)
        user_correction = predict_correction(users, state.user_prior, user_slot, user_design, time)
        item_correction = predict_correction(items, state.item_prior, item_slot, item_design, time)
        innovation = batch.scores[index] - batch.fitted_scores[index] - user_correction - item_correction
        innovation -= get_user_drift(state, user) + get_item_drift(state, item)
        user_variance = compute_entry_gains(
            users, state.user_prior, user_slot, user_design, log, entry, USER, work[USER]
        )
        item_variance = compute_entry_gains(
            items, state.item_prior, item_slot, item_design, log, entry, ITEM, work[ITEM]
        )
        precision = 1 / (model.noise_variance + user_variance + item_variance)
        apply_kalman_update(users, user_slot, work[USER], innovation * precision, precision)
        apply_kalman_update(items, item_slot, work[ITEM], innovation * precision, precision)
        users.counters[user_slot, RATING_COUNT] += 1
        items.counters[item_slot, RATING_COUNT] += 1
        observations[USER, 0] = innovation + user_correction
        observations[USER, 1] = model.noise_variance + item_variance
        observations[ITEM, 0] = innovation + item_correction
        observations[ITEM, 1] = model.noise_variance + user_variance
        weight = model.noise_variance * precision
    users.counters[user_slot, ENTRY_COUNT] += 1
    items.counters[item_slot, ENTRY_COUNT] += 1
    log.innovations[entry] = innovation
    update_drifts(state, entry, weight * min(state.limits.user_quota / users.counters[user_slot, ENTRY_COUNT], 1.0))


@inline
def _append_entry(state: KalmanState, batch: Observations, index: int, is_training_pair: bool, replaced: int) -> int:
    """Log a rating, with a slot for its user and its item, and return its entry."""
    users, items, log = state.users, state.items, state.log
    user, item = batch.users[index], batch.items[index]
    if users.slots[user] < 0:
        reset_user(state, _allocate_slot(users, user), user)
    if items.slots[item] < 0:
        reset_item(state, _allocate_slot(items, item), item)
    user_slot, item_slot = users.slots[user], items.slots[item]
    entry = log.size[0]
    log.size[0] += 1
    log.indices[entry, USER], log.indices[entry, ITEM] = user, item
    log.times[entry] = batch.times[index]
    log.has_time[entry] = batch.has_time[index]
    log.scores[entry] = batch.scores[index]
    log.is_training_pair[entry] = is_training_pair
    log.replaced[entry] = replaced
    is_dated_for_user = batch.has_time[index] or _has_only_undated_ratings(users, log, user_slot, USER)
    is_dated_for_item = is_dated_for_user or _has_only_undated_ratings(items, log, item_slot, ITEM)
    log.uses_transients[entry, USER] = is_dated_for_user
    log.uses_transients[entry, ITEM] = is_dated_for_item and not is_isolated(state, user)
    link_entry(users, log, user_slot, USER, entry)
    link_entry(items, log, item_slot, ITEM, entry)
    return entry  # type: ignore[no-any-return]


@inline
def _allocate_slot(states: FilterStates, index: int) -> int:
    slot = states.slots[index] = states.size[0]
    states.size[0] += 1
    states.counters[slot, NEWEST_ENTRY] = -1
    return slot  # type: ignore[no-any-return]


@inline
def _has_only_undated_ratings(states: FilterStates, log: UpdateLog, slot: int, entity: int) -> bool:
    """Whether a user's, or an item's, ratings are all without times. They then count as one session.

    Beside dated ratings, an undated one informs no transient bias: the clock may never advance for it to decay.
    """
    newest = int(states.counters[slot, NEWEST_ENTRY])
    if newest < 0:
        return states.counters[slot, RATING_COUNT] == 0  # type: ignore[no-any-return]
    return log.uses_transients[newest, entity] and not log.has_time[newest]
