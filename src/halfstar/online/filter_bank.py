"""The memory of one model's filters: allocated, grown as ratings arrive, and restored after a rollback."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from halfstar.kernels.online.drifts import DRIFT_COUNT
from halfstar.kernels.online.kalman import COUNTER_COUNT, FilterPrior, FilterStates
from halfstar.kernels.online.state import KalmanState, TrainingHistory
from halfstar.kernels.online.update_log import UpdateLog, truncate_log
from halfstar.kernels.online.updating import Observations, run_filters
from halfstar.online.priors import OnlinePriors
from halfstar.training.training_set import Queries
from halfstar.utils.arrays import Array, make_read_only_view

_MAX_SMALL_BATCH_SIZE = 256  # up to here, space is reserved as if each rating had a new user and a new item
_MIN_CAPACITY = 64
_NO_INDICES = np.zeros(0, np.int32)
_NO_FLOATS = np.zeros(0)
_NO_FLAGS = np.zeros(0, bool)
NO_OBSERVATIONS = Observations(
    _NO_INDICES, _NO_INDICES, _NO_FLOATS, _NO_FLAGS, np.zeros(0, np.float32), _NO_FLOATS, _NO_FLAGS, _NO_FLAGS
)
NO_PAIRS = Queries(_NO_INDICES, _NO_INDICES, _NO_FLOATS)


class Corrections(NamedTuple):
    """For each pair: what to add to the fitted score, and the ratings of its user and its item since the fit."""

    scores: Array
    user_entry_counts: Array
    item_entry_counts: Array


class FilterBank:
    """One model's filters. Nothing here locks; `run` without observations only reads."""

    def __init__(self, priors: OnlinePriors, training: TrainingHistory) -> None:
        state = KalmanState(
            model=priors.model,
            limits=priors.limits,
            training=training,
            user_prior=priors.users,
            item_prior=priors.items,
            users=_create_states(priors.users, priors.model.implicit_effects.shape[1]),
            items=_create_states(priors.items, 0),
            drifts=np.zeros((DRIFT_COUNT, 3)),
            log=_create_log(priors.model.user_components.shape[1]),
        )
        self.state = _freeze_constants(state)

    def __getstate__(self) -> KalmanState:
        return self.state

    def __setstate__(self, state: KalmanState) -> None:
        """A copy shares the constants, which may be memory-mapped, and gets writable variables of its own."""
        state = state._replace(
            users=FilterStates(*map(np.array, state.users)),
            items=FilterStates(*map(np.array, state.items)),
            drifts=np.array(state.drifts),
            log=UpdateLog(*map(np.array, state.log)),
        )
        self.state = _freeze_constants(state)

    def set_priors(self, priors: OnlinePriors) -> None:
        """Use another observation model and other limits from now on."""
        self.state = _freeze_constants(self.state._replace(model=priors.model, limits=priors.limits))

    def run(self, batch: Observations, pairs: Queries = NO_PAIRS, learned_counts: Array | None = None) -> Corrections:
        """Learn a batch, and correct each pair at its time, after as many ratings as `learned_counts` says."""
        if len(batch.users):
            self._reserve(batch.users, batch.items)
        if learned_counts is None:
            learned_counts = np.zeros(len(pairs.users), np.int64)
        users, items = np.array(pairs.users, np.int32), np.array(pairs.items, np.int32)
        times = np.array(pairs.times, np.float64)
        return Corrections(*run_filters(self.state, batch, users, items, times, learned_counts))

    def create_snapshot(self, users: Array, items: Array) -> Callable[[], None]:
        """A function that restores the current state after ratings of these users and items have been learned."""
        self._reserve(users, items)
        state = self.state
        saved_rows = []
        for states, indices in ((state.users, users), (state.items, items)):
            indices = np.unique(indices) if len(indices) > 1 else indices
            slots = states.slots[indices]
            saved_rows += [(states.slots, indices, slots), (states.size, 0, states.size[0])]
            slots = slots[slots >= 0]
            saved_rows += [(table, slots, table[slots]) for table in states[2:]]
        entry_count = int(state.log.size[0])
        drifts = state.drifts.copy()

        def restore_snapshot() -> None:
            truncate_log(state.log, entry_count)
            state.drifts[:] = drifts
            for table, rows, values in saved_rows:
                table[rows] = values

        return restore_snapshot

    def _reserve(self, users: Array, items: Array) -> None:
        state = self.state
        self.state = state._replace(
            users=_reserve_slots(state.users, users),
            items=_reserve_slots(state.items, items),
            log=_reserve_rows(state.log, 1, len(users)),
        )


