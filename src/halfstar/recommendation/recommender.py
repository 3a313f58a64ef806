"""The state behind top-N lists: an online predictor, with a candidate model and item popularity."""

from typing import Any

import numpy as np

from halfstar.metrics.relevance import RelevanceThresholds
from halfstar.online.predictor import OnlinePredictor
from halfstar.recommendation.candidates import CandidateModel
from halfstar.recommendation.popularity import ItemPopularity, update_popularity
from halfstar.training.training_set import ITEMS
from halfstar.utils.arrays import Array
from halfstar.utils.locks import ReadWriteLock
from halfstar.utils.threads import ThreadPool

_NORMALIZED_SCALE = 1.0, 5.0
_LOGISTIC_SLOPE = 1.7  # log odds of a like per standard deviation of error: the logistic closest to a normal
_LEVEL_SAMPLE_SIZE = 2000  # ratings that show which levels the scale has


class Recommender:
    """`uses_trends` says whether the lists are for the time after the training ratings."""

    def __init__(
        self, predictor: OnlinePredictor, uses_trends: bool = True, candidate_model: CandidateModel | None = None
    ) -> None:
        self.predictor = predictor
        self._uses_trends = uses_trends
        self._candidate_model = candidate_model
        self._popularity: ItemPopularity | None = None
        self._fit_lock = ReadWriteLock()

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached popularity, which may be newer than the copy of the predictor."""
        return self.__dict__ | {"_popularity": None}

    @property
    def like_slope(self) -> float:
        """The log odds of a like per unit of predicted score."""
        return _LOGISTIC_SLOPE / max(self.predictor.pipeline.baseline.residual_std, 0.1)

    def with_predictor(self, predictor: OnlinePredictor) -> Recommender:
        """This recommender for a predictor that has the same items."""
        if predictor is self.predictor:
            return self
        return Recommender(predictor, self._uses_trends, self.get_candidate_model())

    def get_candidate_model(self, workers: ThreadPool | None = None) -> CandidateModel:
        """It is fitted on first use."""
        if self._candidate_model is None:
            training_data = self.predictor.training_data
            with self._fit_lock.acquire_write():
                self._candidate_model = self._candidate_model or CandidateModel.fit(
                    training_data.history, self._uses_trends, workers or ThreadPool(training_data.thread_count)
                )
        return self._candidate_model

    def get_popularity(self, workers: ThreadPool | None = None) -> ItemPopularity:
        """The popularity after every committed update. Hold the predictor's lock."""
        predictor = self.predictor
        history = predictor.history
        popularity = self._popularity or ItemPopularity.from_counts(
            self.get_candidate_model(workers).recent_counts, predictor.pipeline.item_counts[:-1]
        )
        if (popularity.entry_count, len(popularity.counts)) != (history.committed_count, len(history.ids[ITEMS])):
            popularity = update_popularity(popularity, history, predictor.training_data.history)
        self._popularity = popularity
        return popularity

    def predict_like_probability(self, scores: Array) -> Array:
        """Logistic in the predicted score, and 1/2 midway between the lowest liked level and the level below it."""
        training_scores = self.predictor.training_data.history.scores
        levels = training_scores[:: len(training_scores) // _LEVEL_SAMPLE_SIZE + 1]
        is_liked = RelevanceThresholds.from_scale(_NORMALIZED_SCALE).is_liked(levels)
        midpoint = RelevanceThresholds.from_scale(_NORMALIZED_SCALE, tolerance=0).min_liked - 0.5
        if 0 < is_liked.sum() < len(is_liked):
            midpoint = (levels[is_liked].min() + levels[~is_liked].max()) / 2
        return np.asarray(0.5 + 0.5 * np.tanh(self.like_slope * (scores - midpoint) / 2) + 1e-12)
