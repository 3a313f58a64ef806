"""Item titles: reading them from a table, and looking up an item by title and year."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from halfstar.io.entity_tables import ITEM_FILE_PATTERNS, TITLE_COLUMN_NAMES, EntityTable, read_entity_table
from halfstar.io.parsing.cells import are_mostly_numeric, is_nonblank
from halfstar.io.parsing.column_names import normalize_column_name
from halfstar.utils.errors import HalfstarError

# In priority order.
YEAR_COLUMN_NAMES = ("year", "releaseyear", "originalpublicationyear", "yearpublished", "yearofpublication")

_SAMPLE_ROW_COUNT = 1000  # rows that decide a column's type
_MAX_YEAR_DIFFERENCE = 1  # sources often disagree on a release year by one
_YEAR_SUFFIX_PATTERN = re.compile(r"\s*\((\d{4})\)\s*$")
_PARENTHETICAL_PATTERN = re.compile(r"\s+\((?:a\.k\.a\. )?([^()]*)\)$")  # an alternative title, or a book series
_TRAILING_ARTICLE_PATTERN = re.compile(r"(.+), (the|an?|l[aeo']|les|los|las|el|il|de[nr]|die|das|det)$")


class TitleIndex:
    """A lookup of item ids by normalized title and year."""

    def __init__(self, items: Iterable[tuple[str, str, int | None]]) -> None:
        """`items` holds (id, title, year). A year in parentheses at the end of the title overrides `year`."""
        self._years_by_title: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
        for item_id, title, year in items:
            variants, year = _parse_title(title, year)
            for variant in variants:
                self._years_by_title[variant][item_id] = year

    def find_item(self, title: str, year: int | None) -> str | None:
        """The id of the item with this title and the nearest year; None if there is no match or a tie."""
        variants, year = _parse_title(title, year)
        for variant in variants[:2]:
            year_differences = {
                item_id: abs(year - item_year) if year and item_year else _MAX_YEAR_DIFFERENCE
                for item_id, item_year in self._years_by_title.get(variant, {}).items()
            }
            min_difference = min(year_differences.values(), default=_MAX_YEAR_DIFFERENCE + 1)
            if min_difference <= _MAX_YEAR_DIFFERENCE:
                nearest_ids = [item_id for item_id, each in year_differences.items() if each == min_difference]
                return nearest_ids[0] if len(nearest_ids) == 1 else None
        return None


def read_titles(source: Any, encoding: str | None = None) -> dict[str, str]:
    """Titles by item id, from the column named as a title or else the first non-numeric column."""
    return _extract_titles(read_entity_table(source, encoding, ITEM_FILE_PATTERNS))


def read_title_index(source: Any, encoding: str | None = None) -> TitleIndex:
    """Index a table of titles. Years come from a column named as a year, or an unnamed column of only years."""
    table = read_entity_table(source, encoding, ITEM_FILE_PATTERNS)
    year_columns = _select_columns(table, YEAR_COLUMN_NAMES)
    year_columns += [
        cells
        for name, cells in table.columns.items()
        if name.startswith("column ")
        and any(cells)
        and all(parse_year(cell) or not is_nonblank(cell) for cell in cells[:_SAMPLE_ROW_COUNT])
    ]
    years: dict[str, int | None] = {}
    if year_columns:
        years = dict(zip(table.ids.strings.to_pylist(), map(parse_year, year_columns[0]), strict=True))
    return TitleIndex((item_id, title, years.get(item_id)) for item_id, title in _extract_titles(table).items())


def parse_year(cell: str) -> int | None:
    """The year from 1000 to 2999 in a cell such as "1995" or "1995.0"; None for any other cell."""
    return int(cell[:4]) if re.fullmatch(r"[12][0-9]{3}(\.0)?", cell) else None


def _select_columns(table: EntityTable, names: tuple[str, ...]) -> list[list[str]]:
    """The nonempty columns whose normalized name is in `names`, in the order of `names`."""
    return [
        cells
        for expected in names
        for name, cells in table.columns.items()
        if normalize_column_name(name) == expected and any(cells)
    ]


def _extract_titles(table: EntityTable) -> dict[str, str]:
    candidates = _select_columns(table, TITLE_COLUMN_NAMES)
    candidates += [
        cells for cells in table.columns.values() if not are_mostly_numeric(cells[:_SAMPLE_ROW_COUNT], default=True)
    ]
    if not candidates:
        raise HalfstarError(f"{table.name} has no column of titles. Give a table of ids and titles.")
    return {
        item_id: title for item_id, title in zip(table.ids.strings.to_pylist(), candidates[0], strict=True) if title
    }


def _parse_title(title: str, year: int | None) -> tuple[list[str], int | None]:
    """The normalized variants of a title (complete, without parentheticals, each parenthetical), and its year."""
    if year_match := _YEAR_SUFFIX_PATTERN.search(title):
        title = title[: year_match.start()]
        year = int(year_match[1])
    main_title = title
    parentheticals = []
    while match := _PARENTHETICAL_PATTERN.search(main_title):
        main_title = main_title[: match.start()]
        parentheticals.append(match[1])
    return [variant for text in (title, main_title, *parentheticals) if (variant := _normalize_title(text))], year


def _normalize_title(title: str) -> str:
    """Remove case, accents, spaces and punctuation, and move the article of "Matrix, The" to the front."""
    title = _TRAILING_ARTICLE_PATTERN.sub(r"\2 \1", unicodedata.normalize("NFKD", title).casefold())
    return re.sub(r"[\W_]", "", title.replace("&", "and"))
