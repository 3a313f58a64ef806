"""Reader of spreadsheet workbooks."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import cast_to_strings, from_numpy, from_strings, to_numpy
from halfstar.io.parsing.headers import find_table_start
from halfstar.io.parsing.limits import check_field_lengths
from halfstar.io.parsing.raw_table import SAMPLE_ROW_COUNT, RawTable, format_cells
from halfstar.io.readers.columnar import format_sample_rows
from halfstar.io.readers.frames import build_table_from_columns
from halfstar.utils.errors import HalfstarError, format_option

_MAX_LISTED_SHEETS = 20
_ERROR_LITERALS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}


def read_workbook(
    name: str, content: bytes, sheet: str | int | None, validate_sheet: Callable[[RawTable], object]
) -> RawTable:
    """Read `sheet` (a name or a 1-based position), or else the only sheet that `validate_sheet` accepts."""
    try:
        workbook = fastexcel.read_excel(content)
        sheet_names = workbook.sheet_names
        if len(sheet_names) == 1:
            return _read_sheet(name, workbook, sheet_names[0])
        if sheet is not None:
            return _read_sheet(name, workbook, _resolve_sheet_name(name, sheet_names, str(sheet)))
        valid_tables = {}
        for sheet_name in sheet_names:
            with suppress(HalfstarError):
                table = _read_sheet(name, workbook, sheet_name)
                validate_sheet(table)
                valid_tables[sheet_name] = table
    except fastexcel.FastExcelError as error:
        reason = str(error).partition("\n")[0][:120]
        raise HalfstarError(f"Cannot read {name} as a workbook ({reason}). Save it again, or as CSV.") from None
    if len(valid_tables) != 1:
        choices = format_cells(list(valid_tables) or sheet_names, _MAX_LISTED_SHEETS)
        raise HalfstarError(
            f"{name} has several sheets that could be meant: {choices}. Choose with {format_option('sheet')}."
        )
    return valid_tables.popitem()[1]


def _resolve_sheet_name(workbook_name: str, sheet_names: list[str], sheet: str) -> str:
    """Match `sheet` against the names, ignoring case, and then against the 1-based positions."""
    names_by_key = {str(position): sheet_name for position, sheet_name in enumerate(sheet_names, 1)}
    names_by_key |= {sheet_name.casefold(): sheet_name for sheet_name in sheet_names}
    if sheet.casefold() not in names_by_key:
        choices = format_cells(sheet_names, _MAX_LISTED_SHEETS)
        raise HalfstarError(f"{workbook_name} has no sheet {sheet!r}. Give {format_option('sheet')} one of {choices}.")
    return names_by_key[sheet.casefold()]


def _read_sheet(workbook_name: str, workbook: Any, sheet_name: str) -> RawTable:
    name = f"{workbook_name} ({sheet_name})"
    load_sheet = partial(workbook.load_sheet, sheet_name, header_row=None, skip_rows=0)
    string_columns = _fill_error_cells(*load_sheet(dtypes="string").to_arrow_with_errors())
    for column in string_columns:
        check_field_lengths(column, lambda row_index, problem: HalfstarError(f"{name}, row {row_index + 1}: {problem}"))
    float_columns = load_sheet(dtypes="float").to_arrow().columns
    columns = [
        _restore_precision(strings, floats)
        for strings, floats in zip(string_columns, float_columns, strict=True)
        if strings.null_count < len(strings)
    ]

    has_value = np.logical_or.reduce([to_numpy(column.is_valid()) for column in columns])
    sample_indices = np.flatnonzero(has_value)[:SAMPLE_ROW_COUNT]
    sample_rows = format_sample_rows([column.take(from_numpy(sample_indices)) for column in columns])
    rows_by_index = {index: row for index, row in zip(sample_indices.tolist(), sample_rows, strict=True) if any(row)}
    if not rows_by_index:
        raise HalfstarError(f"{name} is empty. Check how it was exported.")
    nonblank_rows = list(rows_by_index.values())
    title_row_count, has_header = find_table_start(nonblank_rows)
    start_index = list(rows_by_index)[title_row_count]
    body_start = start_index + has_header

    header = rows_by_index[start_index] if has_header else None
    table = build_table_from_columns(name, header, [column[body_start:] for column in columns], body_start + 1)
    notes = [f"from row {start_index + 1} on"] if title_row_count else []
    return replace(table, sample=nonblank_rows[title_row_count + has_header :], is_typed=False, notes=notes)


def _fill_error_cells(record_batch: pa.RecordBatch, cell_errors: Any) -> list[pa.Array]:
    """Return the columns with error cells, which fastexcel leaves null, written as in a CSV export."""
    columns: list[pa.Array] = record_batch.columns
    literals_by_column: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for cell_error in cell_errors.errors if cell_errors else []:
        row_index, column_index = cell_error.offset_position
        error_type = cell_error.detail.rpartition("(")[2].rstrip(")'")
        literals_by_column[column_index][row_index] = _ERROR_LITERALS.get(error_type, "#ERROR!")
    for column_index, literals in literals_by_column.items():
        cells = columns[column_index].to_pylist()
        columns[column_index] = from_strings(
            literals.get(row_index, cell or "") for row_index, cell in enumerate(cells)
        )
    return columns


def _restore_precision(strings: pa.Array, floats: pa.Array) -> pa.Array:
    """Reformat from `floats` the numbers that fastexcel rounded to nine decimal places in `strings`."""
    strings = cast_to_strings(strings)
    numeric_indices = np.flatnonzero(to_numpy(pc.match_substring_regex(strings, r"^-?\d+(\.\d+)?$")))
    parsed_values = to_numpy(strings.take(from_numpy(numeric_indices)).cast(pa.float64()))
    is_rounded = np.zeros(len(strings), bool)
    is_rounded[numeric_indices] = parsed_values != to_numpy(floats)[numeric_indices]
    return pc.if_else(from_numpy(is_rounded & to_numpy(floats.is_valid())), floats.cast(pa.string()), strings)
