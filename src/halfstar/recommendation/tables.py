"""Top-N lists as tables in users' ids: for a known user, a new user, an anonymous user or everyone."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import from_numpy, from_strings
from halfstar.data.id_encoding import encode_id_column
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.io.arguments import Id
from halfstar.io.site_exports import NEW_USER_ID
from halfstar.online.inputs import UserRatings, find_index, parse_user_ratings, require_index
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.updates import use_temporary_ratings
from halfstar.recommendation.explanations import find_reasons
from halfstar.recommendation.filters import UserFilter
from halfstar.recommendation.recommender import Recommender
from halfstar.recommendation.request import RANKINGS, ListRequest
from halfstar.recommendation.top_n import rank_items
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, logger
from halfstar.utils.progress import track_progress
from halfstar.utils.threads import ThreadPool

_ANONYMOUS_USER_LABEL = "visitor"
_ROW_BATCH_SIZE = 1 << 17
_REASON_COUNT = 3


def build_user_list(
    recommender: Recommender, user: Id | None, ratings: UserRatings | None, request: ListRequest, explains: bool = False
) -> pa.Table:
    """One list. `explains` adds the column `because`: the user's items that raised each item most."""
    fitted_user_ids = recommender.predictor.pipeline.user_ids
    user_ids = None
    if user is None:
        if name := next(iter(request.user_filters), None):
            raise HalfstarError(
                f"{format_option(name)} has a user column, so it needs a user. Give one, or remove the column."
            )
        label = from_strings([_ANONYMOUS_USER_LABEL if ratings is None else NEW_USER_ID])
    else:
        user_ids, rows = encode_id_column([user], "user")
        label = user_ids.match_id_type(fitted_user_ids).decode_to_arrow(rows)
    if request.rank == "liked":
        recommender.get_candidate_model()  # fitted on first use, which must not block threads that wait for the lock
    with _lock_for_user(recommender, user, ratings) as (locked, user_index):
        if user_ids is not None:
            if user_index == UNKNOWN_INDEX:
                logger.warning(
                    "The model has no user %s (its ids look like %s), so this is the list for an anonymous user.",
                    user_ids.format_examples(),
                    fitted_user_ids.format_examples(),
                )
            _check_filter_users(locked.predictor, request, user_ids)
        table = _build_table(locked, np.array([user_index], np.int32), label, request, ThreadPool(1), explains)
    if len(table) < request.n:
        logger.warning("Only %s unrated items can be offered.", f"{len(table):,}")
    return table


