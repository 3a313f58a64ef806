"""Sums over the columns that a row shares with other rows, from which their similarities are computed.

The rows of `ratings` are the entities being compared, either users or items. The transposed matrix is an inverted
index, with one posting list of rows for each column. A row's candidates are the rows in the posting lists of its
columns, and each candidate has a slot in the row's `sums`. A row is processed in one of two modes:

- Sparse, if it has few candidates: they are enumerated and assigned consecutive slots.
- Dense: every row is a candidate and its index is its slot, which allows SIMD.

`sums` has one column per slot and 2, 4 or 6 rows, which form pairs. With `a` the row's ratings in the shared columns
and `b` the candidate's, the pairs are `len(a)` and `a @ b`; `a @ a` and `b @ b`; `sum(a)` and `sum(b)`.
"""

from typing import Any, NamedTuple

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, prefetch_line, select_if_less, store_vector
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

TILE_SIZE = 4 * LANES  # candidates whose sums are held in registers together
_CACHE_LINE_LENGTH = 16  # float32 elements
_PREFETCH_LENGTH = 6 * _CACHE_LINE_LENGTH  # entries of a posting list; the hardware prefetcher loads the rest
_SPARSE_ENTRY_COST = 3  # time per posting-list entry in sparse mode, relative to one candidate in dense mode


class InvertedIndex(NamedTuple):
    """The posting lists, and a dense copy of the longest ones for lookups and SIMD scans."""

    transposed: CsrMatrix
    dense_rows: Array  # each posting list's row in `dense_table`, or -1
    dense_table: Array  # float32, indexed by (candidate // TILE_SIZE, row, candidate % TILE_SIZE); NaN if unrated


class SearchPlan(NamedTuple):
    """How each row finds its candidates."""

    entry_counts: Array  # posting-list entries to traverse
    skipped_entries: Array  # the entry of `ratings` whose posting list is not traversed, or -1
    is_sparse: Array  # whether the row uses sparse mode


@kernel
def fill_dense_table(inverted_index: InvertedIndex) -> None:
    """Copy the posting lists that have a dense row into `dense_table`."""
    transposed, dense_rows, dense_table = inverted_index
    dense_table.fill(np.nan)
    for column, dense_row in enumerate(dense_rows):
        if dense_row >= 0:
            for posting in range(transposed.indptr[column], transposed.indptr[column + 1]):
                dense_table[
                    transposed.indices[posting] // TILE_SIZE, dense_row, transposed.indices[posting] % TILE_SIZE
                ] = transposed.data[posting]


@kernel
def plan_candidate_search(
    ratings: CsrMatrix, inverted_index: InvertedIndex, entity_count: int, min_overlap: int
) -> SearchPlan:
    """Choose each row's mode, and the posting list that it skips.

    If `min_overlap >= 2`, every neighbor is in at least two of the row's posting lists, so one list can be replaced
    by lookups in the dense table. The longest is skipped if it holds more than half of the entries.
    """
    row_count = len(ratings.indptr) - 1
    plan = SearchPlan(np.empty(row_count, np.int64), np.empty(row_count, np.int64), np.empty(row_count, np.bool_))
    for row in range(row_count):
        total_length = 0
        skipped_length = 0
        skipped_entry = -1
        for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
            column = ratings.indices[entry]
            length = inverted_index.transposed.indptr[column + 1] - inverted_index.transposed.indptr[column]
            total_length += length
            if length > skipped_length and inverted_index.dense_rows[column] >= 0:
                skipped_length = length
                skipped_entry = entry
        if min_overlap < 2 or 2 * skipped_length <= total_length:
            skipped_length = 0
            skipped_entry = -1
        plan.entry_counts[row] = total_length - skipped_length
        plan.skipped_entries[row] = skipped_entry
        plan.is_sparse[row] = _SPARSE_ENTRY_COST * plan.entry_counts[row] < entity_count
    return plan


