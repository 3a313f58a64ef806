"""`Ratings`, the output of every reader and the input of every model, and `Pairs`, the same without values."""

import hashlib
import reprlib
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from halfstar.data.times import MAX_COUNTER
from halfstar.data.vocabulary import Vocabulary
from halfstar.utils.arrays import Array, count_occurrences
from halfstar.utils.errors import HalfstarError, format_option


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairs:
    """Rows of (user, item), with optional times.

    Attributes:
        user_ids, item_ids: The vocabularies, which may hold ids that no row uses.
        users, items: int32 indices into the vocabularies.
        times: Integer epoch seconds: int32 where they fit, otherwise int64.
        time_fractions: The fractional part of each time; None if all are integers.
        dated: False if the times are a counter that only orders the rows; None to infer that from their magnitude.
    """

    user_ids: Vocabulary
    item_ids: Vocabulary
    users: Array
    items: Array
    times: Array | None = None
    time_fractions: Array | None = None
    dated: bool | None = None

    def __len__(self) -> int:
        return len(self.users)

    @property
    def exact_times(self) -> Array | None:
        """The times to sort and split by: float64 seconds if any has a fraction, otherwise `times`. Not cached."""
        if self.times is None or self.time_fractions is None or not self.time_fractions.any():
            return self.times
        return np.asarray(np.add(self.times, self.time_fractions, dtype=np.float64))

    @property
    def has_dates(self) -> bool:
        """Whether there are times that can be interpreted as dates."""
        if self.times is None:
            return False
        return bool(self.times.max(initial=0) >= MAX_COUNTER) if self.dated is None else self.dated

    def take(self, rows: Array | slice) -> Self:
        """Return the rows that an index array, mask or slice selects, with the same vocabularies."""
        return self.select_rows(rows)

    def select_rows(self, rows: Array | slice) -> Self:
        """Like `take`, but without the uniqueness check of `Ratings`: repeated splits hold a rating out twice."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and np.count_nonzero(rows) < 0.95 * len(self):
            rows = np.flatnonzero(rows)  # boolean indexing is slower unless nearly every row is selected
        row_arrays = self._get_row_arrays()
        return replace(self, **{name: array[rows] for name, array in row_arrays.items() if array is not None})

    def _get_row_arrays(self) -> dict[str, Any]:
        return {"users": self.users, "items": self.items, "times": self.times, "time_fractions": self.time_fractions}

    def reindex(self, user_ids: Vocabulary, item_ids: Vocabulary) -> Self:
        """Return the same rows in other vocabularies. An id that these lack gets `UNKNOWN_INDEX`."""
        users = user_ids.get_indices(self.user_ids)[self.users]
        items = item_ids.get_indices(self.item_ids)[self.items]
        return replace(self, user_ids=user_ids, item_ids=item_ids, users=users, items=items)

    def to_pairs(self) -> Pairs:
        """Return the rows without rating values."""
        return Pairs(**{field.name: getattr(self, field.name) for field in fields(Pairs)})

    def compute_pair_keys(self) -> Array:
        """Return `user * item_count + item` for each row: an int64 that identifies its pair."""
        keys = self.users.astype(np.int64)
        keys *= len(self.item_ids)
        keys += self.items
        return keys

    @cached_property
    def user_counts(self) -> Array:
        """The number of rows for each user index."""
        return count_occurrences(self.users, len(self.user_ids))

    @cached_property
    def item_counts(self) -> Array:
        """The number of rows for each item index."""
        return count_occurrences(self.items, len(self.item_ids))


@dataclass(frozen=True, eq=False)
class Attributes:
    """Side information on users or items. `values` is float32, of shape `(len(ids), len(names))`.

    Categories and genres are 0/1 columns, and numbers are standardized. A missing entry is 0.
    """

    ids: Vocabulary
    values: Array
    names: tuple[str, ...]

    def columns(self) -> dict[str, Array]:
        """Return `id` and each attribute, as a dict that any data frame accepts."""
        return dict(zip(self.names, self.values.T, strict=True)) | {"id": self.ids.decode(np.arange(len(self.ids)))}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ratings(Pairs):
    """Ratings with at most one row for each (user, item) pair. Create them with `halfstar.read`.

    Attributes:
        values: The finite ratings: float32 where that is lossless, otherwise float64.
        explicit_scale: The (minimum, maximum) that the caller specified, if any.
        name: The name of the source, for messages.
        duplicate_count: The number of rows that reading dropped because their pair has a later rating.
        previous_versions: Those rows, if they have times. Temporal splits restore them.
        mode: The permission bits of the source files, or 0o600 for data in memory. Output that reveals the ratings
            gets no wider permissions.
    """

    values: Array
    explicit_scale: tuple[float, float] | None = None
    user_attributes: Attributes | None = None
    item_attributes: Attributes | None = None
    name: str = "ratings"
    duplicate_count: int = 0
    previous_versions: Ratings | None = None
    mode: int = 0o600

    def __repr__(self) -> str:
        if not len(self):
            return "<no ratings>"
        summary = self.summary()
        low, high = self.scale
        return (
            f"<{len(self):,} ratings from {low:g} to {high:g}, "
            f"by {summary['users']:,} users of {summary['items']:,} items>"
        )

    def take(self, rows: Array | slice) -> Self:
        """Return the rows that an index array, mask or slice selects, each at most once, with the same vocabularies."""
        if isinstance(rows, slice):
            return self.select_rows(rows)
        selection = np.asarray(rows) if np.size(rows) else np.zeros(0, np.intp)
        if selection.ndim != 1 or selection.dtype.kind not in "biu":
            raise HalfstarError(f"take needs row numbers, a mask or a slice, not {reprlib.repr(rows)}.")
        if selection.dtype != bool and not ((selection[:1] >= 0).all() and (selection[1:] > selection[:-1]).all()):
            is_selected = np.zeros(len(self), bool)
            is_selected[selection] = True
            if duplicate_count := len(selection) - np.count_nonzero(is_selected):
                raise HalfstarError(
                    f"take was given {duplicate_count:,} rows again, and a split could then test on the ratings that "
                    "it trains on. Give each row once, as numpy.unique(rows) does."
                )
        return self.select_rows(selection)

    def _get_row_arrays(self) -> dict[str, Any]:
        return super()._get_row_arrays() | {"values": self.values}

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The minimum and maximum rating: `explicit_scale`, or else the range of `values`."""
        return self.explicit_scale or (float(self.values.min()), float(self.values.max()))

    def summary(self) -> dict[str, Any]:
        """Return the counts, scale and mean: the `data` object of the JSON output."""
        return {
            "ratings": len(self),
            "users": int(np.count_nonzero(self.user_counts)),
            "items": int(np.count_nonzero(self.item_counts)),
            "scale": [int(bound) if bound.is_integer() else bound for bound in map(float, self.scale)],
            "mean": float(self.values.mean(dtype=np.float64)),
        }

    def include_attribute_only_ids(self) -> Self:
        """Return these ratings with vocabularies that also hold the ids that occur only in the attributes."""
        if self.user_attributes is None and self.item_attributes is None:
            return self
        return replace(
            self,
            user_ids=self.user_ids.union(self.user_attributes.ids) if self.user_attributes else self.user_ids,
            item_ids=self.item_ids.union(self.item_attributes.ids) if self.item_attributes else self.item_ids,
        )

    def check_nonconstant_ratings(self) -> None:
        """Raise if all values are equal, as every model would then have zero error."""
        if self.values.min() == self.values.max():
            raise HalfstarError(
                f"Every value in {self.name} is {self.values[0]:g}, so there is nothing to predict. These "
                f"look like clicks or purchases, not ratings; to read another column, use {format_option('columns')}."
            )

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the rows, ids, scale and attributes, in hexadecimal."""
        digest = hashlib.sha256(repr(self.explicit_scale).encode())
        digest.update(self.previous_versions.fingerprint.encode() if self.previous_versions else b"")
        arrays = [self.users, self.items, self.values, self.exact_times]
        vocabularies = [self.user_ids, self.item_ids]
        for attributes in (self.user_attributes, self.item_attributes):
            arrays.append(attributes.values if attributes else None)
            vocabularies += [attributes.ids] if attributes else []
        for array in arrays:
            digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
        for vocabulary in vocabularies:
            digest.update(repr(vocabulary.strings.to_pylist()).encode())
        return digest.hexdigest()

    def columns(self) -> dict[str, Array]:
        """Return `user`, `item`, `rating` and any `time`, with external ids, as a dict that any data frame accepts."""
        columns = {
            "user": self.user_ids.decode(self.users),
            "item": self.item_ids.decode(self.items),
            "rating": self.values.astype(np.float64),
        }
        if (times := self.exact_times) is not None:
            columns["time"] = times.astype(np.promote_types(times.dtype, np.int64))
        return columns
