"""Ranking of each user's unrated items. Hold the predictor's lock around any of this."""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.blas import limit_blas_threads
from halfstar.kernels.recommendation.top_n import select_top_columns
from halfstar.online.predictor import OnlinePredictor
from halfstar.recommendation.filters import FilterMasks, UserFilter
from halfstar.recommendation.recommender import Recommender
from halfstar.recommendation.request import ListRequest
from halfstar.training.training_set import ITEMS, USERS, Queries
from halfstar.utils.arrays import Array, make_read_only_view
from halfstar.utils.threads import ThreadPool

_SCORE_BATCH_SIZE = 1 << 20
_CANDIDATE_BATCH_SIZE = 1 << 16
_MIN_BLOCK_SIZE = 8  # users
_FILTERED_BLOCK_SIZE = 16  # users; under a per-user filter, each is scored on the candidates of the whole block
_MIN_CANDIDATE_COUNT = 100  # items whose ratings are predicted for each user


class RankedItems(NamedTuple):
    """A row for each entry of the lists."""

    user_rows: Array  # the user's position among those requested
    ranks: Array  # from 1
    items: Array
    scores: Array


_NO_ITEMS = RankedItems._make([*np.zeros((3, 0), np.int32), np.zeros(0)])


def rank_items(recommender: Recommender, users: Array, request: ListRequest, workers: ThreadPool) -> RankedItems:
    """The lists of these users. An anonymous user has `UNKNOWN_INDEX`."""
    predictor = recommender.predictor
    is_eligible = request.find_eligible_items(predictor)
    if request.rank == "liked":
        recommender.get_popularity(workers)  # fits the candidate model on all threads, and not inside a block
        rank_block, block_size = _rank_by_liking, _CANDIDATE_BATCH_SIZE // _count_candidates(request.n)
    else:
        rank_block, block_size = _rank_by_rating, _choose_block_size(int(is_eligible.sum()))
    masks = {name: FilterMasks(value, predictor.history.ids[ITEMS]) for name, value in request.user_filters.items()}
    if masks:
        block_size = min(block_size, _FILTERED_BLOCK_SIZE)
    among = request.among
    listed_rows = np.flatnonzero(np.diff(among.indptr)) if isinstance(among, UserFilter) else np.arange(len(users))

    def rank_rows(block: slice) -> RankedItems:
        rows = listed_rows[block]
        is_allowed = None
        if masks:
            is_allowed = is_eligible & masks["among"].build_mask(rows) if "among" in masks else is_eligible
            is_allowed = is_allowed & ~masks["exclude"].build_mask(rows) if "exclude" in masks else is_allowed
        item_mask = is_eligible if is_allowed is None else is_allowed.any(axis=0)
        ranked = (
            rank_block(recommender, users[rows], item_mask, request.n, is_allowed) if item_mask.any() else _NO_ITEMS
        )
        return ranked._replace(user_rows=rows[ranked.user_rows])

    if not len(listed_rows):
        return _NO_ITEMS
    if len(listed_rows) == 1 and request.rank == "liked":
        return rank_rows(slice(0, 1))
    with limit_blas_threads():
        blocks = workers.map_chunks(rank_rows, len(listed_rows), max(block_size, _MIN_BLOCK_SIZE))
    return RankedItems(*map(np.concatenate, zip(*blocks, strict=True)))


def _count_candidates(n: int) -> int:
    return max(_MIN_CANDIDATE_COUNT, 5 * n)


