"""Popularity baselines for top-N lists: the most rated items, overall and recently."""

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.evaluation.table import make_unique_name
from halfstar.kernels.sorting import argsort_keys
from halfstar.utils.arrays import Array, count_occurrences

_RECENT_SHARE = 0.1  # the latest share of the training ratings


def build_reference_lists(train_set: Ratings, users: Array, list_length: int) -> dict[str, Array]:
    """The lists `popular` and, if `train_set` has times, `trending`.

    Each has shape (len(users), list_length) and holds unrated items, padded with -1. An unknown user has index -1.
    """
    scores = {"popular": train_set.item_counts.astype(np.float64)}
    if train_set.times is not None:
        is_recent = train_set.times >= np.quantile(train_set.times, 1 - _RECENT_SHARE, method="higher")
        recent_counts = count_occurrences(train_set.items[is_recent], len(train_set.item_ids))
        scores["trending"] = recent_counts + train_set.item_counts / (len(train_set) + 1)  # the total breaks ties
    return {name: _select_top_unrated(train_set, users, values, list_length) for name, values in scores.items()}


def append_reference_lists(lists: dict[str, Array], references: dict[str, Array]) -> dict[str, Array]:
    """A merged dict, in which a reference gets a numeric suffix if a model has its name."""
    merged_lists = dict(lists)
    for name, items in references.items():
        merged_lists[make_unique_name(name, merged_lists)] = items
    return merged_lists


def _select_top_unrated(train_set: Ratings, users: Array, scores: Array, list_length: int) -> Array:
    ranked_items = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    item_ranks = np.zeros(len(scores), np.int64)
    item_ranks[ranked_items] = np.arange(len(ranked_items))
    # With a user's rated items sorted by rank, the k-th is preceded by `rank - k` unrated items.
    stride = len(ranked_items) + list_length + 1
    keys = train_set.users * np.int64(stride) + item_ranks[train_set.items]
    keys = keys[argsort_keys(keys)]
    indptr = np.append(0, np.cumsum(train_set.user_counts))
    keys -= np.arange(len(keys)) - np.repeat(indptr[:-1], train_set.user_counts)
    query_keys = users[:, None] * np.int64(stride) + np.arange(list_length)
    rated_counts = np.searchsorted(keys, query_keys, side="right") - indptr[users, None]
    ranks = np.arange(list_length) + np.where(users[:, None] < 0, 0, rated_counts)
    return np.where(ranks < len(ranked_items), ranked_items.take(ranks, mode="clip"), -1).astype(np.int32)