@inline
def enumerate_candidates(
    row: int, skipped_entry: int, ratings: CsrMatrix, transposed: CsrMatrix, candidates: Array, slots: Array
) -> int:
    """Assign a slot to each candidate of `row`, and return the number of candidates.

    Writes `candidates[slot]` and its inverse `slots[candidate]`, which must be -1 everywhere on entry.
    """
    candidate_count = 0
    for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
        _prefetch_posting_list(entry, ratings, transposed)
        if entry != skipped_entry:
            column = ratings.indices[entry]
            for posting in range(np.uint64(transposed.indptr[column]), np.uint64(transposed.indptr[column + 1])):
                candidate = transposed.indices[posting]
                slot = slots[candidate]
                candidates[np.uint64(candidate_count)] = candidate
                slots[candidate] = candidate_count if slot < 0 else slot
                candidate_count += slot < 0
    return candidate_count


@inline
def compute_sparse_sums(
    row: int,
    skipped_entry: int,
    ratings: CsrMatrix,
    inverted_index: InvertedIndex,
    candidates: Array,
    slots: Array,
    sums: Array,
) -> None:
    """Write the `sums` of the enumerated `candidates` of a sparse-mode row."""
    transposed, dense_rows, dense_table = inverted_index
    for statistic in range(len(sums)):
        for slot in range(len(candidates)):
            sums[statistic, slot] = 0
    for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
        column = ratings.indices[entry]
        rating = ratings.data[entry]
        if entry == skipped_entry:
            for slot, candidate in enumerate(candidates):
                candidate_rating = dense_table[candidate // TILE_SIZE, dense_rows[column], candidate % TILE_SIZE]
                if not np.isnan(candidate_rating):
                    _add_scalar_terms(sums, np.uint32(slot), rating, candidate_rating)
        else:
            for posting in range(np.uint64(transposed.indptr[column]), np.uint64(transposed.indptr[column + 1])):
                _add_scalar_terms(sums, np.uint32(slots[transposed.indices[posting]]), rating, transposed.data[posting])


@kernel
def scan_dense_table(
    start: int, stop: int, ratings: CsrMatrix, inverted_index: InvertedIndex, is_sparse: Array, sums: Array
) -> None:
    """Write the dense table's contribution to `sums[row - start]` for each dense-mode row in `range(start, stop)`.

    The outer loop is over tiles, so that all rows reuse a tile while it is in the cache.
    """
    capacity = ratings.indptr[stop] - ratings.indptr[start]
    # The batch's ratings in the columns that have a dense row, with that row as their index.
    batch = CsrMatrix(
        np.zeros(stop - start + 1, np.int64), np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    )
    entry_count = 0
    for row in range(start, stop):
        for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
            if inverted_index.dense_rows[ratings.indices[entry]] >= 0:
                batch.indices[entry_count] = inverted_index.dense_rows[ratings.indices[entry]]
                batch.data[entry_count] = ratings.data[entry]
                entry_count += 1
        batch.indptr[row - start + 1] = entry_count
    for tile in range(0 if is_sparse[start:stop].all() else len(inverted_index.dense_table)):
        for batch_row in range(stop - start):
            if not is_sparse[start + batch_row]:  # constant pair indices compile to one specialized loop each
                _scan_tile(0, tile, batch_row, batch, inverted_index.dense_table, sums)
                _scan_tile(1, tile, batch_row, batch, inverted_index.dense_table, sums)
                _scan_tile(2, tile, batch_row, batch, inverted_index.dense_table, sums)


@inline
def _scan_tile(pair_index: int, tile: int, batch_row: int, batch: CsrMatrix, dense_table: Array, sums: Array) -> None:
    """Write one pair of sums for one row and one tile, if `sums` includes that pair."""
    _, statistic_count, width = sums.shape
    if 2 * pair_index >= statistic_count:
        return
    sums0 = sums1 = sums2 = sums3 = broadcast_scalar(0), broadcast_scalar(0)
    for entry in range(np.uint64(batch.indptr[batch_row]), np.uint64(batch.indptr[batch_row + 1])):
        offset = (tile * dense_table.shape[1] + batch.indices[entry]) * TILE_SIZE
        rating = broadcast_scalar(batch.data[entry])
        for line_offset in range(0, TILE_SIZE, _CACHE_LINE_LENGTH):
            prefetch_line(dense_table, offset + dense_table.shape[1] * TILE_SIZE + line_offset)  # in the next tile
        sums0 = _add_vector_terms(sums0, pair_index, rating, load_vector(dense_table, offset))
        sums1 = _add_vector_terms(sums1, pair_index, rating, load_vector(dense_table, offset + LANES))
        sums2 = _add_vector_terms(sums2, pair_index, rating, load_vector(dense_table, offset + 2 * LANES))
        sums3 = _add_vector_terms(sums3, pair_index, rating, load_vector(dense_table, offset + 3 * LANES))
    for register, (first_sum, second_sum) in enumerate((sums0, sums1, sums2, sums3)):
        offset = (batch_row * statistic_count + 2 * pair_index) * width + tile * TILE_SIZE + register * LANES
        store_vector(sums, offset, first_sum)
        store_vector(sums, offset + width, second_sum)


@inline
def _add_vector_terms(sums: Any, pair_index: int, rating: Any, candidate_ratings: Any) -> Any:
    """Return the updated pair of vector sums. `NaN < inf` is false, so lanes without a rating are unchanged."""
    first_term, second_term = _compute_terms(pair_index, broadcast_scalar(1), rating, candidate_ratings)
    infinity = broadcast_scalar(np.inf)
    return (
        select_if_less(candidate_ratings, infinity, sums[0] + first_term, sums[0]),
        select_if_less(candidate_ratings, infinity, sums[1] + second_term, sums[1]),
    )


@inline
def add_remaining_postings(row: int, ratings: CsrMatrix, inverted_index: InvertedIndex, sums: Array) -> None:
    """Add the posting lists that are not in the dense table to the `sums` of a dense-mode row."""
    transposed = inverted_index.transposed
    for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
        column = ratings.indices[entry]
        rating = ratings.data[entry]
        _prefetch_posting_list(entry, ratings, transposed)
        if inverted_index.dense_rows[column] < 0:
            for posting in range(np.uint64(transposed.indptr[column]), np.uint64(transposed.indptr[column + 1])):
                _add_scalar_terms(sums, transposed.indices[posting], rating, transposed.data[posting])


@inline
def _prefetch_posting_list(entry: int, ratings: CsrMatrix, transposed: CsrMatrix) -> None:
    """Prefetch the start of the posting list of `entry + 2`."""
    column = ratings.indices[min(entry + 2, len(ratings.indices) - 1)]
    for posting in range(
        transposed.indptr[column],
        min(transposed.indptr[column] + _PREFETCH_LENGTH, transposed.indptr[column + 1]),
        _CACHE_LINE_LENGTH,
    ):
        prefetch_line(transposed.indices, posting)
        prefetch_line(transposed.data, posting)


@inline
def _add_scalar_terms(sums: Array, slot: Any, rating: Any, candidate_rating: Any) -> None:
    for pair_index in range(3):
        if 2 * pair_index < len(sums):
            first_term, second_term = _compute_terms(pair_index, np.float32(1), rating, candidate_rating)
            sums[2 * pair_index, slot] += first_term
            sums[2 * pair_index + 1, slot] += second_term


@inline
def _compute_terms(pair_index: int, one: Any, rating: Any, candidate_rating: Any) -> Any:
    """Return the terms that one shared column adds to a pair of sums, for scalars or for vectors."""
    if pair_index == 0:
        return one, rating * candidate_rating
    return (rating * rating, candidate_rating * candidate_rating) if pair_index == 1 else (rating, candidate_rating)
