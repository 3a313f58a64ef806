"""Joining, grouping and formatting (user, item) pairs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halfstar.data.ratings import Pairs
from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.kernels.sorting import sort_keys
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

JOIN_CHUNK_SIZE = 1 << 17  # rows per thread job


class JoinResult(NamedTuple):
    """Statistics of the query pairs of a join."""

    match_count: int
    may_have_duplicates: bool  # can be a false positive, as all pairs with unknown ids share one key


class PairIndex:
    """A sort-merge join on nonempty `pairs`. Both inputs are traversed in key order, for cache locality."""

    def __init__(self, pairs: Pairs, workers: ThreadPool) -> None:
        self.pairs = pairs
        self._workers = workers
        self._sorted_keys = pairs.compute_pair_keys()
        self._row_order = sort_keys(self._sorted_keys)

    def join_pairs(self, queries: Pairs, on_match: Callable[[Array, Array], None]) -> JoinResult:
        """Call `on_match(indexed_rows, query_rows)` for each chunk of matches, possibly on several threads.

        A pair that the index holds more than once matches its first row.
        """
        query_keys = self._encode_keys(queries)
        query_order = sort_keys(query_keys)
        may_have_duplicates = bool((query_keys[1:] == query_keys[:-1]).any())

        def join_chunk(chunk: slice) -> int:
            chunk_keys = query_keys[chunk]
            bounds = np.minimum(np.searchsorted(self._sorted_keys, chunk_keys[[0, -1]]), len(self.pairs) - 1)
            window = slice(bounds[0], bounds[1] + 1)
            window_keys = self._sorted_keys[window]
            indexed_rows = self._row_order[window]
            query_rows = query_order[chunk]
            # Equal ranges of unique keys match one to one, with no search.
            if may_have_duplicates or not np.array_equal(window_keys, chunk_keys):
                positions = np.minimum(np.searchsorted(window_keys, chunk_keys), len(window_keys) - 1)
                is_match = window_keys[positions] == chunk_keys
                indexed_rows = indexed_rows[positions[is_match]]
                query_rows = query_rows[is_match]
            on_match(indexed_rows, query_rows)
            return len(indexed_rows)

        match_count = sum(self._workers.map_chunks(join_chunk, len(query_keys), JOIN_CHUNK_SIZE))
        return JoinResult(match_count, may_have_duplicates)

    def find_rows(self, queries: Pairs) -> Array:
        """For each query pair, its first row in the index; -1 if it has none."""
        rows = np.full(len(queries), -1, np.intp)

        def store_matches(indexed_rows: Array, query_rows: Array) -> None:
            rows[query_rows] = indexed_rows

        self.join_pairs(queries, store_matches)
        return rows

    def _encode_keys(self, queries: Pairs) -> Array:
        """Int64 keys in the index's vocabularies. A pair with an unknown id gets a key above all indexed keys."""
        sentinel_key = self._sorted_keys[-1] + 1
        user_indices = self.pairs.user_ids.get_indices(queries.user_ids).astype(np.int64)
        item_indices = self.pairs.item_ids.get_indices(queries.item_ids).astype(np.int64)
        user_terms = np.where(user_indices == UNKNOWN_INDEX, sentinel_key, user_indices * len(self.pairs.item_ids))
        item_terms = np.where(item_indices == UNKNOWN_INDEX, sentinel_key, item_indices)
        keys = np.empty(len(queries), np.int64)

        def encode_chunk(chunk: slice) -> None:
            chunk_keys = user_terms.take(queries.users[chunk]) + item_terms.take(queries.items[chunk])
            np.minimum(chunk_keys, sentinel_key, out=keys[chunk])

        self._workers.map_chunks(encode_chunk, len(keys), JOIN_CHUNK_SIZE)
        return keys


def find_pair_rows(queries: Pairs, pairs: Pairs) -> Array:
    """For each of `queries`, its first row in `pairs`; -1 if it has none. Uses one thread."""
    return PairIndex(pairs, ThreadPool(1)).find_rows(queries)


def format_pair(pairs: Pairs, row: int) -> str:
    """The ids of one row, for a message."""
    user_id = pairs.user_ids.strings[pairs.users[row]].as_py()
    item_id = pairs.item_ids.strings[pairs.items[row]].as_py()
    return f"user {user_id!r} and item {item_id!r}"


def has_duplicates(keys: Array) -> bool:
    sorted_keys = np.sort(keys)
    return bool((sorted_keys[1:] == sorted_keys[:-1]).any())


def encode_groups(columns: list[Array]) -> Array:
    """Int64 group indices from 0, equal for the rows that are equal in all `columns`."""
    group_indices = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        levels, level_indices = np.unique(column, return_inverse=True)
        group_indices = np.unique(group_indices * len(levels) + level_indices, return_inverse=True)[1]
    return group_indices
