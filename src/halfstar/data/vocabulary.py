"""The mapping between external user or item ids and dense integer indices."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import from_numpy, get_string_bytes, to_numpy
from halfstar.utils.arrays import Array

UNKNOWN_INDEX = -1

_EXACT_ID_TYPES = frozenset((str, int, np.str_, np.int32, np.int64))  # for which `str(value)` is the stored string


class Vocabulary:
    """Distinct ids, stored as strings. The index of an id is its position in `strings`.

    `has_integer_ids` records that the ids were supplied as integers, and are decoded as such.
    """

    def __init__(self, strings: pa.Array, has_integer_ids: bool = False) -> None:
        self.has_integer_ids = has_integer_ids
        self.strings = strings if strings.type == pa.large_string() else strings.cast(pa.large_string())

    def __len__(self) -> int:
        return len(self.strings)

    def __repr__(self) -> str:
        return f"<{len(self):,} ids: {self.format_examples()}>"

    def format_examples(self, example_count: int = 3) -> str:
        """Quote the first few ids, for messages."""
        return ", ".join(repr(string[:40]) for string in self.strings[:example_count].to_pylist())

    def decode(self, indices: Array) -> Array:
        """Return the ids at `indices` in their original type: int64, or an object array of `str`."""
        return self._decoded_ids[indices]

    def decode_to_arrow(self, indices: Array) -> pa.Array:
        """Return the result of `decode` as an Arrow column."""
        if self.has_integer_ids:
            return from_numpy(self._decoded_ids[indices])
        return self.strings.take(from_numpy(indices))

    def match_id_type(self, other: Vocabulary) -> Vocabulary:
        """Return these ids as integers if those of `other` are and these can be, and otherwise as strings."""
        has_integer_ids = other.has_integer_ids and (self.has_integer_ids or are_integer_strings(self.strings))
        return self if has_integer_ids == self.has_integer_ids else Vocabulary(self.strings, has_integer_ids)

    def get_indices(self, other: Vocabulary) -> Array:
        """Return the index in this vocabulary of each id of `other`, or `UNKNOWN_INDEX`.

        `42.0` matches `42`, and the reverse, if there is no exact match: either may have been saved as a float.
        """
        if other is self:
            return np.arange(len(self), dtype=np.int32)
        indices = self._look_up_strings(other.strings)
        if (self._may_have_float_ids or other._may_have_float_ids) and (is_unknown := indices == UNKNOWN_INDEX).any():
            unknown_ids = other.strings.filter(from_numpy(is_unknown))
            integer_forms = pc.replace_substring_regex(unknown_ids, r"^(-?[0-9]+)\.0$", r"\1")
            float_forms = pc.replace_substring_regex(unknown_ids, r"^(-?[0-9]+)$", r"\1.0")
            indices = indices.copy()
            indices[is_unknown] = np.maximum(self._look_up_strings(integer_forms), self._look_up_strings(float_forms))
        return indices

    def get_exact_index(self, value: object) -> int:
        """Return the index of one id, without normalizing it; `UNKNOWN_INDEX` unless it matches exactly."""
        return self._index_by_id.get(str(value), UNKNOWN_INDEX) if type(value) in _EXACT_ID_TYPES else UNKNOWN_INDEX

    def union(self, other: Vocabulary) -> Vocabulary:
        """Return these ids at their present indices, followed by the ids that only `other` has."""
        new_ids = other.strings.filter(from_numpy(self.get_indices(other) == UNKNOWN_INDEX))
        return Vocabulary(pa.concat_arrays([self.strings, new_ids])).match_id_type(self) if len(new_ids) else self

    def _look_up_strings(self, strings: pa.Array) -> Array:
        if len(strings) * 100 < len(self):  # Arrow would hash the entire vocabulary for a few ids
            return np.array([self._index_by_id.get(string, UNKNOWN_INDEX) for string in strings.to_pylist()], np.int32)
        return to_numpy(pc.index_in(strings, value_set=self.strings), UNKNOWN_INDEX)

    @cached_property
    def _may_have_float_ids(self) -> bool:
        return not self.has_integer_ids and b".0" in get_string_bytes(self.strings)

    @cached_property
    def _decoded_ids(self) -> Array:
        if self.has_integer_ids:
            return to_numpy(self.strings.cast(pa.int64()))
        return np.array(self.strings.to_pylist(), object)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {string: index for index, string in enumerate(self.strings.to_pylist())}


def are_integer_strings(strings: pa.Array) -> bool:
    """Return whether every string is the canonical decimal form of an int64."""
    try:
        return bool(strings.cast(pa.int64()).cast(strings.type).equals(strings))
    except pa.ArrowInvalid:
        return False