def get_slots(states: FilterStates, indices: Array) -> Array:
    """The slot of each of these users or items; -1 for those without ratings since the fit."""
    return np.where((indices >= 0) & (indices < len(states.slots)), states.slots.take(indices, mode="clip"), -1)


def _freeze_constants(state: KalmanState) -> KalmanState:
    """The state with read-only views of its constants, so that one compiled kernel also serves mapped memory."""

    def freeze_record(record: Any) -> Any:
        return record._make(make_read_only_view(field) if isinstance(field, np.ndarray) else field for field in record)

    return state._replace(
        model=freeze_record(state.model),
        limits=freeze_record(state.limits),
        training=freeze_record(state.training),
        user_prior=freeze_record(state.user_prior),
        item_prior=freeze_record(state.item_prior),
    )


def _create_states(prior: FilterPrior, implicit_term_count: int) -> FilterStates:
    full_size = len(prior.transient_variances) + len(prior.precision)
    diagonal_size = len(prior.diagonal_variances)
    return FilterStates(
        slots=np.zeros(0, np.int32),
        size=np.zeros(1, np.int64),
        means=np.zeros((0, full_size + diagonal_size)),
        covariances=np.zeros((0, full_size, full_size)),
        variances=np.zeros((0, diagonal_size)),
        implicit_terms=np.zeros((0, 2, implicit_term_count)),
        counters=np.zeros((0, COUNTER_COUNT)),
    )


def _create_log(design_size: int) -> UpdateLog:
    return UpdateLog(
        size=np.zeros(1, np.int64),
        indices=np.zeros((0, 2), np.int32),
        times=np.zeros(0),
        has_time=np.zeros(0, bool),
        scores=np.zeros(0, np.float32),
        is_training_pair=np.zeros(0, bool),
        replaced=np.zeros(0, np.int32),
        previous=np.zeros((0, 2), np.int32),
        following=np.zeros((0, 2), np.int32),
        uses_transients=np.zeros((0, 2), bool),
        innovations=np.zeros(0),
        observations=np.zeros((0, 2, 2)),
        drift_terms=np.zeros((0, DRIFT_COUNT, 3)),
        item_designs=np.zeros((0, design_size), np.float32),
    )


def _reserve_slots(states: FilterStates, indices: Array) -> FilterStates:
    if (size := int(indices.max()) + 1) > len(states.slots):
        padding = np.full(size + size // 2 - len(states.slots), -1, np.int32)
        states = states._replace(slots=np.append(states.slots, padding))
    if len(indices) <= _MAX_SMALL_BATCH_SIZE:
        return _reserve_rows(states, 2, len(indices))
    is_in_batch = np.bincount(indices, minlength=len(states.slots)) > 0
    return _reserve_rows(states, 2, int(np.count_nonzero(is_in_batch & (states.slots < 0))))


def _reserve_rows[T: (FilterStates, UpdateLog)](record: T, first_table: int, row_count: int) -> T:
    """A record whose fields from `first_table` on have `row_count` free rows. They grow geometrically."""
    size = int(record.size[0])
    capacity = len(record[first_table])
    if size + row_count <= capacity:
        return record
    capacity = max(size + row_count, capacity + capacity // 2, _MIN_CAPACITY)
    tables = [_resize_table(table, size, capacity) for table in record[first_table:]]
    return type(record)(*record[:first_table], *tables)


def _resize_table(table: Array, size: int, capacity: int) -> Array:
    resized = np.zeros((capacity, *table.shape[1:]), table.dtype)
    resized[:size] = table[:size]
    return resized
