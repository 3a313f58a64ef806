"""Assignment of the user, item, rating and time roles to columns: by option, by header, or by position."""

import difflib
import re
from statistics import median

from halfstar.io.parsing.cells import are_mostly_numeric, are_row_numbers, is_nonblank, is_number, parse_number
from halfstar.io.parsing.column_names import ID_ROLES, ROLES, find_column_index, get_name_role, is_index_name
from halfstar.io.parsing.headers import has_user_and_item_names
from halfstar.io.parsing.name_heuristics import are_generated_names
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import RawTable, format_cells
from halfstar.io.schema.guesses import GuessReason, RoleColumns, RoleGuesses, format_matrix_hint, make_schema_error
from halfstar.io.schema.header_roles import SchemaInferrer
from halfstar.io.schema.layouts import ReadMode
from halfstar.io.schema.time_columns import add_clock_role, holds_times
from halfstar.utils.errors import HalfstarError, format_option

_COMPOSITE_ID_REGEX = re.compile(r"[^\W_]*\d[_:|/ -][^\W_]*\d")  # such as r1_c1


def infer_roles(
    table: RawTable, options: ReadOptions, read_mode: ReadMode, fold_column: int | None = None
) -> tuple[RoleColumns, RoleGuesses]:
    """The column indices of "user", "item" and, if present, "rating" and "time"; and the roles that are guesses.

    "prediction" is included if `options.columns` selects it. `fold_column` gets no role.
    """
    explicit_columns = {} if table.has_fixed_schema else resolve_explicit_columns(table, options, read_mode)
    roles = {role: index for role, index in explicit_columns.items() if index is not None}
    if len(set(roles.values())) < len(roles):
        raise HalfstarError(
            f"{format_option('columns')} gives one column of {table.name} two roles. Name a different one for each."
        )
    if fold_column is not None:
        _check_fold_column(table, fold_column, roles)

    header = table.header
    unassigned_roles = [role for role in ROLES if role not in explicit_columns]
    data_columns = [
        index
        for index in range(table.column_count)
        if index != fold_column and not (header and is_index_name(header[index]))
    ]
    has_explicit_ids = {"user", "item"} <= roles.keys()
    guesses: RoleGuesses = {}
    if header and (has_explicit_ids or not are_generated_names([header[index] for index in data_columns])):
        SchemaInferrer(table, header, read_mode, roles, guesses, fold_column).assign_roles(unassigned_roles)
    elif not has_explicit_ids and (not header or len(data_columns) <= len(ROLES)):
        positional_roles = {
            role: index
            for role, index in _assign_by_position(table, data_columns, read_mode).items()
            if role in unassigned_roles and index not in roles.values()
        }
        roles = positional_roles | roles
        guesses = dict.fromkeys(positional_roles, GuessReason.POSITION)
        if "time" in positional_roles:
            _assign_clock_by_position(table, roles, data_columns)

    if missing_roles := [role for role in ID_ROLES if role not in roles]:
        raise _make_missing_ids_error(table, missing_roles)
    if read_mode == "pairs":
        roles.pop("rating", None)
    elif read_mode == "ratings" and "rating" not in roles:
        if table.column_count == len(roles):
            raise HalfstarError(f"{table.name} has items but no ratings. Give a file with a column of ratings.")
        raise make_schema_error(table, "which column holds the rating")
    return roles, guesses


def resolve_explicit_columns(table: RawTable, options: ReadOptions, read_mode: ReadMode) -> dict[str, int | None]:
    """The column index that `options.columns` selects for each role, or None for a role that it disables.

    A command passes the option to all its files, so entries that do not apply are an error only in "ratings" mode.
    """
    header = table.header or []
    listed_roles = [get_name_role(name) for name in options.positional_columns]
    if not header and {"user", "item"} <= set(listed_roles):  # the option supplies the missing header
        return {"time": None} | {
            role: index
            for index, role in enumerate(listed_roles[: table.column_count])
            if role is not None and role in ROLES
        }
    columns: dict[str, int | None] = {}
    for role, name in options.columns_by_role.items():
        if role == "prediction" and read_mode != "predictions":
            continue
        if not name:
            columns[role] = None
        elif (index := find_column_index(header, name)) is not None:
            columns[role] = index
        elif name.isdecimal() and 1 <= int(name) <= table.column_count:
            if read_mode == "ratings" or role == "prediction" or not has_user_and_item_names(header):
                columns[role] = int(name) - 1
        elif read_mode == "ratings":
            raise _make_unknown_column_error(table, name)
    return columns


