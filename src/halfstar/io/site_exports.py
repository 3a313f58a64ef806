"""One user's ratings as a website exports them: no user column, and several columns that identify the item."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from halfstar.data.arrow import from_strings, to_string_list
from halfstar.data.id_encoding import normalize_unicode
from halfstar.io.entity_tables import create_default_header
from halfstar.io.parsing.cells import are_mostly_numeric
from halfstar.io.parsing.column_names import ROLES, TITLE_NAMES, get_name_role, is_index_name, normalize_column_name
from halfstar.io.parsing.id_text import parse_id_column
from halfstar.io.parsing.name_heuristics import is_attribute_name, suggest_role
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable, insert_column
from halfstar.io.parsing.times import is_time
from halfstar.io.schema.roles import resolve_explicit_columns
from halfstar.io.titles import YEAR_COLUMN_NAMES, parse_year

NEW_USER_ID = "you"

# The rating scales of IMDb, Letterboxd and Goodreads, keyed by a column name that is unique to each site's export.
_SITE_SCALES = {"const": (1.0, 10.0), "letterboxduri": (0.5, 5.0), "exclusiveshelf": (1.0, 5.0)}
_SITE_ID_NAMES = ("const", "imdbid", "isbn13")
_SITE_TITLE_NAMES = (*TITLE_NAMES, "name", "originaltitle")


class ExportedItem(NamedTuple):
    """The cells of a row that identify its item."""

    ids: list[str]
    titles: list[str]
    year: int | None

    @property
    def display_name(self) -> str:
        """The title and year if there is a title, else the first nonblank id."""
        if self.titles:
            return self.titles[0] + (f" ({self.year})" if self.year else "")
        return next(filter(None, self.ids), "")


class ExportAdapter:
    """Adds a user column and a single item column to an export, and records the item behind each label."""

    def __init__(self, options: ReadOptions) -> None:
        if len(options.positional_columns) == 2:  # without a user column, the two columns are the item and the rating
            options = replace(options, columns=dict(zip(ROLES[1:], options.positional_columns, strict=False)))
        self.source_options = options  # for the table as exported
        self.adapted_options = options  # for the result of `adapt_table`
        if "item" in options.columns_by_role and "user" not in options.columns_by_role:
            other_columns = {role: name for role, name in options.columns_by_role.items() if role != "item"}
            self.adapted_options = replace(options, columns=other_columns)
        self.items_by_label: dict[str, ExportedItem] = {}
        self.site_scale: tuple[float, float] | None = None

    def adapt_table(self, table: RawTable) -> RawTable:
        """Return `table` with the user and item columns that `read` requires."""
        header = table.header or self._infer_header(table)
        if header is None or table.has_fixed_schema or "user" in self.source_options.columns_by_role:
            return table
        table = replace(table, header=header)
        has_user_column = any(get_name_role(name) == "user" or suggest_role(name) == "user" for name in header)
        if item_columns := self._find_item_columns(table, header, has_user_column):
            table = self._merge_item_columns(table, item_columns)
        if has_user_column:
            return table
        return insert_column(table, table.column_count, "user", [NEW_USER_ID] * len(table.sample), _create_user_column)

    def _infer_header(self, table: RawTable) -> list[str] | None:
        """The header of a headerless table of item, rating and optionally time; None for any other table."""
        if "item" in self.source_options.columns_by_role:
            return create_default_header(table.column_count)
        has_time_column = table.column_count == 3 and is_time(table.sample[0][2])
        return list(ROLES[1 : table.column_count + 1]) if table.column_count == 2 or has_time_column else None

    def _find_item_columns(self, table: RawTable, header: list[str], has_user_column: bool) -> list[int]:
        """The indices of the columns that identify the item: ids first, then titles."""
        explicit_columns = resolve_explicit_columns(table, self.source_options, "ratings")
        if (item_column := explicit_columns.get("item")) is not None:
            return [item_column]
        candidates = {
            index: name
            for index, name in enumerate(header)
            if index not in explicit_columns.values() and not is_index_name(name)
        }
        title_columns = [
            index for index, name in candidates.items() if normalize_column_name(name) in _SITE_TITLE_NAMES
        ]
        id_columns = [
            index
            for index, name in candidates.items()
            if (get_name_role(name) == "item" or normalize_column_name(name) in _SITE_ID_NAMES)
            and index not in title_columns
        ]
        if has_user_column:  # `id` may then be a row id, and `name` a user name
            return id_columns + [index for index in title_columns if normalize_column_name(candidates[index]) != "name"]
        id_columns = id_columns or [index for index, name in candidates.items() if normalize_column_name(name) == "id"]
        suggested_columns = [index for index, name in candidates.items() if suggest_role(name) == "item"]
        unrecognized_columns = [
            index
            for index, name in candidates.items()
            if not (get_name_role(name) or suggest_role(name) or is_attribute_name(name))
        ]
        return id_columns + title_columns or (suggested_columns + unrecognized_columns)[:1]

    def _merge_item_columns(self, table: RawTable, item_columns: list[int]) -> RawTable:
        """Replace `item_columns` with one column of labels, and detect the site's scale."""
        names = list(map(normalize_column_name, table.header or []))
        self.site_scale = next((scale for name, scale in _SITE_SCALES.items() if name in names), None)
        if {"bookid", "myrating"} <= set(names):  # Goodreads writes 0 for an unrated book
            table = _replace_zeros_with_blanks(table, names.index("myrating"))
        # A numeric title such as 1917 is not an id, but a numeric column holds titles only if it is so named.
        text_columns = [
            index
            for index in item_columns
            if not are_mostly_numeric(table.get_sample_column(index))
            or (names[index] in _SITE_TITLE_NAMES and len(item_columns) > 1)
        ]
        named_title_columns = [index for index in text_columns if names[index] in _SITE_TITLE_NAMES]
        id_columns = [index for index in item_columns if index not in named_title_columns]
        title_columns = named_title_columns or text_columns
        year_columns = [names.index(name) for name in YEAR_COLUMN_NAMES if name in names]
        header = ["" if index in item_columns else name for index, name in enumerate(table.header or [])]
        table = replace(table, header=header)
        create_labels = partial(self._create_labels, table.delimiter, id_columns, title_columns, year_columns)
        sample = table.get_sample_column(item_columns[0])
        return insert_column(table, table.column_count, "item", sample, create_labels, [*item_columns, *year_columns])

    def _create_labels(
        self,
        delimiter: str | None,
        id_columns: list[int],
        title_columns: list[int],
        year_columns: list[int],
        batch: ColumnBatch,
    ) -> pa.Array:
        """Each row's item label: its first nonblank id, else its title and year. Fills `items_by_label`."""
        cells = {
            index: to_string_list(parse_id_column(batch.columns[index], "item", delimiter))
            for index in {*id_columns, *title_columns, *year_columns}
        }
        labels = []
        for row in range(len(batch.line_numbers)):
            item = ExportedItem(
                # Goodreads writes an ISBN as ="0439023483".
                ids=[re.sub(r'^="(.*)"$', r"\1", cells[index][row]) for index in id_columns],
                titles=[cells[index][row] for index in title_columns if cells[index][row]],
                year=next(filter(None, (parse_year(cells[index][row]) for index in year_columns)), None),
            )
            label = normalize_unicode(next(filter(None, item.ids), item.display_name))
            self.items_by_label[label] = item
            labels.append(label)
        return from_strings(labels)


def _create_user_column(batch: ColumnBatch) -> pa.Array:
    return pa.repeat(from_strings([NEW_USER_ID])[0], len(batch.line_numbers))


def _replace_zeros_with_blanks(table: RawTable, column_index: int) -> RawTable:
    def convert_column(batch: ColumnBatch) -> pa.Array:
        return from_strings("" if cell == "0" else cell for cell in to_string_list(batch.columns[column_index]))

    header = list(table.header or [])
    name = header[column_index]
    header[column_index] = ""
    sample = table.get_sample_column(column_index)
    return insert_column(
        replace(table, header=header), table.column_count, name, sample, convert_column, [column_index]
    )
