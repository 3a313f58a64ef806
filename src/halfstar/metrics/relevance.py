"""Binary relevance for ranking metrics: the top quarter of the scale is liked, and the bottom quarter disliked."""

from dataclasses import dataclass

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

_SCALE_FRACTION = 0.25
_TOLERANCE = 1e-6  # a fraction of the scale's width, for rounding and for ratings stored as float32
_MAX_RECLASSIFIED_SHARE = 0.01  # of the held-out ratings, between an inferred scale and the conventional one


@dataclass(frozen=True)
class RelevanceThresholds:
    """Inclusive thresholds, in the units of the ratings."""

    max_disliked: float
    min_liked: float

    @classmethod
    def from_scale(cls, scale: tuple[float, float], tolerance: float = _TOLERANCE) -> RelevanceThresholds:
        """With `tolerance=0`, these are the nominal thresholds that reports show."""
        low, high = scale
        width = (_SCALE_FRACTION + tolerance) * (high - low)
        return cls(max_disliked=low + width, min_liked=high - width)

    def is_liked(self, ratings: Array) -> Array:
        return ratings >= self.min_liked

    def is_disliked(self, ratings: Array) -> Array:
        return ratings <= self.max_disliked


def merge_scales(*rating_sets: Ratings) -> tuple[float, float]:
    """The smallest scale that contains the scale of each of `rating_sets`."""
    return min(ratings.scale[0] for ratings in rating_sets), max(ratings.scale[1] for ratings in rating_sets)


def find_users_with_likes(test_set: Ratings, scale: tuple[float, float]) -> Array:
    """The sorted indices of the users with a liked rating in `test_set`. Only their lists can be evaluated."""
    if test_set.explicit_scale is None:
        _check_inferred_scale(test_set, scale)
    users = np.unique(test_set.users[RelevanceThresholds.from_scale(scale).is_liked(test_set.values)])
    if not len(users):
        raise HalfstarError(
            f"No held-out rating is in the top quarter of the scale, so {format_option('lists')} has nothing to find."
        )
    return users


def _check_inferred_scale(test_set: Ratings, scale: tuple[float, float]) -> None:
    """Raise if the lowest ratings seem to be absent, and their absence changes which ratings are liked or disliked."""
    low, high = scale
    conventional_scale = (1.0 if high > 1 else 0.0, high)
    if low <= conventional_scale[0]:
        return
    inferred = RelevanceThresholds.from_scale(scale)
    conventional = RelevanceThresholds.from_scale(conventional_scale)
    is_reclassified = inferred.is_liked(test_set.values) != conventional.is_liked(test_set.values)
    is_reclassified |= inferred.is_disliked(test_set.values) != conventional.is_disliked(test_set.values)
    if is_reclassified.mean() > _MAX_RECLASSIFIED_SHARE:
        example = tuple(int(bound) if bound % 1 == 0 else float(f"{bound:g}") for bound in conventional_scale)
        raise HalfstarError(
            f"The ratings of {test_set.name} run only from {low:g} to {high:g}, so {format_option('lists')} cannot "
            "tell which are liked (the top quarter of the scale). Give the whole scale, such as "
            f"{format_option('scale', example)}."
        )
