"""Selection of the rows that a fit holds out for validation (the "probe" of the public interface)."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.data.splits import VALIDATION_METHODS, rank_within_users, sample_sorted_indices, select_latest_rows
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger

MIN_RATINGS_FOR_VALIDATION = 200
VALIDATION_AND_CALIBRATION_MULTIPLIER = 1.5  # a validation set, plus a calibration set of half its size
_SORT_CHUNK_SIZE = 1 << 22


def select_validation_rows(
    row_count: int,
    users: Array | None,
    times: Array | None,
    method: str,
    size_multiplier: float,
    rng: np.random.Generator,
) -> Array | None:
    """Return the row indices to hold out, or None if there are too few ratings.

    The target size is `size_multiplier` times that of a validation set. The per-user methods need `users`, and the
    temporal ones need `times`. If `method` gives a size far from the target, a uniform sample is returned instead.
    """
    if row_count < MIN_RATINGS_FOR_VALIDATION:
        return None
    target_count = int(size_multiplier * _compute_validation_size(row_count))
    rows = np.empty(0, np.int64)
    if method == "time" and times is not None:
        rows = select_latest_rows(times, target_count)
    elif users is not None:
        # One range of users at a time, since sorting takes several times the memory of the ratings.
        user_bounds = np.linspace(0, users.max() + 1, row_count // _SORT_CHUNK_SIZE + 2).astype(users.dtype)
        for start, stop in pairwise(user_bounds):
            chunk_rows = np.flatnonzero((start <= users) & (users < stop))
            if chunk_target_count := target_count * len(chunk_rows) // row_count:
                chunk_times = None if times is None else times[chunk_rows]
                mask = _select_round_robin(users[chunk_rows], chunk_times, chunk_target_count, rng)
                rows = np.append(rows, chunk_rows[mask])
    return rows if _is_acceptable_size(len(rows), row_count) else sample_sorted_indices(row_count, target_count, rng)


def is_validation_method_name(text: str) -> bool:
    """Return whether `text` is meant as a validation method, possibly misspelled, and not as a path."""
    return text in VALIDATION_METHODS or (text.replace("-", "").isalpha() and not Path(text).exists())


def resolve_validation_method(method: str, ratings: Ratings) -> str:
    """Return `method`; or "random", with a warning, if the times are too coarse for "time"."""
    if method in ("time", "last") and ratings.times is None:
        raise HalfstarError(f"The probe {method!r} needs times, and {ratings.name} has none.")
    if method != "time" or (times := ratings.exact_times) is None or len(ratings) < MIN_RATINGS_FOR_VALIDATION:
        return method
    validation_size = _compute_validation_size(len(ratings))
    target_counts = (int(multiplier * validation_size) for multiplier in (1, VALIDATION_AND_CALIBRATION_MULTIPLIER))
    if all(_is_acceptable_size(len(select_latest_rows(times, target)), len(ratings)) for target in target_counts):
        return method
    logger.warning(
        "The times in %s are too coarse to hold out the latest ratings, so random ones are held out.", ratings.name
    )
    return "random"


def _compute_validation_size(row_count: int) -> float:
    """Return 10% of the ratings up to 50,000, or 1% if that is more."""
    return max(min(row_count / 10, 50_000), row_count / 100)


def _is_acceptable_size(held_out_count: int, row_count: int) -> bool:
    """Tied times or users with one rating can make the held-out set far too small, or up to half of the ratings."""
    return 0.375 * _compute_validation_size(row_count) <= held_out_count <= 0.45 * row_count


def _select_round_robin(users: Array, times: Array | None, target_count: int, rng: np.random.Generator) -> Array:
    """Return a mask of every user's last rating, then second to last, and so on up to `target_count` rows.

    Every user keeps at least half of their ratings.
    """
    ranks = rank_within_users(users, times, rng)
    priorities = np.where(ranks < np.bincount(users)[users] // 2, ranks + rng.random(len(users)), np.inf)
    return np.asarray(priorities < np.partition(priorities, target_count)[target_count])
