"""Which columns of a table hold times, and which adds the time of day to a date."""

from halfstar.io.parsing.cells import is_number, parse_number
from halfstar.io.parsing.clocks import are_clocks
from halfstar.io.parsing.column_names import CLOCK_ROLE, is_date_name
from halfstar.io.parsing.dates import is_date, parse_clock, split_date
from halfstar.io.parsing.raw_table import RawTable
from halfstar.io.parsing.times import is_time
from halfstar.io.schema.guesses import RoleColumns

_SAMPLE_SIZE = 20


def holds_times(table: RawTable, column: int) -> bool:
    """Whether most of a column's first cells are dates or epoch times."""
    cells = table.get_sample_column(column)[:_SAMPLE_SIZE]
    return 2 * sum(map(is_time, cells)) > len(cells)


def holds_dates(table: RawTable, column: int) -> bool:
    """Whether a time column's name or values show dates, as opposed to times of day or a counter."""
    return _is_named_as_date(table, column) or (
        holds_times(table, column) and not are_clocks(table.get_sample_column(column))
    )


def add_clock_role(table: RawTable, roles: RoleColumns, candidates: list[int]) -> None:
    """If the time column holds only dates, give `CLOCK_ROLE` to the first candidate that holds times of day."""
    if candidates and _holds_only_dates(table, roles["time"]):
        clock_column = next((column for column in candidates if are_clocks(table.get_sample_column(column))), None)
        if clock_column is not None:
            roles[CLOCK_ROLE] = clock_column


def _holds_only_dates(table: RawTable, column: int) -> bool:
    cells = table.get_sample_column(column)
    if dates := list(filter(is_date, cells)):
        return all(parse_clock(split_date(date)[1]) == 0 for date in dates)
    day_numbers = [parse_number(cell) for cell in cells if is_number(cell)]
    return _is_named_as_date(table, column) and all(number.is_integer() and number < 1e8 for number in day_numbers)


def _is_named_as_date(table: RawTable, column: int) -> bool:
    return table.header is not None and is_date_name(table.header[column])
