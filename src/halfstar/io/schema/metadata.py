"""Metadata columns of a table: slice labels, folds, sample weights, model names and serving times."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import (
    cast_to_strings,
    from_numpy,
    from_strings,
    get_string_bytes,
    stringify_value,
    to_numpy,
    trim_whitespace,
)
from halfstar.data.id_encoding import normalize_unicode
from halfstar.io.parsing.cells import parse_numeric_column
from halfstar.io.parsing.column_names import find_column_index, get_name_role
from halfstar.io.parsing.formulas import unescape_formulas
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option


@dataclass(frozen=True)
class MetadataRequest:
    """The metadata columns that a caller requests. Those that a source lacks are ignored."""

    slices: tuple[str, ...] = ()
    weight: str | None = None
    has_external_truth: bool = False  # the true ratings come from another source, so rows without one are kept
    fold_column: str | None = None  # the name or 1-based position of predefined folds, which are read as labels

    def find_fold_column(self, table: RawTable) -> int | None:
        """The index of `fold_column` in `table`, or None."""
        name = self.fold_column
        if name is None or table.has_fixed_schema:
            return None
        index = find_column_index(table.header or [], name)
        if index is None and name.isdecimal() and len(name) < 10 and 1 <= int(name) <= table.column_count:
            return int(name) - 1
        return index


@dataclass(frozen=True, eq=False)
class RowMetadata:
    """The values of the requested metadata columns that a source has, with one entry for each row."""

    labels: dict[str, pa.Array] = field(default_factory=dict)  # strings, null where blank
    weights: Array | None = None  # float64, NaN where blank
    model_names: pa.Array | None = None  # the model that made each row's prediction
    header: tuple[str, ...] = ()  # all column names of the source, for messages

    def take(self, rows: Array) -> RowMetadata:
        """Select rows by an index array or a boolean mask. The index -1 gives a blank row."""
        if not self.labels and self.weights is None and self.model_names is None:
            return self
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        arrow_indices = from_numpy(indices, indices >= 0)
        return replace(
            self,
            labels={name: column.take(arrow_indices) for name, column in self.labels.items()},
            weights=None if self.weights is None else np.append(self.weights, np.nan)[indices],
            model_names=None if self.model_names is None else self.model_names.take(arrow_indices),
        )

    @property
    def schema_key(self) -> tuple[object, ...]:
        """Equal for instances that have the same columns, and so can be concatenated."""
        return *self.labels, self.weights is None, self.model_names is None

    @classmethod
    def from_chunks(cls, chunks: Sequence[RowMetadata]) -> Self:
        """Concatenate one or more chunks that have the same `schema_key`."""
        first_chunk = chunks[0]
        labels = {name: pa.concat_arrays([chunk.labels[name] for chunk in chunks]) for name in first_chunk.labels}
        weights = None
        if first_chunk.weights is not None:
            weights = np.concatenate([chunk.weights for chunk in chunks if chunk.weights is not None])
        model_names = None
        if first_chunk.model_names is not None:
            model_names = pa.concat_arrays([chunk.model_names for chunk in chunks])
        return cls(labels, weights, model_names, first_chunk.header)


@dataclass(frozen=True)
class MetadataColumns:
    """The indices of a table's metadata columns."""

    labels: dict[str, int] = field(default_factory=dict)
    weight: int | None = None
    model_name: int | None = None
    serving_time: int | None = None  # the time of the prediction, which may differ from that of the rating
    details: int | None = None  # Surprise's `details` column, which marks abstentions

    @classmethod
    def from_request(cls, table: RawTable, request: MetadataRequest) -> Self:
        header = table.header or []
        labels = {name: index for name in request.slices if (index := find_column_index(header, name)) is not None}
        if request.fold_column is not None and (index := request.find_fold_column(table)) is not None:
            labels[request.fold_column] = index
        return cls(labels, None if request.weight is None else find_column_index(header, request.weight))

    @property
    def indices(self) -> set[int]:
        indices = (*self.labels.values(), self.weight, self.model_name, self.serving_time, self.details)
        return {index for index in indices if index is not None}

    def check_no_user_labels(self, table: RawTable, user_column: int) -> None:
        """Raise if a label column identifies users, since reports show slice labels and are meant to be shared."""
        for name, index in self.labels.items():
            if index == user_column or get_name_role(name) == "user":
                per_user = format_option("per_user").removesuffix("=")  # a method in Python, not a keyword
                raise HalfstarError(
                    f"{table.format_column(index)} of {table.name} names users, which {format_option('slice')} does "
                    f"not show. For each user's error, use {per_user}."
                )

    def parse_metadata(self, table: RawTable, batch: ColumnBatch) -> RowMetadata:
        return RowMetadata(
            labels={name: _parse_labels(batch.columns[index], table) for name, index in self.labels.items()},
            weights=None if self.weight is None else _parse_weights(batch, self.weight, table),
            model_names=None if self.model_name is None else _parse_labels(batch.columns[self.model_name], table),
            header=tuple(table.header or ()),
        )


def normalize_labels(texts: pa.Array) -> pa.Array:
    """Apply the Unicode normalization of ids to `texts`, and cast them to `large_string`."""
    if not get_string_bytes(texts).isascii():
        encoded = texts.dictionary_encode()
        texts = from_strings(map(normalize_unicode, encoded.dictionary.to_pylist())).take(encoded.indices)
    return texts.cast(pa.large_string())


def _parse_labels(column: pa.Array, table: RawTable) -> pa.Array:
    if pa.types.is_floating(column.type):  # format each distinct value only once
        distinct_values, indices = np.unique(to_numpy(column), return_inverse=True)
        column = from_strings(map(stringify_value, distinct_values)).take(from_numpy(indices))
    texts = trim_whitespace(cast_to_strings(column))
    return normalize_labels(unescape_formulas(texts) if table.delimiter else texts)


def _parse_weights(batch: ColumnBatch, column: int, table: RawTable) -> Array:
    weights = parse_numeric_column(
        batch.columns[column], lambda row, problem: batch.make_error(row, f"the weight {problem}"), table.delimiter
    )
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        raise batch.make_error(
            row, f"the weight {weights[row]:g} is below 0. Correct it, or give another {format_option('weight')}."
        )
    return weights
