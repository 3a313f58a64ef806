"""Long-format tables: each row holds one user-item pair, with its rating or predictions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import from_numpy, to_numpy
from halfstar.data.id_encoding import has_integer_values
from halfstar.io.parsing.cells import CellErrorFactory, parse_numeric_column
from halfstar.io.parsing.clocks import parse_clocks
from halfstar.io.parsing.column_names import CLOCK_ROLE, ID_ROLES, ROLES, is_date_name
from halfstar.io.parsing.id_text import parse_id_column
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable, format_cells
from halfstar.io.parsing.scales import check_within_scale
from halfstar.io.parsing.time_units import ColumnHint
from halfstar.io.parsing.times import Times, parse_times
from halfstar.io.schema.guesses import GuessReason, RoleColumns, RoleGuesses
from halfstar.io.schema.layouts import ParsedBatch, ReadMode
from halfstar.io.schema.metadata import MetadataColumns, MetadataRequest
from halfstar.io.schema.predictions import (
    EXPORT_ROLES,
    add_log_columns,
    add_model_columns,
    is_source_column,
    parse_abstention_flags,
    parse_fallback_flags,
)
from halfstar.io.schema.roles import infer_roles
from halfstar.io.schema.value_checks import find_extrema
from halfstar.utils.arrays import Array, downcast_if_lossless
from halfstar.utils.errors import HalfstarError

_NON_VALUE_ROLES = (*ID_ROLES, "time", CLOCK_ROLE)


@dataclass(frozen=True)
class LongLayout:
    """The `Layout` of a long-format table. Each role other than the ids and times is a column of values."""

    raw_table: RawTable
    roles: RoleColumns
    guesses: RoleGuesses
    options: ReadOptions
    read_mode: ReadMode
    metadata_columns: MetadataColumns
    has_external_truth: bool
    ignored_names: list[str]  # of the numeric columns that are not read as models

    @classmethod
    def from_table(cls, table: RawTable, options: ReadOptions, read_mode: ReadMode, request: MetadataRequest) -> Self:
        """Infer the schema from the header and the sample of `table`."""
        roles, guesses = infer_roles(table, options, read_mode, request.find_fold_column(table))
        metadata_columns = MetadataColumns.from_request(table, request)
        metadata_columns.check_no_user_labels(table, roles["user"])
        ignored_names: list[str] = []
        if read_mode == "predictions":
            metadata_columns = add_log_columns(table, roles, metadata_columns)
            roles, ignored_names = add_model_columns(table, roles, metadata_columns.indices)
        return cls(
            table, roles, guesses, options, read_mode, metadata_columns, request.has_external_truth, ignored_names
        )

    @property
    def required_columns(self) -> list[int]:
        return sorted({*self.roles.values(), *self.metadata_columns.indices})

    @property
    def guessed_roles(self) -> list[str]:
        if self.raw_table.is_typed and not self.raw_table.header:  # in-memory rows have a documented column order
            return []
        return [
            role
            for role in ROLES
            if role in self.roles and self.guesses.get(role) not in (None, GuessReason.COMPETING_COLUMN)
        ]

    def describe_schema(self) -> list[str]:
        if self.raw_table.has_fixed_schema:
            return []
        sorted_roles = sorted(self.roles.items(), key=lambda entry: entry[1])
        columns = [(self._get_display_name(role), index) for role, index in sorted_roles]
        header = self.raw_table.header
        if not header:
            return ["no header", ", ".join(f"{name}={index + 1}" for name, index in columns)]
        mapping = ", ".join(
            name if name == header[index] else f"{name}={header[index][:40]}" for name, index in columns
        )
        return [mapping, f"not models: {format_cells(self.ignored_names)}"] if self.ignored_names else [mapping]

    def parse_batch(self, batch: ColumnBatch) -> ParsedBatch:
        delimiter = self.raw_table.delimiter
        ids = {role: parse_id_column(batch.columns[self.roles[role]], role, delimiter) for role in ID_ROLES}
        values = {role: self._parse_values(batch, role) for role in self.roles if role not in _NON_VALUE_ROLES}
        keep_mask = self._find_nonblank_rows(ids, values)
        if self.metadata_columns.details is not None:
            is_abstention = parse_abstention_flags(batch.columns[self.metadata_columns.details])
            model_roles = values.keys() - {"rating", *EXPORT_ROLES}
            values |= {role: np.where(is_abstention, np.nan, values[role]) for role in model_roles}

        has_truth = "rating" in values and not self.has_external_truth
        blank_count = 0
        unrated_count = 0
        if has_truth:
            is_blank = np.isnan(values["rating"])
            is_unrated = values["rating"] == self.options.unrated_number
            blank_count = int(np.count_nonzero(is_blank & keep_mask))
            unrated_count = int(np.count_nonzero(is_unrated))
            keep_mask &= ~(is_blank | is_unrated)
        if not keep_mask.all():
            batch = batch.filter_rows(keep_mask)
            ids = {role: column.filter(from_numpy(keep_mask)) for role, column in ids.items()}
            values = {role: column[keep_mask] for role, column in values.items()}

        _check_ids_present(batch, ids)
        if "rating" in values and self.read_mode != "predictions":
            check_within_scale(values["rating"], self.options.scale_bounds, batch.make_error)
            values["rating"] = downcast_if_lossless(values["rating"], np.float32)
        if "fold" in values:
            _check_integer_folds(batch, values["fold"])

        times = self._parse_times(batch, self.roles.get("time"))
        if times and CLOCK_ROLE in self.roles:
            times = replace(times, clocks=parse_clocks(batch.columns[self.roles[CLOCK_ROLE]]))
        return ParsedBatch(
            users=ids["user"],
            items=ids["item"],
            values=values,
            has_integer_ids=(self._has_integer_ids(batch, "user"), self._has_integer_ids(batch, "item")),
            times=times,
            blank_count=blank_count,
            unrated_count=unrated_count,
            extrema=find_extrema(values["rating"], batch.format_location) if has_truth else (),
            metadata=self.metadata_columns.parse_metadata(self.raw_table, batch),
            serving_times=self._parse_times(batch, self.metadata_columns.serving_time),
        )

    def _find_nonblank_rows(self, ids: dict[str, pa.Array], values: dict[str, Array]) -> Array:
        """A mask of the rows that have an id or a value. In a typed table, every row counts."""
        users, items = ids["user"], ids["item"]
        if self.raw_table.is_typed or not users.null_count or not items.null_count:
            return np.ones(len(users), bool)
        mask: Array = to_numpy(users.is_valid()) | to_numpy(items.is_valid())
        for column in values.values():
            mask |= ~np.isnan(column)
        return mask

    def _parse_values(self, batch: ColumnBatch, role: str) -> Array:
        column = batch.columns[self.roles[role]]
        if is_source_column(role):
            return parse_fallback_flags(column)
        is_standard_role = role in ("rating", "prediction", "fold")
        subject = f"the {self._get_display_name(role)}" if is_standard_role else f"in {role[:40]!r},"
        return parse_numeric_column(
            column,
            lambda row, problem: batch.make_error(row, f"{subject} {problem}"),
            self.raw_table.delimiter,
            self.options.unrated,
        )

    def _parse_times(self, batch: ColumnBatch, column: int | None) -> Times | None:
        if column is None or not len(batch.line_numbers):
            return None
        if self.raw_table.header:
            hint = ColumnHint.DATE if is_date_name(self.raw_table.header[column]) else ColumnHint.NONE
        else:
            hint = ColumnHint.ARGUMENT if self.raw_table.is_typed else ColumnHint.NONE
        return parse_times(batch.columns[column], _make_detached_error_factory(batch), hint)

    def _has_integer_ids(self, batch: ColumnBatch, role: str) -> bool:
        return self.raw_table.is_typed and has_integer_values(batch.columns[self.roles[role]])

    def _get_display_name(self, role: str) -> str:
        return self.raw_table.value_name if role == "rating" else role


def _check_ids_present(batch: ColumnBatch, ids: dict[str, pa.Array]) -> None:
    for role, column in ids.items():
        if column.null_count:
            row = int(to_numpy(column.is_null()).argmax())
            raise batch.make_error(row, f"there is no {role} id. Fill it in or remove the row.")


def _check_integer_folds(batch: ColumnBatch, folds: Array) -> None:
    is_invalid = ~(np.abs(folds) < 2**31) | (folds % 1 != 0)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise batch.make_error(row, f"the fold must be a 32-bit integer, not {folds[row]:g}. Correct it.")


def _make_detached_error_factory(batch: ColumnBatch) -> CellErrorFactory:
    """`batch.make_error` without a reference to the batch's arrays, since it is kept until the whole source is read."""
    location_prefix = batch.location_prefix
    start = int(batch.line_numbers[0])
    stop = int(batch.line_numbers[-1]) + 1
    is_contiguous = stop - start == len(batch.line_numbers)
    line_numbers = range(start, stop) if is_contiguous else downcast_if_lossless(batch.line_numbers, np.int32)
    return lambda row, problem: HalfstarError(f"{location_prefix} {line_numbers[row]}: {problem}")
