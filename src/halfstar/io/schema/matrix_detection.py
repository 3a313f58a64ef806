"""Detection of a rating matrix, and of its row and column ids, from a table's header and sample."""

from collections import Counter

import numpy as np

from halfstar.data.arrow import from_strings, trim_whitespace
from halfstar.io.parsing.cells import are_mostly_numeric, is_nonblank, is_number, parse_number
from halfstar.io.parsing.column_names import (
    get_matrix_orientation,
    get_name_role,
    is_id_name,
    is_index_name,
    is_summary_label,
)
from halfstar.io.parsing.headers import has_user_and_item_names
from halfstar.io.parsing.id_text import parse_id_column
from halfstar.io.parsing.name_heuristics import are_generated_names, suggest_role
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import RawTable, Row
from halfstar.io.parsing.times import is_time
from halfstar.io.schema.guesses import format_matrix_hint, make_schema_error
from halfstar.io.schema.layouts import ReadMode
from halfstar.io.schema.matrix_layout import MatrixLayout, get_axis_entities, get_index_base, make_duplicate_id_error
from halfstar.io.schema.value_checks import SURVEY_SENTINELS, check_attribute_lines, check_sentinel_values
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

_MIN_WIDE_COLUMN_COUNT = 12  # a table with fewer columns needs more evidence of being a matrix
_MAX_SAMPLED_COLUMNS = 2000


def detect_matrix_layout(table: RawTable, options: ReadOptions, read_mode: ReadMode) -> MatrixLayout | None:
    """The layout of `table` if it is a matrix, or None if it is in long format. Raises if that is ambiguous."""
    header = table.header
    if table.has_fixed_schema or table.column_count < 2:
        return None
    if header and has_user_and_item_names(header) and table.column_count < 50:
        return None
    orientation = get_matrix_orientation(header[0]) if header else None
    # A command passes `matrix` to all its files, so the option may be meant for another one.
    if options.matrix and not _is_clearly_long_format(table):
        return _build_layout(table, options, read_mode, orientation or options.matrix)
    if table.is_inline_records and not header:
        return None
    if options.columns is not None and (
        not orientation or read_mode == "ratings" or _has_explicit_item_column(table, options)
    ):
        return None
    if _is_clearly_long_format(table) or not _could_be_matrix(table, options):
        return None
    if not orientation:
        raise make_schema_error(table, "whether this is a matrix", format_matrix_hint())
    if table.column_count == 3 or _has_mixed_magnitudes(table):
        hint = f"; for a matrix, add {format_option('matrix', orientation)}"
        raise make_schema_error(table, "whether this is a matrix", hint)
    return _build_layout(table, options, read_mode, orientation)


def _has_explicit_item_column(table: RawTable, options: ReadOptions) -> bool:
    name = options.columns_by_role.get("item")
    return name is not None and name in (table.header or [])[1:] and not name.isdecimal()


def _is_clearly_long_format(table: RawTable) -> bool:
    column_count = table.column_count
    if table.header:
        known_name_count = sum(get_name_role(name) not in (None, "other") for name in table.header[1:])
        # One known name is not enough in a wide table, where an item may be titled "Time" or "Stars".
        if known_name_count > 0 and column_count < _MIN_WIDE_COLUMN_COUNT:
            return True
        return has_user_and_item_names(table.header) and known_name_count > 1
    if column_count in (3, 4) and all(map(is_time, table.get_sample_column(column_count - 1)[:20])):
        return True
    return (
        column_count <= 3
        and _has_duplicates(table.get_sample_column(0))
        and all(map(is_nonblank, table.get_sample_column(1)))
    )


