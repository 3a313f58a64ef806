"""What is asked of a top-N list, and which items are eligible for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.online.predictor import OnlinePredictor
from halfstar.recommendation.filters import Filter, UserFilter, get_item_ids, parse_filter
from halfstar.training.training_set import ITEMS
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, logger, make_unknown_name_error, validate_integer

RANKINGS = ("liked", "rating")
# A high mean of a few ratings misleads more than a few interactions do.
DEFAULT_MIN_RATINGS = {"liked": 4, "rating": 20}
_MIN_ELIGIBLE_COUNT = 100  # a default threshold leaves this many items, or half of them


@dataclass(frozen=True)
class ListRequest:
    """`among` and `exclude` may hold ids that the model does not know."""

    n: int
    rank: str = RANKINGS[0]
    min_ratings: int | None = None
    among: Filter | None = None
    exclude: Filter | None = None

    @classmethod
    def from_arguments(cls, n: int, rank: str, min_ratings: int | None, among: Any, exclude: Any) -> ListRequest:
        if rank not in RANKINGS:
            raise make_unknown_name_error("rank", rank, RANKINGS)
        filters = parse_filter(among, "among"), parse_filter(exclude, "exclude")
        return cls(validate_integer(n, "n", 1), rank, min_ratings, *filters)

    @property
    def user_filters(self) -> dict[str, UserFilter]:
        """The filters that are given per user, by field name."""
        filters = {"among": self.among, "exclude": self.exclude}
        return {name: value for name, value in filters.items() if isinstance(value, UserFilter)}

    def select_users(self, user_ids: Vocabulary) -> ListRequest:
        """This request with one row of each per-user filter for each of `user_ids`, as `rank_items` requires."""
        changes: dict[str, Any] = {name: value.select_users(user_ids) for name, value in self.user_filters.items()}
        return replace(self, **changes)

    def find_eligible_items(self, predictor: OnlinePredictor) -> Array:
        """A mask of the items that may be listed for at least one user."""
        has_chosen_candidates = self.among is not None and self.rank == "liked"
        default_min_ratings = 1 if has_chosen_candidates else DEFAULT_MIN_RATINGS[self.rank]
        is_eligible = filter_by_min_ratings(predictor, self.min_ratings, default_min_ratings)
        if self.among is not None:
            item_ids = get_item_ids(self.among)
            is_included = _create_item_mask(predictor, item_ids)
            if len(item_ids) and not is_included.any():
                raise HalfstarError(
                    f"The model knows none of the items of {format_option('among')} ({item_ids.format_examples()}); "
                    f"its items look like {predictor.pipeline.item_ids.format_examples()}."
                )
            is_eligible &= is_included
        if self.exclude is not None:
            item_ids = get_item_ids(self.exclude)
            is_excluded = _create_item_mask(predictor, item_ids)
            if len(item_ids) and not is_excluded.any():
                logger.warning(
                    "The model knows none of the items of %s (%s).",
                    format_option("exclude"),
                    item_ids.format_examples(),
                )
            if not isinstance(self.exclude, UserFilter):
                is_eligible &= ~is_excluded
        return is_eligible


def filter_by_min_ratings(predictor: OnlinePredictor, min_ratings: int | None, default: int) -> Array:
    """A mask of the items with enough ratings. The `default` is lowered if it would leave too few items."""
    items = np.arange(len(predictor.history.ids[ITEMS]), dtype=np.int32)
    counts = predictor.history.count_ratings(ITEMS, items)
    if min_ratings is not None:
        min_ratings = validate_integer(min_ratings, format_option("min_ratings"), 0)
    else:
        rated_counts = counts[counts > 0]
        index = max(len(rated_counts) - _MIN_ELIGIBLE_COUNT, len(rated_counts) // 2)
        min_ratings = min(default, int(np.partition(rated_counts, index)[index]))
    is_eligible = counts >= min_ratings if min_ratings > 0 else predictor.is_known(ITEMS, items)
    if not is_eligible.any():
        raise HalfstarError(
            f"{format_option('min_ratings', min_ratings)} excludes every item; the maximum rating count is "
            f"{counts.max():,}."
        )
    return np.asarray(is_eligible)


def _create_item_mask(predictor: OnlinePredictor, item_ids: Vocabulary) -> Array:
    vocabulary = predictor.history.ids[ITEMS]
    indices = vocabulary.get_indices(item_ids)
    mask = np.zeros(len(vocabulary), bool)
    mask[indices[indices != UNKNOWN_INDEX]] = True
    return mask
