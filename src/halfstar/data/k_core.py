"""The k-core of ratings: the largest subset in which every user and item has at least k ratings."""

from dataclasses import replace

import numpy as np

from halfstar.data.arrow import from_numpy
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.utils.arrays import Array, count_occurrences
from halfstar.utils.errors import HalfstarError, format_option


def compute_k_core_mask(pairs: Pairs, min_ratings: int) -> Array:
    """Return a mask of the rows in the core, by repeatedly dropping users and items with fewer than `min_ratings`."""
    core_mask = np.ones(len(pairs), bool)
    remaining = pairs.to_pairs()
    while True:
        is_user_kept = count_occurrences(remaining.users, len(remaining.user_ids)) >= min_ratings
        is_item_kept = count_occurrences(remaining.items, len(remaining.item_ids)) >= min_ratings
        is_row_kept = is_user_kept[remaining.users] & is_item_kept[remaining.items]
        if is_row_kept.all():
            return core_mask
        core_mask[core_mask] = is_row_kept
        remaining = remaining.take(is_row_kept)


def filter_k_core(ratings: Ratings, min_ratings: int) -> tuple[Ratings, Array, str]:
    """Return the core without unused ids, its row mask in `ratings`, and a note on what was dropped."""
    core_mask = compute_k_core_mask(ratings, min_ratings)
    if not core_mask.any():
        raise HalfstarError(
            f"The {min_ratings}-core of {ratings.name} is empty: no set of its users and items all have "
            f"{min_ratings:,} ratings among themselves. Give a smaller {format_option('core')}."
        )
    if core_mask.all():
        return ratings, core_mask, f"The {min_ratings}-core is all of {ratings.name}, so nothing was dropped."
    core = ratings.take(core_mask)
    user_ids = _drop_unused_ids(core.user_ids, core.user_counts)
    item_ids = _drop_unused_ids(core.item_ids, core.item_counts)
    core = core.reindex(user_ids, item_ids)
    if ratings.previous_versions is not None:
        versions = ratings.previous_versions.reindex(user_ids, item_ids)
        versions = versions.take((versions.users != UNKNOWN_INDEX) & (versions.items != UNKNOWN_INDEX))
        core = replace(core, previous_versions=versions if len(versions) else None, duplicate_count=len(versions))
    full_summary = ratings.summary()
    core_summary = core.summary()
    dropped_ratings, dropped_users, dropped_items = (
        f"{full_summary[key] - core_summary[key]:,} of {full_summary[key]:,} {key}"
        for key in ("ratings", "users", "items")
    )
    note = (
        f"Keeping the {min_ratings}-core of {ratings.name} dropped {dropped_ratings}, {dropped_users} and "
        f"{dropped_items}."
    )
    return core, core_mask, note


def _drop_unused_ids(vocabulary: Vocabulary, rating_counts: Array) -> Vocabulary:
    return Vocabulary(vocabulary.strings.filter(from_numpy(rating_counts > 0)), vocabulary.has_integer_ids)
