"""Predictions without ids: a single column in the order of the true ratings."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from halfstar.data.arrow import from_numpy
from halfstar.io.parsing.cells import are_mostly_numeric, parse_numeric_column
from halfstar.io.parsing.column_names import ID_ROLES, get_name_role, is_index_name
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable
from halfstar.io.schema.layouts import ParsedBatch


@dataclass(frozen=True)
class SingleColumnLayout:
    """Reads the last column as predictions. Every row gets the user id 0 and the item id 0."""

    raw_table: RawTable
    options: ReadOptions

    @property
    def required_columns(self) -> list[int]:
        return [self.raw_table.column_count - 1]

    @property
    def guessed_roles(self) -> list[str]:
        return []

    def describe_schema(self) -> list[str]:
        return ["one column, without ids"]

    def parse_batch(self, batch: ColumnBatch) -> ParsedBatch:
        predictions = parse_numeric_column(
            batch.columns[self.required_columns[0]],
            lambda row, problem: batch.make_error(row, f"the prediction {problem}"),
            self.raw_table.delimiter,
            self.options.unrated,
        )
        ids = from_numpy(np.zeros(len(predictions), np.int32))
        return ParsedBatch(ids, ids, {"prediction": predictions}, has_integer_ids=(True, True))


def detect_single_column_layout(table: RawTable, options: ReadOptions) -> SingleColumnLayout | None:
    """The layout of a table with one numeric column, optionally after a data frame index; otherwise None."""
    *leading_names, last_name = table.header or [""]
    has_index = (
        table.column_count == 2 and bool(leading_names) and is_index_name(leading_names[0]) and not options.matrix
    )
    if (table.column_count != 1 and not has_index) or get_name_role(last_name) in ID_ROLES:
        return None
    is_numeric = are_mostly_numeric(table.get_sample_column(table.column_count - 1), default=True)
    return SingleColumnLayout(table, options) if is_numeric else None


def is_one_dimensional(source: Any) -> bool:
    """Whether `source` is a list of numbers, a 1-D unstructured array, or a series without a multi-level index."""
    if isinstance(source, list | tuple):
        return bool(source) and (source[0] is None or isinstance(source[0], Real))
    if isinstance(source, np.ndarray) and source.dtype.names:
        return False
    return len(getattr(source, "shape", ())) == 1 and getattr(getattr(source, "index", None), "nlevels", 1) == 1
