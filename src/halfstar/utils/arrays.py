"""The array type for annotations, and generic array operations."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

type Array = np.ndarray[Any, np.dtype[Any]]


class ArrayBuilder:
    """Concatenates chunks as they arrive, promoting the dtype if a chunk needs it.

    A `bytearray` grows by remapping its pages, so peak memory is one copy; a list of chunks would need two.
    """

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._buffer = bytearray()

    def __len__(self) -> int:
        return len(self._buffer) // self._dtype.itemsize

    def append(self, chunk: Array) -> None:
        if (promoted_dtype := np.promote_types(chunk.dtype, self._dtype)) != self._dtype:
            self._buffer = bytearray(self.to_array().astype(promoted_dtype).data)
            self._dtype = promoted_dtype
        self._buffer += np.ascontiguousarray(chunk, self._dtype).data

    def to_array(self) -> Array:
        """Return a view of the buffer. Nothing can be appended while that view exists."""
        return np.frombuffer(self._buffer, self._dtype)


def fill_nan(values: Array, fallback: Array) -> Array:
    """Return `values` with each NaN replaced by the corresponding entry of `fallback`."""
    return np.where(np.isnan(values), fallback, values)


def make_read_only_view(array: Array) -> Array:
    """Return a contiguous read-only view. Numba compiles separately for writable arrays, and Arrow's are read-only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def downcast_if_lossless(values: Array, dtype: DTypeLike) -> Array:
    """Return `values` as `dtype` if that changes none of them, and otherwise unchanged."""
    with np.errstate(over="ignore"):
        converted = values.astype(dtype)
    return converted if (converted == values).all() else values


def count_occurrences(indices: Array, length: int) -> Array:
    """Return `np.bincount(indices, minlength=length)` for indices below `length`, with bounded extra memory."""
    counts = np.zeros(length, np.int64)
    chunk_size = max(1 << 20, length)  # bincount copies its input to int64
    for start in range(0, len(indices), chunk_size):
        counts += np.bincount(indices[start : start + chunk_size], minlength=length)
    return counts


def locate_csr_rows(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """Return the `indptr` of the CSR submatrix of `rows`, and the positions of its entries in the full matrix.

    A row that the matrix lacks is empty.
    """
    starts = indptr.take(rows, mode="clip")
    lengths = indptr.take(rows + 1, mode="clip") - starts
    submatrix_indptr = np.append(0, np.cumsum(lengths))
    return submatrix_indptr, np.arange(submatrix_indptr[-1]) + np.repeat(starts - submatrix_indptr[:-1], lengths)


def pack_index_pairs(rows: Array, columns: Array) -> Array:
    """One int64 key for each pair of non-negative indices. The keys sort as the pairs do."""
    return np.asarray(rows.astype(np.int64, copy=False) << 32 | columns)


def take_with_default(table: Array, indices: Array) -> Array:
    """Rows of a table whose last row is the default, for the index -1 and for any index beyond the table."""
    return np.asarray(table[np.minimum(indices, len(table) - 1)])
