"""Train/test splits, as a SPLIT specification such as `kfold:5` or `time:30d` describes them."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from halfstar.data.predefined_folds import MAX_FOLDS
from halfstar.data.ratings import Ratings
from halfstar.data.times import check_period_unit, format_iso_date, parse_iso_timestamp, parse_period_seconds
from halfstar.kernels.sorting import argsort_keys
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, make_unknown_name_error

DEFAULT_SPLIT = "kfold:5"
VALIDATION_METHODS = ("random", "time", "last", "per-user")

# By split method. A float is a fraction, and an int is a count.
_DEFAULT_AMOUNTS: dict[str, float] = {
    "kfold": 5,
    "holdout": 0.2,
    "time": 0.2,
    "last": 1,
    "per-user": 5,
    "users": 0.2,
    "items": 0.2,
    "column": 0,
    "loo": 0,
}
_PER_USER_METHODS = ("last", "per-user")  # these take a count, or a percentage of each user's ratings


@dataclass(frozen=True)
class Split:
    """A parsed SPLIT specification.

    Attributes:
        method: The name before the colon.
        amount: A count of folds or ratings, or a fraction below 1. It is 0 if there is none, as in plain `loo`.
        cutoff: The date or period that a time split may have in place of a fraction.
        column: The name of the column that holds predefined folds.
        fold_indices: Each row's predefined fold, once that column has been read.
    """

    method: str
    amount: float
    cutoff: str = ""
    column: str = ""
    fold_indices: Array | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Split:
        """Parse `METHOD[:ARGUMENT]`. Raises `HalfstarError` if either is invalid."""
        method, separator, argument = str(text).strip().partition(":")
        method = method.lower()
        if method not in _DEFAULT_AMOUNTS:
            raise make_unknown_name_error("split", method, _DEFAULT_AMOUNTS)
        if method == "column":
            if not (column := argument.strip()):
                raise HalfstarError(f"The split {text!r} needs the name of a column, as in column:fold.")
            return cls(method, 0, column=column)
        if not separator:
            return cls(method, _DEFAULT_AMOUNTS[method])
        argument = argument.lower()
        if method == "time" and (parse_period_seconds(argument) or parse_iso_timestamp(argument) is not None):
            return cls(method, 0, argument)
        return cls(method, _parse_amount(text, method, argument))

    def __str__(self) -> str:
        if self.method in _PER_USER_METHODS and self.amount < 1:
            return f"{self.method}:{100 * self.amount:.12g}%"
        argument = self.column or self.cutoff or self.amount
        return f"{self.method}:{argument}" if argument else self.method

    @property
    def cache_key(self) -> str:
        """A string that, with the ratings and the seed, determines the folds."""
        if self.fold_indices is None:
            return str(self)
        return f"{self} {hashlib.sha256(self.fold_indices.data).hexdigest()}"

    @property
    def is_temporal(self) -> bool:
        return self.method in ("time", "last")

    @property
    def validation_method(self) -> str:
        """The one of `VALIDATION_METHODS` that mirrors this split."""
        return self.method if self.method in VALIDATION_METHODS else "random"

    def describe_tied_times(self, ratings: Ratings, test_rows: Array) -> str | None:
        """Return a note if tied times made `test_rows` differ substantially from the specification."""
        if self.method == "time" and self.amount and not 2 / 3 < len(test_rows) / len(ratings) / self.amount < 3 / 2:
            percentage = f"{100 * len(test_rows) / len(ratings):.2g}%"
            return f"The times are too coarse for {self}: the nearest cut holds out {percentage} of the ratings."
        if self.method == "last" and (times := ratings.exact_times) is not None:
            earliest_times = np.full(len(ratings.user_ids), times.max())
            np.minimum.at(earliest_times, ratings.users, times)
            if (tied_fraction := np.mean(times[test_rows] == earliest_times[ratings.users[test_rows]])) > 0.5:
                return (
                    f"The times are too coarse for {self}: {tied_fraction:.0%} of the held-out ratings are no later "
                    "than any other of their user's, so they were picked at random."
                )
        return None

    def check_has_times(self, ratings: Ratings) -> None:
        """Raise if this split is temporal and `ratings` has no times."""
        if self.is_temporal and ratings.times is None:
            raise HalfstarError(f"The split {self} needs times, and {ratings.name} has none. Use kfold or holdout.")

    def select_test_rows(self, ratings: Ratings, rng: np.random.Generator) -> list[Array]:
        """Return the sorted test row indices of each fold. A fold trains on all other rows."""
        row_count = len(ratings)
        if self.method in ("kfold", "loo"):
            return self._select_cross_validation_rows(ratings, rng)
        self.check_has_times(ratings)
        if self.method == "column":
            assert self.fold_indices is not None
            if (max_fold_index := self.fold_indices.max()) > 0:
                return [np.flatnonzero(self.fold_indices == fold_index) for fold_index in range(max_fold_index + 1)]
            rows = np.flatnonzero(self.fold_indices == 0)
        elif self.method == "users":
            rows = _sample_entity_rows(ratings.users, ratings.user_counts, self.amount, rng)
        elif self.method == "items":
            rows = _sample_entity_rows(ratings.items, ratings.item_counts, self.amount, rng)
        elif self.method == "holdout":
            rows = sample_sorted_indices(row_count, round(self.amount * row_count), rng)
        elif self.method == "time":
            rows = self._select_rows_after_cutoff(ratings)
        else:
            ranks = rank_within_users(ratings.users, ratings.exact_times if self.is_temporal else None, rng)
            rows = np.flatnonzero(ranks < self._compute_test_counts(ratings.user_counts)[ratings.users])
        if not 0 < len(rows) < row_count:
            raise HalfstarError(
                f"The split {self} leaves {len(rows):,} of the {row_count:,} ratings to test and "
                f"{row_count - len(rows):,} to train on; it needs some of each. Choose another split."
            )
        return [rows]

    def _select_cross_validation_rows(self, ratings: Ratings, rng: np.random.Generator) -> list[Array]:
        """Return the test rows of k-fold, or of leave-one-out on a sample of the rows."""
        row_count = len(ratings)
        fold_count = int(self.amount)
        if row_count < (min_row_count := max(fold_count, 2)):
            raise HalfstarError(f"The split {self} needs {min_row_count:,} ratings; {ratings.name} has {row_count:,}.")
        if self.method == "loo":
            return list(sample_sorted_indices(row_count, fold_count, rng).reshape(-1, 1))
        fold_indices = np.tile(np.arange(fold_count, dtype=np.int16), -(-row_count // fold_count))[:row_count]
        rng.shuffle(fold_indices)
        return [np.flatnonzero(fold_indices == fold_index) for fold_index in range(fold_count)]

    def _compute_test_counts(self, user_counts: Array) -> Array:
        """Return the number of test ratings for each user. Every user keeps at least one training rating."""
        if self.amount >= 1:
            return np.where(user_counts > self.amount, min(self.amount, int(user_counts.max())), 0)
        rounded_counts = np.floor(np.round(self.amount * user_counts, 6) + 0.5)  # half up, despite rounding error
        return np.asarray(np.minimum(rounded_counts, user_counts - 1))

    def _select_rows_after_cutoff(self, ratings: Ratings) -> Array:
        """Return the latest fraction of the rows, or those of the last period, or those from a date on."""
        times = ratings.exact_times
        assert times is not None
        if not self.cutoff:
            return select_latest_rows(times, round(self.amount * len(times)))
        check_period_unit(str(self), ratings.has_dates, ratings.name)
        if period_seconds := parse_period_seconds(self.cutoff):
            test_mask = times > float(times.max()) - period_seconds
        else:
            test_mask = times >= parse_iso_timestamp(self.cutoff)
        if test_mask.all() or not test_mask.any():
            start, end = (format_iso_date(time) if ratings.has_dates else time for time in (times.min(), times.max()))
            raise HalfstarError(
                f"The split {self} needs ratings on both sides of its cut, and those of {ratings.name} run from "
                f"{start} to {end}."
            )
        return np.flatnonzero(test_mask)


def _parse_amount(text: str, method: str, argument: str) -> float:
    """Parse the count, fraction or percentage of a split. `text` is the full specification, for messages."""
    default = _DEFAULT_AMOUNTS[method]
    is_percentage = argument.endswith("%") and (method in _PER_USER_METHODS or isinstance(default, float))
    try:
        amount = float(f"{argument[:-1]}e-2") if is_percentage else type(default)(argument)
    except ValueError:
        amount = -1
    if is_percentage:
        is_valid = 0 < amount < 1
        expected = "a percentage between 0 and 100"
    elif isinstance(default, float):
        is_valid = 0 < amount < 1
        expected = "a share between 0 and 1"
        if method == "time":
            expected = f"a date such as 2024-01-31, a period such as 30d, or {expected}"
    elif method == "kfold":
        is_valid = 2 <= amount <= MAX_FOLDS
        expected = f"2 to {MAX_FOLDS} folds"
    else:
        is_valid = amount >= 1
        expected = "a whole number of ratings, 1 or more"
        if method in _PER_USER_METHODS:
            expected = f"a percentage such as 20%, or {expected}"
    if not is_valid:
        example = "20%" if is_percentage else default or 1000
        raise HalfstarError(f"The split {text!r} needs {expected}, as in {method}:{example}.")
    return amount


def sample_sorted_indices(population_size: int, sample_size: int, rng: np.random.Generator) -> Array:
    """Sample from `range(population_size)` without replacement, and sort the result."""
    return np.sort(rng.choice(population_size, sample_size, replace=False, shuffle=False))


def _sample_entity_rows(indices: Array, rating_counts: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return all rows of a random `fraction` of the users, or items, that have ratings."""
    candidates = np.flatnonzero(rating_counts)
    is_selected = np.zeros(len(rating_counts), bool)
    is_selected[candidates[sample_sorted_indices(len(candidates), round(fraction * len(candidates)), rng)]] = True
    return np.flatnonzero(is_selected[indices])


def select_latest_rows(times: Array, target_count: int) -> Array:
    """Return about `target_count` latest rows, without separating equal times; none if all times are equal."""
    cutoff_rank = min(len(times) - target_count, len(times) - 1)
    cutoff = np.partition(times, cutoff_rank)[cutoff_rank]
    candidates = [
        rows for rows in (np.flatnonzero(times >= cutoff), np.flatnonzero(times > cutoff)) if 0 < len(rows) < len(times)
    ]
    return min(candidates, key=lambda rows: abs(len(rows) - target_count), default=np.empty(0, np.int64))


def rank_within_users(users: Array, times: Array | None, rng: np.random.Generator) -> Array:
    """Return each row's 0-based rank among its user's rows: latest first if there are times, with random ties."""
    order = rng.permutation(len(users))
    if times is not None and times.dtype.kind == "f":
        order = order[np.argsort(-times[order], kind="stable")]
    elif times is not None:
        order = order[argsort_keys(times.max() - times[order].astype(np.int64))]
    order = order[argsort_keys(users[order])]
    user_counts = np.bincount(users)
    ranks = np.empty(len(users), np.int64)
    ranks[order] = np.arange(len(users)) - np.repeat(np.cumsum(user_counts) - user_counts, user_counts)
    return ranks
