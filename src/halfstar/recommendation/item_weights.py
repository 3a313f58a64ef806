"""Item-to-item weights: how much rating one item raises the probability of rating another.

Among the most rated items, the head, this is EASE (Steck, 2019): a ridge regression of each column of the binary
interaction matrix on the others. Elsewhere it is that regression's first-order approximation, scaled to agree with it.
Each item keeps only its largest weights, so the model grows with the catalog and not with its square.
"""

from itertools import chain

import numpy as np
lazy from scipy.linalg import lapack

from halfstar.kernels.blas import limit_blas_threads
from halfstar.kernels.recommendation.candidates import count_cooccurrences
from halfstar.kernels.sorting import argsort_keys
from halfstar.kernels.sparse import CsrMatrix, scatter_entries
from halfstar.utils.arrays import Array, count_occurrences, make_read_only_view
from halfstar.utils.threads import ThreadPool

_MAX_RATINGS_PER_USER = 1000  # evenly sampled; the work grows with their square
# These two bound the memory.
_USER_BATCH_SIZE = 1 << 13
_TRANSPOSED_BATCH_SIZE = 12_000_000
# Chosen on validation ratings of the five benchmark sets, where nDCG is flat around each.
_HEAD_SIZE = 1024
_LARGE_HEAD_SIZE = 2048
_LARGE_CATALOG_SIZE = 8192
_HEAD_WEIGHT_COUNT = 200  # weights kept for each item, to items in the head
_TAIL_WEIGHT_COUNT = 150  # likewise, from the approximation
_ACTIVITY_EXPONENT = -0.5  # a user's ratings are weighted by this power of their number
_L2_SCALE = 9.0  # times the square root of the items' mean count and the cube root of the users'


def fit_item_weights(indptr: Array, items: Array, item_count: int, workers: ThreadPool) -> CsrMatrix:
    """A sparse item-by-item matrix, from the items that each user rated, in CSR form."""
    by_user = _subsample_heavy_users(indptr, items)
    user_counts = np.diff(by_user.indptr)
    user_weights = np.maximum(user_counts, 1) ** _ACTIVITY_EXPONENT
    user_weights /= np.average(user_weights, weights=user_counts)
    item_counts = count_occurrences(by_user.indices, item_count)
    gram_diagonal = _sum_by_item(by_user, user_weights, item_count)
    row_sums = _sum_by_item(by_user, user_weights * user_counts, item_count)
    item_costs = _sum_by_item(by_user, user_counts, item_count)
    # The penalty is a constant plus the item's own weighted count.
    penalized_diagonal = 2 * gram_diagonal + _L2_SCALE * np.sqrt(gram_diagonal[item_counts > 0].mean()) * np.cbrt(
        user_counts[user_counts > 0].mean()
    )

    head_size = _LARGE_HEAD_SIZE if np.count_nonzero(item_counts) > _LARGE_CATALOG_SIZE else _HEAD_SIZE
    head = np.argsort(-item_counts, kind="stable")[:head_size]
    head = head[item_counts[head] > 0]
    head_indices = np.full(item_count, -1, np.int32)
    head_indices[head] = np.arange(len(head))
    gram = np.zeros((len(head), len(head)), np.float32)

    def count_rows(by_item: CsrMatrix, start: int, stop: int) -> tuple[Array, ...]:
        """Fill these items' part of `gram`, and return their other entries as sources, targets and excesses."""
        targets, excesses = count_cooccurrences(
            start, stop, by_item, by_user, row_sums, head_indices, gram, _TAIL_WEIGHT_COUNT
        )
        rows, columns = np.nonzero(targets >= 0)
        return (rows + start).astype(np.int32), targets[rows, columns], excesses[rows, columns]

    def count_batch(low: int, high: int) -> list[tuple[Array, ...]]:
        by_item = _transpose_range(by_user, user_weights, item_counts, low, high)
        costs = np.append(0, np.cumsum(item_costs[low:high] + 10 * _TAIL_WEIGHT_COUNT))
        return workers.map_row_ranges(lambda start, stop: count_rows(by_item, low + start, low + stop), costs, 1e7)

    item_indptr = np.append(0, np.cumsum(item_counts))
    batches = workers.create_child_pool(1).map_row_ranges(count_batch, item_indptr, _TRANSPOSED_BATCH_SIZE)
    sources, targets, weights = map(np.concatenate, zip(*chain.from_iterable(batches), strict=True))
    head_weights, tail_scale = _solve_ease(gram, penalized_diagonal[head], row_sums[head], row_sums.sum())
    weights *= (tail_scale / penalized_diagonal).astype(np.float32)[sources]

    kept_count = min(_HEAD_WEIGHT_COUNT, len(head))
    largest = np.argpartition(-np.abs(head_weights), kept_count - 1, axis=1)[:, :kept_count]
    sources = np.append(sources, np.repeat(head, kept_count).astype(np.int32))
    targets = np.append(targets, head[largest].astype(np.int32))
    weights = np.append(weights, np.take_along_axis(head_weights, largest, axis=1))
    order = argsort_keys(sources)
    return CsrMatrix(
        np.append(0, np.cumsum(count_occurrences(sources, item_count))), targets[order].view(np.uint32), weights[order]
    )


