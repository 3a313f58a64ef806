"""Simulated ratings with the skew, biases, latent factors, integer levels and times of real ones."""

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import from_numpy
from halfstar.data.ratings import Ratings
from halfstar.data.times import SECONDS_PER_DAY
from halfstar.data.vocabulary import Vocabulary
from halfstar.kernels.rng import sample_rated_items
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, validate_integer
from halfstar.utils.progress import track_progress
from halfstar.utils.signatures import validate_arguments
from halfstar.utils.threads import ThreadPool

MAX_RATINGS = 500_000_000
MAX_IDS = 50_000_000
_FACTOR_STDS = (0.46 * np.arange(1, 13) ** -0.75).astype(np.float32)  # of each factor's term, on the 1 to 5 scale
_START_DAY = 10_957  # 1 January 2000, in days since the epoch
_DAY_COUNT = 6 * 365
_CHUNK_SIZE = 1 << 18


@validate_arguments
def simulate(
    ratings: int = 100_000,
    users: int | None = None,
    items: int | None = None,
    *,
    seed: int = 0,
    threads: int | None = None,
) -> Ratings:
    """Generate exactly `ratings` ratings from 1 to 5, of distinct pairs. Every user and item has at least one.

    User activity is log-normal, and item popularity follows a power law. A rating is the rounded sum of a global mean,
    user and item biases, twelve latent factors, a bias of the user's session, and Gaussian noise. Users are more likely
    to select items that they will rate highly.
    """
    rating_count = validate_integer(ratings, "ratings", 1, MAX_RATINGS)
    seed = validate_integer(seed, "seed", 0)
    user_count, item_count = _resolve_shape(rating_count, users, items)
    rng = np.random.default_rng(seed)
    workers = ThreadPool(threads)

    indptr = np.concatenate([[0], np.cumsum(_sample_user_counts(rating_count, user_count, item_count, rng))])
    popularity = (np.arange(item_count) + 1 + item_count / 50) ** -1.4
    multiplicities = np.ceil(popularity * 30 * item_count / popularity.sum()).astype(int)
    sampling_table = np.repeat(np.arange(item_count, dtype=np.int32), multiplicities)
    user_factors = rng.standard_normal((user_count, len(_FACTOR_STDS)), np.float32)
    item_factors = rng.standard_normal((item_count, len(_FACTOR_STDS)), np.float32)
    user_biases = 0.42 * rng.standard_normal(user_count)
    item_biases = 0.42 * rng.standard_normal(item_count) + 0.13 * np.log(popularity / popularity[item_count // 10])
    first_days = rng.integers(0, _DAY_COUNT, user_count)
    selection_factors = user_factors[:, 0].copy(), item_factors[:, 0].copy()  # the source of the selection bias

    user_indices = np.repeat(np.arange(user_count, dtype=np.int32), np.diff(indptr))
    item_indices = np.full(rating_count, -1, np.int32)
    item_indices[np.arange(item_count) * rating_count // item_count] = rng.permutation(item_count)
    selection_seed = int(rng.integers(1 << 62))

    def select_items(start: int, stop: int) -> None:
        sample_rated_items(start, stop, indptr, sampling_table, *selection_factors, selection_seed, item_indices)

    workers.map_row_ranges(select_items, indptr, max(_CHUNK_SIZE, item_count))

    values = np.empty(rating_count, np.float32)
    times = np.empty(rating_count, np.int32)

    def generate_chunk(rows: slice) -> None:
        chunk_rng = np.random.default_rng([seed, rows.start])
        chunk_users = user_indices[rows]
        chunk_items = item_indices[rows]
        row_count = len(chunk_users)
        session_indices = chunk_rng.geometric(0.25, row_count) - 1  # a user's first session has the most ratings
        start_days = first_days[chunk_users]
        days = start_days + ((_DAY_COUNT - start_days) * (1 - 0.97 ** (session_indices**2))).astype(int)
        times[rows] = (_START_DAY + days) * SECONDS_PER_DAY + chunk_rng.integers(17 * 3600, 23 * 3600, row_count)
        session_biases = 0.2 * np.sin(1000 * user_biases[chunk_users] * (1 + session_indices))
        interactions = (user_factors[chunk_users] * item_factors[chunk_items] * _FACTOR_STDS).sum(axis=1)
        noise = 0.72 * chunk_rng.standard_normal(row_count)
        scores = 3.6 + user_biases[chunk_users] + item_biases[chunk_items] + interactions + session_biases + noise
        values[rows] = np.clip(np.rint(scores), 1, 5)
        advance_progress(row_count)

    with track_progress("simulating", rating_count) as advance_progress:
        workers.map_chunks(generate_chunk, rating_count, _CHUNK_SIZE)
    return Ratings(
        user_ids=Vocabulary(from_numpy(np.arange(user_count) + 1).cast(pa.string())),
        item_ids=Vocabulary(from_numpy(rng.permutation(item_count) + 1).cast(pa.string())),
        users=user_indices,
        items=item_indices,
        values=values,
        times=times,
        name="simulated ratings",
    )


def _resolve_shape(rating_count: int, user_count: int | None, item_count: int | None) -> tuple[int, int]:
    """Validate the numbers of users and items. The defaults are power laws of `rating_count`."""
    if user_count is None:
        user_count = min(rating_count, round(rating_count**0.72 / 4) + 9)
    else:
        user_count = validate_integer(user_count, "users", 1, MAX_IDS)
    if item_count is None:
        item_count = min(rating_count, round(5 * rating_count**0.48))
    else:
        item_count = validate_integer(item_count, "items", 1, MAX_IDS)
    if not max(user_count, item_count) <= rating_count <= user_count * item_count:
        raise HalfstarError(
            f"Cannot simulate {rating_count:,} ratings by {user_count:,} users of {item_count:,} items. Each user and "
            "item needs a rating, and a pair has at most one."
        )
    return user_count, item_count


def _sample_user_counts(rating_count: int, user_count: int, item_count: int, rng: np.random.Generator) -> Array:
    """Return each user's number of ratings: from 1 to `item_count`, and `rating_count` in total."""
    counts = np.ones(user_count, np.int64)
    activity_weights = rng.lognormal(0, 1.1, user_count)
    while remaining_count := rating_count - int(counts.sum()):
        weights = activity_weights * (counts < item_count)
        counts = np.minimum(counts + rng.multinomial(remaining_count, weights / weights.sum()), item_count)
    return counts
