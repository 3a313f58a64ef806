"""Filters for top-N lists: a table of items for all users, or a table of (user, item) pairs."""

from collections.abc import Iterator
from itertools import chain

from halfstar.data.arrow import from_strings, to_numpy
from halfstar.data.id_encoding import IdEncoder
from halfstar.data.ratings import Pairs
from halfstar.data.vocabulary import Vocabulary
from halfstar.io.arguments import Source
from halfstar.io.entity_tables import ITEM_FILE_PATTERNS, find_id_column
from halfstar.io.parsing.column_names import NAMES_BY_ROLE, get_name_role, is_id_name, normalize_column_name
from halfstar.io.parsing.id_text import parse_id_column, restore_numeric_ids
from halfstar.io.parsing.name_heuristics import suggest_role
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import EmptySourceError, RawTable
from halfstar.io.readers.sources import iter_raw_tables
from halfstar.io.readers.text.dialects import detect_id_list_dialect
from halfstar.utils.errors import HalfstarError


def read_filter(source: Source, encoding: str | None = None) -> Vocabulary | Pairs:
    """The pairs of a table with a user column, else its items. An empty table has no items."""
    tables = iter_raw_tables(
        source, ReadOptions(encoding=encoding), ITEM_FILE_PATTERNS, _find_item_column, detect_id_list_dialect
    )
    try:
        first_table = next(tables)
    except EmptySourceError:
        return Vocabulary(from_strings([]))
    read_tables = _read_item_ids if _find_pair_columns(first_table) is None else _read_pairs
    return read_tables(chain([first_table], tables), first_table.name)


def _find_item_column(table: RawTable) -> int:
    item_columns = [index for index, name in enumerate(table.header or []) if get_name_role(name) == "item"]
    if len(item_columns) == 1:
        return item_columns[0]
    return 0 if table.column_count == 1 else find_id_column(table)


def _find_pair_columns(table: RawTable) -> tuple[int, int] | None:
    """The indices of the user and item columns; None for a table of items."""
    if table.column_count == 1:
        return None
    if not table.header:
        if table.is_typed:
            return 0, 1
        if _may_hold_pairs(table):
            raise HalfstarError(
                f"{table.name} has no header, and its first column may hold users or items. Add a "
                "header that names the column item and, for a filter per user, the column user."
            )
        return None
    user_column = _find_role_column(table.header, "user")
    if user_column is None:
        return None
    item_column = _find_role_column(table.header, "item")
    if item_column is None and table.column_count > 2:
        raise HalfstarError(
            f"{table.name} has users in {table.format_column(user_column)} but no column named item. Rename one."
        )
    return user_column, 1 - user_column if item_column is None else item_column


def _may_hold_pairs(table: RawTable) -> bool:
    """Whether a table without a header repeats ids in its first column, or has several rows of two integers."""
    rows = {(row[0], row[1]) for row in table.sample}
    are_integers = table.column_count == 2 and all(first.isdecimal() and second.isdecimal() for first, second in rows)
    return len(set(table.get_sample_column(0))) < len(rows) or (are_integers and len(rows) > 1)


def _find_role_column(header: list[str], role: str) -> int | None:
    """The column with the highest-priority name for `role`, else the first id column whose name suggests `role`."""
    exact_matches = [index for index, name in enumerate(header) if get_name_role(name) == role]
    exact_matches.sort(key=lambda index: NAMES_BY_ROLE[role].index(normalize_column_name(header[index])))
    partial_matches = (index for index, name in enumerate(header) if suggest_role(name) == role and is_id_name(name))
    return next(chain(exact_matches, partial_matches), None)


def _read_item_ids(tables: Iterator[RawTable], source_name: str) -> Vocabulary:
    """The ids in the item column, or in a text file's only line. The header of a one-column text file is an id too."""
    encoder = IdEncoder()
    for table in tables:
        item_column = _find_item_column(table)
        lines = [table.header, *table.sample] if table.header else table.sample
        if not table.is_typed and len(lines) == 1:
            encoder.add_chunk(from_strings(filter(None, lines[0])))
            continue
        header_ids = (
            [table.header[item_column]] if table.header and table.column_count == 1 and not table.is_typed else []
        )
        encoder.add_chunk(from_strings(header_ids))
        for parse_batch in table.iter_batches([item_column]):
            encoder.add_chunk(parse_id_column(parse_batch().columns[item_column], "item", table.delimiter).drop_null())
    return restore_numeric_ids(*encoder.finish(), source_name, "item", strip_zero_fraction=False)[0]


def _read_pairs(tables: Iterator[RawTable], source_name: str) -> Pairs:
    """The pairs of all tables. Rows without an item are skipped."""
    user_encoder = IdEncoder()
    item_encoder = IdEncoder()
    for table in tables:
        if (columns := _find_pair_columns(table)) is None:
            raise HalfstarError(f"{table.name} has no user column, unlike the files before it. Add one.")
        user_column, item_column = columns
        for parse_batch in table.iter_batches(sorted(columns)):
            batch = parse_batch()
            batch = batch.filter_rows(
                to_numpy(parse_id_column(batch.columns[item_column], "item", table.delimiter).is_valid())
            )
            users = parse_id_column(batch.columns[user_column], "user", table.delimiter)
            if users.null_count:
                row = int(to_numpy(users.is_null()).argmax())
                raise batch.make_error(row, "there is no user id. Fill it in or remove the row.")
            user_encoder.add_chunk(users)
            item_encoder.add_chunk(parse_id_column(batch.columns[item_column], "item", table.delimiter))
    user_ids, user_indices = restore_numeric_ids(*user_encoder.finish(), source_name, "user")
    item_ids, item_indices = restore_numeric_ids(*item_encoder.finish(), source_name, "item")
    return Pairs(user_ids=user_ids, item_ids=item_ids, users=user_indices, items=item_indices)
