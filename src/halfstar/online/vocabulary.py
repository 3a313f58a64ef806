"""A fit's ids, followed by those added later. Adding one takes constant time."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import from_numpy, from_strings
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary, are_integer_strings
from halfstar.utils.arrays import Array


class GrowingVocabulary:
    """`entity_name` is "user" or "item", for messages."""

    def __init__(self, fitted_ids: Vocabulary, entity_name: str) -> None:
        self.fitted_ids = fitted_ids
        self.entity_name = entity_name
        self.added_ids: list[str] = []
        self._added_indices: dict[str, int] = {}
        self._integer_prefix_size = None if fitted_ids.has_integer_ids else 0  # None while every id is an integer

    def __copy__(self) -> GrowingVocabulary:
        """A vocabulary that grows independently of this one."""
        duplicate = GrowingVocabulary(self.fitted_ids, self.entity_name)
        duplicate.added_ids = list(self.added_ids)
        duplicate._added_indices = dict(self._added_indices)
        duplicate._integer_prefix_size = self._integer_prefix_size
        return duplicate

    def __len__(self) -> int:
        return len(self.fitted_ids) + len(self.added_ids)

    @property
    def has_integer_ids(self) -> bool:
        """Whether ids are returned as integers. One that is not makes them all text, as it would in a fit."""
        return self._integer_prefix_size is None

    @cached_property
    def padded_widths(self) -> list[int]:
        """The distinct lengths of the fit's ids that are digits with a leading zero."""
        texts = self.fitted_ids.strings
        padded = texts.filter(pc.match_substring_regex(texts, "^0[0-9]+$"))
        return list(pc.unique(pc.utf8_length(padded)).to_pylist())

    def get_all_ids(self) -> Vocabulary:
        return self.fitted_ids.union(Vocabulary(from_strings(self.added_ids))) if self.added_ids else self.fitted_ids

    def get_indices(self, ids: Vocabulary) -> Array:
        """The index of each of these ids; `UNKNOWN_INDEX` where there is none."""
        indices = self.fitted_ids.get_indices(ids)
        if self.added_ids and len(unknown_rows := np.flatnonzero(indices == UNKNOWN_INDEX)):
            texts = ids.strings.take(from_numpy(unknown_rows)).to_pylist()
            indices = indices.copy()
            indices[unknown_rows] = [self._added_indices.get(text, UNKNOWN_INDEX) for text in texts]
        return indices

    def encode_rows(self, ids: Vocabulary, rows: Array) -> Array:
        """The indices of `ids[rows]`, after adding the new ones in order of appearance."""
        indices = self.get_indices(ids)[rows]
        if len(new_rows := rows[indices == UNKNOWN_INDEX]):
            if len(new_rows) > 1:
                new_rows = new_rows[np.sort(np.unique(new_rows, return_index=True)[1])]
            self.add_ids(ids.strings.take(from_numpy(new_rows)).to_pylist(), ids.has_integer_ids)
            indices = self.get_indices(ids)[rows]
        return indices

    def add_ids(self, texts: list[str], are_known_integers: bool = False) -> None:
        if texts and self.has_integer_ids and not (are_known_integers or are_integer_strings(from_strings(texts))):
            self._integer_prefix_size = len(self)
        self._added_indices.update(zip(texts, range(len(self), len(self) + len(texts)), strict=True))
        self.added_ids += texts

    def truncate(self, size: int) -> None:
        """Remove added ids until `size` ids remain in all."""
        while len(self) > size:
            del self._added_indices[self.added_ids.pop()]
        if self._integer_prefix_size is not None and size <= self._integer_prefix_size:
            self._integer_prefix_size = None

    def decode_indices(self, indices: Array) -> pa.Array:
        """The ids with these indices, in the type in which they were given."""
        fitted_ids = self.fitted_ids
        fitted_count = len(fitted_ids)
        if not (indices >= fitted_count).any():
            return (
                fitted_ids.decode_to_arrow(indices)
                if self.has_integer_ids
                else fitted_ids.strings.take(from_numpy(indices))
            )
        distinct, inverse = np.unique(indices, return_inverse=True)
        texts = fitted_ids.strings.take(from_numpy(distinct[distinct < fitted_count])).to_pylist()
        texts += [self.added_ids[index - fitted_count] for index in distinct[distinct >= fitted_count].tolist()]
        return Vocabulary(from_strings(texts), self.has_integer_ids).decode_to_arrow(inverse)
