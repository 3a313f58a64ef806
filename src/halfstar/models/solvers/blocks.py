"""The block grid of distributed SGD (DSGD): training ratings in cache-sized blocks, shuffled within each block.

Users and items are each partitioned into the same number of bands. A block holds the ratings of one user band and one
item band, so blocks that share no band can be processed concurrently.
"""

import math
from typing import NamedTuple

import numpy as np

from halfstar.kernels.factors.blocks import assign_blocks, sort_blocks_by_user
from halfstar.kernels.rng import shuffle_within_rows
from halfstar.kernels.sparse import CsrMatrix
from halfstar.training.training_set import Training
from halfstar.utils.arrays import Array

_MIN_BLOCK_SIZE = 6000  # ratings; amortizes the cost of acquiring a block
_MAX_WIDTH = 1 << 16  # an index within a band must fit in 16 bits
_RATINGS_PER_TASK = 1 << 18


class Partition(NamedTuple):
    """An assignment of users or items to bands of equal width and similar rating counts."""

    slots: Array  # for each user or item index, `band * band_width + index within the band`
    band_count: int
    band_width: int

    def scatter_values(self, values: Array) -> Array:
        """Rearrange one value per user or item into a float32 array of shape (band_count, band_width)."""
        slot_values = np.zeros(self.band_count * self.band_width, np.float32)
        slot_values[self.slots] = values
        return slot_values.reshape(self.band_count, self.band_width)

    def gather_values(self, slot_values: Array) -> Array:
        """Invert `scatter_values`."""
        return np.asarray(slot_values.reshape(-1)[self.slots])


class BlockGrid(NamedTuple):
    """The training ratings by block.

    Row `user band * band_count + item band` of `ratings` is one block. Each of its indices packs the user's index
    within its band (low 16 bits) and the item's (high 16 bits).
    """

    ratings: CsrMatrix
    users: Partition
    items: Partition
    band_count: int


def choose_band_count(rating_count: int, shape: tuple[int, int]) -> int:
    """Trade parallelism against locality: more bands occupy more threads, but each block starts with cache misses."""
    preferred_count = int(min((rating_count / _MIN_BLOCK_SIZE) ** (1 / 2), (rating_count / 1000) ** (1 / 3)))
    return max(preferred_count, math.ceil(max(shape) / _MAX_WIDTH))


def build_block_grid(training: Training, by_user: bool = False) -> BlockGrid:
    """Build the grid, which does not depend on the thread count.

    With `by_user`, a user's ratings are contiguous within each block, so that the user's factors are loaded once.
    """
    workers = training.workers
    band_count = choose_band_count(training.rating_count, training.shape)
    user_partition, item_partition = workers.map(
        lambda counts: _partition_by_count(counts, band_count), training.counts
    )
    user_slots = _pack_slots(user_partition)
    item_slots = _pack_slots(item_partition)
    ratings = training.build_csr(
        lambda users, items: assign_blocks(users, items, user_slots, item_slots, band_count), band_count**2
    )
    seed = int(training.context.rng("tiles").integers(1 << 62))
    indptr = ratings.indptr
    workers.map_row_ranges(
        lambda start, stop: shuffle_within_rows(start, stop, ratings, seed), indptr, _RATINGS_PER_TASK
    )
    if by_user:
        workers.map_row_ranges(
            lambda start, stop: sort_blocks_by_user(start, stop, ratings, user_partition.band_width),
            indptr,
            _RATINGS_PER_TASK,
        )
    return BlockGrid(ratings, user_partition, item_partition, band_count)


def _pack_slots(partition: Partition) -> Array:
    """Return uint32 slots with the band in the high 16 bits and the index within the band in the low 16 bits."""
    bands, local_indices = np.divmod(partition.slots, partition.band_width)
    return np.asarray(bands << 16 | local_indices, np.uint32)


def _partition_by_count(counts: Array, band_count: int) -> Partition:
    """Assign rows to bands by descending count, round-robin with the direction reversed in every other round."""
    band_width = math.ceil(len(counts) / band_count)
    rounds, positions = np.divmod(np.arange(len(counts)), band_count)
    bands = np.where(rounds % 2, band_count - 1 - positions, positions)
    slots = np.empty(len(counts), np.int64)
    slots[np.argsort(-counts, kind="stable")] = bands * band_width + rounds
    return Partition(slots, band_count, band_width)
