"""Ratings given to a fitted model: permanently by `update`, or for the duration of one call."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from halfstar.data.duplicates import include_previous_versions
from halfstar.data.ratings import Attributes, Ratings
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.attributes import read_attributes
from halfstar.io.parsing.raw_table import EmptySourceError
from halfstar.io.reading import read_update_ratings
from halfstar.online.batch_checks import check_new_ids, check_rating_scale, check_update_times
from halfstar.online.cold_start import apply_cold_start, create_cold_start_snapshot, estimate_cold_start
from halfstar.online.history import UpdateBatch, sort_by_time
from halfstar.online.predictor import OnlinePredictor
from halfstar.pipeline.fit import warn_of_unused_attributes
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.errors import HalfstarError, logger
from halfstar.utils.threads import ThreadPool

_MAX_LISTED_ITEMS = 10  # unknown items named in a warning


class UpdateSummary(NamedTuple):
    """What an update added to a model."""

    row_count: int = 0
    learned_count: int = 0  # of new or changed ratings
    new_user_count: int = 0
    new_item_count: int = 0

    def __str__(self) -> str:
        return (
            f"Learned {self.learned_count:,} new or changed ratings from {self.row_count:,}, with "
            f"{self.new_user_count:,} new users and {self.new_item_count:,} new items"
        )


def read_update_batch(source: Source, threads: int | None, read_options: ReadKeywords) -> Ratings | None:
    """The ratings for an update, or None if there are no rows, which is not an error.

    Attribute tables describe the model's ids, so unlike in a fit they need not match those of the batch.
    """
    options: dict[str, Any] = dict(read_options)
    user_table, item_table = options.pop("user_features", None), options.pop("item_features", None)
    try:
        ratings = read_update_ratings(source, threads=threads, **options)
    except EmptySourceError as error:
        logger.warning("There is nothing to learn: %s", error)
        return None
    if user_table is not None:
        attributes, mode = read_attributes(user_table, options.get("encoding"))
        ratings = replace(ratings, user_attributes=attributes, mode=ratings.mode & mode)
    if item_table is not None:
        attributes, mode = read_attributes(item_table, options.get("encoding"))
        ratings = replace(ratings, item_attributes=attributes, mode=ratings.mode & mode)
    return ratings


def update_predictor(
    predictor: OnlinePredictor, ratings: Ratings | None, workers: ThreadPool, file_name: str | None, trust_ids: bool
) -> UpdateSummary:
    """Learn ratings and any attributes beside them. After an error the model is unchanged."""
    predictor.get_models()
    if ratings is None:
        return UpdateSummary()
    history = predictor.history
    all_versions = include_previous_versions(ratings)
    check_rating_scale(predictor, all_versions)
    scale = predictor.pipeline.scale.low, predictor.pipeline.scale.high
    if ratings.explicit_scale not in (None, scale):
        logger.warning("The model keeps its scale, %g to %g, and learns these ratings as they are.", *scale)
    tables = {USERS: ratings.user_attributes, ITEMS: ratings.item_attributes}
    if warn_of_unused_attributes(ratings, [predictor.pipeline.primary.algorithm]):
        tables = {}
    with predictor.lock.acquire_write():
        check_update_times(predictor, all_versions)
        if not trust_ids:
            check_new_ids(predictor, ratings)
        integer_vocabularies = [vocabulary for vocabulary in history.ids if vocabulary.has_integer_ids]
        counts_before = history.committed_count, *map(len, history.ids)
        outdated_count = _learn_atomically(predictor, all_versions, tables, workers, file_name)
        history.mode &= ratings.mode
        counts_after = history.committed_count, *map(len, history.ids)
        changed_names = [
            vocabulary.entity_name for vocabulary in integer_vocabularies if not vocabulary.has_integer_ids
        ]
    if outdated_count:
        logger.warning("Ignored %s ratings whose pairs the model has with a later time.", f"{outdated_count:,}")
    for name in changed_names:
        logger.warning("Some new %s ids are not integers, so all %s ids now come back as text.", name, name)
    increments = (after - before for before, after in zip(counts_before, counts_after, strict=True))
    return UpdateSummary(len(ratings) + ratings.duplicate_count, *increments)


def use_temporary_ratings(
    predictor: OnlinePredictor, user: int | None, ratings: Ratings
) -> AbstractContextManager[tuple[OnlinePredictor, int]]:
    """`OnlinePredictor.use_temporary_ratings` for one user's ratings. Unknown items are skipped, with a warning."""
    check_rating_scale(predictor, ratings)
    return predictor.use_temporary_ratings(user, lambda index: _encode_known_items(predictor, ratings, index))


def _learn_atomically(
    predictor: OnlinePredictor,
    ratings: Ratings,
    tables: dict[int, Attributes | None],
    workers: ThreadPool,
    file_name: str | None,
) -> int:
    """Learn everything or nothing, and return the number of outdated ratings."""
    with ExitStack() as rollback:
        for vocabulary in predictor.history.ids:
            rollback.callback(vocabulary.truncate, len(vocabulary))
        cold_starts = [estimate_cold_start(predictor, entity, table) for entity, table in tables.items() if table]
        if cold_starts:
            rollback.callback(create_cold_start_snapshot(predictor))
        batch = predictor.history.encode_ratings(ratings)
        for cold_start in cold_starts:
            apply_cold_start(predictor, cold_start)
        outdated_count = _learn_unless_retried(predictor, batch, workers, file_name)
        rollback.pop_all()
    return outdated_count


def _learn_unless_retried(
    predictor: OnlinePredictor, batch: UpdateBatch, workers: ThreadPool, file_name: str | None
) -> int:
    """Skip a batch that repeats an earlier one, whose ratings may have been changed since.

    A user may change a rating back, so a single rating is a retry only if it comes from a file of the same name.
    """
    history = predictor.history
    label = file_name if len(batch.users) == 1 else ""
    digest = None if label is None else batch.compute_digest(label)
    if digest in history.batch_digests:
        logger.warning("The model has already learned this batch, so it is skipped.")
        return 0
    with predictor.open_transaction(batch, commit=True):
        outcome = predictor.learn_batch(batch, workers)
        may_overwrite_later_ratings = batch.times is None or history.entry_count > history.committed_count
        if digest is not None and may_overwrite_later_ratings:
            history.batch_digests[digest] = None
    return outcome.outdated_count


def _encode_known_items(predictor: OnlinePredictor, ratings: Ratings, user: int) -> UpdateBatch:
    ratings = sort_by_time(ratings)
    items = predictor.history.ids[ITEMS].get_indices(ratings.item_ids)[ratings.items]
    is_known = predictor.is_known(ITEMS, items)
    if not is_known.any():
        raise HalfstarError(
            f"The model knows none of the rated items ({ratings.item_ids.format_examples()}); "
            f"its items look like {predictor.pipeline.item_ids.format_examples()}."
        )
    if not is_known.all():
        skipped = ratings.item_ids.decode(ratings.items[~is_known]).tolist()
        listed = ", ".join(map(repr, skipped[:_MAX_LISTED_ITEMS]))
        remainder = f" and {len(skipped) - _MAX_LISTED_ITEMS:,} more" if len(skipped) > _MAX_LISTED_ITEMS else ""
        logger.warning("Skipped items that the model does not know: %s%s.", listed, remainder)
    scores = predictor.pipeline.scale.normalize(ratings.values)
    return UpdateBatch(np.full(len(items), user, np.int32), items, ratings.exact_times, scores).select_rows(is_known)