def _choose_block_size(item_count: int) -> int:
    """How many users to score at once: a power of two, which leaves no vector lane idle."""
    return 1 << max(_SCORE_BATCH_SIZE // max(item_count, 1), 1).bit_length() - 1


def _rank_by_liking(
    recommender: Recommender, users: Array, item_mask: Array, n: int, is_allowed: Array | None
) -> RankedItems:
    """By the interaction score times the probability of a like. `is_allowed` narrows `item_mask` for each user."""
    candidate_count = min(_count_candidates(n), len(item_mask))
    items, interaction_scores = _select_candidates(recommender, users, item_mask, candidate_count, is_allowed)
    is_candidate = items >= 0
    pairs = Queries(users[np.nonzero(is_candidate)[0]], items[is_candidate])
    scores = np.zeros(items.shape)
    scores[is_candidate] = recommender.predictor.predict_scores(pairs, ThreadPool(1))[0]
    order = np.argsort(-interaction_scores * recommender.predict_like_probability(scores), axis=1)[:, :n]
    rows, positions = np.nonzero(np.take_along_axis(is_candidate, order, axis=1))
    columns = order[rows, positions]
    return RankedItems(rows, positions + 1, items[rows, columns], scores[rows, columns])


def _select_candidates(
    recommender: Recommender, users: Array, item_mask: Array, count: int, is_allowed: Array | None
) -> tuple[Array, Array]:
    """Each user's `count` allowed items with the highest interaction scores, padded with -1; and those scores."""
    predictor = recommender.predictor
    # Enough are fetched that `count` remain for the user who loses the most.
    surplus = 0 if is_allowed is None else np.count_nonzero(item_mask) - min(map(np.count_nonzero, is_allowed))
    items, scores = recommender.get_candidate_model().get_top_candidates(
        predictor.get_user_ratings(users),
        predictor.pipeline.baseline.mean,
        recommender.get_popularity(),
        item_mask,
        count + int(surplus),
    )
    if is_allowed is None:
        return items, scores
    scores *= np.take_along_axis(is_allowed, items, axis=1)
    columns = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    items, scores = np.take_along_axis(items, columns, axis=1), np.take_along_axis(scores, columns, axis=1)
    return np.where(scores > 0, items, np.int32(-1)), scores


def _rank_by_rating(
    recommender: Recommender, users: Array, item_mask: Array, n: int, is_allowed: Array | None
) -> RankedItems:
    """By the predicted score before clipping. `is_allowed` narrows `item_mask` for each user."""
    predictor = recommender.predictor
    fitted = predictor.pipeline.primary
    items = np.flatnonzero(item_mask).astype(np.int32)
    uses_fit_only = predictor.is_as_fitted and bool(fitted.get_known_mask(USERS)[users].all())
    block_scores = _score_block(predictor, users, items, is_allowed, uses_fit_only)
    item_columns = np.where(item_mask, np.cumsum(item_mask, dtype=np.int32) - 1, np.int32(-1))
    rated_indptr, rated_items, _ = map(make_read_only_view, predictor.get_user_ratings(users))
    top_columns = select_top_columns(block_scores, rated_indptr, rated_items, item_columns, min(n, len(items)))
    rows, columns = np.nonzero(top_columns >= 0)[0], top_columns[top_columns >= 0]
    has_ties = uses_fit_only and fitted.algorithm.clips
    if has_ties:  # an item that ties with a list's last is as good a candidate
        min_scores = np.full(len(users), np.inf, np.float32)
        np.minimum.at(min_scores, rows, block_scores[rows, columns])
        rows, columns = np.nonzero(block_scores >= min_scores[:, None])
    # They are scored again as pairs, so that a list shows exactly what `predict` returns.
    pairs = Queries(users[rows], items[columns])
    scores = predictor.predict_scores(pairs, ThreadPool(1))[0]
    tie_breakers = fitted.predict_scores(pairs, ThreadPool(1), unclipped=True) if has_ties else scores
    order = np.lexsort((pairs.items, -tie_breakers, -scores, rows))
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    order = order[ranks <= n]
    return RankedItems(rows[order], ranks[ranks <= n], pairs.items[order], scores[order])


def _score_block(
    predictor: OnlinePredictor, users: Array, items: Array, is_allowed: Array | None, uses_fit_only: bool
) -> Array:
    """float32 scores of shape (users, items), NaN where an item is not allowed for the user."""
    if uses_fit_only:
        fitted = predictor.pipeline.primary
        scores = fitted.algorithm.block_scorer(fitted.state, items)(users)
        if np.isnan(scores.min()):
            rows, columns = np.divmod(np.flatnonzero(np.isnan(scores)), len(items))
            scores[rows, columns] = predictor.pipeline.predict_fallback_scores(
                Queries(users[rows], items[columns]), ThreadPool(1)
            )
        if is_allowed is not None:
            scores[~is_allowed[:, items]] = np.nan
        return scores
    if is_allowed is None:
        pairs = Queries(np.repeat(users, len(items)), np.tile(items, len(users)))
        return predictor.predict_scores(pairs, ThreadPool(1))[0].astype(np.float32).reshape(len(users), len(items))
    scores = np.full((len(users), len(items)), np.nan, np.float32)
    rows, columns = np.nonzero(is_allowed[:, items])
    scores[rows, columns] = predictor.predict_scores(Queries(users[rows], items[columns]), ThreadPool(1))[0]
    return scores
