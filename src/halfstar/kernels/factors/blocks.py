"""Assignment of ratings to the blocks of a grid of user partitions by item partitions.

The blocks are the rows of a `CsrMatrix`, and block `user_partition * partition_count + item_partition` holds the
ratings of those two partitions. A local index is the index of a user or an item within its partition. Each element
of the matrix's `indices` is a packed pair: the user's local index in the low 16 bits and the item's in the high 16.
"""

import numpy as np

from halfstar.kernels.jit import kernel
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array


@kernel
def assign_blocks(
    user_indices: Array, item_indices: Array, user_slots: Array, item_slots: Array, partition_count: int
) -> tuple[Array, Array]:
    """Return each rating's block index and its packed pair.

    `user_slots` and `item_slots` hold each entity's partition in the high 16 bits and its local index in the low 16.
    """
    block_indices = np.empty(len(user_indices), np.int32)
    packed_pairs = np.empty(len(user_indices), np.uint32)
    for entry in range(len(user_indices)):
        user_slot = user_slots[np.uint32(user_indices[entry])]
        item_slot = item_slots[np.uint32(item_indices[entry])]
        block_indices[entry] = (user_slot >> 16) * partition_count + (item_slot >> 16)
        packed_pairs[entry] = (user_slot & 0xFFFF) | (item_slot << 16)
    return block_indices, packed_pairs


@kernel
def sort_blocks_by_user(start: int, stop: int, blocks: CsrMatrix, partition_size: int) -> None:
    """Sort each block in `range(start, stop)` in place by the user's local index, with a stable counting sort."""
    indptr, packed_pairs, ratings = blocks
    for block in range(start, stop):
        block_start = indptr[block]
        block_stop = indptr[block + 1]
        unsorted_pairs = packed_pairs[block_start:block_stop].copy()
        unsorted_ratings = ratings[block_start:block_stop].copy()
        cursors = np.zeros(partition_size + 1, np.int64)
        for packed_pair in unsorted_pairs:
            cursors[(packed_pair & 0xFFFF) + 1] += 1
        for local_user in range(partition_size):
            cursors[local_user + 1] += cursors[local_user]
        for entry in range(block_stop - block_start):
            local_user = unsorted_pairs[entry] & 0xFFFF
            packed_pairs[block_start + cursors[local_user]] = unsorted_pairs[entry]
            ratings[block_start + cursors[local_user]] = unsorted_ratings[entry]
            cursors[local_user] += 1
