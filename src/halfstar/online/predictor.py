"""The online predictor: a fitted pipeline, corrected by the ratings since the fit.

An update, one call's temporary ratings, a replay and the loading of an updated file all go through `learn_batch`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from halfstar.kernels.online.updating import Observations
from halfstar.kernels.sparse import CsrMatrix
from halfstar.online.corrected_model import CorrectedModel
from halfstar.online.filter_bank import NO_OBSERVATIONS, NO_PAIRS, Corrections
from halfstar.online.history import RatingHistory, UpdateBatch
from halfstar.online.training_data import TrainingData
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.spec import as_algorithm
from halfstar.training.state import State
from halfstar.training.training_set import ITEMS, USERS, Queries
from halfstar.utils.arrays import Array, take_with_default
from halfstar.utils.locks import ReadWriteLock
from halfstar.utils.threads import ThreadPool

_MAX_SMALL_BATCH_SIZE = 1000  # up to here, each pair is looked up by itself and the models learn on one thread
_PAIR_BATCH_SIZE = 1 << 15


class BatchOutcome(NamedTuple):
    corrections: list[Corrections]  # of the pairs of a replay, for each model
    outdated_count: int  # ratings ignored because their pair has a later one


class OnlinePredictor:
    """Hold `lock` around any use that other threads may share."""

    is_updatable = True

    def __init__(self, pipeline: FittedPipeline, training_data: TrainingData, mode: int) -> None:
        self.pipeline = pipeline
        self.training_data = training_data
        self.history = RatingHistory(pipeline, mode)
        self.attribute_only_indices: tuple[set[int], set[int]] = set(), set()  # added ids initialized from attributes
        self.lock = ReadWriteLock(delays_fork=True)
        self._models: list[CorrectedModel] = []
        self._creation_lock = ReadWriteLock()

    def __getstate__(self) -> dict[str, Any]:
        """A snapshot between two updates, without the ratings of a call in progress."""
        with self.lock.acquire_read(), self._creation_lock.acquire_read():
            history = copy(self.history)
            models = list(map(copy, self._models))
            history.bank = models[0].bank if models else None
            indices = tuple(map(copy, self.attribute_only_indices))
            return self.__dict__ | {"history": history, "_models": models, "attribute_only_indices": indices}

    @property
    def is_as_fitted(self) -> bool:
        return not self.history.entry_count and not any(self.attribute_only_indices)

    def get_models(self) -> list[CorrectedModel]:
        """The model, any chosen fallback, and last the baseline. The first call estimates their priors."""
        if not self._models:
            with self._creation_lock.acquire_write():
                self._models = self._models or self._create_models()
        return self._models

    def get_user_ratings(self, users: Array) -> CsrMatrix:
        """These users' rated items and current scores."""
        return self.history.get_user_ratings(self.training_data.history, users)

    def is_known(self, entity: int, indices: Array) -> Array:
        """Which of these users, or items, the model has ratings or attributes of."""
        return self._is_fitted(self.pipeline.primary, entity, indices) | (
            self.history.count_ratings(entity, indices) > 0
        )

    def predict_scores(self, pairs: Queries, workers: ThreadPool) -> tuple[Array, Array]:
        """The unclipped score of every pair, and a mask of those that are the model's own and not a fallback's."""
        if self.is_as_fitted:
            return self.pipeline.predict_scores(self._mask_added_ids(pairs), workers)
        dated_pairs = self._fill_times(pairs)

        def predict_corrections(model: CorrectedModel, rows: Array) -> Corrections:
            chunks = workers.map_chunks(
                lambda chunk: model.bank.run(NO_OBSERVATIONS, dated_pairs.take(rows[chunk])),
                len(rows),
                _PAIR_BATCH_SIZE,
            )
            return Corrections(*np.concatenate(chunks, axis=1))

        return self._predict_with_fallback(pairs, predict_corrections, workers)

    def learn_batch(
        self, batch: UpdateBatch, workers: ThreadPool, pairs: Queries = NO_PAIRS, learned_counts: Array | None = None
    ) -> BatchOutcome:
        """Learn ratings. For a replay, correct each of the `pairs` after as many as `learned_counts` says."""
        models = self.get_models()
        observations = self._create_observations(batch)
        batch_pairs = Queries(batch.users, batch.items, batch.times)
        first_new_entry = self.history.entry_count

        def run_model(model: CorrectedModel) -> Corrections:
            fitted_scores = model.predict_fitted_scores(batch_pairs, workers)[0]
            return model.bank.run(observations._replace(fitted_scores=fitted_scores), pairs, learned_counts)

        is_large = len(batch.users) > _MAX_SMALL_BATCH_SIZE
        corrections = workers.map(run_model, models) if is_large else list(map(run_model, models))
        new_times = self.history.log.times[first_new_entry : self.history.entry_count]
        self.history.latest_time = float(new_times.max(initial=self.history.latest_time))
        return BatchOutcome(corrections, int(np.count_nonzero(observations.is_outdated)))

    def replay_batch(
        self, batch: UpdateBatch, pairs: Queries, learned_counts: Array, workers: ThreadPool
    ) -> tuple[Array, Array]:
        """`predict_scores` of each pair after as many of the batch's ratings as the sorted `learned_counts` say."""
        initial_count = int(np.searchsorted(learned_counts, 0, side="right"))
        initial_scores, is_initial_from_model = self.predict_scores(pairs.take(slice(initial_count)), workers)
        pairs = pairs.take(slice(initial_count, None))
        outcome = self.learn_batch(batch, workers, pairs, learned_counts[initial_count:])
        corrections = dict(zip(self._models, outcome.corrections, strict=True))
        scores, is_from_model = self._predict_with_fallback(
            pairs, lambda model, rows: Corrections(*(column[rows] for column in corrections[model])), workers
        )
        return np.append(initial_scores, scores), np.append(is_initial_from_model, is_from_model)

    @contextmanager
    def open_transaction(self, batch: UpdateBatch, commit: bool) -> Iterator[None]:
        """Roll back whatever the block learns of this batch: always, or with `commit` only if the block fails."""
        history = self.history
        restorers = [model.bank.create_snapshot(batch.users, batch.items) for model in self.get_models()]
        latest_time = history.latest_time
        history.transaction_start = history.committed_count
        is_committed = False
        try:
            yield
            is_committed = commit
        finally:
            history.transaction_start = None
            if not is_committed:
                history.latest_time = latest_time
                for restore_snapshot in restorers:
                    restore_snapshot()

    @contextmanager
    def use_temporary_ratings(
        self, user: int | None, create_batch: Callable[[int], UpdateBatch]
    ) -> Iterator[tuple[OnlinePredictor, int]]:
        """A predictor that has learned further ratings of a user, or of a new one for None, and that user's index.

        `create_batch` gets that index. The ratings are rolled back after the block.
        """
        self.get_models()
        with self.lock.acquire_write():
            user = len(self.history.ids[USERS]) if user is None else user
            batch = create_batch(user)
            with self.open_transaction(batch, commit=False):
                self.learn_batch(batch, ThreadPool(1))
                yield self, user

    def _create_models(self) -> list[CorrectedModel]:
        algorithms = _list_algorithms(self.pipeline)
        all_priors = self.training_data.get_priors(algorithms)
        training = self.training_data.history
        training_end = float(training.times.max()) if len(training.times) else -np.inf
        models = [
            CorrectedModel(fitted, priors, training, training_end)
            for fitted, priors in zip(algorithms, all_priors, strict=True)
        ]
        self.history.training_end = training_end
        self.history.bank = models[0].bank
        return models

    def _is_fitted(self, fitted: FittedAlgorithm, entity: int, indices: Array) -> Array:
        """Which indices the algorithm has parameters for: from the fit, or from attributes since."""
        known_mask = fitted.get_known_mask(entity)
        is_fitted = take_with_default(known_mask, indices)
        if self.attribute_only_indices[entity] and fitted is self.pipeline.primary:
            is_fitted |= np.isin(indices, list(self.attribute_only_indices[entity]))
        return np.asarray(is_fitted)

    def _predict_with_fallback(
        self, pairs: Queries, get_corrections: Callable[[CorrectedModel, Array], Corrections], workers: ThreadPool
    ) -> tuple[Array, Array]:
        """Each pair's score from the first model that does not abstain, and a mask of those from the first of all."""
        scores = np.full(len(pairs.users), np.nan)
        is_from_model = None
        for model in self.get_models():
            if len(rows := np.flatnonzero(np.isnan(scores))):
                remaining = pairs.take(rows)
                corrections = get_corrections(model, rows)
                is_known = (
                    self._is_fitted(model.fitted, USERS, remaining.users) | (corrections.user_entry_counts > 0),
                    self._is_fitted(model.fitted, ITEMS, remaining.items) | (corrections.item_entry_counts > 0),
                )
                scores[rows] = model.predict_scores(remaining, corrections, is_known, workers)
            is_from_model = ~np.isnan(scores) if is_from_model is None else is_from_model
        assert is_from_model is not None
        return scores, is_from_model

    def _mask_added_ids(self, pairs: Queries) -> Queries:
        """The pairs with any id that was added after the fit as an unknown one."""
        user_ids, item_ids = self.history.ids
        if not (user_ids.added_ids or item_ids.added_ids):
            return pairs
        users = np.where(pairs.users < len(user_ids.fitted_ids), pairs.users, np.int32(-1))
        items = np.where(pairs.items < len(item_ids.fitted_ids), pairs.items, np.int32(-1))
        return Queries(users, items, pairs.times)

    def _fill_times(self, pairs: Queries) -> Queries:
        """A pair or rating without a time gets the model's current time."""
        if pairs.times is not None:
            return pairs
        return pairs._replace(times=np.full(len(pairs.users), self.history.current_time))

    def _create_observations(self, batch: UpdateBatch) -> Observations:
        """The kernel's input, still without the fitted scores, which differ by model."""
        users, items = np.array(batch.users, np.int32), np.array(batch.items, np.int32)
        size = len(users)
        is_small = size <= _MAX_SMALL_BATCH_SIZE
        return Observations(
            users=users,
            items=items,
            times=np.array(self._fill_times(Queries(users, items, batch.times)).times, np.float64),
            has_time=np.full(size, batch.times is not None) if batch.has_time is None else np.array(batch.has_time),
            scores=batch.scores.astype(np.float32),
            fitted_scores=NO_OBSERVATIONS.fitted_scores,
            may_repeat=np.ones(size, bool) if is_small else self.history.find_repeated_pairs(users, items),
            is_outdated=np.zeros(size, bool),
        )


def _list_algorithms(pipeline: FittedPipeline) -> list[FittedAlgorithm]:
    """The fit's algorithm, any chosen fallback, and the baseline, unless the algorithm is that baseline."""
    bias = as_algorithm("bias")
    if type(pipeline.primary.algorithm) is type(bias) and pipeline.primary.algorithm._full_spec == bias._full_spec:
        return [pipeline.primary]
    masks = {"known_users": pipeline.user_counts > 0, "known_items": pipeline.item_counts > 0}
    baseline = FittedAlgorithm(bias, State(masks).with_baseline(pipeline.baseline))
    return [pipeline.primary, *([pipeline.fallback] if pipeline.fallback else []), baseline]
