"""Conversion of callers' arguments to a model's pairs, indices and ratings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from halfstar.data.arrow import from_strings
from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.io.arguments import Source
from halfstar.io.new_user import read_single_user_ratings
from halfstar.io.reading import parse_query_times, read_pairs
from halfstar.io.site_exports import NEW_USER_ID
from halfstar.online.predictor import OnlinePredictor
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.errors import HalfstarError, format_option

type TimeColumn = ArrayLike | date | Sequence[date] | None
type UserRatings = Mapping[Any, float] | Source  # {item: rating}, or one user's table

MIN_IDS_FOR_MISMATCH_ERROR = 20  # distinct users or items, from which pairs without a known id are the wrong file


def parse_pairs(predictor: OnlinePredictor, users: Any, items: Any, times: Any) -> Pairs:
    """Pairs from columns, any of which may be a single value; or, without `items`, from one table."""
    if items is None:
        if isinstance(users, int | float | np.generic) or getattr(users, "ndim", 2) != 2 or times is not None:
            raise HalfstarError("Give users and items, or one table that has a column of each.")
        return next(check_known_ids(predictor, [read_pairs(users, times=predictor.pipeline.uses_times)]))
    user_ids, user_indices = encode_id_column(users, "user")
    item_ids, item_indices = encode_id_column(items, "item")
    columns = [user_indices, item_indices] + ([] if times is None else [parse_query_times(times)])
    try:
        users, items, *time_columns = np.broadcast_arrays(*columns)
    except ValueError:
        names = "users", "items", "times"
        sizes = " and ".join(f"{len(column):,} {name}" for column, name in zip(columns, names, strict=False))
        raise HalfstarError(f"Got {sizes}. Give as many of each, or a single one.") from None
    times = time_columns[0] if time_columns else None
    pairs = Pairs(user_ids=user_ids, item_ids=item_ids, users=users, items=items, times=times)
    return pairs if len(pairs) < MIN_IDS_FOR_MISMATCH_ERROR else next(check_known_ids(predictor, [pairs]))


def parse_user_ratings(ratings: UserRatings, model_scale: tuple[float, float]) -> Ratings:
    """One user's ratings, from `{item: rating}` or a table."""
    source: Any = ratings
    if getattr(source, "ndim", 0) == 1 and hasattr(source, "to_dict"):  # a pandas Series
        source = source.to_dict()
    if not (isinstance(source, Mapping) and all(np.ndim(value) == 0 for value in source.values())):
        return read_single_user_ratings(source, model_scale)
    if not source:
        raise HalfstarError("ratings must hold at least one rating; got none.")
    try:
        values = np.array(list(source.values()), np.float64)
    except (TypeError, ValueError) as error:
        raise HalfstarError(f"The values of ratings must be numbers: {error}.") from None
    item_ids, items = encode_id_column(list(source), "item")
    user_ids = Vocabulary(from_strings([NEW_USER_ID]))
    return Ratings(user_ids=user_ids, item_ids=item_ids, users=np.zeros_like(items), items=items, values=values)


def check_known_ids(predictor: OnlinePredictor, batches: Iterable[Pairs]) -> Iterator[Pairs]:
    """The batches, buffered until one has an id that the model knows. Many ids and none known raise an error."""
    user_ids, item_ids = predictor.history.ids[USERS], predictor.history.ids[ITEMS]
    buffered = []
    remaining = iter(batches)
    for batch in remaining:
        buffered.append(batch)
        id_columns = (user_ids, batch.user_ids), (item_ids, batch.item_ids)
        if any((vocabulary.get_indices(ids) != UNKNOWN_INDEX).any() for vocabulary, ids in id_columns):
            yield from buffered
            yield from remaining
            return
    if sum(max(len(batch.user_ids), len(batch.item_ids)) for batch in buffered) >= MIN_IDS_FOR_MISMATCH_ERROR:
        raise HalfstarError(
            f"The model knows none of these users ({buffered[0].user_ids.format_examples()}) or items "
            f"({buffered[0].item_ids.format_examples()}). Its users look like {user_ids.fitted_ids.format_examples()} "
            f"and its items like {item_ids.fitted_ids.format_examples()}. Check that ids are spelt alike, and that "
            "users come before items."
        )
    yield from buffered


def find_index(predictor: OnlinePredictor, entity: int, id_value: Any) -> int:
    """The index of one user or item; `UNKNOWN_INDEX` unless the model has ratings or attributes of it."""
    vocabulary = predictor.history.ids[entity]
    indices = vocabulary.get_indices(encode_id_column([id_value], vocabulary.entity_name)[0])
    return int(indices[0]) if predictor.is_known(entity, indices)[0] else UNKNOWN_INDEX


def require_index(predictor: OnlinePredictor, entity: int, id_value: Any) -> int:
    """The index of one user or item that the model must know."""
    if (index := find_index(predictor, entity, id_value)) == UNKNOWN_INDEX:
        vocabulary = predictor.history.ids[entity]
        name = vocabulary.entity_name
        hint = f" For a new user, give their ratings ({format_option('ratings')})." if entity == USERS else ""
        raise HalfstarError(
            f"The model has no {name} {encode_id_column([id_value], name)[0].format_examples()}; its ids look like "
            f"{vocabulary.fitted_ids.format_examples()}.{hint}"
        )
    return index
