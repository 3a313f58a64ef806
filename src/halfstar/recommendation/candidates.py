"""The candidate model: how likely a user is to interact with an item, from their rated items and its popularity."""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.online.state import TrainingHistory
from halfstar.kernels.recommendation.candidates import select_top_candidates
from halfstar.kernels.sparse import CsrMatrix
from halfstar.recommendation.item_weights import fit_item_weights
from halfstar.recommendation.popularity import ItemPopularity, sum_training_recency
from halfstar.utils.arrays import Array, locate_csr_rows
from halfstar.utils.threads import ThreadPool

# How much more a rated item counts for each unit of score above the mean. Chosen on validation ratings.
_STRENGTH_SLOPE = 0.15


class CandidateModel(NamedTuple):
    weights: CsrMatrix  # from item to item
    recent_counts: Array  # as in `ItemPopularity`, at the end of training

    @classmethod
    def fit(cls, training: TrainingHistory, uses_trends: bool, workers: ThreadPool) -> CandidateModel:
        item_count = len(training.item_counts) - 1
        has_trends = uses_trends and len(training.times)
        recent_counts = sum_training_recency(training, item_count) if has_trends else np.zeros((0, item_count))
        return cls(fit_item_weights(training.indptr, training.items, item_count, workers), recent_counts)

    def get_top_candidates(
        self, rated: CsrMatrix, mean_score: float, popularity: ItemPopularity, is_eligible: Array, count: int
    ) -> tuple[Array, Array]:
        """`select_top_candidates` for users with these ratings. `mean_score` is that of the training ratings."""
        rated = rated._replace(data=compute_strengths(rated, mean_score))
        return select_top_candidates(
            rated, self.weights, popularity.trends, popularity.base_scores, popularity.base_order, is_eligible, count
        )

    def get_weights(self, source_items: Array, target_item: int) -> Array:
        """The weight from each of the source items to the target item."""
        indptr, entries = locate_csr_rows(self.weights.indptr, source_items)
        rows = np.repeat(np.arange(len(source_items)), np.diff(indptr))
        is_target = self.weights.indices[entries] == target_item
        return np.bincount(rows[is_target], self.weights.data[entries[is_target]], len(source_items))


def compute_strengths(rated: CsrMatrix, mean_score: float) -> Array:
    """How much each rated item counts towards its user's candidates; 1 where the scores are not stored."""
    if len(rated.data) < len(rated.indices):
        return np.ones(len(rated.indices), np.float32)
    return np.asarray(1 + np.float32(_STRENGTH_SLOPE) * (rated.data - np.float32(mean_score)))
