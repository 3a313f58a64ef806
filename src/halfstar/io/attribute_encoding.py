"""Encoding of text columns as standardized numbers and indicator columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from halfstar.io.entity_tables import TITLE_COLUMN_NAMES
from halfstar.io.parsing.cells import is_nonblank, is_number, parse_number, remove_thousands_separators
from halfstar.io.parsing.column_names import is_id_name, normalize_column_name
from halfstar.utils.arrays import Array
from halfstar.utils.errors import logger

# The year of "Title (1995)", "01-Jan-1995" or "1995-01-01".
_YEAR_PATTERN = re.compile(r"\((\d{4})\)\s*$|^\d\d?[-/. ]\w+[-/. ](\d{4})$|^(\d{4})[-/]\d\d?[-/]\d\d?\b")
_MAX_INTEGER_LEVELS = 25  # integers with at most this many distinct values are also encoded as categories
_MAX_MAGNITUDE = 1e30  # larger numbers count as missing
_MAX_Z_SCORE = 5


@dataclass(frozen=True)
class SparseAttribute:
    """One column of the attribute matrix: `values` at `rows`, and 0 elsewhere."""

    name: str
    rows: Array
    values: Array | float = 1.0


def encode_column(name: str, cells: list[str]) -> Iterator[SparseAttribute]:
    """Encode a column as years, numbers or categories, by the majority of its nonblank cells."""
    cells_by_row = {row: cell for row, cell in enumerate(cells) if is_nonblank(cell)}
    texts = remove_thousands_separators(list(cells_by_row.values()))
    cells_by_row = dict(zip(cells_by_row, texts, strict=True))
    year_matches = {row: match for row, cell in cells_by_row.items() if (match := _YEAR_PATTERN.search(cell))}
    non_numeric_cells = [cell for cell in texts if not is_number(cell)]
    if 2 * len(year_matches) > len(texts) and not any("://" in cell for cell in texts):
        years = np.array([float("".join(match.groups(""))) for match in year_matches.values()])
        yield from _standardize_numbers(f"{name}: year", np.array(list(year_matches)), years)
    elif 2 * len(non_numeric_cells) < len(texts) and not _is_nominal(name, texts):
        if non_numeric_cells:
            example = non_numeric_cells[0][:40]
            logger.warning("In %r, values such as %r are not numbers, and count as missing.", name[:40], example)
        yield from _encode_numbers(name, cells_by_row)
    else:
        yield from _encode_categories(name, cells_by_row, len(cells))


def _is_nominal(name: str, cells: list[str]) -> bool:
    """Whether a numeric column holds labels, such as postal codes, whose magnitude has no meaning."""
    if is_id_name(name) or re.search(r"zip|postal|code$|isbn", normalize_column_name(name)):
        return True
    return any(re.match(r"0\d", cell) for cell in cells)


def _encode_numbers(name: str, cells_by_row: dict[int, str]) -> Iterator[SparseAttribute]:
    """An indicator for a 0/1 column; else z-scores, plus an indicator per level if there are few integer levels."""
    numbers = np.array([parse_number(cell) for cell in cells_by_row.values()])
    is_valid = np.abs(numbers) < _MAX_MAGNITUDE
    rows = np.array(list(cells_by_row), np.intp)[is_valid]
    numbers = numbers[is_valid]
    levels = np.unique(numbers).tolist()
    if levels == [0, 1]:
        yield SparseAttribute(name, rows[numbers == 1])
        return
    yield from _standardize_numbers(name, rows, numbers)
    if 2 < len(levels) <= min(_MAX_INTEGER_LEVELS, len(rows) / 10) and (numbers % 1 == 0).all():
        yield from (SparseAttribute(f"{name}={level:g}", rows[numbers == level]) for level in levels)


def _standardize_numbers(name: str, rows: Array, numbers: Array) -> Iterator[SparseAttribute]:
    """Yield clipped z-scores, or nothing for a constant column."""
    if len(numbers) and numbers.min() < numbers.max():
        if numbers.min() >= 0 and numbers.max() > 100 * np.median(numbers):  # heavy-tailed, as counts and prices are
            numbers = np.log1p(numbers)
        z_scores = (numbers - numbers.mean()) / (numbers.std() or 1)
        yield SparseAttribute(name, rows, np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE))


def _encode_categories(name: str, cells_by_row: dict[int, str], row_count: int) -> Iterator[SparseAttribute]:
    """Yield an indicator per frequent, nonconstant category; nothing if most occurrences are rare, as in free text."""
    categories_by_cell = _parse_categories(list(cells_by_row.values()))
    counts = Counter(category for cell in cells_by_row.values() for category in categories_by_cell[cell])
    min_count = 1 if row_count < 10 else 2 if row_count < 200 else 5
    frequent_counts = {
        category: count for category, count in counts.items() if count >= min_count and "://" not in category
    }
    if 2 * sum(frequent_counts.values()) < counts.total() or (
        row_count < 10 and normalize_column_name(name) in TITLE_COLUMN_NAMES
    ):
        return
    rows_by_category: dict[str, list[int]] = {
        category: [] for category in sorted(frequent_counts) if frequent_counts[category] < row_count
    }
    for row, cell in cells_by_row.items():
        for category in categories_by_cell[cell] & rows_by_category.keys():
            rows_by_category[category].append(row)
    yield from (SparseAttribute(f"{name}={category}", np.array(rows)) for category, rows in rows_by_category.items())


def _parse_categories(cells: list[str]) -> dict[str, set[str]]:
    """Map each distinct cell to its categories. The delimiter is "|" if any cell has one, else "," or ";"."""
    is_pipe_delimited = any("|" in cell for cell in cells)
    delimiter_pattern = r"\|" if is_pipe_delimited else "[,;]"
    tokens_by_cell = {
        cell: {token.strip(" []'\"") for token in re.split(delimiter_pattern, cell)} - {""} for cell in set(cells)
    }
    # If splitting yields more distinct values than there are distinct cells, the commas are part of the names.
    if not is_pipe_delimited and len(set().union(*tokens_by_cell.values())) > len(tokens_by_cell):
        tokens_by_cell = {cell: {cell} for cell in tokens_by_cell}
    spellings = _choose_spellings(Counter(token for cell in cells for token in tokens_by_cell[cell]))
    return {cell: {spellings[token] for token in tokens} for cell, tokens in tokens_by_cell.items()}


def _choose_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map each token to the most frequent token that differs from it only in case, width or a final period."""
    keys = {token: unicodedata.normalize("NFKC", token).casefold().removesuffix(".") for token in counts}
    most_frequent = {keys[token]: token for token in sorted(counts, key=lambda token: (counts[token], token))}
    return {token: most_frequent[key] for token, key in keys.items()}