def _solve_ease(gram: Array, diagonal: Array, row_sums: Array, grand_total: float) -> tuple[Array, float]:
    """EASE's weights, `-P / diag(P)` for `P = inverse(G + penalties)`; and the approximation's best scale."""
    rarest = slice(3 * len(gram) // 4, None)  # these resemble the items outside the head
    excesses = np.maximum(gram[rarest] - np.outer(row_sums[rarest], row_sums / grand_total), 0)
    approximation = excesses / diagonal[rarest, None]
    np.fill_diagonal(approximation[:, rarest], 0)
    np.fill_diagonal(gram, diagonal)
    factorize, invert = lapack.spotrf, lapack.spotri  # loads SciPy's BLAS, which `limit_blas_threads` must find loaded
    with limit_blas_threads():
        upper = np.triu(invert(factorize(gram)[0])[0])
    weights = -(upper + upper.T) / upper.diagonal()
    np.fill_diagonal(weights, 0)
    scale = np.sum(approximation * weights[rarest]) / max(np.sum(approximation**2), 1e-12)
    return weights, float(np.clip(scale, 0.05, 1))


def _subsample_heavy_users(indptr: Array, items: Array) -> CsrMatrix:
    counts = np.diff(indptr)
    if len(heavy_users := np.flatnonzero(counts > _MAX_RATINGS_PER_USER)):
        is_kept = np.repeat(counts <= _MAX_RATINGS_PER_USER, counts)
        offsets = np.arange(_MAX_RATINGS_PER_USER) * counts[heavy_users, None] // _MAX_RATINGS_PER_USER
        is_kept[indptr[heavy_users, None] + offsets] = True
        indptr = np.append(0, np.cumsum(np.minimum(counts, _MAX_RATINGS_PER_USER)))
        items = items[is_kept]
    return CsrMatrix(indptr, items, np.zeros(0, np.float32))


def _transpose_range(by_user: CsrMatrix, user_weights: Array, item_counts: Array, low: int, high: int) -> CsrMatrix:
    """The users of the items from `low` to `high`, with their weights. The other items' rows are empty."""
    indptr = np.append(0, np.cumsum(item_counts))
    indptr = np.clip(indptr, indptr[low], indptr[high]) - indptr[low]
    by_item = CsrMatrix(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32))
    cursors = indptr.copy()
    for start in range(0, len(user_weights), _USER_BATCH_SIZE):
        bounds = by_user.indptr[start : start + _USER_BATCH_SIZE + 1]
        users = np.repeat(np.arange(start, start + len(bounds) - 1, dtype=np.uint32), np.diff(bounds))
        items = by_user.indices[bounds[0] : bounds[-1]].view(np.int32)
        if high - low < len(item_counts):
            rows = np.flatnonzero((low <= items) & (items < high))
            users, items = users[rows], items[rows]
        weights = user_weights[users]
        scatter_entries(
            make_read_only_view(items), cursors, make_read_only_view(users), weights, by_item.indices, by_item.data
        )
    return by_item


def _sum_by_item(by_user: CsrMatrix, user_values: Array, item_count: int) -> Array:
    """For each item, the sum of a value over the users who rated it."""
    sums = np.zeros(item_count)
    for start in range(0, len(user_values), _USER_BATCH_SIZE):
        bounds = by_user.indptr[start : start + _USER_BATCH_SIZE + 1]
        values = np.repeat(user_values[start : start + _USER_BATCH_SIZE], np.diff(bounds))
        sums += np.bincount(by_user.indices[bounds[0] : bounds[-1]], values, item_count)
    return sums
