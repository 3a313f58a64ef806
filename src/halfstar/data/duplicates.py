"""Pairs that were rated more than once: deduplication, and the versions that were current at a cutoff time."""

from dataclasses import replace
from typing import Any

import numpy as np

from halfstar.data.ratings import Pairs, Ratings
from halfstar.utils.arrays import Array

_CHUNK_SIZE = 1 << 20


def find_superseded_rows(pairs: Pairs) -> Array:
    """Return the sorted indices of the rows whose pair has a later row: by time, and then by row order."""
    keys = pairs.compute_pair_keys()
    keys.sort()
    duplicate_keys = keys[1:][keys[1:] == keys[:-1]]
    del keys
    if not len(duplicate_keys):
        return np.zeros(0, np.intp)
    user_has_duplicates = np.zeros(len(pairs.user_ids), bool)
    user_has_duplicates[duplicate_keys // len(pairs.item_ids)] = True
    row_chunks = []
    for start in range(0, len(pairs), _CHUNK_SIZE):
        candidate_rows = start + np.flatnonzero(user_has_duplicates[pairs.users[start : start + _CHUNK_SIZE]])
        keys = pairs.take(candidate_rows).compute_pair_keys()
        row_chunks.append(candidate_rows[duplicate_keys.take(duplicate_keys.searchsorted(keys), mode="clip") == keys])
    duplicate_rows = np.concatenate(row_chunks)
    duplicates = pairs.take(duplicate_rows)
    keys = duplicates.compute_pair_keys()
    times = duplicates.exact_times
    order = np.lexsort([keys] if times is None else [times, keys])
    has_successor = keys[order[:-1]] == keys[order[1:]]
    superseded_rows: Array = duplicate_rows[order[:-1][has_successor]]
    return np.sort(superseded_rows)


def drop_superseded_ratings(ratings: Ratings) -> Ratings:
    """Return the latest rating of each pair."""
    return ratings.take(np.delete(np.arange(len(ratings)), find_superseded_rows(ratings)))


def compute_cutoff_times(ratings: Ratings, held_out: Pairs, per_user: bool) -> Array:
    """Return the earliest held-out time for each user of `ratings`: the global one, or with `per_user` their own.

    The result has one extra entry, which `UNKNOWN_INDEX` selects.
    """
    times = held_out.exact_times
    assert times is not None
    cutoff_times = np.full(len(ratings.user_ids) + 1, times.max() if per_user else times.min())
    np.minimum.at(cutoff_times, ratings.user_ids.get_indices(held_out.user_ids)[held_out.users], times)
    return cutoff_times


def get_ratings_as_of(ratings: Ratings, held_out: Ratings, cutoff_times: Array) -> Ratings | None:
    """Return the previous versions of the held-out pairs that were current at their users' cutoffs; None if none."""
    versions = ratings.previous_versions
    if versions is None:
        return None
    times = versions.exact_times
    assert times is not None
    # The item vocabulary, whose size the keys depend on, may have grown since reading.
    keys = replace(versions, item_ids=held_out.item_ids).compute_pair_keys()
    versions = versions.take((times < cutoff_times[versions.users]) & np.isin(keys, held_out.compute_pair_keys()))
    return drop_superseded_ratings(versions) if len(versions) else None


def get_restored_ratings(ratings: Ratings, held_out: Ratings, split_method: str) -> Ratings | None:
    """Return the previous versions that a temporal split adds to its training set; None if there are none.

    Without them, a revision after the cutoff would delete a rating that was known before it.
    """
    if split_method not in ("time", "last") or ratings.previous_versions is None:
        return None
    cutoff_times = compute_cutoff_times(ratings, held_out, per_user=split_method == "last")
    return get_ratings_as_of(ratings, held_out, cutoff_times)


def append_restored_ratings(
    ratings: Ratings, train_mask: Array, held_out: Ratings, split_method: str
) -> tuple[Ratings, Array]:
    """Return `ratings` and `train_mask`, both extended by the rows of `get_restored_ratings`."""
    restored = get_restored_ratings(ratings, held_out, split_method)
    if restored is None:
        return ratings, train_mask
    return concatenate_ratings(ratings, restored), np.pad(train_mask, (0, len(restored)), constant_values=True)


def include_previous_versions(ratings: Ratings) -> Ratings:
    """Return every version of each pair, previous versions first. Of versions with equal times, the last is kept."""
    if ratings.previous_versions is None:
        return ratings
    previous = replace(ratings.previous_versions, user_ids=ratings.user_ids, item_ids=ratings.item_ids)
    previous = previous.take(np.isin(previous.compute_pair_keys(), ratings.compute_pair_keys()))
    versions = concatenate_ratings(previous, ratings)
    times = versions.exact_times
    assert times is not None
    time_ranks = np.unique(times, return_inverse=True)[1]
    reversed_keys = np.column_stack([versions.compute_pair_keys(), time_ranks])[::-1]
    last_rows = len(versions) - 1 - np.unique(reversed_keys, axis=0, return_index=True)[1]
    return replace(versions.take(np.sort(last_rows)), name=ratings.name, mode=ratings.mode)


def concatenate_ratings(first: Ratings, second: Ratings | None) -> Ratings:
    """Return the rows of `first` followed by those of `second`. Both must have times and the same vocabularies."""
    if second is None:
        return first
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in ("users", "items", "values", "times")
    }
    if first.time_fractions is not None or second.time_fractions is not None:
        columns["time_fractions"] = np.concatenate(
            [
                np.zeros(len(ratings), np.float32) if ratings.time_fractions is None else ratings.time_fractions
                for ratings in (first, second)
            ]
        )
    return replace(first, **columns)
