"""Exact top-k similarity search over the rows of a sparse matrix, in parallel batches."""

import threading

import numpy as np

from halfstar.kernels.neighbors.overlaps import TILE_SIZE, InvertedIndex, fill_dense_table, plan_candidate_search
from halfstar.kernels.neighbors.similarities import (
    KEY_CAPACITY_FACTOR,
    MAX_ROWS_PER_SCAN,
    SIMILARITY_BITS,
    SimilarityMeasure,
    SimilarityWorkspace,
    unpack_keys,
    write_similarity_keys,
)
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array
from halfstar.utils.progress import track_progress
from halfstar.utils.threads import ThreadPool

MAX_DENSE_CELLS_PER_RATING = 2  # bounds the dense copy of the longest posting lists

_PRODUCTS_PER_BATCH = 2e7  # products of two ratings
_MAX_KEYS_PER_BATCH = 1 << 20  # similarities that are sorted together
_DENSE_RATIO = 20  # a posting list with at least 1 in this many candidates is faster to scan in dense form
_MIN_DENSE_ROWS = 4  # the longest posting lists are always copied, because a lookup replaces their traversal


def find_nearest_neighbors(
    queries: CsrMatrix,
    posting_lists: CsrMatrix,
    measure: SimilarityMeasure,
    candidate_count: int,
    max_neighbors: int,
    is_self_join: bool,
    workers: ThreadPool,
    progress_label: str,
) -> CsrMatrix:
    """Return the `max_neighbors` most similar candidates of each query row, by descending similarity.

    `posting_lists` is the transpose of the candidates' matrix. If `is_self_join`, the queries are the candidates, and
    a row is not its own neighbor. The result is a CSR matrix of shape (queries, candidate_count).
    """
    batches = _search_batches(
        queries,
        build_inverted_index(posting_lists, candidate_count, is_self_join),
        measure,
        candidate_count,
        max_neighbors,
        is_self_join,
        workers,
        progress_label,
    )
    neighbors = _allocate_csr(np.cumsum(np.concatenate([[0], *(np.diff(batch.indptr) for batch in batches)])))
    batch_offsets = np.cumsum([0, *(len(batch.indices) for batch in batches)])

    def copy_batch(batch_index: int) -> None:
        entries = slice(batch_offsets[batch_index], batch_offsets[batch_index + 1])
        neighbors.indices[entries] = batches[batch_index].indices
        neighbors.data[entries] = batches[batch_index].data

    workers.map(copy_batch, range(len(batches)))
    return neighbors


def build_inverted_index(posting_lists: CsrMatrix, candidate_count: int, is_self_join: bool) -> InvertedIndex:
    """Add a dense copy of the longest posting lists. Only a self-join amortizes that copy; otherwise it is empty."""
    lengths = np.diff(posting_lists.indptr)
    dense_row_count = 0
    if is_self_join:
        long_list_count = max(int(np.count_nonzero(_DENSE_RATIO * lengths >= candidate_count)), _MIN_DENSE_ROWS)
        max_dense_rows = MAX_DENSE_CELLS_PER_RATING * len(posting_lists.indices) // candidate_count
        dense_row_count = min(long_list_count, max_dense_rows, len(lengths))
    dense_row_indices = np.full(len(lengths), -1, np.int32)
    dense_row_indices[np.argsort(-lengths, kind="stable")[:dense_row_count]] = np.arange(dense_row_count)
    tile_count = -(-candidate_count // TILE_SIZE)
    dense_table = allocate_aligned_zeros(tile_count * dense_row_count, TILE_SIZE).reshape(
        tile_count, dense_row_count, TILE_SIZE
    )
    inverted_index = InvertedIndex(posting_lists, dense_row_indices, dense_table)
    fill_dense_table(inverted_index)
    return inverted_index


def _search_batches(
    queries: CsrMatrix,
    inverted_index: InvertedIndex,
    measure: SimilarityMeasure,
    candidate_count: int,
    max_neighbors: int,
    is_self_join: bool,
    workers: ThreadPool,
    progress_label: str,
) -> list[CsrMatrix]:
    """Return the neighbors of consecutive batches of query rows."""
    plan = plan_candidate_search(queries, inverted_index, candidate_count, measure.min_overlap)
    max_key_counts = np.where(
        plan.is_sparse, plan.entry_counts, min(candidate_count, KEY_CAPACITY_FACTOR * max_neighbors)
    )
    max_rows_per_batch = 1 << (62 - SIMILARITY_BITS - candidate_count.bit_length())
    # The fraction of a batch that each row takes, under the tightest of the limits on work, keys and rows.
    work_fractions = np.minimum(plan.entry_counts / _PRODUCTS_PER_BATCH, 1 / MAX_ROWS_PER_SCAN)
    key_fractions = max_key_counts / _MAX_KEYS_PER_BATCH
    batch_fractions = np.maximum(np.maximum(work_fractions, key_fractions), 1 / max_rows_per_batch)
    thread_local = threading.local()

    def search_batch(start: int, stop: int) -> CsrMatrix:
        if not hasattr(thread_local, "scratch"):
            thread_local.scratch = SimilarityWorkspace.from_measure(candidate_count, measure)
        keys = np.empty(max_key_counts[start:stop].sum(), np.int64)
        key_indptr = write_similarity_keys(
            start, stop, queries, inverted_index, plan, measure, max_neighbors, is_self_join, thread_local.scratch, keys
        )
        keys[: key_indptr[-1]].sort()
        neighbors = _allocate_csr(np.concatenate([[0], np.cumsum(np.minimum(np.diff(key_indptr), max_neighbors))]))
        unpack_keys(keys, key_indptr, candidate_count, neighbors)
        advance_progress(batch_fractions[start:stop].sum())
        return neighbors

    with track_progress(progress_label, batch_fractions.sum()) as advance_progress:
        return workers.map_row_ranges(search_batch, np.concatenate([[0], np.cumsum(batch_fractions)]), 1)


def _allocate_csr(indptr: Array) -> CsrMatrix:
    return CsrMatrix(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32))
