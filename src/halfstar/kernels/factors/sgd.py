"""Stochastic gradient descent on all factors simultaneously.

For one rating, with the user's factors `p` and the item's factors `q`:

    scaled_error = learning_rate * (rating - (global_mean + user_bias + item_bias + p @ q))
    p, q = user_decay * p + scaled_error * q, item_decay * q + scaled_error * p
    bias = bias_decay * bias + bias_rate_scale * scaled_error, for the user and for the item

Each decay is `1 / (1 + learning_rate * l2_penalty)`. The ratings are in the layout of `blocks`.
"""

from typing import Any, NamedTuple

import numpy as np

from halfstar.kernels.factors.schedule import acquire_block, get_block_partitions, release_block
from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, prefetch_line, store_vector, sum_lanes
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

# Columns of `EntityParameters.scalars`.
BIAS_COLUMN = 0
BIAS_DECAY_COLUMN = 1
FACTOR_DECAY_COLUMN = 2

_RATING_PREFETCH_DISTANCE = 12  # ratings; used if the item factors exceed the cache or the blocks are very sparse
_USER_PREFETCH_DISTANCE = 4  # users; used otherwise
_MAX_CACHED_ELEMENTS = 1 << 21  # size of the largest item factor matrix that is assumed to stay in the cache
_UNROLLED_WIDTH = 32  # compiled separately: at this width, variable-length loops cost a sixth of the run time


class EntityParameters(NamedTuple):
    """The parameters of all users or all items, in row `partition * partition_size + local index` (the slot)."""

    factors: Array  # float32, aligned and padded
    scalars: Array  # float32: the bias, and the per-update decays of the bias and of the factors


class SgdEpoch(NamedTuple):
    """The ratings, parameters and hyperparameters of one epoch."""

    blocks: CsrMatrix
    users: EntityParameters
    items: EntityParameters
    prior_means: Array  # the values that the user factors decay toward; empty means 0
    learning_rate: np.float32
    bias_rate_scale: np.float32  # the biases' learning rate divided by `learning_rate`
    global_mean: np.float32


@inline
def _prefetch_parameters(parameters: EntityParameters, slot: int, width: int) -> None:
    prefetch_line(parameters.scalars, slot * parameters.scalars.shape[1])
    for column in range(0, width, LANES):
        prefetch_line(parameters.factors, slot * width + column)


@inline
def _compute_power(base: float, exponent: int) -> Any:
    """Return `base ** exponent` for an `exponent` from 1 to 4."""
    one = np.float32(1)
    return base * (base if exponent > 1 else one) * ((base if exponent > 2 else one) * (base if exponent > 3 else one))


