"""Top-k similarity search over batches of rows, without materializing the full similarity matrix.

See `overlaps` for slots, `sums` and the two modes. Non-negative float32 values have the same order as their bit
patterns, so similarities are compared and packed as integers.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from halfstar.kernels.jit import exact_kernel, inline, kernel
from halfstar.kernels.neighbors.overlaps import (
    TILE_SIZE,
    InvertedIndex,
    SearchPlan,
    add_remaining_postings,
    compute_sparse_sums,
    enumerate_candidates,
    scan_dense_table,
)
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

SIMILARITY_BITS = 30  # enough for the bit pattern of any float32 from 0 to 1
MAX_ROWS_PER_SCAN = 32  # rows that share one scan of the dense table
KEY_CAPACITY_FACTOR = 2  # a dense-mode row writes at most this many keys per neighbor that it keeps

_MAX_SUMS_PER_THREAD = 1 << 22  # elements; exceeded only if a single row needs more
_SIMILARITY_MASK = (1 << SIMILARITY_BITS) - 1
_FLOAT32_ONE_BITS = 0x3F800000


class SimilarityMeasure(NamedTuple):
    """The similarity of two rows `a` and `b`: by default, `a @ b / (|a| * |b|)` over their `n` shared columns."""

    squared_norms: Array  # if not empty, each row's `a @ a` over all of its ratings, used for the norms
    is_centered: bool  # whether to subtract each row's mean over the shared columns (Pearson correlation)
    distance_scale: float  # if not 0, the similarity is `1 / (1 + mean((distance_scale * (a - b)) ** 2))`
    shrinkage: float  # the similarity is multiplied by `(n - 1) / (n - 1 + shrinkage)`
    min_overlap: int  # the similarity is 0 if `n` is smaller


class SimilarityWorkspace(NamedTuple):
    """The scratch arrays of one thread."""

    sums: Array  # shape (rows per scan, statistic_count, padded entity_count)
    similarities: Array  # by slot; 0 if the candidate is not a neighbor
    selected_slots: Array  # the slots that reach the top-k threshold
    candidates: Array  # by slot, in sparse mode
    slots: Array  # by candidate, in sparse mode; otherwise -1

    @classmethod
    def from_measure(cls, entity_count: int, measure: SimilarityMeasure) -> Self:
        """Allocate the arrays that `measure` needs for `entity_count` possible neighbors."""
        statistic_count = 2 if len(measure.squared_norms) else 6 if measure.is_centered else 4
        row_count = min(max(_MAX_SUMS_PER_THREAD // (statistic_count * entity_count), 1), MAX_ROWS_PER_SCAN)
        padded_width = -(-entity_count // TILE_SIZE) * TILE_SIZE
        sums = allocate_aligned_zeros(row_count * statistic_count, padded_width).reshape(row_count, statistic_count, -1)
        similarities = allocate_aligned_zeros(1, entity_count)[0]
        selected_slots, candidates = np.empty((2, entity_count + 1), np.uint32)
        return cls(sums, similarities, selected_slots, candidates, np.full(entity_count, -1, np.int32))


@kernel
def write_similarity_keys(
    start: int,
    stop: int,
    ratings: CsrMatrix,
    inverted_index: InvertedIndex,
    plan: SearchPlan,
    measure: SimilarityMeasure,
    max_neighbors: int,
    exclude_self: bool,
    workspace: SimilarityWorkspace,
    keys: Array,
) -> Array:
    """Write `keys` for at least the `max_neighbors` highest positive similarities of each row, and return their indptr.

    From high bits to low, a key packs `row - start`, the complement of the similarity and the neighbor's index, so
    sorting the keys orders each row by descending similarity. `exclude_self` skips the candidate with the row's index.
    """
    batch_sums, similarities, selected_slots, candidates, slots = workspace
    index_bits = _get_bit_length(len(slots))
    similarity_bits = similarities.view(np.int32)
    key_indptr = np.zeros(stop - start + 1, np.int64)
    key_count = 0
    for row in range(start, stop):
        batch_row = (row - start) % len(batch_sums)
        is_sparse = plan.is_sparse[row]
        candidate_count = len(slots)
        if batch_row == 0:
            scan_dense_table(row, min(row + len(batch_sums), stop), ratings, inverted_index, plan.is_sparse, batch_sums)
        sums = batch_sums[batch_row]
        if is_sparse:
            candidate_count = enumerate_candidates(
                row, plan.skipped_entries[row], ratings, inverted_index.transposed, candidates, slots
            )
            compute_sparse_sums(
                row, plan.skipped_entries[row], ratings, inverted_index, candidates[:candidate_count], slots, sums
            )
        else:
            add_remaining_postings(row, ratings, inverted_index, sums)
        if len(measure.squared_norms):
            _multiply_squared_norms(
                ratings.data[ratings.indptr[row] : ratings.indptr[row + 1]],
                measure.squared_norms,
                is_sparse,
                candidates,
                similarities[:candidate_count],
            )
        _compute_similarities(sums, measure, similarities[:candidate_count])
        if exclude_self and (not is_sparse or slots[row] >= 0):
            similarity_bits[slots[row] if is_sparse else row] = 0
        threshold = _find_threshold(similarity_bits, candidate_count, max_neighbors)
        tie_count = 0
        for position in range(_select_slots(threshold, similarity_bits, candidate_count, selected_slots)):
            slot = selected_slots[position]
            tie_count += similarity_bits[slot] == threshold
            # Ties are broken by the lowest index. Dense mode visits indices in order, so it can drop later ties.
            if is_sparse or similarity_bits[slot] > threshold or tie_count <= max_neighbors:
                key_prefix = (row - start) << SIMILARITY_BITS | _SIMILARITY_MASK - similarity_bits[slot]
                keys[key_count] = key_prefix << index_bits | (candidates[slot] if is_sparse else slot)
                key_count += 1
        for slot in range(candidate_count if is_sparse else 0):
            slots[candidates[slot]] = -1
        key_indptr[row - start + 1] = key_count
    return key_indptr


@kernel
def unpack_keys(keys: Array, key_indptr: Array, entity_count: int, neighbors: CsrMatrix) -> None:
    """Fill each row of `neighbors`, whose `indptr` is already set, from the row's first sorted keys."""
    index_bits = _get_bit_length(entity_count)
    similarity_bits = neighbors.data.view(np.int32)
    for row in range(len(key_indptr) - 1):
        for rank in range(neighbors.indptr[row + 1] - neighbors.indptr[row]):
            key = keys[np.uint64(key_indptr[row] + rank)]
            entry = np.uint64(neighbors.indptr[row] + rank)
            neighbors.indices[entry] = key & ((1 << index_bits) - 1)
            similarity_bits[entry] = _SIMILARITY_MASK - (key >> index_bits & _SIMILARITY_MASK)


