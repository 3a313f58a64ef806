"""The options of `read`, applied to a source that is already `Ratings` or `Pairs`."""

from dataclasses import replace

import numpy as np

from halfstar.data.duplicates import concatenate_ratings, find_superseded_rows
from halfstar.data.overlap import compute_overlap_mask
from halfstar.data.ratings import Ratings
from halfstar.io.arguments import FEATURE_KEYWORDS, ReadKeywords
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import EmptySourceError
from halfstar.io.parsing.scales import check_scale_resolution, check_within_scale
from halfstar.utils.errors import HalfstarError, format_option, logger

_IN_MEMORY_KEYWORDS = ("unrated", "scale", *FEATURE_KEYWORDS)  # every other keyword affects only parsing


def apply_read_options(ratings: Ratings, options: ReadOptions) -> Ratings:
    """Drop the ratings that equal `unrated`, and validate and set `scale`."""
    if not len(ratings):
        raise EmptySourceError(f"The selection from {ratings.name} has no rows. Check the row indices or the mask.")
    warn_unused_options(options, ratings.name)
    if not np.isnan(options.unrated_number):
        ratings = _drop_unrated(ratings, np.float64(options.unrated_number))
    return _apply_scale(ratings, options.scale_bounds) if options.scale_bounds else ratings


def warn_unused_options(options: ReadOptions, source_name: str) -> None:
    """Warn of parsing options. They are not an error, as they may be meant for another source of the same call."""
    parsing_keywords = [name for name in ReadKeywords.__annotations__ if name not in _IN_MEMORY_KEYWORDS]
    if unused_names := [name for name in parsing_keywords if getattr(options, name) is not None]:
        logger.warning("Not applied to %s, which had been read already: %s.", source_name, ", ".join(unused_names))


def _drop_unrated(ratings: Ratings, unrated_value: np.float64) -> Ratings:
    """Drop `unrated_value`. As in a file, a pair that loses its latest rating reverts to its previous version."""
    is_unrated = ratings.values == unrated_value
    skipped_count = int(np.count_nonzero(is_unrated))
    result = ratings.take(~is_unrated) if skipped_count else ratings
    if (previous_versions := ratings.previous_versions) is not None:
        valid_versions = previous_versions.take(previous_versions.values != unrated_value)
        skipped_count += len(previous_versions) - len(valid_versions)
        is_restored = compute_overlap_mask(valid_versions, ratings.take(is_unrated))
        is_restored[np.flatnonzero(is_restored)[find_superseded_rows(valid_versions.take(is_restored))]] = False
        remaining_versions = valid_versions.take(~is_restored)
        if is_restored.any():
            result = concatenate_ratings(
                result, valid_versions.take(is_restored).reindex(result.user_ids, result.item_ids)
            )
        duplicate_count = len(remaining_versions)
        result = replace(
            result, previous_versions=remaining_versions if duplicate_count else None, duplicate_count=duplicate_count
        )
    if not skipped_count:
        return ratings
    if not len(result):
        raise HalfstarError(
            f"Every value in {ratings.name} is {unrated_value:g}, so none is left. Check {format_option('unrated')}."
        )
    logger.warning("Skipped %s unrated in %s.", f"{skipped_count:,}", ratings.name)
    return result


def _apply_scale(ratings: Ratings, scale: tuple[float, float]) -> Ratings:
    name = ratings.name
    check_within_scale(ratings.values, scale, lambda row, problem: HalfstarError(f"{name}, row {row + 1}: {problem}"))
    if (previous_versions := ratings.previous_versions) is not None:
        check_within_scale(
            previous_versions.values, scale, lambda _, problem: HalfstarError(f"{name}, in a repeated pair: {problem}")
        )
    check_scale_resolution(name, ratings.values, scale)
    return replace(ratings, explicit_scale=scale)