@inline
def _apply_minibatch(
    epoch: SgdEpoch, start: int, batch_size: int, user_slot: int, first_item_slot: int, width: int
) -> None:
    """Apply one update for `batch_size` (1 to 4) consecutive ratings of one user, from entry `start`.

    A batch of fewer than four is padded with its first rating at a learning rate of 0. The stores run in reverse
    order, so that the first rating's update overwrites those of the padding.
    """
    blocks, users, items, prior_means, learning_rate, bias_rate_scale, global_mean = epoch
    _, packed_pairs, ratings = blocks
    user_factors, user_scalars = users
    item_factors, item_scalars = items
    entry0 = np.uint64(start)
    entry1 = np.uint64(start + 1 if batch_size > 1 else start)
    entry2 = np.uint64(start + 2 if batch_size > 2 else start)
    entry3 = np.uint64(start + 3 if batch_size > 3 else start)
    user = np.uint64(user_slot)
    item_base = np.uint64(first_item_slot)
    zero = np.float32(0)
    item0 = item_base + np.uint64(packed_pairs[entry0] >> 16)
    item1 = item_base + np.uint64(packed_pairs[entry1] >> 16)
    item2 = item_base + np.uint64(packed_pairs[entry2] >> 16)
    item3 = item_base + np.uint64(packed_pairs[entry3] >> 16)
    user_offset = user_slot * width
    item_offset0 = np.int64(item0) * width
    item_offset1 = np.int64(item1) * width
    item_offset2 = np.int64(item2) * width
    item_offset3 = np.int64(item3) * width

    dot0 = dot1 = dot2 = dot3 = broadcast_scalar(0)
    for column in range(0, width, LANES):
        user_vector = load_vector(user_factors, user_offset + column)
        dot0 = dot0 + user_vector * load_vector(item_factors, item_offset0 + column)
        dot1 = dot1 + user_vector * load_vector(item_factors, item_offset1 + column)
        dot2 = dot2 + user_vector * load_vector(item_factors, item_offset2 + column)
        dot3 = dot3 + user_vector * load_vector(item_factors, item_offset3 + column)

    user_baseline = global_mean + user_scalars[user, BIAS_COLUMN]
    item_bias0 = item_scalars[item0, BIAS_COLUMN]
    item_bias1 = item_scalars[item1, BIAS_COLUMN]
    item_bias2 = item_scalars[item2, BIAS_COLUMN]
    item_bias3 = item_scalars[item3, BIAS_COLUMN]
    scaled_error0 = learning_rate * (ratings[entry0] - user_baseline - item_bias0 - sum_lanes(dot0))
    scaled_error1 = (learning_rate if batch_size > 1 else zero) * (
        ratings[entry1] - user_baseline - item_bias1 - sum_lanes(dot1)
    )
    scaled_error2 = (learning_rate if batch_size > 2 else zero) * (
        ratings[entry2] - user_baseline - item_bias2 - sum_lanes(dot2)
    )
    scaled_error3 = (learning_rate if batch_size > 3 else zero) * (
        ratings[entry3] - user_baseline - item_bias3 - sum_lanes(dot3)
    )

    user_bias_decay = _compute_power(user_scalars[user, BIAS_DECAY_COLUMN], batch_size)
    user_scalars[user, BIAS_COLUMN] = user_bias_decay * user_scalars[user, BIAS_COLUMN] + bias_rate_scale * (
        scaled_error0 + scaled_error1 + scaled_error2 + scaled_error3
    )
    item_scalars[item3, BIAS_COLUMN] = (
        item_scalars[item3, BIAS_DECAY_COLUMN] * item_bias3 + bias_rate_scale * scaled_error3
    )
    item_scalars[item2, BIAS_COLUMN] = (
        item_scalars[item2, BIAS_DECAY_COLUMN] * item_bias2 + bias_rate_scale * scaled_error2
    )
    item_scalars[item1, BIAS_COLUMN] = (
        item_scalars[item1, BIAS_DECAY_COLUMN] * item_bias1 + bias_rate_scale * scaled_error1
    )
    item_scalars[item0, BIAS_COLUMN] = (
        item_scalars[item0, BIAS_DECAY_COLUMN] * item_bias0 + bias_rate_scale * scaled_error0
    )

    user_decay = broadcast_scalar(_compute_power(user_scalars[user, FACTOR_DECAY_COLUMN], batch_size))
    item_decay0 = broadcast_scalar(item_scalars[item0, FACTOR_DECAY_COLUMN])
    item_decay1 = broadcast_scalar(item_scalars[item1, FACTOR_DECAY_COLUMN])
    item_decay2 = broadcast_scalar(item_scalars[item2, FACTOR_DECAY_COLUMN])
    item_decay3 = broadcast_scalar(item_scalars[item3, FACTOR_DECAY_COLUMN])
    for column in range(0, width, LANES):
        user_vector = load_vector(user_factors, user_offset + column)
        item_vector0 = load_vector(item_factors, item_offset0 + column)
        item_vector1 = load_vector(item_factors, item_offset1 + column)
        item_vector2 = load_vector(item_factors, item_offset2 + column)
        item_vector3 = load_vector(item_factors, item_offset3 + column)
        new_user_vector = (
            user_decay * user_vector
            + broadcast_scalar(scaled_error0) * item_vector0
            + broadcast_scalar(scaled_error1) * item_vector1
            + broadcast_scalar(scaled_error2) * item_vector2
            + broadcast_scalar(scaled_error3) * item_vector3
        )
        if len(prior_means):
            prior_weight = broadcast_scalar(1) - user_decay
            new_user_vector = new_user_vector + prior_weight * load_vector(prior_means, user_offset + column)
        store_vector(user_factors, user_offset + column, new_user_vector)
        store_vector(
            item_factors,
            item_offset3 + column,
            item_decay3 * item_vector3 + broadcast_scalar(scaled_error3) * user_vector,
        )
        store_vector(
            item_factors,
            item_offset2 + column,
            item_decay2 * item_vector2 + broadcast_scalar(scaled_error2) * user_vector,
        )
        store_vector(
            item_factors,
            item_offset1 + column,
            item_decay1 * item_vector1 + broadcast_scalar(scaled_error1) * user_vector,
        )
        store_vector(
            item_factors,
            item_offset0 + column,
            item_decay0 * item_vector0 + broadcast_scalar(scaled_error0) * user_vector,
        )


