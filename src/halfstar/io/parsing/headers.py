"""Detection of the first row and the header of a table in a text file or worksheet."""

import re
from collections.abc import Sequence

from halfstar.io.parsing.cells import are_mostly_numeric, is_nonblank, is_number
from halfstar.io.parsing.column_names import get_matrix_orientation, get_name_role
from halfstar.io.parsing.name_heuristics import are_generated_names, suggest_role
from halfstar.io.parsing.raw_table import Row

MAX_PREAMBLE_ROWS = 30  # titles and comments above a table
_MAX_INSPECTED_COLUMNS = 20


def has_user_and_item_names(row: Row) -> bool:
    """Whether `row` contains known names for both a user column and an item column."""
    return {"user", "item"} <= {get_name_role(cell) for cell in row[:200]}


def find_table_start(rows: Sequence[Row]) -> tuple[int, bool]:
    """The index of the table's first row, below any preamble, and whether that row is a header.

    `rows` must contain no blank row. A matrix's numeric header is detected later, in `schema.matrix_detection`.
    """
    cell_counts = [sum(map(bool, row)) for row in rows]
    for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]):
        if has_user_and_item_names(row):
            return index, True
        if cell_counts[index] >= 3 and any(map(is_number, row)):
            break
    median_count = sorted(cell_counts)[len(cell_counts) // 2]
    first_full_row = next(
        index
        for index, cell_count in enumerate(cell_counts)
        if cell_count >= median_count or cell_count > max(2, median_count / 2)
    )
    if first_full_row < MAX_PREAMBLE_ROWS and _is_header(rows[first_full_row], rows[first_full_row + 1 :]):
        return first_full_row, True
    # Unless a header follows them, only comments and single-cell titles can be skipped safely.
    for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]):
        is_comment = re.match(r"[#%]+( |$)", row[0])
        is_title = cell_counts[index] == 1 < median_count and row[0] and not re.match(r"\S*\d\S*$", row[0])
        if not is_comment and not is_title:
            return index, _is_header(row, rows[index + 1 :])
    return 0, False


def _is_header(row: Row, body: Sequence[Row]) -> bool:
    names = row[:_MAX_INSPECTED_COLUMNS]
    columns = [[body_row[index] for body_row in body if index < len(body_row)] for index in range(len(names))]
    has_number = any(map(is_number, row))
    if any(map(get_name_role, row)) and not has_number:
        return True
    if get_matrix_orientation(row[0]) and row[0] not in columns[0]:
        return True
    if has_number:
        return False
    if {"user", "item"} <= set(map(suggest_role, names)):
        return True
    # If its ids have the format of those below, this is a data row with an invalid rating, which must be reported.
    for cell, cells in zip(row[:2], columns, strict=False):
        if cell and _mask_digits(cell) in map(_mask_digits, cells):
            return False
    # In a mostly numeric id column, a cell such as B00X is an id and not a name.
    could_be_name = [
        index > 1 or not re.search(r"\d", name) or are_generated_names(row) for index, name in enumerate(names)
    ]
    return any(
        is_candidate and is_nonblank(name) and are_mostly_numeric(cells)
        for is_candidate, name, cells in zip(could_be_name, names, columns, strict=True)
    )


def _mask_digits(cell: str) -> str:
    """Replace each run of digits by 0, so that cells of the same format are equal."""
    return re.sub(r"\d+", "0", cell)
