"""The CSR matrix type, and the counting-sort steps that build one from chunks of ratings."""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.jit import kernel
from halfstar.utils.arrays import Array


class CsrMatrix(NamedTuple):
    """A compressed sparse row matrix: row `r` holds the entries from `indptr[r]` to `indptr[r + 1]`."""

    indptr: Array  # int64, shape (row_count + 1,)
    indices: Array  # uint32 column indices
    data: Array  # float32 values


@kernel
def accumulate_counts(group_indices: Array, counts: Array) -> None:
    """Add the number of occurrences of each group to `counts`."""
    for entry in range(len(group_indices)):
        counts[np.uint32(group_indices[entry])] += 1


@kernel
def accumulate_moments(group_indices: Array, values: Array, moments: Array) -> None:
    """Add each group's count, sum and sum of squares of `values` to `moments`, of shape (group_count, 3)."""
    for entry in range(len(group_indices)):
        group = np.uint32(group_indices[entry])
        value = values[entry]
        moments[group, 0] += 1.0
        moments[group, 1] += value
        moments[group, 2] += value * value


@kernel
def assign_sorted_positions(group_indices: Array, cursors: Array) -> Array:
    """Return each entry's position in a stable counting sort by group.

    `cursors` holds each group's next free position, and is advanced in place.
    """
    positions = np.empty(len(group_indices), np.int64)
    for entry in range(len(group_indices)):
        group = np.uint32(group_indices[entry])
        positions[entry] = cursors[group]
        cursors[group] += 1
    return positions


@kernel
def scatter_entries(
    group_indices: Array, cursors: Array, indices: Array, data: Array, output_indices: Array, output_data: Array
) -> None:
    """Copy `indices` and `data` to the outputs, at the positions that `assign_sorted_positions` would return."""
    for entry in range(len(group_indices)):
        group = np.uint32(group_indices[entry])
        position = np.uint64(cursors[group])
        cursors[group] += 1
        output_indices[position] = indices[entry]
        output_data[position] = data[entry]
