"""The ratings learned since the fit. Each user's current entries form a doubly linked list, and so do each item's."""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.online.kalman import ENTRY_COUNT, NEWEST_ENTRY, FilterStates
from halfstar.utils.arrays import Array

USER, ITEM = range(2)  # index the columns marked "by entity"


class UpdateLog(NamedTuple):
    """An entry for each rating learned, with what it takes to retract it or to learn it again. -1 is no entry."""

    size: Array  # one element: the number of entries
    indices: Array  # by entity
    times: Array
    has_time: Array  # false where the time is the model's clock at the update
    scores: Array  # the normalized ratings
    is_training_pair: Array
    replaced: Array  # the entry of the same pair that this one superseded
    previous: Array  # by entity: the neighbors in the linked list; a superseded entry keeps its last ones
    following: Array
    uses_transients: Array  # by entity: whether the entry informs the transient biases
    innovations: Array  # the rating minus its prediction at the time
    observations: Array  # by entity: the target and its noise variance
    drift_terms: Array  # by drift: what the entry added to the total and the weight, and the step count
    item_designs: Array  # 1, then the user's scaled components at the time


@inline
def link_entry(states: FilterStates, log: UpdateLog, slot: int, entity: int, entry: int) -> None:
    """Append an entry to a slot's list."""
    newest = int(states.counters[slot, NEWEST_ENTRY])
    log.previous[entry, entity] = newest
    log.following[entry, entity] = -1
    if newest >= 0:
        log.following[newest, entity] = entry
    states.counters[slot, NEWEST_ENTRY] = entry


@inline
def unlink_entry(states: FilterStates, log: UpdateLog, slot: int, entity: int, entry: int) -> None:
    """Remove an entry from a slot's list."""
    previous, following = log.previous[entry, entity], log.following[entry, entity]
    if previous >= 0:
        log.following[previous, entity] = following
    if following >= 0:
        log.previous[following, entity] = previous
    else:
        states.counters[slot, NEWEST_ENTRY] = previous


@kernel
def truncate_log(log: UpdateLog, entry_count: int) -> None:
    """Drop the entries from `entry_count` on, and relink those that they replaced. The caller restores the slots."""
    for entry in range(log.size[0] - 1, entry_count - 1, -1):
        replaced = log.replaced[entry]
        for entity in range(2):
            if log.previous[entry, entity] >= 0:
                log.following[log.previous[entry, entity], entity] = -1
            if replaced >= 0 and log.previous[replaced, entity] >= 0:
                log.following[log.previous[replaced, entity], entity] = replaced
            if replaced >= 0 and log.following[replaced, entity] >= 0:
                log.previous[log.following[replaced, entity], entity] = replaced
    log.size[0] = entry_count


@kernel
def list_entries(states: FilterStates, log: UpdateLog, slot: int, entity: int) -> Array:
    """The current entries of a user or an item, oldest first."""
    entries = np.empty(int(states.counters[slot, ENTRY_COUNT]), np.int64)
    entry = int(states.counters[slot, NEWEST_ENTRY])
    for index in range(len(entries) - 1, -1, -1):
        entries[index] = entry
        entry = log.previous[entry, entity]
    return entries


@inline
def find_entry(users: FilterStates, items: FilterStates, log: UpdateLog, user: int, item: int) -> int:
    """The pair's current entry, or -1. The search walks the user's list or the item's, whichever is shorter."""
    user_slot, item_slot = users.slots[user], items.slots[item]
    if min(user_slot, item_slot) < 0:
        return -1
    user_counters, item_counters = users.counters[user_slot], items.counters[item_slot]
    entity = USER if user_counters[ENTRY_COUNT] <= item_counters[ENTRY_COUNT] else ITEM
    entry = int(user_counters[NEWEST_ENTRY] if entity == USER else item_counters[NEWEST_ENTRY])
    while entry >= 0 and (log.indices[entry, USER] != user or log.indices[entry, ITEM] != item):
        entry = log.previous[entry, entity]
    return entry
