"""Construction and Cholesky solution of small symmetric positive definite systems, in float32.

A `system` is a padded square scratch matrix. Its leading `size` by `size` block holds the upper triangle of the
coefficient matrix, and the following columns hold right-hand sides. A panel is `_PANEL_SIZE` consecutive rows.
"""

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, store_vector, sum_lanes
from halfstar.utils.arrays import Array

CHUNK_SIZE = 64  # design rows gathered at a time, so that they fit in the L1 cache
_PANEL_SIZE = 8  # rows updated together, with one accumulator register each


@kernel
def allocate_scratch_matrix(row_count: int, width: int) -> Array:
    """Return a float32 zero matrix aligned to 64 bytes."""
    buffer = np.zeros(row_count * width + 16, np.float32)
    start = (64 - np.int64(buffer.ctypes.data) % 64) % 64 // 4
    return buffer[start : start + row_count * width].reshape(row_count, width)


@inline
def compute_dot(left: Array, left_offset: int, right: Array, right_offset: int, length: int) -> np.float32:
    """Return the dot product of `length` elements, rounded up to whole vectors, from a flat offset in each matrix."""
    sums = broadcast_scalar(0)
    for index in range(0, length, LANES):
        sums = sums + load_vector(left, left_offset + index) * load_vector(right, right_offset + index)
    return sum_lanes(sums)  # type: ignore[no-any-return]


@inline
def clear_system(system: Array, size: int) -> None:
    """Zero the panels that contain the first `size` rows."""
    for offset in range(0, (size + _PANEL_SIZE - 1) // _PANEL_SIZE * _PANEL_SIZE * system.shape[1], LANES):
        store_vector(system, offset, broadcast_scalar(0))


@inline
def _update_panel(
    source: Array, row_count: int, sign: float, panel_start: int, column_count: int, system: Array
) -> None:
    """Add `sign * source[:row_count].T @ source[:row_count]` to one panel, from its diagonal to `column_count`."""
    width = source.shape[1]
    unsigned_start = np.uint64(panel_start)
    for column in range(panel_start // LANES * LANES, column_count, LANES):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = broadcast_scalar(0)
        for row in range(row_count):
            row_vector = load_vector(source, row * width + column)
            sum0 = sum0 + broadcast_scalar(source[row, unsigned_start]) * row_vector
            sum1 = sum1 + broadcast_scalar(source[row, unsigned_start + np.uint64(1)]) * row_vector
            sum2 = sum2 + broadcast_scalar(source[row, unsigned_start + np.uint64(2)]) * row_vector
            sum3 = sum3 + broadcast_scalar(source[row, unsigned_start + np.uint64(3)]) * row_vector
            sum4 = sum4 + broadcast_scalar(source[row, unsigned_start + np.uint64(4)]) * row_vector
            sum5 = sum5 + broadcast_scalar(source[row, unsigned_start + np.uint64(5)]) * row_vector
            sum6 = sum6 + broadcast_scalar(source[row, unsigned_start + np.uint64(6)]) * row_vector
            sum7 = sum7 + broadcast_scalar(source[row, unsigned_start + np.uint64(7)]) * row_vector
        offset = panel_start * width + column
        for row_sum in (sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7):
            store_vector(system, offset, load_vector(system, offset) + broadcast_scalar(sign) * row_sum)
            offset += width


@inline
def add_gram(chunk: Array, row_count: int, size: int, system: Array) -> None:
    """Add `chunk[:row_count].T @ chunk[:row_count]` to `system`."""
    for panel_start in range(0, size, _PANEL_SIZE):
        _update_panel(chunk, row_count, 1.0, panel_start, chunk.shape[1], system)


@inline
def factorize_system(system: Array, size: int, column_count: int, inverse_diagonal: Array) -> None:
    """Replace the coefficient matrix by its upper Cholesky factor `U`, and write `1 / diag(U)` to `inverse_diagonal`.

    The right-hand sides, up to `column_count`, are forward-substituted in the same pass.
    """
    width = system.shape[1]
    for panel_start in range(0, size, _PANEL_SIZE):
        if panel_start:
            _update_panel(system, panel_start, -1.0, panel_start, column_count, system)
        for row in range(panel_start, min(panel_start + _PANEL_SIZE, size)):
            pivot_index = np.uint64(row)
            pivot = system[np.uint64(row), np.uint64(row)]
            for previous_row in range(np.uint64(panel_start), pivot_index):
                pivot -= system[previous_row, pivot_index] * system[previous_row, pivot_index]
            inverse_diagonal[pivot_index] = inverse_root = np.float32(1) / np.sqrt(pivot)
            for column in range(panel_start // LANES * LANES, column_count, LANES):
                remainder = load_vector(system, row * width + column)
                for previous_row in range(panel_start, row):
                    multiplier = broadcast_scalar(system[np.uint64(previous_row), pivot_index])
                    remainder = remainder - multiplier * load_vector(system, previous_row * width + column)
                store_vector(system, row * width + column, remainder * broadcast_scalar(inverse_root))


@inline
def back_substitute(
    system: Array, size: int, inverse_diagonal: Array, rhs_column: int, solutions: Array, solution_row: int
) -> None:
    """Solve `U @ x = system[:size, rhs_column]`, and write `x`, zero-padded, to `solutions[solution_row]`.

    `system` must have been factorized. The right-hand side is overwritten.
    """
    width = system.shape[1]
    output_row = np.uint64(solution_row)
    rhs_index = np.uint64(rhs_column)
    for column in range(0, width, LANES):
        store_vector(solutions, solution_row * width + column, broadcast_scalar(0))
    for panel_start in range((size - 1) // _PANEL_SIZE * _PANEL_SIZE, -1, -_PANEL_SIZE):
        panel_stop = min(panel_start + _PANEL_SIZE, size)
        first_column = panel_start // LANES * LANES
        for row in range(panel_start, panel_stop):  # subtract the later panels; the rest of `x` is still 0
            system[np.uint64(row), rhs_index] -= compute_dot(
                system, row * width + first_column, solutions, solution_row * width + first_column, size - first_column
            )
        for row in range(panel_stop - 1, panel_start - 1, -1):
            solutions[output_row, np.uint64(row)] = value = (
                system[np.uint64(row), rhs_index] * inverse_diagonal[np.uint64(row)]
            )
            for previous_row in range(panel_start, row):
                system[np.uint64(previous_row), rhs_index] -= system[np.uint64(previous_row), np.uint64(row)] * value