def _could_be_matrix(table: RawTable, options: ReadOptions) -> bool:
    header = table.header
    column_count = table.column_count
    first_row = table.sample[0]
    body = table.sample if header else table.sample[1:]
    unrated_marker = str(options.unrated)
    value_columns = (
        [row[index] for row in body if row[index] != unrated_marker] for index in range(1, min(column_count, 100))
    )
    if column_count < 3 or not all(are_mostly_numeric(cells, default=True) for cells in value_columns):
        return False
    if not header:
        return column_count > 3 and (not first_row[0] or (column_count > 8 and not is_time(first_row[3])))
    row_labels = [cell for cell in table.get_sample_column(0) if cell]
    if column_count < _MIN_WIDE_COLUMN_COUNT and (_has_duplicates(row_labels) or any(map(is_id_name, header[1:]))):
        return False
    if column_count > 4 or get_matrix_orientation(header[0]):
        return True
    return column_count == 4 and not is_time(first_row[3])


def _has_mixed_magnitudes(table: RawTable) -> bool:
    """Whether the column medians of a narrow table differ too much for ratings on one scale."""
    if table.column_count >= _MIN_WIDE_COLUMN_COUNT:
        return False
    magnitudes = [
        [abs(parse_number(cell)) for cell in table.get_sample_column(index) if is_number(cell)]
        for index in range(1, table.column_count)
    ]
    medians = [np.median(column) for column in magnitudes if len(column) >= 5]
    return bool(medians and max(medians) > 20 * max(min(medians), 1))


def _build_layout(table: RawTable, options: ReadOptions, read_mode: ReadMode, orientation: str) -> MatrixLayout:
    """Locate the ids and values of a matrix, and validate its sample."""
    header = table.header
    body = table.sample
    first_value_line = table.first_line
    # Throughout this module, `values` is the sample as floats, without its first column.
    values = np.array([[parse_number(cell) for cell in row[1:_MAX_SAMPLED_COLUMNS]] for row in body])
    if header is None and len(body) > 1 and _has_id_row(table, values[1:]):
        header, *body = body
        values = values[1:]
        first_value_line += 1
    if header is None and read_mode == "pairs" and options.unrated is None and options.scale is None:
        check_sentinel_values(f"The first rows of {table.name}", values[~np.isnan(values)])

    first_column = [row[0] for row in body]
    has_count_column = header is None and _are_rating_counts(first_column, values, options)
    has_id_column = not has_count_column and _has_id_column(table, header, first_column, values)
    first_value_column = int(has_id_column or has_count_column)
    index_base = get_index_base(table)
    if header:
        names = header[first_value_column:]
    else:
        names = [str(index + index_base) for index in range(table.column_count - first_value_column)]
    names = [name or "" for name in trim_whitespace(from_strings(names)).to_pylist()]
    column_ids = {
        index: name
        for index, name in enumerate(names, first_value_column)
        if not is_summary_label(name) and (name or any(table.get_sample_column(index)))
    }
    _check_column_ids(table.name, column_ids, orientation)
    if header and options.scale is None and read_mode != "predictions":
        _check_attributes(table.name, orientation, first_column if has_id_column else None, column_ids, values, options)

    notes = []
    if has_count_column:
        notes.append("the first column taken as a count")
    if not has_id_column and table.row_labels is None:
        notes.append(f"rows numbered from {index_base}")
    if not header:
        notes.append(f"columns numbered from {index_base}")
    notes += [f"without {label!r}" for label in [*names, *first_column] if is_summary_label(label)]
    return MatrixLayout(table, options, read_mode, orientation, has_id_column, column_ids, first_value_line, notes)


def _check_column_ids(name: str, column_ids: dict[int, str], orientation: str) -> None:
    """Raise if a column id is missing or duplicated."""
    if not column_ids or parse_id_column(from_strings(column_ids.values()), "column", None).null_count:
        raise HalfstarError(f"{name}: a column of the matrix has no id in the first row. Name it or remove it.")
    ((most_common_id, occurrence_count),) = Counter(column_ids.values()).most_common(1)
    if occurrence_count > 1:
        _, column_entity = get_axis_entities(orientation)
        raise make_duplicate_id_error(name, "column", column_entity, most_common_id)


