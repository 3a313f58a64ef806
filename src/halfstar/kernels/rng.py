"""Counter-based random numbers, and the shuffling and sampling that use them.

A draw is a function of a seed and a counter, so results do not depend on how rows are divided among threads.
"""

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

_MAX_RANDOM_ATTEMPTS = 12  # rejected draws for one rating before falling back to a linear scan of the items


@inline
def hash_counter(seed: int, counter: int) -> int:
    """Return 64 pseudo-random bits determined by `seed` and `counter` (the SplitMix64 finalizer)."""
    bits = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))  # type: ignore[return-value]


@kernel
def shuffle_within_rows(start: int, stop: int, matrix: CsrMatrix, seed: int) -> None:
    """Shuffle the entries of each row in `range(start, stop)` in place (Fisher-Yates)."""
    indptr, indices, data = matrix
    for row in range(start, stop):
        for entry in range(indptr[row] + 1, indptr[row + 1]):
            random_bits = np.int64(hash_counter(seed, entry) >> 33)
            source = np.uint64(entry)
            target = np.uint64(indptr[row] + (random_bits * (entry - indptr[row] + 1) >> 31))
            indices[source], indices[target] = indices[target], indices[source]
            data[source], data[target] = data[target], data[source]


@kernel
def sample_rated_items(
    start: int,
    stop: int,
    indptr: Array,
    sampling_table: Array,
    user_factor: Array,
    item_factor: Array,
    seed: int,
    item_indices: Array,
) -> None:
    """Replace each -1 in `item_indices` by an item that its simulated user has not rated yet.

    `indptr` delimits the users, of which those in `range(start, stop)` are processed. Two items are drawn uniformly
    from `sampling_table`, which repeats items by popularity. The second is used if its score
    `user_factor[user] * item_factor[item]` is more than 0.5 higher, which models selection bias.
    """
    last_rater = np.full(len(item_factor), -1, np.int64)
    for user in range(start, stop):
        for entry in range(indptr[user], indptr[user + 1]):
            if item_indices[entry] >= 0:
                last_rater[item_indices[entry]] = user
        fallback_item = 0
        for entry in range(indptr[user], indptr[user + 1]):
            attempt = 0
            while item_indices[entry] < 0:
                random_bits = np.int64(hash_counter(seed, entry * _MAX_RANDOM_ATTEMPTS + attempt) >> 2)
                item = sampling_table[(random_bits & 0x7FFFFFFF) % len(sampling_table)]
                alternative_item = sampling_table[(random_bits >> 31) % len(sampling_table)]
                if user_factor[user] * (item_factor[alternative_item] - item_factor[item]) > 0.5:
                    item = alternative_item
                if attempt >= _MAX_RANDOM_ATTEMPTS:
                    item = fallback_item
                    fallback_item += 1
                if last_rater[item] != user:
                    item_indices[entry] = item
                    last_rater[item] = user
                attempt += 1
