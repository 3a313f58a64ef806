"""Checks that refuse a batch of ratings which would corrupt a model, before anything is learned."""

import time

import numpy as np

from halfstar.data.arrow import from_numpy, from_strings
from halfstar.data.ratings import Ratings
from halfstar.data.times import MAX_COUNTER, SECONDS_PER_DAY, format_iso_date
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.kernels.online.state import find_training_pairs
from halfstar.online.inputs import MIN_IDS_FOR_MISMATCH_ERROR, check_known_ids
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.vocabulary import GrowingVocabulary
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

_CLOCK_TOLERANCE_SECONDS = SECONDS_PER_DAY  # covers a local time that is read as UTC
_YEAR_SECONDS = 365 * SECONDS_PER_DAY
_MIN_SWAPPED_IDS = 5  # in each column, where users and items share ids and a few may match by chance


def check_rating_scale(predictor: OnlinePredictor, ratings: Ratings) -> None:
    """Refuse a rating outside the model's scale."""
    low, high = predictor.pipeline.scale.low, predictor.pipeline.scale.high
    values = ratings.values
    tolerance = 1e-6 * (high - low)  # an end such as 0.1 may have come as float32
    if (invalid_rows := np.flatnonzero(~((low - tolerance <= values) & (values <= high + tolerance)))).size:
        item = ratings.item_ids.decode(ratings.items[invalid_rows[:1]]).tolist()[0]
        raise HalfstarError(
            f"The rating {values[invalid_rows[0]]:g} for the item {item!r} is off the model's scale, {low:g} to "
            f"{high:g}, so nothing was learned. Correct it, or fit again with a wider {format_option('scale')}; if it "
            f"means no rating, add {format_option('unrated', values[invalid_rows[0]].item())}."
        )


def check_update_times(predictor: OnlinePredictor, ratings: Ratings) -> None:
    """Refuse a time in the future. A model whose own times are in the future, as in a simulation, allows a year.

    A model with dates also refuses counters that are unset, or that would lose to its training ratings of their pairs.
    """
    if ratings.times is not None and not ratings.has_dates and predictor.history.current_time >= MAX_COUNTER:
        pairs = predictor.history.encode_pairs(ratings)
        training = predictor.get_models()[0].bank.state.training
        if (
            ratings.times.min() <= 0
            or find_training_pairs(training, np.array(pairs.users), np.array(pairs.items)).any()
        ):
            raise HalfstarError(
                f"{ratings.name} has the time {ratings.times.min()}, but the model's times are dates, so nothing was "
                f"learned. Correct the times, give {format_option('time_unit')}, or leave them out with "
                f"{_format_columns()}."
            )
    max_time = time.time() + _CLOCK_TOLERANCE_SECONDS
    _check_max_time(
        ratings,
        predictor.history.current_time + _YEAR_SECONDS if predictor.history.current_time > max_time + 1 else max_time,
    )


def check_training_times(ratings: Ratings) -> None:
    """Refuse times in the future that are over a year from the present, unless all the times are."""
    max_time = time.time() + _CLOCK_TOLERANCE_SECONDS
    times = ratings.times
    if times is None or not times.min() <= max_time < times.max():
        return
    if times[times > max_time].min() > max_time + _YEAR_SECONDS:
        _check_max_time(ratings, max_time)


def _check_max_time(ratings: Ratings, max_time: float) -> None:
    if ratings.times is None or not (future_rows := np.flatnonzero(ratings.times > max_time)).size:
        return
    row = future_rows[:1]
    user, item = ratings.user_ids.decode(ratings.users[row]), ratings.item_ids.decode(ratings.items[row])
    raise HalfstarError(
        f"{ratings.name} has {len(future_rows):,} of its times in the future: user {user.tolist()[0]!r} rated item "
        f"{item.tolist()[0]!r} on {format_iso_date(ratings.times[row[0]])}. The model's clock would move there, so "
        f"nothing was learned. Correct the times, or leave them out with {_format_columns()}."
    )


def check_new_ids(predictor: OnlinePredictor, ratings: Ratings) -> None:
    """Refuse new ids that look like a mistake: swapped columns, dropped leading zeros, or no known id among many."""
    batch_ids = _get_used_ids(ratings.user_ids, ratings.users), _get_used_ids(ratings.item_ids, ratings.items)
    is_new = [
        predictor.history.ids[entity].get_indices(batch_ids[entity]) == UNKNOWN_INDEX for entity in (USERS, ITEMS)
    ]
    new_ids = [Vocabulary(ids.strings.filter(from_numpy(mask))) for ids, mask in zip(batch_ids, is_new, strict=True)]
    if all(mask.any() for mask in is_new):
        _check_column_order(predictor, new_ids, [len(ids) for ids in batch_ids])
    for vocabulary, ids in zip(predictor.history.ids, new_ids, strict=True):
        _check_leading_zeros(vocabulary, ids)
    if min(len(ratings.user_ids), len(ratings.item_ids)) >= MIN_IDS_FOR_MISMATCH_ERROR:  # many may rate one new item
        next(check_known_ids(predictor, [ratings]))


def _get_used_ids(ids: Vocabulary, indices: Array) -> Vocabulary:
    """A vocabulary may hold ids that no row uses."""
    return ids if len(ids) == 1 else Vocabulary(ids.strings.take(from_numpy(np.unique(indices))))


def _check_column_order(predictor: OnlinePredictor, new_ids: list[Vocabulary], id_counts: list[int]) -> None:
    users, items = predictor.history.ids
    crossed_counts = (
        np.count_nonzero(items.get_indices(new_ids[USERS]) != UNKNOWN_INDEX),
        np.count_nonzero(users.get_indices(new_ids[ITEMS]) != UNKNOWN_INDEX),
    )
    if not all(2 * crossed > total for crossed, total in zip(crossed_counts, id_counts, strict=True)):
        return
    if (
        min(crossed_counts) < _MIN_SWAPPED_IDS
        and (users.fitted_ids.get_indices(items.fitted_ids) != UNKNOWN_INDEX).any()
    ):
        return
    raise HalfstarError(
        "The columns look swapped, so nothing was learned: the model knows these users "
        f"({new_ids[USERS].format_examples()}) only as items, and these items ({new_ids[ITEMS].format_examples()}) "
        f"only as users. Name the right columns with {_format_columns()} or, if the ids are new, add "
        f"{format_option('trust_ids', True)}."
    )


def _check_leading_zeros(vocabulary: GrowingVocabulary, new_ids: Vocabulary) -> None:
    if not len(new_ids):
        return
    spellings: dict[str, str] = {}
    for text in filter(str.isdecimal, new_ids.strings.to_pylist()):
        digits = text.lstrip("0") or "0"
        spellings |= {digits.zfill(width): text for width in (0, *vocabulary.padded_widths)}
    if not spellings:
        return
    known = np.flatnonzero(vocabulary.get_indices(Vocabulary(from_strings(spellings))) != UNKNOWN_INDEX)
    if len(known):
        known_text = list(spellings)[known[0]]
        raise HalfstarError(
            f"The new {vocabulary.entity_name} {spellings[known_text]!r} differs from the model's {known_text!r} only "
            "in leading zeros, which spreadsheets drop, so nothing was learned. Spell the ids as the model does or, if "
            f"they are different ids, add {format_option('trust_ids', True)}."
        )


def _format_columns() -> str:
    return format_option("columns", "USER,ITEM,RATING")
