"""The training set that models receive: user and item indices, and ratings normalized to the range 1 to 5."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from halfstar.data.duplicates import append_restored_ratings
from halfstar.data.overlap import compute_overlap_mask, resolve_validation_ratings
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.validation_splits import VALIDATION_AND_CALIBRATION_MULTIPLIER, select_validation_rows
from halfstar.kernels.sparse import (
    CsrMatrix,
    accumulate_counts,
    accumulate_moments,
    assign_sorted_positions,
    scatter_entries,
)
from halfstar.training.baseline import Baseline, fit_baseline
from halfstar.training.context import FitContext
from halfstar.utils.arrays import Array, make_read_only_view

USERS, ITEMS = 0, 1  # the values of `entity`

_BLOCK_SIZE = 1 << 16  # ratings that are normalized at a time
_MIN_PARTITION_SIZE = 1 << 17  # ratings in one thread's task
_MAX_SAMPLE_SIZE = 1 << 20
_TYPICAL_STD = 1.1  # of normalized ratings


@dataclass(frozen=True)
class RatingScale:
    """The linear map between ratings from `low` to `high` and normalized ratings from 1 to 5."""

    low: float
    high: float

    @cached_property
    def unit(self) -> float:
        """The length of one normalized unit on the original scale."""
        return (self.high - self.low) / 4 or 1.0

    def normalize(self, ratings: Array) -> Array:
        """Map ratings to float64 normalized ratings."""
        normalized_ratings = np.subtract(ratings, self.low, dtype=np.float64)
        normalized_ratings /= self.unit
        normalized_ratings += 1
        return np.asarray(normalized_ratings)

    def denormalize(self, scores: Array) -> Array:
        """Map scores to the original scale, and clip them to it."""
        return np.asarray(np.clip((scores.astype(np.float64) - 1) * self.unit + self.low, self.low, self.high))

    def denormalize_scalar(self, score: float) -> float:
        """`denormalize` for one score, without the overhead of NumPy."""
        return min(max((score - 1) * self.unit + self.low, self.low), self.high)


class Queries(NamedTuple):
    """The pairs to predict, as int32 indices, with optional timestamps."""

    users: Array
    items: Array
    times: Array | None = None

    def take(self, rows: Array | slice) -> Queries:
        return Queries(self.users[rows], self.items[rows], None if self.times is None else self.times[rows])


class Sample(NamedTuple):
    """Held-out pairs with their ratings."""

    pairs: Queries
    stars: Array  # the normalized ratings

    def take(self, rows: Array) -> Sample:
        return Sample(self.pairs.take(rows), self.stars[rows])


class ValidationSplit(NamedTuple):
    """Three disjoint subsets: for fitting, for selecting hyperparameters, and for estimating the resulting error."""

    train_set: Training
    validation_set: Sample
    calibration_set: Sample | None  # None if the user supplied the validation set


class Training:
    """A training set, with the `context` of the fit.

    `shape` is (user_count, item_count), `counts` holds the rating counts of users and of items, and `baseline` is the
    fitted `bias` model. Only the rows of `ratings` where `mask` is true belong to the set, so a split copies none.
    """

    def __init__(
        self, ratings: Ratings, context: FitContext, mask: Array | None = None, scale: RatingScale | None = None
    ) -> None:
        self.ratings = ratings.include_attribute_only_ids()
        self.context = context
        self.workers = context.workers
        self.mask = mask
        self.shape = len(self.ratings.user_ids), len(self.ratings.item_ids)
        self.rating_count = len(ratings) if mask is None else int(np.count_nonzero(mask))
        self.scale = scale or RatingScale(*ratings.explicit_scale or self._rating_bounds)
        self.explicit_validation_set: Ratings | None = None  # supplied by the user; in the indices of `ratings`
        self._csr_cache: dict[int, CsrMatrix] = {}

    def with_context(self, context: FitContext) -> Training:
        """A shallow copy with another context. It shares the cached CSR matrices."""
        clone = copy(self)
        clone.context = context
        clone.workers = context.workers
        return clone

    def with_validation_set(self, validation_set: Pairs) -> Training:
        """A shallow copy with the user's validation set: additional ratings, or pairs that select existing ones."""
        clone = copy(self)
        clone.explicit_validation_set = resolve_validation_ratings(self.ratings, validation_set)
        return clone

    # Access to the ratings

    def columns(self) -> tuple[Array, Array, Array]:
        """The user indices, item indices and normalized ratings, each of shape (rating_count,)."""
        users, items, normalized_ratings = map(np.concatenate, zip(*self.iterate_blocks(), strict=True))
        return users, items, normalized_ratings

    def to_ratings(self) -> Ratings:
        """The training ratings with their original ids and values."""
        return self.ratings if self.mask is None else self.ratings.take(self.mask)

    def iterate_blocks(self, rows: slice = slice(None)) -> Iterator[tuple[Array, Array, Array]]:
        """User indices, item indices and float64 normalized ratings, in blocks. `rows` is applied before the mask."""
        columns = self.ratings.users[rows], self.ratings.items[rows], self.ratings.values[rows]
        mask = None if self.mask is None else self.mask[rows]
        for start in range(0, len(columns[0]), _BLOCK_SIZE):
            self.workers.raise_if_cancelled()
            block = [column[start : start + _BLOCK_SIZE] for column in columns]
            if mask is not None:
                selected_rows = np.flatnonzero(mask[start : start + _BLOCK_SIZE])  # faster than masking each column
                block = [column.take(selected_rows) for column in block]
            users, items, values = block
            yield make_read_only_view(users), make_read_only_view(items), self.scale.normalize(values)

    def apply_mask(self, column: Array, rows: slice = slice(None)) -> Array:
        """The entries of `column[rows]` that belong to the training set, read-only. `column` aligns with `ratings`."""
        return make_read_only_view(column[rows] if self.mask is None else column[rows][self.mask[rows]])

    def sample_normalized_ratings(self) -> Array:
        """About a million normalized ratings at most, taken at a constant stride."""
        stride = self.rating_count // _MAX_SAMPLE_SIZE + 1
        return self.scale.normalize(self.apply_mask(self.ratings.values, slice(None, None, stride)))

    @property
    def _partitions(self) -> list[slice]:
        """Row ranges for parallel tasks. A task allocates sums for every id, so it gets at least 8 ratings per id."""
        row_count = len(self.ratings)
        min_size = max(_MIN_PARTITION_SIZE, 8 * sum(self.shape))
        partition_count = 1 << int(np.log2(max(row_count / min_size, 1)))
        return [
            slice(row_count * index // partition_count, row_count * (index + 1) // partition_count)
            for index in range(partition_count)
        ]

    # Statistics

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The count, sum and sum of squares of the normalized ratings: (user_count, 3) and (item_count, 3)."""
        user_count = self.shape[USERS]

        def sum_partition(partition: slice) -> Array:
            sums = np.zeros((sum(self.shape), 3))
            for users, items, normalized_ratings in self.iterate_blocks(partition):
                accumulate_moments(users, normalized_ratings, sums[:user_count])
                accumulate_moments(items, normalized_ratings, sums[user_count:])
            return sums

        totals = reduce(np.add, self.workers.map(sum_partition, self._partitions))
        return totals[:user_count], totals[user_count:]

    def compute_residual_moments(self, entity: int, scores: Array) -> Array:
        """The `moments` of `entity` after subtracting `scores`, which is indexed by the other entity."""

        def sum_partition(partition: slice) -> Array:
            sums = np.zeros((self.shape[entity], 3))
            for *indices, residuals in self.iterate_blocks(partition):
                residuals -= scores.take(indices[1 - entity])
                accumulate_moments(indices[entity], residuals, sums)
            return sums

        return reduce(np.add, self.workers.map(sum_partition, self._partitions))

    @cached_property
    def counts(self) -> tuple[Array, Array]:
        """The number of ratings of each user, and of each item."""
        return self.moments[USERS][:, 0].astype(np.int64), self.moments[ITEMS][:, 0].astype(np.int64)

    @cached_property
    def relative_std(self) -> float:
        """The normalized ratings' standard deviation over a typical one. A wide scale or an outlier lowers it."""
        rating_count, rating_sum, sum_of_squares = self.moments[ITEMS].sum(axis=0)
        variance = max(sum_of_squares / rating_count - (rating_sum / rating_count) ** 2, 0)
        return max(float(np.sqrt(variance)) / _TYPICAL_STD, 1e-3)

    @property
    def normalized_range(self) -> float:
        """The maximum normalized rating minus the minimum."""
        min_rating, max_rating = self._rating_bounds
        return max((max_rating - min_rating) / self.scale.unit, 1e-3)

    @cached_property
    def _rating_bounds(self) -> tuple[float, float]:
        """The minimum and maximum rating on the original scale."""
        blocks = (
            self.apply_mask(self.ratings.values, slice(start, start + _BLOCK_SIZE))
            for start in range(0, len(self.ratings), _BLOCK_SIZE)
        )
        bounds = [float(bound) for block in blocks if len(block) for bound in (block.min(), block.max())]
        return min(bounds), max(bounds)

    @cached_property
    def baseline(self) -> Baseline:
        """The default `bias` model, which is also the fallback and the initialization of many models."""
        return fit_baseline(self.compute_residual_moments, self.moments[ITEMS])

    def fit_damped_baseline(self, user_damping: float | None, item_damping: float | None) -> Baseline:
        """The baseline with these dampings. A damping of None is selected from the data."""
        if user_damping is None and item_damping is None:
            return self.baseline
        return fit_baseline(self.compute_residual_moments, self.moments[ITEMS], user_damping, item_damping)

    def compute_leave_one_out_means(self, normalized_ratings: Array) -> Array:
        """For each of these training ratings, the mean of all the others."""
        return (self.baseline.mean * self.rating_count - normalized_ratings) / (self.rating_count - 1)

    # CSR matrices

    def get_csr(self, entity: int) -> CsrMatrix:
        """The normalized ratings with a row for each id of `entity`. It is cached and shared: do not modify it."""
        if (matrix := self._csr_cache.get(entity)) is None:
            matrix = self.build_csr(
                lambda *indices: (indices[entity], indices[1 - entity].view(np.uint32)), self.shape[entity]
            )
            self._csr_cache[entity] = matrix
        return matrix

    def clear_csr_cache(self) -> None:
        """Drop the cached matrices, so that only the arrays that a fit still references stay in memory."""
        self._csr_cache.clear()

    def build_csr(self, get_coordinates: Callable[[Array, Array], tuple[Array, Array]], row_count: int) -> CsrMatrix:
        """Build a CSR matrix by a stable counting sort. `get_coordinates` maps users and items to rows and columns."""
        partitions = self._partitions

        def count_entries(partition: slice) -> Array:
            entry_counts = np.zeros(row_count, np.int64)
            for users, items, _ in self.iterate_blocks(partition):
                accumulate_counts(get_coordinates(users, items)[0], entry_counts)
            return entry_counts

        # For each partition and row, the number of entries in earlier partitions. The last holds the totals.
        offsets = np.cumsum([np.zeros(row_count, np.int64), *self.workers.map(count_entries, partitions)], axis=0)
        indptr = np.append(0, np.cumsum(offsets[-1]))
        indices = np.empty(self.rating_count, np.uint32)
        data = np.empty(self.rating_count, np.float32)

        def scatter_partition(partition_index: int) -> None:
            cursors = indptr[:-1] + offsets[partition_index]
            for users, items, normalized_ratings in self.iterate_blocks(partitions[partition_index]):
                row_indices, column_indices = map(make_read_only_view, get_coordinates(users, items))
                scatter_entries(row_indices, cursors, column_indices, normalized_ratings, indices, data)

        self.workers.map(scatter_partition, range(len(partitions)))
        return CsrMatrix(indptr, indices, data)

    def compute_csr_positions(self, entity: int) -> Array:
        """The position of each rating in the data of `get_csr(entity)`."""
        cursors = np.append(0, np.cumsum(self.counts[entity]))
        positions = np.empty(self.rating_count, np.uint32 if self.rating_count < 1 << 32 else np.int64)
        start = 0
        for block in self.iterate_blocks():
            stop = start + len(block[entity])
            positions[start:stop] = assign_sorted_positions(block[entity], cursors)
            start = stop
        return positions

    def sort_times_by_user(self) -> Array:
        """The timestamps in the order of `get_csr(USERS)`; empty if there are none."""
        if self.ratings.times is None:
            return np.zeros(0, np.int32)
        times = np.empty(self.rating_count, self.ratings.times.dtype)
        times[self.compute_csr_positions(USERS)] = self.apply_mask(self.ratings.times)
        return times

    # Splits

    def split_validation(self) -> ValidationSplit | None:
        """Hold out a validation set and a calibration set, in the ratio 2:1; None if there are too few ratings."""
        if (explicit := self.explicit_validation_set) is not None:
            is_held_out = compute_overlap_mask(self.ratings, explicit)
            train_set = Training(self.ratings, self.context, ~is_held_out, self.scale)
            return ValidationSplit(train_set, self._make_sample(explicit), None)
        rng = self.context.rng("probe")
        split = self._split_holdout(self.context.validation_strategy, VALIDATION_AND_CALIBRATION_MULTIPLIER, rng)
        if split is None:
            return None
        train_set, holdout = split
        is_calibration = rng.permutation(len(holdout.stars)) % 3 == 0
        return ValidationSplit(train_set, holdout.take(~is_calibration), holdout.take(is_calibration))

    def split_calibration(self, strategy: str) -> tuple[Training, Sample] | None:
        """Hold out only a calibration set; None if there are too few ratings.

        A temporal holdout is smaller, because the error grows with the time since the last training rating.
        """
        size_multiplier = 1 if strategy == "time" else VALIDATION_AND_CALIBRATION_MULTIPLIER
        return self._split_holdout(strategy, size_multiplier, self.context.rng("probe"))

    def _split_holdout(
        self, strategy: str, size_multiplier: float, rng: np.random.Generator
    ) -> tuple[Training, Sample] | None:
        """Hold out `size_multiplier` times the size of a validation set."""
        ratings = self.ratings
        times = ratings.exact_times if strategy in ("time", "last") else None
        times = None if times is None else self.apply_mask(times)
        users = self.apply_mask(ratings.users) if strategy in ("last", "per-user") else None
        rows = select_validation_rows(self.rating_count, users, times, strategy, size_multiplier, rng)
        if rows is None:
            return None
        mask = np.ones(len(ratings), bool) if self.mask is None else self.mask.copy()
        # Convert to rows of `ratings`: add the number of excluded rows that precede each.
        excluded_rows = np.flatnonzero(~mask)
        rows = rows + np.searchsorted(excluded_rows - np.arange(len(excluded_rows)), rows, side="right")
        mask[rows] = False
        holdout = ratings.take(rows)
        ratings, mask = append_restored_ratings(ratings, mask, holdout, strategy)
        return Training(ratings, self.context, mask, self.scale), self._make_sample(holdout)

    def _make_sample(self, ratings: Ratings) -> Sample:
        return Sample(Queries(ratings.users, ratings.items, ratings.times), self.scale.normalize(ratings.values))
