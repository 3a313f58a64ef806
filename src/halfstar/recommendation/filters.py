"""The `among` and `exclude` filters of top lists, shared by all users or given per user."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Pairs
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.io.filters import read_filter
from halfstar.io.parsing.column_names import get_name_role
from halfstar.online.vocabulary import GrowingVocabulary
from halfstar.utils.arrays import Array, locate_csr_rows
from halfstar.utils.errors import HalfstarError, format_option


@dataclass(frozen=True)
class UserFilter:
    """A set of items for each user, in CSR form: row `u` is `items[indptr[u] : indptr[u + 1]]`."""

    user_ids: Vocabulary
    item_ids: Vocabulary
    indptr: Array
    items: Array  # indices into `item_ids`

    @classmethod
    def from_pairs(cls, pairs: Pairs) -> Self:
        indptr = np.append(0, np.cumsum(pairs.user_counts))
        return cls(pairs.user_ids, pairs.item_ids, indptr, pairs.items[np.argsort(pairs.users, kind="stable")])

    def select_users(self, user_ids: Vocabulary) -> Self:
        """The rows of `user_ids`, in that order. A user who is not in the filter gets an empty row."""
        indptr, entries = locate_csr_rows(self.indptr, self.user_ids.get_indices(user_ids))
        return replace(self, user_ids=user_ids, indptr=indptr, items=self.items[entries])


type Filter = Vocabulary | UserFilter


class FilterMasks:
    """Builds dense masks of a `UserFilter` over a model's items, for a block of users at a time."""

    def __init__(self, user_filter: UserFilter, vocabulary: GrowingVocabulary) -> None:
        self._indptr = user_filter.indptr
        self._item_count = len(vocabulary)
        self._items = vocabulary.get_indices(user_filter.item_ids)[user_filter.items]

    def build_mask(self, rows: Array) -> Array:
        """A boolean array of shape `(len(rows), item_count)`: True for the items in each row of the filter."""
        indptr, entries = locate_csr_rows(self._indptr, rows)
        mask_rows = np.repeat(np.arange(len(rows)), np.diff(indptr))
        items = self._items[entries]
        mask = np.zeros((len(rows), self._item_count), bool)
        mask[mask_rows[items != UNKNOWN_INDEX], items[items != UNKNOWN_INDEX]] = True
        return mask


def parse_filter(value: Any, name: str) -> Filter | None:
    """A filter from item ids, a table of items, or a table of user and item. `name` is its keyword."""
    if value is None:
        return None
    value = list(value) if isinstance(value, Set | Iterator) else value
    if not isinstance(value, Vocabulary | Pairs):
        value = read_filter(value) if _is_table(value, name) else encode_id_column(value, "item")[0]
    return UserFilter.from_pairs(value) if isinstance(value, Pairs) else value


def get_item_ids(item_filter: Filter) -> Vocabulary:
    return item_filter.item_ids if isinstance(item_filter, UserFilter) else item_filter


def _is_table(value: Any, name: str) -> bool:
    if isinstance(value, Mapping):
        first_value: Any = next(iter(value.values()), None)
        has_columns = isinstance(first_value, Set) or np.ndim(first_value) > 0
        if has_columns and not any(get_name_role(str(key)) == "item" for key in value):
            raise HalfstarError(
                f"{format_option(name)} takes item ids, or columns as in {{'user': users, 'item': items}}."
            )
        return has_columns
    if isinstance(value, Sequence):
        return len(value) > 0 and isinstance(value[0], tuple | list | Mapping)
    return len(getattr(value, "shape", ())) == 2