@inline
def _train_block(epoch: SgdEpoch, partition_count: int, user_partition: int, item_partition: int, width: int) -> None:
    """Process one block in minibatches of up to four consecutive ratings of one user, which share the user's row.

    Minibatches alternate between the two halves of the block, so that consecutive updates rarely depend on each other.
    """
    indptr, packed_pairs, _ = epoch.blocks
    users = epoch.users
    items = epoch.items
    first_user_slot = user_partition * (len(users.factors) // partition_count)
    first_item_slot = item_partition * (len(items.factors) // partition_count)
    prefetch_each_rating = items.factors.size > _MAX_CACHED_ELEMENTS or len(packed_pairs) < partition_count * len(
        users.factors
    )
    entry = indptr[user_partition * partition_count + item_partition]
    other_stop = indptr[user_partition * partition_count + item_partition + 1]
    stop = other_entry = (entry + other_stop + 1) // 2
    while entry < stop:
        local_user = packed_pairs[np.uint64(entry)] & 0xFFFF
        batch_size = 1
        while (
            batch_size < 4
            and entry + batch_size < stop
            and packed_pairs[np.uint64(entry + batch_size)] & 0xFFFF == local_user
        ):
            batch_size += 1
        if prefetch_each_rating:
            for future_entry in range(
                entry + _RATING_PREFETCH_DISTANCE, min(entry + _RATING_PREFETCH_DISTANCE + batch_size, stop)
            ):
                _prefetch_parameters(users, first_user_slot + (packed_pairs[np.uint64(future_entry)] & 0xFFFF), width)
                _prefetch_parameters(items, first_item_slot + (packed_pairs[np.uint64(future_entry)] >> 16), width)
        else:
            _prefetch_parameters(users, first_user_slot + local_user + _USER_PREFETCH_DISTANCE, width)
        _apply_minibatch(epoch, entry, batch_size, first_user_slot + local_user, first_item_slot, width)
        entry += batch_size
        if other_entry < other_stop:
            entry, stop, other_entry, other_stop = other_entry, other_stop, entry, stop


@kernel
def run_sgd_epoch(counters: Array, stop_task: int, partition_count: int, epoch: SgdEpoch) -> int:
    """Run SGD on the scheduled blocks before `stop_task`, and return `FINISHED` or `BLOCKED`."""
    width = epoch.users.factors.shape[1]
    while True:
        task = acquire_block(counters, partition_count, stop_task)
        if task < 0:
            return task
        user_partition, item_partition = get_block_partitions(task, partition_count)
        if width == _UNROLLED_WIDTH:
            _train_block(epoch, partition_count, user_partition, item_partition, _UNROLLED_WIDTH)
        else:
            _train_block(epoch, partition_count, user_partition, item_partition, width)
        release_block(counters, partition_count, task)
