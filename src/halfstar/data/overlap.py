"""The overlap of test or validation pairs with training ratings, in pairs and in time."""

import numpy as np

from halfstar.data.duplicates import compute_cutoff_times, concatenate_ratings, get_ratings_as_of
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger

_CHUNK_SIZE = 1 << 21
# A test set is temporal if this fraction of its times follows this quantile of the training times.
_TEMPORAL_FRACTION = 0.9


def compute_overlap_mask(ratings: Ratings, pairs: Pairs) -> Array:
    """Return a mask of the ratings whose (user, item) pair is in `pairs`."""
    pairs = pairs.reindex(ratings.user_ids, ratings.item_ids)
    is_known = (pairs.users != UNKNOWN_INDEX) & (pairs.items != UNKNOWN_INDEX)
    sorted_keys = np.sort(pairs.compute_pair_keys()[is_known])
    overlap_mask = np.zeros(len(ratings), bool)
    # A Bloom filter with one hash function rejects most rows before the slower binary search.
    filter_size = 16 * len(sorted_keys) + 1
    bloom_filter = np.zeros(filter_size, bool)
    bloom_filter[sorted_keys % filter_size] = True
    for start in range(0, len(ratings), _CHUNK_SIZE):
        keys = ratings.take(slice(start, start + _CHUNK_SIZE)).compute_pair_keys()
        candidate_rows = np.flatnonzero(bloom_filter[keys % filter_size])
        candidate_keys = keys[candidate_rows]
        positions = np.searchsorted(sorted_keys, candidate_keys)
        overlap_mask[start + candidate_rows] = sorted_keys.take(positions, mode="clip") == candidate_keys
    return overlap_mask


def infer_validation_method(train_set: Ratings, test_set: Pairs) -> str:
    """Return the validation method that mirrors `test_set`.

    That is "time" if it follows `train_set` globally, "last" if it does so for each user, and otherwise "random".
    """
    train_times = train_set.exact_times
    test_times = test_set.exact_times
    if train_times is None or test_times is None:
        return "random"
    sampled_times = train_times[:: len(train_set) // 100_000 + 1]
    if np.mean(test_times >= np.quantile(sampled_times, _TEMPORAL_FRACTION)) >= _TEMPORAL_FRACTION:
        return "time"
    latest_by_user = np.full(len(train_set.user_ids) + 1, train_times.min())  # the last entry is for unknown users
    np.maximum.at(latest_by_user, train_set.users, train_times)
    latest_times = latest_by_user[train_set.user_ids.get_indices(test_set.user_ids)[test_set.users]]
    is_later = np.mean(test_times >= latest_times) >= _TEMPORAL_FRACTION and (test_times > latest_times).any()
    return "last" if is_later else "random"


def exclude_test_pairs(train_set: Ratings, test_set: Pairs) -> tuple[Ratings, int]:
    """Return `train_set` without its ratings of test pairs, and the number removed.

    If `test_set` is temporal, a test pair's rating from before the cutoff stays, as it was known by then.
    Raises `HalfstarError` if the two sets share no user or no item, or if no rating would remain.
    """
    _check_shared_ids(train_set, test_set)
    overlap_mask = compute_overlap_mask(train_set, test_set)
    if not overlap_mask.any():
        return train_set, 0
    method = infer_validation_method(train_set if overlap_mask.all() else train_set.take(~overlap_mask), test_set)
    restored_ratings = None
    if method != "random":
        times = train_set.exact_times
        assert times is not None
        cutoff_times = compute_cutoff_times(train_set, test_set, per_user=method == "last")
        overlap_mask &= times >= cutoff_times[train_set.users]
        restored_ratings = get_ratings_as_of(train_set, train_set.take(overlap_mask), cutoff_times)
    if overlap_mask.all():
        raise HalfstarError(f"Every rating in {train_set.name} is also a test pair, so none is left to train on.")
    if removed_count := int(np.count_nonzero(overlap_mask)):
        logger.warning(
            "%s test pairs are also in %s; they are kept out of training.", f"{removed_count:,}", train_set.name
        )
    return concatenate_ratings(train_set.take(~overlap_mask), restored_ratings), removed_count


def _check_shared_ids(train_set: Ratings, test_set: Pairs) -> None:
    """Raise unless some test user and some test item have a training rating or attributes."""
    for entity, train_ids, rating_counts, test_ids, attributes in (
        ("user", train_set.user_ids, train_set.user_counts, test_set.user_ids, train_set.user_attributes),
        ("item", train_set.item_ids, train_set.item_counts, test_set.item_ids, train_set.item_attributes),
    ):
        indices = train_ids.get_indices(test_ids)
        has_attributes = attributes is not None and (attributes.ids.get_indices(test_ids) != UNKNOWN_INDEX).any()
        if not has_attributes and not rating_counts[indices[indices != UNKNOWN_INDEX]].any():
            raise HalfstarError(
                f"None of the {entity} ids to predict for ({test_ids.format_examples()}) is in the training ratings "
                f"({train_ids.format_examples()}). Check that both spell ids alike and have their columns in the "
                "same order."
            )


def resolve_validation_ratings(ratings: Ratings, validation_set: Pairs) -> Ratings:
    """Return a user-supplied validation set as ratings in the vocabularies of `ratings`.

    Pairs without values get theirs from `ratings`. Rows with an unknown id are dropped: no model can predict them.
    """
    overlap_mask = compute_overlap_mask(ratings, validation_set)
    if isinstance(validation_set, Ratings):
        resolved = validation_set.reindex(ratings.user_ids, ratings.item_ids)
    else:
        resolved = ratings.take(overlap_mask)
    resolved = resolved.take((resolved.users != UNKNOWN_INDEX) & (resolved.items != UNKNOWN_INDEX))
    if not len(resolved) or overlap_mask.all():
        problem = "holds every one" if len(resolved) else "has no pair that fits any"
        raise HalfstarError(
            f"The probe {problem} of the ratings in {ratings.name}. Its users look like "
            f"{validation_set.user_ids.format_examples()} and theirs like {ratings.user_ids.format_examples()}. "
            "Give held-out ratings, or pairs that select some of them."
        )
    if dropped_count := len(np.unique(validation_set.compute_pair_keys())) - len(resolved):
        logger.warning(
            "%s pairs of the probe are left out, as %s lacks them or their ids.", f"{dropped_count:,}", ratings.name
        )
    return resolved