def stream_all_lists(
    recommender: Recommender, request: ListRequest, workers: ThreadPool, explains: bool = False
) -> Iterator[pa.Table]:
    """Every user's list, a batch at a time. An update can come between two batches."""
    predictor = recommender.predictor
    user_ids, item_ids = predictor.history.ids
    with predictor.lock.acquire_read():
        users = np.arange(len(user_ids), dtype=np.int32)
        users = users[predictor.is_known(USERS, users)]
        batch_size = max(_ROW_BATCH_SIZE // min(request.n, len(item_ids)), 1)
        _check_filter_users(predictor, request)
        if isinstance(request.among, UserFilter):
            _warn_of_unlisted_users(predictor, users, request.among)
    with track_progress("recommending", len(users)) as advance:
        for batch in np.split(users, range(batch_size, len(users), batch_size)):
            with predictor.lock.acquire_read():
                table = _build_table(recommender, batch, user_ids.decode_indices(batch), request, workers, explains)
            advance(len(batch))
            yield table


def explain_item(
    recommender: Recommender, user: Id | None, ratings: UserRatings | None, item: Id, n: int
) -> Iterable[tuple[Id, float]]:
    """`find_reasons` in users' ids."""
    if user is None and ratings is None:
        raise HalfstarError("An anonymous user has no ratings to explain an item by. Give a user, or ratings.")
    recommender.get_candidate_model()
    with _lock_for_user(recommender, user, ratings) as (locked, user_index):
        predictor = locked.predictor
        if ratings is None:
            user_index = require_index(predictor, USERS, user)
        items, effects = find_reasons(locked, user_index, require_index(predictor, ITEMS, item), n, RANKINGS[0])
        return zip(predictor.history.ids[ITEMS].decode_indices(items).to_pylist(), effects.tolist(), strict=True)


def add_titles(table: pa.Table, titles: Mapping[str, str] | None) -> pa.Table:
    """The lists with a `title` column, blank where an item has none, and with any reasons joined into one text."""
    reasons = table["because"].to_pylist() if "because" in table.column_names else None
    if reasons is not None:
        table = table.drop_columns("because")
    if titles is not None:
        item_titles = (titles.get(str(item), "") for item in table["item"].to_pylist())
        table = table.append_column("title", from_strings(item_titles))
    if reasons is not None:
        texts = ("; ".join((titles or {}).get(str(item), str(item)) for item in items) for items in reasons)
        table = table.append_column("because", from_strings(texts))
    return table


@contextmanager
def _lock_for_user(
    recommender: Recommender, user: Id | None, ratings: UserRatings | None
) -> Iterator[tuple[Recommender, int]]:
    """The recommender, locked and with any temporary ratings, and the user's index: `UNKNOWN_INDEX` if anonymous."""
    predictor = recommender.predictor
    with predictor.lock.acquire_read():
        user_index = UNKNOWN_INDEX if user is None else find_index(predictor, USERS, user)
        if ratings is None:
            yield recommender, user_index
            return
    scale = predictor.pipeline.scale
    parsed_ratings = parse_user_ratings(ratings, (scale.low, scale.high))
    known_index = None if user_index == UNKNOWN_INDEX else user_index
    with use_temporary_ratings(predictor, known_index, parsed_ratings) as (temporary_predictor, user_index):
        yield recommender.with_predictor(temporary_predictor), user_index


def _check_filter_users(predictor: OnlinePredictor, request: ListRequest, served_ids: Vocabulary | None = None) -> None:
    """Report a per-user filter that has neither a user of the model nor one of `served_ids`."""
    for name, user_filter in request.user_filters.items():
        filter_ids = user_filter.user_ids
        is_served = served_ids is not None and (filter_ids.get_indices(served_ids) != UNKNOWN_INDEX).any()
        if (
            is_served
            or not len(filter_ids)
            or (predictor.history.ids[USERS].get_indices(filter_ids) != UNKNOWN_INDEX).any()
        ):
            continue
        message = (
            f"The model knows none of the users of {format_option(name)} ({filter_ids.format_examples()}); its users "
            f"look like {predictor.pipeline.user_ids.format_examples()}."
        )
        if name == "among":
            raise HalfstarError(message)
        logger.warning("%s", message)


def _warn_of_unlisted_users(predictor: OnlinePredictor, users: Array, among: UserFilter) -> None:
    """Count the users who are only in `among`, or only in `users`."""
    filter_users = predictor.history.ids[USERS].get_indices(among.user_ids)
    option = format_option("among")
    if count := np.count_nonzero(~np.isin(filter_users, users)):
        logger.warning("Users of %s that the model does not know get no list (%s).", option, f"{count:,}")
    if count := np.count_nonzero(~np.isin(users, filter_users)):
        logger.warning("Users without a row in %s get no list (%s).", option, f"{count:,}")


def _build_table(
    recommender: Recommender, users: Array, labels: pa.Array, request: ListRequest, workers: ThreadPool, explains: bool
) -> pa.Table:
    predictor = recommender.predictor
    item_ids = predictor.history.ids[ITEMS]
    ranked = rank_items(
        recommender, users, request.select_users(Vocabulary(labels)) if request.user_filters else request, workers
    )
    columns = {
        "user": labels.take(from_numpy(ranked.user_rows)),
        "rank": from_numpy(ranked.ranks),
        "item": item_ids.decode_indices(ranked.items),
        "prediction": from_numpy(predictor.pipeline.convert_scores(ranked.scores)),
    }
    if explains:
        pairs = zip(users[ranked.user_rows].tolist(), ranked.items.tolist(), strict=True)
        reasons = [np.zeros(0, np.int32)]  # gives the offsets their leading 0
        reasons += [find_reasons(recommender, user, item, _REASON_COUNT, request.rank)[0] for user, item in pairs]
        offsets = from_numpy(np.cumsum(list(map(len, reasons)), dtype=np.int32))
        columns["because"] = pa.ListArray.from_arrays(offsets, item_ids.decode_indices(np.concatenate(reasons)))
    return pa.Table.from_arrays(list(columns.values()), list(columns))