def _check_attributes(
    name: str, orientation: str, row_ids: Row | None, column_ids: dict[int, str], values: Array, options: ReadOptions
) -> None:
    """Raise if a labeled row or column of the sample holds an attribute rather than ratings."""
    row_entity, column_entity = get_axis_entities(orientation)
    column_indices = [index for index in column_ids if 0 < index <= values.shape[1]]
    row_indices = [index for index in range(len(values)) if not (row_ids and is_summary_label(row_ids[index]))]
    values = values[row_indices][:, [index - 1 for index in column_indices]]
    values[np.isin(values, (options.unrated_number, *SURVEY_SENTINELS))] = np.nan
    check_attribute_lines(name, "column", row_entity, [column_ids[index] for index in column_indices], values.T)
    if row_ids:
        check_attribute_lines(name, "row", column_entity, [row_ids[index] for index in row_indices], values)


def _are_rating_counts(cells: Row, values: Array, options: ReadOptions) -> bool:
    """Whether `cells` are the rating counts of the rows, for any common encoding of "not rated"."""
    counts = [parse_number(cell) for cell in cells]
    sentinels = (options.unrated_number, 0, -1, *SURVEY_SENTINELS)
    rating_masks = (~np.isnan(values) & (values != sentinel) for sentinel in sentinels)
    return len(cells) > 2 and any(mask.sum(axis=1).tolist() == counts for mask in rating_masks)


def _has_id_row(table: RawTable, values: Array) -> bool:
    """Whether the first row of a table without a header holds the column ids. `values` excludes that row."""
    first_row, second_row = table.sample[:2]
    corner_cell = first_row[0]
    labels = [first_row[index] for index in range(1, table.column_count) if any(table.get_sample_column(index))]
    has_header_corner = not corner_cell or (not is_number(corner_cell) and is_number(second_row[0]))
    return _are_ids(labels, values, expect_ids=not table.is_typed and (has_header_corner or _are_consecutive(labels)))


def _has_id_column(table: RawTable, header: Row | None, first_column: Row, values: Array) -> bool:
    """Whether `first_column` holds the row ids. Raises if it could be either row numbers or ratings."""
    if header is None:
        return _are_ids(first_column, values, expect_ids=not table.is_typed and _are_consecutive(first_column))
    corner_cell = header[0]
    name_tests = (is_index_name, is_id_name, get_matrix_orientation, get_name_role, suggest_role)
    if any(test(corner_cell) for test in name_tests) or _are_ids(first_column, values, expect_ids=False):
        return True
    if _are_consecutive(first_column) and not are_generated_names(header):
        raise HalfstarError(
            f"{table.name}: cannot tell whether {corner_cell[:40]!r} numbers the rows of the matrix or holds ratings. "
            "Name it id, or put a column of ids before it."
        )
    return False


def _are_ids(cells: Row, values: Array, expect_ids: bool) -> bool:
    """Whether `cells` are ids: mostly strings, or distinct integers that are numerous or exceed the range of `values`.

    With `expect_ids`, any distinct integers are ids.
    """
    nonblank_cells = [cell for cell in cells if is_nonblank(cell)]
    if nonblank_cells and not are_mostly_numeric(nonblank_cells):
        return True
    if not cells or len(set(nonblank_cells)) < len(cells):
        return False
    if any(is_number(cell) and not cell.isdecimal() for cell in cells):
        return False
    # The margin allows for a sample that lacks the top of its scale, such as a maximum of 4 on a scale to 5.
    is_within_scale = np.max([parse_number(cell) for cell in cells]) <= 1.25 * np.nanmax(values, initial=0)
    return expect_ids or not is_within_scale or len(cells) > 20


def _are_consecutive(cells: Row) -> bool:
    """Whether `cells` are at least three consecutive integers from 0 or 1."""
    return len(cells) >= 3 and any(cells == [str(index + base) for index in range(len(cells))] for base in (0, 1))


def _has_duplicates(cells: Row) -> bool:
    return len(set(cells)) < len(cells)
