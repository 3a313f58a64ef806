"""Funk SVD: gradient descent on one factor at a time, and prediction from the factors and correction curves.

For one rating, with the user's value `p` and the item's value `q` of the factor being trained:

    error = residual - p * q
    p, q = rating_decay * p + learning_rate * error * q, rating_decay * q + learning_rate * error * p

During training a factor has shape (partition_count, partition_size), and the ratings are in the layout of `blocks`.
Ratings and predictions are normalized to the range 1 to 5.
"""

import numpy as np

from halfstar.kernels.factors.schedule import acquire_block, get_block_partitions, release_block
from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

_MIN_RATING = np.float32(1)
_MAX_RATING = np.float32(5)


@kernel
def train_factor(
    counters: Array,
    stop_task: int,
    indptr: Array,
    local_indices: Array,
    residuals: Array,
    user_factor: Array,
    item_factor: Array,
    learning_rate: float,
    rating_decay: float,
    epoch_decay: float,
) -> int:
    """Run SGD on the scheduled blocks before `stop_task`, and return `FINISHED` or `BLOCKED`.

    `local_indices` is the blocks' packed pairs viewed as uint16. Each value is multiplied by `rating_decay` at each
    of its ratings, and by `epoch_decay` once per epoch.
    """
    partition_count = len(user_factor)
    step_size = np.float32(learning_rate)
    decay = np.float32(rating_decay)
    while True:
        task = acquire_block(counters, partition_count, stop_task)
        if task < 0:
            return task
        user_partition, item_partition = get_block_partitions(task, partition_count)
        user_values = user_factor[user_partition]
        item_values = item_factor[item_partition]
        # Each partition is in one diagonal block per epoch, where `epoch_decay` applies. Multiplying by 1 in the other
        # blocks loads the partitions sequentially from another core's cache, which is much faster than random access.
        multiplier = np.float32(epoch_decay) ** np.float32(user_partition == item_partition)
        for index in range(len(user_values)):
            user_values[index] *= multiplier
        for index in range(len(item_values)):
            item_values[index] *= multiplier
        block = user_partition * partition_count + item_partition
        for entry in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            user = local_indices[np.uint64(2) * entry]
            item = local_indices[np.uint64(2) * entry + np.uint64(1)]
            user_value = user_values[user]
            item_value = item_values[item]
            scaled_error = step_size * (residuals[entry] - user_value * item_value)
            user_values[user] = decay * user_value + scaled_error * item_value
            item_values[item] = decay * item_value + scaled_error * user_value
        release_block(counters, partition_count, task)


@inline
def _clip_score(score: np.float32) -> np.float32:
    return min(max(score, _MIN_RATING), _MAX_RATING)


@inline
def _correct_score(score: np.float32, corrections: Array) -> np.float32:
    """Subtract the correction, interpolated linearly between bin centers, from `score`, and clip the result."""
    last_bin = len(corrections) - 1
    position = (score - _MIN_RATING) * np.float32(len(corrections) / 4) - np.float32(0.5)
    position = min(max(position, np.float32(0)), np.float32(last_bin))
    left_bin = np.uint32(min(int(position), last_bin - 1))
    left_value = corrections[left_bin]
    right_value = corrections[left_bin + np.uint32(1)]
    return _clip_score(score - left_value - (position - np.float32(left_bin)) * (right_value - left_value))


@kernel
def add_factor(start: int, stop: int, blocks: CsrMatrix, buffer: Array, user_factor: Array, item_factor: Array) -> None:
    """Replace the residuals in `buffer` by clipped predictions that include the factor, for a range of blocks."""
    indptr, packed_pairs, ratings = blocks
    for block in range(start, stop):
        user_values = user_factor[block // len(user_factor)]
        item_values = item_factor[block % len(user_factor)]
        for entry in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            product = user_values[np.uint16(packed_pairs[entry])] * item_values[np.uint16(packed_pairs[entry] >> 16)]
            buffer[entry] = _clip_score(ratings[entry] - buffer[entry] + product)


@kernel
def compute_corrected_residuals(buffer: Array, ratings: Array, corrections: Array) -> float:
    """Replace the predictions in `buffer` by their residuals after correction, and return the sum of squares."""
    sum_of_squares = 0.0
    for entry in range(len(buffer)):
        buffer[entry] = ratings[entry] - _correct_score(buffer[entry], corrections)
        sum_of_squares += np.float64(buffer[entry]) ** 2
    return sum_of_squares


@kernel
def apply_factors(
    user_indices: Array,
    item_indices: Array,
    predictions: Array,
    user_factors: Array,
    item_factors: Array,
    corrections: Array,
    has_correction: Array,
) -> None:
    """Add each factor to `predictions` in place, clip, and apply the factor's correction curve if it has one.

    `user_factors`, `item_factors` and `corrections` have one row per factor.
    """
    for factor in range(len(has_correction)):
        user_values = user_factors[factor]
        item_values = item_factors[factor]
        curve = corrections[factor]
        for pair in range(len(predictions)):
            predictions[pair] = _clip_score(
                predictions[pair]
                + user_values[np.uint32(user_indices[pair])] * item_values[np.uint32(item_indices[pair])]
            )
        if has_correction[factor]:
            for pair in range(len(predictions)):
                predictions[pair] = _correct_score(predictions[pair], curve)
