"""Time effects: per-user, per-item and global biases that are constant within a time bin, and their Gibbs updates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from halfstar.data.times import SECONDS_PER_DAY
from halfstar.kernels.sampling.gibbs import RATINGS_PER_TASK, sample_group_effects
from halfstar.kernels.sampling.normal import get_normal_tables
from halfstar.kernels.sorting import sort_keys
from halfstar.kernels.sparse import CsrMatrix
from halfstar.training.state import State
from halfstar.training.state_validation import ANY_LENGTH, StateValidator, require
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

GLOBAL = 2  # the scope of effects that all ratings share; the other scopes are USERS and ITEMS
_GROUPING_BATCH_SIZE = 1 << 20  # ratings

# Tuned. Precisions and variances are in units of the rating spread.
_ITEM_BIN_COUNT = 8  # over the training period; global bins are a quarter as long
_MIN_ITEM_BIN_SECONDS = 7 * SECONDS_PER_DAY
_USER_BIN_SECONDS = 30 * SECONDS_PER_DAY, SECONDS_PER_DAY, 600, 60, 1
_INITIAL_PRECISION = 25.0
_PRIOR_VARIANCE = 0.01  # with a pseudo-count of 1
_MIN_REFINEMENT_RATIO = 1.02  # of a binning's group count to that of the previous binning with the same scope
_MAX_GROUPS_PER_RATING = 0.9


class TimeBinning(NamedTuple):
    """A partition of ratings into groups that share an effect: those of one user or item, or all, in one time bin.

    Model files store the fields in this order, as a row of `time_groupings`.
    """

    scope: int  # USERS, ITEMS or GLOBAL
    bin_seconds: int
    carry_forward: bool  # whether the latest effect applies after `end_time`; otherwise the effect there is 0
    end_time: int  # of the training period, in epoch seconds
    bin_count: int  # in the training period

    def encode_keys(self, users: Array, items: Array, timestamps: Array) -> Array:
        """Return each rating's int64 group key. Times before and after the training period have one extra bin each."""
        keys = np.floor_divide(timestamps, self.bin_seconds, dtype=np.int64)
        keys -= self.end_time // self.bin_seconds - self.bin_count
        np.clip(keys, 0, self.bin_count + 1, out=keys)
        if self.scope != GLOBAL:
            keys += (users if self.scope == USERS else items).astype(np.int64) * (self.bin_count + 2)
        return keys

    def look_up_effects(self, keys: Array, effects: Array, pairs: Queries) -> Array:
        """Return each pair's effect at its time, given the sorted `keys` of the groups that have `effects`."""
        assert pairs.times is not None
        query_keys = self.encode_keys(pairs.users, pairs.items, pairs.times)
        order = sort_keys(query_keys)  # in place; sorted queries make the binary search cache-friendly
        indices = np.searchsorted(keys, query_keys, side="right") - 1
        has_effect = keys[indices] == query_keys
        if self.carry_forward:
            stride = self.bin_count + 2
            is_same_id = (indices >= 0) & (keys[indices] // stride == query_keys // stride)
            has_effect |= is_same_id & (pairs.times[order] >= self.end_time)
        pair_effects = np.empty(len(order), np.float32)
        pair_effects[order] = np.where(has_effect, effects[indices], 0)
        return pair_effects


def list_candidate_binnings(start_time: int, end_time: int) -> list[TimeBinning]:
    """Return the binnings of a training period, from coarse to fine within each scope."""
    duration = end_time - start_time
    item_bin_seconds = max(duration // _ITEM_BIN_COUNT + 1, _MIN_ITEM_BIN_SECONDS)
    bin_widths = [(GLOBAL, item_bin_seconds // 4), (ITEMS, item_bin_seconds)]
    bin_widths += [(USERS, seconds) for seconds in _USER_BIN_SECONDS]
    binnings = []
    for scope, seconds in bin_widths:
        bin_seconds = max(seconds, duration >> 31)  # keys must fit in 64 bits for any duration
        bin_count = end_time // bin_seconds - start_time // bin_seconds + 1
        binnings.append(TimeBinning(scope, bin_seconds, scope != USERS, end_time, bin_count))
    return binnings


def assign_time_groups(
    binning: TimeBinning, ratings_by_user: CsrMatrix, timestamps: Array, workers: ThreadPool
) -> tuple[Array, Array]:
    """Return the sorted distinct keys, and each rating's index among them. Batches of users bound the memory use."""
    indptr, items, _ = ratings_by_user
    group_indices = np.empty(len(timestamps), np.uint32)

    def index_batch(start: int, stop: int) -> tuple[slice, Array]:
        entries = slice(indptr[start], indptr[stop])
        users = np.repeat(np.arange(start, stop), np.diff(indptr[start : stop + 1]))
        batch_keys = binning.encode_keys(users, items[entries], timestamps[entries])
        order = sort_keys(batch_keys)
        is_group_start = np.diff(batch_keys, prepend=-1) > 0
        group_indices[entries][order] = np.cumsum(is_group_start) - 1
        return entries, batch_keys[is_group_start]

    batches = workers.map_row_ranges(index_batch, indptr, _GROUPING_BATCH_SIZE)
    keys = np.concatenate([batch_keys for _, batch_keys in batches])
    if binning.scope != USERS:  # different batches can then contain the same key
        keys = np.unique(keys)
    for entries, batch_keys in batches:
        group_indices[entries] = np.searchsorted(keys, batch_keys)[group_indices[entries]]
    return keys, group_indices


class BinnedEffects:
    """The sampler's state for one binning. `group_indices` has one entry per rating, in user-major order."""

    def __init__(self, binning: TimeBinning, keys: Array, group_indices: Array) -> None:
        self.binning = binning
        self.keys = keys
        self.group_indices = group_indices
        self.values = np.zeros(len(keys), np.float32)
        self.conditional_means = np.zeros(len(keys), np.float32)
        self.precision = np.array(_INITIAL_PRECISION)


class TimeEffectSampler:
    """Gibbs updates of the effects of every informative binning. `totals` is their sum for each rating."""

    def __init__(self, training: Training, ratings_by_user: CsrMatrix) -> None:
        self._ratings = ratings_by_user
        self._workers = training.workers
        self.effects = list(_select_binnings(training, ratings_by_user))
        self.totals = np.zeros(training.rating_count, np.float32)

    @property
    def checkpoint_arrays(self) -> list[Array]:
        """The arrays that carry state between sweeps."""
        return [self.totals, *(array for effects in self.effects for array in (effects.values, effects.precision))]

    def sample_effects(self, residuals: Array, weights: tuple[Array, Array], rng: np.random.Generator) -> None:
        """Sample each binning's effects and then their precisions, updating `residuals` in place."""
        indptr = self._ratings.indptr
        seeds = rng.integers(1 << 62, size=len(self.effects)).tolist()

        def sample_range(start: int, stop: int, per_user: bool) -> None:
            entries = slice(indptr[start], indptr[stop])
            self.totals[entries] += residuals[entries]
            for effects, seed in zip(self.effects, seeds, strict=True):
                if (effects.binning.scope == USERS) == per_user:
                    sample_group_effects(
                        start,
                        stop,
                        self._ratings,
                        effects.group_indices,
                        weights,
                        float(effects.precision),
                        get_normal_tables().samples,
                        seed,
                        effects.values,
                        effects.conditional_means,
                        residuals,
                    )
            self.totals[entries] -= residuals[entries]

        # Item and global groups span users, so only the per-user effects can be sampled in parallel.
        sample_range(0, len(indptr) - 1, per_user=False)
        self._workers.map_row_ranges(lambda start, stop: sample_range(start, stop, True), indptr, RATINGS_PER_TASK)
        for effects in self.effects:
            sum_of_squares = float(effects.values @ effects.values)
            effects.precision[...] = rng.chisquare(1 + len(effects.keys)) / (_PRIOR_VARIANCE + sum_of_squares)


def _select_binnings(training: Training, ratings_by_user: CsrMatrix) -> Iterator[BinnedEffects]:
    """Keep the binnings that refine the previous one of their scope without having nearly one group per rating."""
    timestamps = training.sort_times_by_user()
    group_counts = [*(int(np.count_nonzero(counts)) for counts in training.counts), 1]  # indexed by scope
    for binning in list_candidate_binnings(int(timestamps.min()), int(timestamps.max())):
        keys, group_indices = assign_time_groups(binning, ratings_by_user, timestamps, training.workers)
        if (
            _MIN_REFINEMENT_RATIO * group_counts[binning.scope]
            < len(keys)
            < _MAX_GROUPS_PER_RATING * training.rating_count
        ):
            group_counts[binning.scope] = len(keys)
            yield BinnedEffects(
                binning, keys, group_indices.astype(np.uint8) if binning.scope == GLOBAL else group_indices
            )


def sum_time_effects(state: State, pairs: Queries, scopes: tuple[int, ...] = (USERS, ITEMS, GLOBAL)) -> Array:
    """Return the sum of the stored effects with these `scopes` for each pair, at its time."""
    totals = np.zeros(len(pairs.users), np.float32)
    for index, fields in enumerate(state["time_groupings"].tolist()):
        binning = TimeBinning(*fields)
        if binning.scope in scopes:
            totals += binning.look_up_effects(state[f"time_keys_{index}"], state[f"time_effects_{index}"], pairs)
    return totals


def validate_time_effects(validator: StateValidator) -> None:
    binning_count = sum(name.startswith("time_keys_") for name in validator.state.arrays)
    shape = (binning_count, len(TimeBinning._fields)) if binning_count else (0,)
    for index, fields in enumerate(validator.array("time_groupings", np.int64, *shape).tolist()):
        scope, bin_seconds, carry_forward, _, bin_count = fields
        require(
            scope in (USERS, ITEMS, GLOBAL) and carry_forward in (0, 1) and bin_seconds > 0 and 0 < bin_count < 1 << 32,
            f"row {index} of time_groupings is out of range: {fields}",
        )
        name = f"time_keys_{index}"
        keys = validator.array(name, np.int64, ANY_LENGTH)
        key_limit = (validator.users, validator.items, 1)[scope] * (bin_count + 2)
        is_in_range = len(keys) and (np.diff([-1, *keys[[0, -1]], key_limit]) >= 0).all()
        require(is_in_range, f"{name} must be non-empty, with values from -1 to {key_limit}")
        require((keys[1:] > keys[:-1]).all(), f"{name} must be strictly increasing")
        validator.array(f"time_effects_{index}", np.float32, len(keys))
