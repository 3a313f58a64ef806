"""The result of a fit: a model's state, with the ids, rating scale and fallback that turn scores into predictions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from halfstar.calibration.conformal import ConformalCalibration
from halfstar.calibration.medians import MedianCalibration
from halfstar.data.ratings import Pairs
from halfstar.data.vocabulary import Vocabulary
from halfstar.training.baseline import Baseline
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.training_set import ITEMS, USERS, Queries, RatingScale
from halfstar.utils.arrays import Array, fill_nan, make_read_only_view
from halfstar.utils.threads import ThreadPool


@dataclass(frozen=True, eq=False)
class FittedPipeline:
    """Predicts with `primary`; where that abstains with `fallback`, and then with `baseline`.

    It is immutable, so any number of threads may use it.
    """

    primary: FittedAlgorithm
    fallback: FittedAlgorithm | None
    baseline: Baseline
    scale: RatingScale
    user_ids: Vocabulary
    item_ids: Vocabulary
    user_counts: Array  # the number of training ratings by index, followed by 0 for `UNKNOWN_INDEX`
    item_counts: Array
    medians: MedianCalibration | None = None  # set if the loss is "mae"
    expected_error: dict[str, Any] | None = None  # this and `uncertainty` are None unless the error was estimated
    uncertainty: ConformalCalibration | None = None

    @property
    def uses_times(self) -> bool:
        return any(model.algorithm.uses_times for model in (self.primary, self.fallback) if model)

    def encode_pairs(self, pairs: Pairs) -> Queries:
        """Convert `pairs` to this model's indices."""
        if pairs.user_ids is not self.user_ids or pairs.item_ids is not self.item_ids:
            pairs = pairs.reindex(self.user_ids, self.item_ids)
        return Queries(pairs.users, pairs.items, pairs.times)

    def predict_scores(self, pairs: Queries, workers: ThreadPool) -> tuple[Array, Array]:
        """Unclipped scores for all pairs, and a mask that is false where a fallback supplied them."""
        scores = self.primary.predict_scores(pairs, workers)
        is_model_prediction = ~np.isnan(scores)
        if not is_model_prediction.all():
            scores[~is_model_prediction] = self.predict_fallback_scores(pairs.take(~is_model_prediction), workers)
        return scores, is_model_prediction

    def predict_fallback_scores(self, pairs: Queries, workers: ThreadPool) -> Array:
        """The scores of `fallback`, or of `baseline` where it abstains or is None."""
        baseline_scores = self.baseline.predict(pairs.users, pairs.items)
        if self.fallback is None:
            return baseline_scores
        return fill_nan(self.fallback.predict_scores(pairs, workers), baseline_scores)

    def convert_scores(self, scores: Array) -> Array:
        """Convert predicted means to the predictions on the original scale that minimize the loss."""
        return self.scale.denormalize(scores if self.medians is None else self.medians.predict_medians(scores))

    def predict_one(self, user: object, item: object) -> float | None:
        """The fast path for one pair of ids. Returns None if the pair needs the general path."""
        user_index = self.user_ids.get_exact_index(user)
        item_index = self.item_ids.get_exact_index(item)
        known_users, known_items, indices = self._fast_path_tables
        if not (known_users[user_index] and known_items[item_index]) or self.medians is not None:
            return None
        algorithm, state = self.primary
        pair = Queries(indices[user_index : user_index + 1], indices[item_index : item_index + 1])
        score = algorithm.estimate(state, pair).item()
        return None if math.isnan(score) else self.scale.denormalize_scalar(score)

    @cached_property
    def _fast_path_tables(self) -> tuple[bytes, bytes, Array]:
        """The masks of known users and items, and an array of all indices to slice from.

        The masks are all false without the tag `direct_estimate`, so that every pair goes through `estimate_all`.
        """
        is_direct = self.primary.algorithm._combined_tags.direct_estimate
        known_users = self.primary.get_known_mask(USERS) & is_direct
        known_items = self.primary.get_known_mask(ITEMS) & is_direct
        indices = np.arange(max(len(known_users), len(known_items)), dtype=np.int32)
        return known_users.tobytes(), known_items.tobytes(), make_read_only_view(indices)