def _check_fold_column(table: RawTable, fold_column: int, explicit_roles: RoleColumns) -> None:
    """Raise if `fold_column` has a role, either explicitly or by its name."""
    name_role = get_name_role(table.header[fold_column]) if table.header else None
    implicit_role = None if name_role in explicit_roles else name_role
    role = next((role for role, index in explicit_roles.items() if index == fold_column), implicit_role)
    if role in ROLES:
        hint = f" To hold out whole {role}s, use {format_option('split', f'{role}s:0.2')}." if role in ID_ROLES else ""
        raise HalfstarError(
            f"{table.format_column(fold_column)} of {table.name} holds the {role}, so it cannot give the folds.{hint}"
        )


def _assign_by_position(table: RawTable, columns: list[int], read_mode: ReadMode) -> RoleColumns:
    """Assume the order user, item, rating, time, and adjust it or raise if the sample contradicts it."""
    roles = dict(zip(ROLES, columns, strict=False))
    if "rating" in roles and holds_times(table, roles["rating"]):
        if "time" in roles and read_mode != "pairs" and any(map(is_nonblank, table.get_sample_column(roles["time"]))):
            raise make_schema_error(table, "which column holds the rating, as the third holds times")
        roles["time"] = roles.pop("rating")
    elif "time" in roles and not table.is_inline_records and not holds_times(table, roles["time"]):
        rating_cells = table.get_sample_column(roles["rating"])
        time_cells = table.get_sample_column(roles["time"])
        has_row_numbers = len(table.sample) > 2 and are_row_numbers(table.get_sample_column(columns[0]))
        if has_row_numbers and any(time_cells) and not any("." in cell for cell in rating_cells):
            question = "what the columns hold, as the first may number the rows"
            raise make_schema_error(table, question, format_matrix_hint())
        if not are_mostly_numeric(time_cells):
            del roles["time"]
        elif not _could_be_time_counter(time_cells, rating_cells) or any(
            are_mostly_numeric(table.get_sample_column(index)) for index in columns[len(ROLES) :]
        ):
            raise make_schema_error(table, "what the columns hold", format_matrix_hint())
    return roles


def _could_be_time_counter(time_cells: list[str], rating_cells: list[str]) -> bool:
    """Whether `time_cells` could count days or steps: integers whose median exceeds 10 and every rating."""
    times = [parse_number(cell) for cell in time_cells if is_number(cell)]
    ratings = [parse_number(cell) for cell in rating_cells if is_number(cell)]
    return bool(times) and median(times) > max([10, *ratings]) and all(time.is_integer() for time in times)


def _assign_clock_by_position(table: RawTable, roles: RoleColumns, data_columns: list[int]) -> None:
    """Consider the column after the time as a time of day. Without a name, it must contain a colon."""
    column = roles["time"] + 1
    is_available = column in data_columns and column not in roles.values()
    if is_available and any(":" in cell for cell in table.get_sample_column(column)):
        add_clock_role(table, roles, [column])


def _make_unknown_column_error(table: RawTable, name: str) -> HalfstarError:
    header = table.header or []
    close_matches = difflib.get_close_matches(name, header[:1000], n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    if header:
        description = f"Its columns are {format_cells(header)}"
    else:
        description = f"It has no header; count from 1 to {table.column_count}"
    return HalfstarError(
        f"{table.name} has no column {name!r}, which {format_option('columns')} names.{hint} {description}."
    )


def _make_missing_ids_error(table: RawTable, missing_roles: list[str]) -> HalfstarError:
    if table.column_count <= 2 and all(map(_COMPOSITE_ID_REGEX.fullmatch, table.get_sample_column(0))):
        return HalfstarError(
            f"{table.name}: {table.format_column(0)} seems to join a user and an item in one id, as in "
            f"{table.sample[0][0][:40]!r}. Split it into two columns, named user and item."
        )
    has_rating_name = any(get_name_role(name) == "rating" for name in table.header or [])
    if missing_roles == ["user"] or ("user" in missing_roles and has_rating_name):
        question = "where the user ids are, as no column is named for users"
        return make_schema_error(table, question, ". One person's own ratings are for 'halfstar recommend --ratings'")
    hint = format_matrix_hint() if table.column_count > 3 else ""
    return make_schema_error(table, f"where the {' and the '.join(missing_roles)} ids are", hint)
