"""Parsing of a matrix of users by items, or items by users, into one entry for each non-blank cell."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import cast_to_strings, from_numpy, from_strings, to_numpy
from halfstar.data.id_encoding import has_integer_values
from halfstar.io.parsing.cells import parse_numeric_column
from halfstar.io.parsing.column_names import is_summary_label
from halfstar.io.parsing.id_text import parse_id_column
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable
from halfstar.io.parsing.scales import check_within_scale
from halfstar.io.schema.layouts import ParsedBatch, ReadMode
from halfstar.io.schema.value_checks import Extremum, find_extrema
from halfstar.utils.arrays import Array, downcast_if_lossless
from halfstar.utils.errors import HalfstarError, format_option


@dataclass(frozen=True)
class MatrixLayout:
    """The `Layout` of a matrix, as inferred by `detect_matrix_layout`."""

    raw_table: RawTable
    options: ReadOptions
    read_mode: ReadMode
    orientation: str  # what the rows are: "users" or "items"
    has_id_column: bool  # the first column holds the row ids; otherwise the rows are numbered
    column_ids: dict[int, str]  # the id of each value column, by column index
    first_value_line: int  # the line number of the first row of values
    notes: list[str]
    _line_by_row_id: dict[str, int] = field(default_factory=dict)  # of all batches so far, to detect duplicates

    @property
    def required_columns(self) -> list[int]:
        return [0, *self.column_ids] if self.has_id_column else list(self.column_ids)

    @property
    def guessed_roles(self) -> list[str]:
        return []

    def describe_schema(self) -> list[str]:
        return [f"a matrix with {self.orientation} as rows", *self.notes]

    def parse_batch(self, batch: ColumnBatch) -> ParsedBatch:
        table = self.raw_table
        row_entity, column_entity = get_axis_entities(self.orientation)
        batch = batch.filter_rows(batch.line_numbers >= self.first_value_line)
        if self.has_id_column:
            labels = cast_to_strings(batch.columns[0]).to_pylist()
            batch = batch.filter_rows(np.array([not is_summary_label(label or "") for label in labels], bool))
            row_ids = parse_id_column(batch.columns[0], row_entity, table.delimiter)
        else:
            row_ids = self._generate_row_ids(batch.line_numbers - self.first_value_line)

        matrix = self._parse_matrix(batch)
        is_unrated = matrix == self.options.unrated_number
        is_observed = ~(np.isnan(matrix) | is_unrated)
        self._check_row_ids(batch, row_ids, np.asarray(is_observed.any(axis=1)), row_entity)
        row_indices, column_indices = np.nonzero(is_observed)
        column_ids = parse_id_column(from_strings(self.column_ids.values()), column_entity, None)
        ids = {
            row_entity: row_ids.take(from_numpy(row_indices)),
            column_entity: column_ids.take(from_numpy(column_indices)),
        }

        def format_location(entry: int) -> str:
            column = list(self.column_ids)[column_indices[entry]]
            return f"{batch.format_location(row_indices[entry])}, under {table.format_column(column)}"

        values = {}
        extrema: tuple[Extremum, ...] = ()
        if self.read_mode == "predictions":
            values["prediction"] = matrix[is_observed]
        elif self.read_mode != "pairs":
            ratings = matrix[is_observed]
            check_within_scale(
                ratings, self.options.scale_bounds, lambda entry, problem: batch.make_error(row_indices[entry], problem)
            )
            values["rating"] = downcast_if_lossless(ratings, np.float32)
            extrema = find_extrema(values["rating"], format_location)
        has_integer_ids = {
            row_entity: table.is_typed and (not self.has_id_column or has_integer_values(batch.columns[0])),
            column_entity: table.is_typed and (table.has_integer_header or not table.header),
        }
        return ParsedBatch(
            users=ids["user"],
            items=ids["item"],
            values=values,
            has_integer_ids=(has_integer_ids["user"], has_integer_ids["item"]),
            unrated_count=int(np.count_nonzero(is_unrated)),
            extrema=extrema,
        )

    def _generate_row_ids(self, row_indices: Array) -> pa.Array:
        """The ids of a matrix without an id column: the data frame's index, or else the row numbers."""
        row_labels = self.raw_table.row_labels
        if row_labels is None:
            return from_numpy(row_indices + get_index_base(self.raw_table))
        return from_numpy(np.asarray(row_labels, np.int64)[row_indices])

    def _check_row_ids(self, batch: ColumnBatch, row_ids: pa.Array, has_values: Array, entity: str) -> None:
        """Raise if a row with values has no id, or the id of another such row in any batch."""
        if (is_missing := has_values & to_numpy(row_ids.is_null())).any():
            raise batch.make_error(int(is_missing.argmax()), f"there is no {entity} id. Fill it in or remove the row.")
        id_texts = cast_to_strings(row_ids.filter(from_numpy(has_values))).to_pylist()
        for row_id, line in zip(id_texts, batch.line_numbers[has_values].tolist(), strict=True):
            if (other_line := self._line_by_row_id.setdefault(row_id, line)) != line:
                location = f"{batch.location_prefix} {max(line, other_line)}"
                raise make_duplicate_id_error(location, "row", entity, row_id)

    def _parse_matrix(self, batch: ColumnBatch) -> Array:
        """The values as float64 of shape (row count, value column count), with NaN for blank cells."""
        column_indices = list(self.column_ids)
        columns = [batch.columns[index] for index in column_indices]
        row_count = len(batch.line_numbers)
        data_types = {column.type for column in columns}
        if len(data_types) > 1:
            is_numeric = all(pa.types.is_primitive(dtype) and not pa.types.is_temporal(dtype) for dtype in data_types)
            columns = [
                column.cast(pa.float64(), safe=False) if is_numeric else cast_to_strings(column) for column in columns
            ]

        def make_cell_error(flat_index: int, problem: str) -> HalfstarError:
            column, row = divmod(flat_index, row_count)
            return batch.make_error(row, f"under {self.raw_table.format_column(column_indices[column])}, {problem}")

        values = parse_numeric_column(
            pa.concat_arrays(columns), make_cell_error, self.raw_table.delimiter, self.options.unrated
        )
        return np.ascontiguousarray(values.reshape(len(columns), row_count).T)


def get_axis_entities(orientation: str) -> tuple[str, str]:
    """The entity of the rows and that of the columns, for the orientation "users" or "items"."""
    return ("user", "item") if orientation == "users" else ("item", "user")


def get_index_base(table: RawTable) -> int:
    """The first generated id: 0 for a typed table, as in an array, and otherwise 1, as in a spreadsheet."""
    return 0 if table.is_typed else 1


def make_duplicate_id_error(location: str, axis: str, entity: str, duplicate_id: str) -> HalfstarError:
    """The error for two rows or two columns with the same id. `axis` is "row" or "column"."""
    return HalfstarError(
        f"{location}: two {axis}s are for the {entity} {duplicate_id[:40]!r}, and would merge. Give each its own "
        f"name; if this is not a matrix, use {format_option('columns')} instead of {format_option('matrix')}."
    )
