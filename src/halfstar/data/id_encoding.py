"""Normalization of id columns, and their encoding as a `Vocabulary` and int32 indices."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import (
    cast_to_strings,
    combine_chunks,
    from_numpy,
    from_strings,
    get_string_bytes,
    get_string_offsets,
    stringify_value,
    to_arrow,
    to_numpy,
    trim_whitespace,
)
from halfstar.data.vocabulary import Vocabulary
from halfstar.utils.arrays import Array, ArrayBuilder
from halfstar.utils.errors import HalfstarError

_MAX_LOOKUP_TABLE_SIZE = 1 << 25  # non-negative integer ids below this are encoded by direct addressing
_MAX_IDS_WITHOUT_LOOKUP_TABLE = 100  # for so few ids, hashing is cheaper than allocating the table
_MIN_HASH_BATCH_SIZE = 1 << 21


class IdEncoder:
    """Encodes a column of ids that arrives in chunks. Indices follow the order of first appearance.

    Small non-negative integers use a lookup table. From the first chunk of any other ids on, all ids are hashed.
    """

    def __init__(self) -> None:
        self._has_integer_ids = True
        self._indices = ArrayBuilder(np.int32)
        self._lookup_table: Array | None = np.zeros(0, np.int32)  # index + 1 for each integer id; 0 if unseen
        self._vocabulary_chunks: list[pa.Array] = []
        self._vocabulary_size = 0
        self._pending_chunks: list[pa.Array] = []

    def add_chunk(self, ids: pa.Array, has_integer_ids: bool = False) -> None:
        """Add a result of `normalize_ids` that has no nulls. `has_integer_ids` describes the column before that."""
        if not len(ids):
            return
        self._has_integer_ids &= has_integer_ids
        self._pending_chunks.append(ids)
        pending_count = sum(map(len, self._pending_chunks))
        while pending_count > _MAX_IDS_WITHOUT_LOOKUP_TABLE and self._pending_chunks and self._lookup_table is not None:
            if table_size := _get_lookup_table_size(self._pending_chunks[0]):
                self._encode_by_lookup(self._lookup_table, to_numpy(self._pending_chunks.pop(0)), table_size)
            else:
                self._lookup_table = None
        # Each batch rehashes the vocabulary, so it must be several times as large to amortize that.
        if self._pending_chunks and pending_count > max(_MIN_HASH_BATCH_SIZE, 4 * self._vocabulary_size):
            self._encode_by_hashing()

    def finish(self) -> tuple[Vocabulary, Array]:
        """Return the vocabulary, and the int32 index of every id added."""
        if self._pending_chunks:
            self._encode_by_hashing()
        strings = combine_chunks(_concatenate_as_strings(self._vocabulary_chunks))
        indices = self._indices.to_array()
        string_bytes = b"" if self._has_integer_ids else get_string_bytes(strings)
        if b" object at 0x" in string_bytes:
            raise HalfstarError(
                "The ids include objects whose text is their memory address, so equal ids would not match. "
                "Convert them to str or int."
            )
        if not string_bytes.isascii():
            normalized = from_strings(map(normalize_unicode, strings.to_pylist())).dictionary_encode()
            strings = normalized.dictionary
            indices = to_numpy(normalized.indices)[indices]
        return Vocabulary(strings, self._has_integer_ids), indices

    def _encode_by_lookup(self, lookup_table: Array, ids: Array, min_table_size: int) -> None:
        if min_table_size > len(lookup_table):
            self._lookup_table = np.zeros(max(min_table_size, 2 * len(lookup_table)), np.int32)
            self._lookup_table[: len(lookup_table)] = lookup_table
            lookup_table = self._lookup_table
        one_based_indices = lookup_table.take(ids)
        if len(unseen_rows := np.flatnonzero(one_based_indices == 0)):
            encoded = from_numpy(ids[unseen_rows]).dictionary_encode()
            new_ids = encoded.dictionary
            lookup_table[to_numpy(new_ids)] = np.arange(len(new_ids)) + self._vocabulary_size + 1
            one_based_indices[unseen_rows] = to_numpy(encoded.indices) + (self._vocabulary_size + 1)
            self._vocabulary_chunks.append(new_ids)
            self._vocabulary_size += len(new_ids)
        self._indices.append(one_based_indices - 1)

    def _encode_by_hashing(self) -> None:
        encoded = _concatenate_as_strings(self._vocabulary_chunks + self._pending_chunks).dictionary_encode()
        for chunk in encoded[self._vocabulary_size :].chunks:
            self._indices.append(to_numpy(chunk.indices))
        distinct_ids = encoded.chunks[-1].dictionary
        self._vocabulary_chunks = [distinct_ids]
        self._vocabulary_size = len(distinct_ids)
        self._pending_chunks = []


def _concatenate_as_strings(chunks: list[pa.Array]) -> pa.ChunkedArray:
    dtype = pa.large_string()
    return pa.chunked_array([chunk if chunk.type == dtype else chunk.cast(dtype) for chunk in chunks], dtype)


def _get_lookup_table_size(ids: pa.Array) -> int:
    """Return the table size that direct addressing needs; 0 unless `ids` are small non-negative integers."""
    if not pa.types.is_integer(ids.type):
        return 0
    values = to_numpy(ids)
    if values.min() < 0:
        return 0
    table_size = int(values.max()) + 1
    return table_size if table_size <= _MAX_LOOKUP_TABLE_SIZE else 0


def encode_id_column(column: Any, entity: str) -> tuple[Vocabulary, Array]:
    """Return a vocabulary in order of first appearance, and the int32 index of each id in `column`.

    42, 42.0 and "42" are the same id. `entity` ("user" or "item") is used in messages.
    """
    if isinstance(column, str | bytes) or not isinstance(column, Iterable):
        column = [column]
    if getattr(column, "ndim", 1) != 1:
        raise HalfstarError(f"The {entity} ids must be one column, not an array of shape {np.shape(column)}.")
    raw_ids = to_arrow(column if hasattr(column, "__len__") else list(column))
    ids = normalize_ids(raw_ids, entity)
    if ids.null_count:
        row = to_numpy(ids.is_null()).argmax()
        raise HalfstarError(f"Row {row + 1:,} has no {entity} id. Fill it in or remove the row.")
    encoder = IdEncoder()
    encoder.add_chunk(ids, has_integer_values(raw_ids))
    return encoder.finish()


def normalize_ids(column: pa.Array, entity: str) -> pa.Array:
    """Convert ids to trimmed strings, or to integers where that is lossless. Blank ids become null."""
    if pa.types.is_dictionary(column.type):
        return normalize_ids(column.dictionary, entity).take(column.indices)
    if pa.types.is_integer(column.type):
        return column
    if pa.types.is_floating(column.type):
        floats = to_numpy(column)
        if (np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)).any():
            raise HalfstarError(
                f"The {entity} ids are {floats.dtype} numbers too large to keep all their digits, so different "
                "ids may have merged. Load the column as text or integers."
            )
    if has_integer_values(column):
        return column.cast(pa.int64())
    if _is_binary(column.type):  # a cast to strings would depend on the other rows, and trimming would drop NULs
        encoded = column.dictionary_encode()
        column = from_strings(map(stringify_value, encoded.dictionary.to_pylist())).take(encoded.indices)
    elif pa.types.is_decimal(column.type):  # drop the trailing zeros that the column's scale adds
        column = from_strings(map(stringify_value, column.to_pylist()))
    strings = cast_to_strings(column)
    return strings.cast(pa.int32()) if _are_short_digit_strings(strings) else trim_whitespace(strings)


def normalize_unicode(text: str) -> str:
    """Apply NFC and replace no-break spaces: macOS stores decomposed accents, and web pages use U+00A0."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def has_integer_values(column: pa.Array) -> bool:
    """Return whether `column` is numeric, and all its values are integers that fit int64."""
    if pa.types.is_dictionary(column.type):
        return has_integer_values(column.dictionary)
    if pa.types.is_floating(column.type):
        floats = to_numpy(column, 0)
        return bool((floats == np.floor(floats)).all())
    if pa.types.is_decimal(column.type) or column.type == pa.uint64():
        try:
            column = column.cast(pa.int64())
        except pa.ArrowInvalid:
            return False
    return bool(pa.types.is_integer(column.type))


def _is_binary(dtype: pa.DataType) -> bool:
    return dtype in (pa.binary(), pa.large_binary()) or dtype.id == pa.binary(1).id


def _are_short_digit_strings(strings: pa.Array) -> bool:
    """Return whether every string has one to nine digits and no leading zero.

    Scanning the data buffer is faster than testing each string in Arrow.
    """
    offsets = get_string_offsets(strings)
    if offsets[0] == offsets[-1] or not chr(strings.buffers()[2][offsets[0]] % 256).isdigit():
        return False
    data = np.frombuffer(strings.buffers()[2], np.uint8)
    lengths = np.diff(offsets)
    characters = data[offsets[0] : offsets[-1]]
    if characters.min() < ord("0") or characters.max() > ord("9") or lengths.max() > 9:
        return False
    if lengths.min() == 0 and to_numpy(strings.is_valid())[lengths == 0].any():
        return False
    return not ((data.take(offsets[:-1], mode="clip") == ord("0")) & (lengths > 1)).any()
