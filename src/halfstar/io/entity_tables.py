"""Tables with one row per user or item, read as text columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from halfstar.data.arrow import cast_to_strings, from_numpy, trim_whitespace
from halfstar.data.id_encoding import IdEncoder, normalize_unicode
from halfstar.data.vocabulary import Vocabulary
from halfstar.io.parsing.column_names import (
    NAMES_BY_ROLE,
    get_name_role,
    is_index_name,
    is_summary_label,
    normalize_column_name,
)
from halfstar.io.parsing.formulas import unescape_formulas
from halfstar.io.parsing.id_text import parse_id_column, restore_numeric_ids
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.permissions import UNRESTRICTED_MODE
from halfstar.io.parsing.raw_table import RawTable
from halfstar.io.readers.sources import iter_raw_tables
from halfstar.utils.errors import HalfstarError

ITEM_FILE_PATTERNS = ("movies.*", "u.item", "movie_titles.*")  # select the item table in a directory or archive
TITLE_COLUMN_NAMES = ("title", "movietitle", "booktitle", "name", "itemname", "productname")  # in priority order


@dataclass(frozen=True)
class EntityTable:
    """The cells of a user or item table."""

    name: str
    ids: Vocabulary
    columns: dict[str, list[str]]  # one cell per id; excludes the id column
    mode: int  # the intersection of the permission bits of its files


def read_entity_table(source: Any, encoding: str | None, file_patterns: Sequence[str] = ()) -> EntityTable:
    """Read a table keyed by id. A duplicate id keeps its last row; rows with a blank id or totals are skipped."""
    id_encoder = IdEncoder()
    table_name = ""
    mode = UNRESTRICTED_MODE
    columns: dict[str, list[str]] = {}
    for table in iter_raw_tables(source, ReadOptions(encoding=encoding), file_patterns, find_id_column):
        id_column = find_id_column(table)
        header = table.header or create_default_header(table.column_count)
        value_columns = {
            name: index for index, name in enumerate(header) if index != id_column and not is_index_name(name)
        }
        if table_name and value_columns.keys() != columns.keys():
            raise HalfstarError(f"{table.name} has other columns than {table_name}. Join them into one table.")
        table_name = table_name or table.name
        mode &= table.mode
        for parse_batch in table.iter_batches([id_column, *value_columns.values()]):
            batch = parse_batch()
            ids = parse_id_column(batch.columns[id_column], "table's", table.delimiter)
            has_id = [bool(text) and not is_summary_label(text) for text in cast_to_strings(ids).to_pylist()]
            row_mask = from_numpy(np.array(has_id, bool))
            id_encoder.add_chunk(ids.filter(row_mask))
            for name, index in value_columns.items():
                texts = trim_whitespace(cast_to_strings(batch.columns[index]).filter(row_mask))
                cells = (unescape_formulas(texts) if table.delimiter else texts).to_pylist()
                columns.setdefault(name, []).extend(normalize_unicode(cell or "") for cell in cells)
    vocabulary, id_indices = restore_numeric_ids(*id_encoder.finish(), table_name, "table's")
    last_rows = {id_index: row for row, id_index in enumerate(id_indices.tolist())}.values()
    unique_columns = {name: [cells[row] for row in last_rows] for name, cells in columns.items()}
    return EntityTable(table_name, vocabulary, unique_columns, mode)


def create_default_header(column_count: int) -> list[str]:
    """The names "column 1", "column 2", ... for a table without a header."""
    return [f"column {index + 1}" for index in range(column_count)]


def find_id_column(table: RawTable) -> int:
    """The index of the id column: by name, else the first column that is not a pandas row index."""
    if table.column_count < 2:
        raise HalfstarError(f"{table.name} has only one column. Give a table with ids and their attributes.")
    header = [normalize_column_name(name) for name in table.header or []]
    candidates = [
        index
        for index, name in enumerate(header)
        if (name == "id" or get_name_role(name) in ("user", "item")) and name not in TITLE_COLUMN_NAMES
    ]
    if candidates:
        # An item table may also hold seller or creator ids, which have fewer distinct values than the item ids.
        name_priority = (*NAMES_BY_ROLE["item"], *NAMES_BY_ROLE["user"], "id")
        return min(
            candidates,
            key=lambda index: (-len(set(table.get_sample_column(index))), name_priority.index(header[index])),
        )
    has_row_index = (
        len(header) > 2
        and is_index_name(header[0])
        and table.get_sample_column(0)[:3] == ["0", "1", "2"][: len(table.sample)]
    )
    return 1 if has_row_index else 0
