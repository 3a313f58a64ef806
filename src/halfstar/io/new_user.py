"""The ratings of one new user, matched to a model's items and mapped to its scale."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from halfstar.data.arrow import from_strings
from halfstar.data.duplicates import drop_superseded_ratings
from halfstar.data.ratings import Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.io.batch_reader import BatchReader
from halfstar.io.in_memory import apply_read_options
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import format_cells
from halfstar.io.reading import collect_rows
from halfstar.io.site_exports import ExportAdapter, ExportedItem
from halfstar.io.titles import TitleIndex, read_title_index
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, logger

_MAX_REPORTED_ITEMS = 10  # unmatched items that a message names
_SERIAL_ID_PATTERN = re.compile(r"[1-9][0-9]{0,8}")  # may collide between catalogs, unlike an ISBN or tt0111161


def read_single_user_ratings(
    source: Any, model_scale: tuple[float, float] | None = None, *, threads: int | None = None, **options: Any
) -> Ratings:
    """`read` for one user's table. Without a user column, the user id is `NEW_USER_ID`.

    The export of a recognized site is mapped to `model_scale`, unless that is None.
    """
    ratings, adapter = _read_export(source, threads, options)
    if model_scale is None or adapter.site_scale is None:
        return ratings
    values = _rescale_ratings(ratings, model_scale, adapter.site_scale)
    return replace(ratings, values=values, explicit_scale=model_scale, previous_versions=None)


def read_new_user_ratings(
    source: Any,
    item_ids: Vocabulary,
    model_scale: tuple[float, float],
    *,
    titles: Any = None,
    threads: int | None = None,
    **options: Any,
) -> Ratings:
    """One user's ratings, such as a Letterboxd, IMDb or Goodreads export, in a model's item vocabulary and scale.

    Items are matched by id, or by title and year through the table `titles`; a warning names unmatched items.
    `options` are those of `read`. Their `scale` is the source's (by default the exporting site's), and is mapped
    linearly to `model_scale`.
    """
    ratings, adapter = _read_export(source, threads, options)
    if titles is None:  # the model's ids may themselves be titles
        id_texts = [] if item_ids.has_integer_ids else item_ids.strings.to_pylist()
        title_index = TitleIndex((text, text, None) for text in id_texts if not text.isdecimal())
    else:
        title_index = read_title_index(titles, options.get("encoding"))
    exported_items = [
        adapter.items_by_label.get(label) or ExportedItem([label], [] if label.isdecimal() else [label], None)
        for label in ratings.item_ids.strings.to_pylist()
    ]
    item_indices = _match_items(exported_items, item_ids, title_index)[ratings.items]
    if unmatched_names := [
        exported_items[index].display_name for index in ratings.items[item_indices == UNKNOWN_INDEX]
    ]:
        _report_unmatched_items(unmatched_names, len(ratings), item_ids, has_titles=titles is not None)
    values = _rescale_ratings(ratings, model_scale, adapter.site_scale)
    ratings = replace(
        ratings,
        item_ids=item_ids,
        items=item_indices,
        values=values,
        explicit_scale=model_scale,
        previous_versions=None,
    )
    return drop_superseded_ratings(ratings.take(item_indices != UNKNOWN_INDEX))  # two editions may match the same item


def _read_export(source: Any, threads: int | None, options: dict[str, Any]) -> tuple[Ratings, ExportAdapter]:
    """Read `source`, and raise if it holds several users."""
    adapter = ExportAdapter(ReadOptions.from_keywords({"times": False} | options))
    if isinstance(source, Ratings):
        ratings = apply_read_options(source, adapter.source_options)
    else:
        reader = BatchReader(source, adapter.adapted_options, "ratings", threads, adapter.adapt_table)
        ratings = cast(Ratings, collect_rows(reader))
    if np.count_nonzero(ratings.user_counts) > 1:
        raise HalfstarError(
            f"{ratings.name} holds more than one user ({ratings.user_ids.format_examples()}). Give one person's "
            "ratings."
        )
    return ratings, adapter


def _match_items(items: list[ExportedItem], item_ids: Vocabulary, title_index: TitleIndex) -> Array:
    """Each item's index in `item_ids`: by its first id that occurs there, else by title, else `UNKNOWN_INDEX`."""

    def get_item_indices(texts: Iterable[str | None]) -> Array:
        return item_ids.get_indices(Vocabulary(from_strings(text or "" for text in texts)))

    def find_by_title(item: ExportedItem) -> str | None:
        return next(filter(None, (title_index.find_item(title, item.year) for title in item.titles)), None)

    title_matches = get_item_indices(map(find_by_title, items))
    matches = title_matches
    id_columns = list(zip_longest(*(item.ids for item in items), fillvalue=""))
    for id_column in reversed(id_columns):  # an earlier column overwrites a later one
        id_matches = get_item_indices(id_column)
        # Some datasets store IMDb ids without the prefix "tt".
        unprefixed_matches = get_item_indices(re.sub(r"^tt(?=\d{7})", "", text) for text in id_column)
        id_matches = np.where(id_matches == UNKNOWN_INDEX, unprefixed_matches, id_matches)
        # Serial ids that mostly contradict the titles come from another catalog, and match only by chance.
        agrees_with_title = (id_matches == title_matches)[title_matches != UNKNOWN_INDEX]
        is_consistent = 2 * agrees_with_title.sum() >= len(agrees_with_title)
        if is_consistent or not all(_SERIAL_ID_PATTERN.fullmatch(text) for text in id_column if text):
            matches = np.where(id_matches == UNKNOWN_INDEX, matches, id_matches)
    return matches


def _report_unmatched_items(names: list[str], rating_count: int, item_ids: Vocabulary, *, has_titles: bool) -> None:
    """Warn of the unmatched items `names`; raise if no item matched."""
    examples = format_cells(names, _MAX_REPORTED_ITEMS)
    hint = ""
    if not has_titles:
        hint = f" To match by title and year, give a table of the model's titles with {format_option('titles')}."
    if len(names) == rating_count:
        raise HalfstarError(
            f"The model knows none of the rated items ({examples}); its items look like "
            f"{item_ids.format_examples()}.{hint}"
        )
    share = f"{len(names):,} of the {rating_count:,}"
    logger.warning("Skipped %s rated items, which match none or several of the model's: %s.%s", share, examples, hint)


def _rescale_ratings(
    ratings: Ratings, model_scale: tuple[float, float], site_scale: tuple[float, float] | None
) -> Array:
    """Float64 values mapped to `model_scale` from the explicit scale or `site_scale`; unmapped if both are None."""
    values = ratings.values.astype(np.float64)
    source_scale = ratings.explicit_scale or site_scale
    low, high = source_scale or model_scale
    if (is_out_of_range := (values < low) | (values > high)).any():
        row = int(is_out_of_range.argmax())
        item_id = ratings.item_ids.strings[int(ratings.items[row])].as_py()
        scale_origin = "site" if source_scale else "model"
        raise HalfstarError(
            f"{ratings.name}: the rating {values[row]:g} for the item {item_id[:40]!r} is off the {scale_origin}'s "
            f"scale, {low:g} to {high:g}. To map its own scale onto the model's, give it with "
            f"{format_option('scale', 'LOW,HIGH')}."
        )
    if source_scale is None or source_scale == model_scale:
        return values
    logger.info(
        "Mapped the ratings of %s from %g to %g onto the model's %g to %g.", ratings.name, low, high, *model_scale
    )
    return np.asarray(np.interp(values, source_scale, model_scale))