@inline
def _get_bit_length(value: int) -> int:
    bit_length = 0
    while value >> bit_length:
        bit_length += 1
    return bit_length


@inline
def _multiply_squared_norms(
    row_ratings: Array, squared_norms: Array, is_sparse: bool, candidates: Array, output: Array
) -> None:
    """Write the row's squared norm times each candidate's squared norm to `output`, by slot."""
    row_squared_norm = np.float32(0)
    for rating in row_ratings:
        row_squared_norm += rating * rating
    for slot in range(len(output)):
        output[slot] = row_squared_norm * (squared_norms[candidates[slot]] if is_sparse else squared_norms[slot])


@exact_kernel  # fast-math would approximate the square root
def _compute_similarities(sums: Array, measure: SimilarityMeasure, output: Array) -> None:
    """Write each slot's similarity to `output`. Centering modifies `sums`.

    If `measure.squared_norms` is not empty, `output` must hold the result of `_multiply_squared_norms` on entry.
    """
    overlaps = sums[0]
    products = sums[1]
    if not len(measure.squared_norms):
        row_squares = sums[2]
        candidate_squares = sums[3]
        if measure.is_centered:
            for slot in range(len(output)):
                row_sum = np.float64(sums[4, slot])
                candidate_sum = np.float64(sums[5, slot])
                overlap = max(overlaps[slot], np.float32(1))
                products[slot] = _center_sum(products[slot], row_sum * candidate_sum / overlap)
                row_squares[slot] = _center_sum(row_squares[slot], row_sum * row_sum / overlap)
                candidate_squares[slot] = _center_sum(candidate_squares[slot], candidate_sum * candidate_sum / overlap)
        if measure.distance_scale:
            for slot in range(len(output)):
                mean_squared_difference = (
                    measure.distance_scale**2
                    * max(row_squares[slot] + candidate_squares[slot] - 2 * products[slot], 0)
                    / overlaps[slot]
                )
                output[slot] = _apply_shrinkage(1 / (1 + mean_squared_difference), overlaps[slot], measure)
            return
        for slot in range(len(output)):
            output[slot] = row_squares[slot] * candidate_squares[slot]
    for slot in range(len(output)):
        cosine = products[slot] / np.sqrt(output[slot])
        output[slot] = _apply_shrinkage(
            cosine if (products[slot] > 0) & (output[slot] > 0) else 0.0, overlaps[slot], measure
        )


@inline
def _center_sum(raw_sum: float, mean_term: float) -> Any:
    """Return `raw_sum - mean_term` as float32, or 0 if the difference is within rounding error."""
    return np.float32(raw_sum - mean_term if abs(raw_sum - mean_term) > 1e-5 * abs(raw_sum) else 0)


@inline
def _apply_shrinkage(similarity: float, overlap: float, measure: SimilarityMeasure) -> float:
    shrunk = similarity * (overlap - 1) / (overlap - 1 + measure.shrinkage) if measure.shrinkage else similarity
    return min(shrunk, 1.0) if overlap >= measure.min_overlap else 0.0


@inline
def _find_threshold(similarity_bits: Array, candidate_count: int, max_neighbors: int) -> int:
    """Return the bit pattern of a positive lower bound on the `max_neighbors` highest positive similarities.

    Bisection stops once at most `KEY_CAPACITY_FACTOR * max_neighbors` candidates reach the bound, or it converges.
    """
    low = 1
    high = _FLOAT32_ONE_BITS + 1
    selected_count = candidate_count
    while selected_count > KEY_CAPACITY_FACTOR * max_neighbors and high - low > 1:
        middle = np.int32((low + high) // 2)
        count_above = np.int32(0)
        for slot in range(candidate_count):
            count_above = np.int32(count_above + (similarity_bits[slot] >= middle))
        if count_above >= max_neighbors:
            low = int(middle)
            selected_count = int(count_above)
        else:
            high = int(middle)
    return low


@inline
def _select_slots(threshold: int, similarity_bits: Array, candidate_count: int, selected_slots: Array) -> int:
    """Write the slots whose similarity reaches `threshold` to `selected_slots`, and return their number."""
    selected_count = 0
    for slot in range(candidate_count):
        selected_slots[np.uint64(selected_count)] = slot
        selected_count += similarity_bits[slot] >= threshold
    return selected_count
