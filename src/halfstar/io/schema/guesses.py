"""Roles that were assigned by a heuristic, and their validation against the complete data."""

from enum import Enum, auto

import numpy as np

from halfstar.data.ratings import Pairs
from halfstar.io.parsing.raw_table import RawTable, format_cells
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

# The fraction of rows that may repeat a user-item pair before a guessed id column is rejected.
_MAX_DUPLICATE_FRACTION = 0.02
_MAX_DUPLICATE_FRACTION_LENIENT = 0.5  # for a column in its conventional position, or one without alternatives
_MAX_SCALE_MINIMUM = 100  # no common rating scale lies entirely above this
_MIN_AGREEMENT_COUNT = 10  # equal ratings of the same user or item that are unlikely to be coincidence


class GuessReason(Enum):
    """Why the role of a column is uncertain."""

    COMPETING_COLUMN = auto()  # its name is known, but another column is also a candidate
    NAME_TOKEN = auto()  # a token of its name suggests the role
    ELIMINATION = auto()  # it is the only remaining candidate
    POSITION = auto()  # the columns have no names


type RoleColumns = dict[str, int]  # the column index of each role
type RoleGuesses = dict[str, GuessReason]  # has only the uncertain roles


def format_matrix_hint() -> str:
    """The `hint` of `make_schema_error` for a table that may be a matrix."""
    return (
        f"; for a matrix, say what its rows are with {format_option('matrix', 'users')} or "
        f"{format_option('matrix', 'items')}"
    )


def make_schema_error(table: RawTable, question: str, hint: str = "") -> HalfstarError:
    """The error "cannot tell `question`", which asks for the `columns` option. `hint` continues its last sentence."""
    if table.header:
        description = f"its columns are {format_cells(table.header)}"
    else:
        description = f"line {table.first_line} is {format_cells(table.sample[0])}"
    return HalfstarError(
        f"{table.name}: cannot tell {question}; {description}. Name the columns with "
        f"{format_option('columns', 'USER,ITEM,RATING[,TIME]')}, by name or position{hint}."
    )


def validate_guesses(
    table: RawTable, roles: RoleColumns, guesses: RoleGuesses, pairs: Pairs, ratings: Array, duplicate_count: int
) -> None:
    """Raise if the complete data contradict a guess. `duplicate_count` is the number of rows that repeat a pair."""
    has_unused_columns = table.column_count > len(roles)
    for role in ("item", "user"):
        if role in guesses and (problem := _find_id_problem(guesses[role], has_unused_columns, pairs, duplicate_count)):
            column_label = table.format_column(roles[role])
            raise make_schema_error(table, f"where the {role} ids are, as with {column_label} {problem}")
    if "rating" in guesses and (problem := _find_rating_problem(guesses["rating"], pairs, ratings)):
        column_label = table.format_column(roles["rating"])
        raise make_schema_error(table, f"which column holds the rating, as {column_label} {problem}")


def _find_id_problem(reason: GuessReason, has_unused_columns: bool, pairs: Pairs, duplicate_count: int) -> str | None:
    is_lenient = reason is GuessReason.POSITION or not (has_unused_columns or reason is GuessReason.ELIMINATION)
    max_fraction = _MAX_DUPLICATE_FRACTION_LENIENT if is_lenient else _MAX_DUPLICATE_FRACTION
    if duplicate_count > max_fraction * len(pairs):
        return f"{duplicate_count:,} of the {len(pairs):,} rows would repeat a pair"
    for role, vocabulary in (("item", pairs.item_ids), ("user", pairs.user_ids)):
        if reason is GuessReason.ELIMINATION and len(vocabulary) == len(pairs) - duplicate_count:
            return f"no {role} would have two ratings"
    return None


def _find_rating_problem(reason: GuessReason, pairs: Pairs, ratings: Array) -> str | None:
    low, high = ratings.min(), ratings.max()
    if low > _MAX_SCALE_MINIMUM and (ratings % 1 == 0).all():
        return f"runs from {low:.0f} to {high:.0f}, like years or ids"
    if reason is GuessReason.POSITION or low == high:
        return None
    for role, vocabulary, indices in (("item", pairs.item_ids, pairs.items), ("user", pairs.user_ids, pairs.users)):
        rating_by_id = np.zeros(len(vocabulary), ratings.dtype)
        rating_by_id[indices] = ratings
        if (rating_by_id[indices] == ratings).all():
            # Multiples of 0.5 are often equal by coincidence, and other values rarely.
            min_agreement_count = 1 if (ratings % 0.5).any() else _MIN_AGREEMENT_COUNT
            if len(pairs) - len(vocabulary) >= min_agreement_count:
                return f"has one value for each {role}, like an average"
    return None
