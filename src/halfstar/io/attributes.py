"""User and item attributes, read from tables and attached to ratings."""

from dataclasses import replace
from typing import Any

import numpy as np

from halfstar.data.ratings import Attributes, Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.io.attribute_encoding import encode_column
from halfstar.io.entity_tables import read_entity_table
from halfstar.io.parsing.permissions import PRIVATE_MODE
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger

MAX_ATTRIBUTES = 300

_MIN_COVERAGE = 0.05  # a table below this share of both the rated ids and the ratings may be the wrong table
_MIN_MATCHED_IDS = 10  # fewer ids are too few to train on, even if the table is the right one


def attach_attributes(ratings: Ratings, user_source: Any, item_source: Any, encoding: str | None) -> Ratings:
    """Return `ratings` with the attributes of each source that is not None."""
    if user_source is not None:
        attributes, mode = read_attributes(user_source, encoding)
        _check_coverage(ratings, "user", ratings.user_ids, ratings.user_counts, attributes.ids)
        ratings = replace(ratings, user_attributes=attributes, mode=ratings.mode & mode)
    if item_source is not None:
        attributes, mode = read_attributes(item_source, encoding)
        _check_coverage(ratings, "item", ratings.item_ids, ratings.item_counts, attributes.ids)
        ratings = replace(ratings, item_attributes=attributes, mode=ratings.mode & mode)
    return ratings


def _check_coverage(
    ratings: Ratings, entity: str, ids: Vocabulary, rating_counts: Array, attribute_ids: Vocabulary
) -> None:
    """Raise if `attribute_ids` overlap the rated `ids` only by chance; warn if they cover at most half of them."""
    matched_rating_counts = rating_counts[(attribute_ids.get_indices(ids) != UNKNOWN_INDEX) & (rating_counts > 0)]
    matched_id_count = len(matched_rating_counts)
    rated_id_count = np.count_nonzero(rating_counts)
    has_low_coverage = (
        matched_id_count < _MIN_COVERAGE * rated_id_count and matched_rating_counts.sum() < _MIN_COVERAGE * len(ratings)
    )
    coverage = f"{matched_id_count:,} of the {rated_id_count:,} {entity}s"
    # A valid table for a small subset of the ids still consists mostly of rated ids.
    if has_low_coverage and matched_id_count < max(len(attribute_ids) / 2, _MIN_MATCHED_IDS):
        subject = f"Only {coverage}" if matched_id_count else f"No {entity}"
        verb = "are" if matched_id_count > 1 else "is"
        raise HalfstarError(
            f"{subject} of {ratings.name} ({ids.format_examples()}) {verb} in the table of {entity} "
            f"features ({attribute_ids.format_examples()}). Put the same ids in its first column."
        )
    if 2 * matched_id_count <= rated_id_count:
        logger.warning("The %s features describe only %s of %s.", entity, coverage, ratings.name)


def read_attributes(source: Any, encoding: str | None = None) -> tuple[Attributes, int]:
    """Encode a table as a float32 matrix of shape (ids, attributes). Also returns the permission bits of its files.

    Categories and lists become indicator columns, numbers and years are standardized, and free text is dropped.
    The `MAX_ATTRIBUTES` attributes with the most entries are kept.
    """
    if isinstance(source, Attributes):
        return source, PRIVATE_MODE
    table = read_entity_table(source, encoding)
    attributes_by_column = {name: list(encode_column(name, cells)) for name, cells in table.columns.items()}
    candidates = [attribute for attributes in attributes_by_column.values() for attribute in attributes]
    if not candidates:
        raise HalfstarError(f"{table.name} has no column of numbers, categories or lists beside its ids. Add one.")
    density_order = sorted(range(len(candidates)), key=lambda index: -len(candidates[index].rows))
    selected = [candidates[index] for index in sorted(density_order[:MAX_ATTRIBUTES])]
    matrix = np.zeros((len(table.ids), len(selected)), np.float32)
    for index, attribute in enumerate(selected):
        matrix[attribute.rows, index] = attribute.values
    unused_names = ", ".join(name[:40] for name, attributes in attributes_by_column.items() if not attributes)
    unused_clause = f"; left out {unused_names}" if unused_names else ""
    logger.info("Read %s: %s attributes of %s ids%s.", table.name, len(selected), f"{len(table.ids):,}", unused_clause)
    return Attributes(table.ids, matrix, tuple(attribute.name for attribute in selected)), table.mode


def read_attribute_texts(source: Any, encoding: str | None = None) -> tuple[Vocabulary, dict[str, list[str]]]:
    """The ids and the unencoded columns of a table.

    For `Attributes`, only indicator columns are decoded, and the categories of one id are joined with "|".
    """
    if not isinstance(source, Attributes):
        table = read_entity_table(source, encoding)
        return table.ids, table.columns
    categories_by_column: dict[str, list[list[str]]] = {}
    for name, values in zip(source.names, source.values.T, strict=True):
        if np.isin(values, (0, 1)).all():
            column_name, _, category = name.partition("=")
            categories_by_row = categories_by_column.setdefault(column_name, [[] for _ in values])
            for row in np.flatnonzero(values):
                categories_by_row[row].append(category or "1")
    return source.ids, {name: list(map("|".join, rows)) for name, rows in categories_by_column.items()}
