"""Folds, and the task that evaluates one model on one fold."""

import json
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from halfstar.data.duplicates import append_restored_ratings, get_restored_ratings
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.splits import Split
from halfstar.evaluation.reference_lists import build_reference_lists
from halfstar.model_selection.replay import (
    NEVER,
    UpdatePolicy,
    extend_training_ratings,
    replay_online_model,
    replay_wrapped_estimator,
)
from halfstar.model_selection.tuning import HyperparameterSearch
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.training_data import TrainingData
from halfstar.pipeline.fit import fit_pipeline
from halfstar.recommendation.recommender import Recommender
from halfstar.recommendation.request import ListRequest
from halfstar.recommendation.top_n import rank_items
from halfstar.training.adapter import EstimatorAdapter
from halfstar.training.algorithm import Algorithm
from halfstar.training.context import FitContext
from halfstar.training.training_set import USERS, Training
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.threads import CancellationError, ThreadPool

MAX_REPEATS = 1000

type ResultsByModel = dict[str | None, list[FoldResult]]  # None is the key of a fallback that is fitted separately


def generate_test_rows(split: Split, ratings: Ratings, context: FitContext, repeat_count: int) -> list[Array]:
    """The test rows of each fold, ordered by repeat."""
    return [
        rows
        for repeat_index in range(repeat_count)
        for rows in split.select_test_rows(ratings, context.rng("split", repeat_index))
    ]


@dataclass(frozen=True, eq=False)
class Folds:
    """The dataset that all the tasks of an experiment share."""

    ratings: Ratings
    held_out: list[Array] | Pairs  # each fold's test rows in `ratings`, or the pairs of a separate test set
    validation_strategy: str
    split_type: str = "test"
    rating_stream: Ratings | None = None  # for a replay: the ratings after the cutoff, in time order
    list_users: list[Array] | None = None  # each fold's users who get a top-N list, in the indices of its test pairs

    def get_fold(self, fold_index: int, context: FitContext) -> tuple[Training, Pairs]:
        """A fold's training set, and its test pairs without their ratings."""
        ratings, train_mask, test_pairs = self._split_fold(fold_index)
        context = replace(context, validation_strategy=self.validation_strategy)
        return Training(ratings, context, train_mask), test_pairs

    def get_fold_ratings(self, fold_index: int) -> tuple[Ratings, Ratings]:
        """A fold's training ratings and test ratings."""
        ratings, train_mask, _ = self._split_fold(fold_index)
        assert isinstance(self.held_out, list) and train_mask is not None
        return ratings.take(train_mask), self.ratings.take(self.held_out[fold_index])

    def build_fold_reference_lists(self, fold_index: int, list_length: int) -> dict[str, Array]:
        """The reference recommenders' top-N lists for the fold's `list_users`."""
        assert self.list_users is not None
        ratings, train_mask, test_pairs = self._split_fold(fold_index)
        users = ratings.user_ids.get_indices(test_pairs.user_ids)[self.list_users[fold_index]]
        return build_reference_lists(ratings if train_mask is None else ratings.take(train_mask), users, list_length)

    def count_training_ratings(self, fold_index: int) -> tuple[Array, Array]:
        """For each test rating, the number of training ratings of its user and of its item."""
        ratings = self.ratings
        if not isinstance(self.held_out, list):
            pairs = self.held_out.reindex(ratings.user_ids, ratings.item_ids)
            return np.append(ratings.user_counts, 0)[pairs.users], np.append(ratings.item_counts, 0)[pairs.items]
        test_set = ratings.take(self.held_out[fold_index])
        user_counts = ratings.user_counts - test_set.user_counts
        item_counts = ratings.item_counts - test_set.item_counts
        if (earlier_versions := get_restored_ratings(ratings, test_set, self.split_type)) is not None:
            user_counts = user_counts + earlier_versions.user_counts
            item_counts = item_counts + earlier_versions.item_counts
        return user_counts[test_set.users], item_counts[test_set.items]

    def _split_fold(self, fold_index: int) -> tuple[Ratings, Array | None, Pairs]:
        """The ratings, a mask of the training rows (None for all), and the test pairs."""
        if not isinstance(self.held_out, list):
            return self.ratings, None, self.held_out
        test_rows = self.held_out[fold_index]
        test_set = self.ratings.take(test_rows)
        train_mask = np.ones(len(self.ratings), bool)
        train_mask[test_rows] = False
        return *append_restored_ratings(self.ratings, train_mask, test_set, self.split_type), test_set.to_pairs()


class FoldResult(NamedTuple):
    """The output of a `FoldTask`."""

    predictions: Array  # (policy_count, pair_count), with the baseline's where the model abstains
    is_model_prediction: Array  # the same shape
    elapsed_seconds: Array  # (policy_count,)
    settings: dict[str, Any]  # the hyperparameters that were tuned or adapted
    top_items: Array = np.zeros((0, 0), np.int32)  # (list_user_count, list_length), padded with -1

    def to_arrays(self) -> dict[str, Array]:
        """The contents of a checkpoint file. The keys are part of its format."""
        return {
            "predictions": self.predictions,
            "own": self.is_model_prediction,
            "seconds": self.elapsed_seconds,
            "settings": np.asarray(json.dumps(self.settings)),
            "lists": self.top_items,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> FoldResult:
        return cls(
            predictions=arrays["predictions"],
            is_model_prediction=arrays["own"],
            elapsed_seconds=arrays["seconds"],
            settings=json.loads(str(arrays["settings"])),
            top_items=arrays["lists"],
        )


@dataclass(frozen=True, eq=False)
class FoldTask:
    """One fit of a model on a fold, and its predictions under each of `policies`."""

    model: Algorithm
    fold_index: int
    context: FitContext
    trial_count: int = 0  # of tuning, on a validation set within the fold
    policies: tuple[UpdatePolicy, ...] = (NEVER,)
    refit: tuple[UpdatePolicy, int] | None = None  # if set, fit as of that time and predict the period that it starts
    list_length: int = 0

    @property
    def thread_safe(self) -> bool:
        return self.model._combined_tags.thread_safe

    @property
    def checkpoint_key(self) -> tuple[Any, ...]:
        """Every input, apart from the folds, that determines the result."""
        return (
            self.model.spec,
            self.fold_index,
            self.context.seed,
            self.context.loss,
            self.trial_count,
            self.policies,
            self.refit,
            self.list_length,
        )

    @property
    def _has_updates(self) -> bool:
        return self.policies != (NEVER,)

    def run(self, folds: Folds, workers: ThreadPool) -> FoldResult | Exception:
        """An exception is returned instead of raised, so that the other models' tasks continue."""
        try:
            return self._fit_and_predict(folds, workers.create_child_pool(workers.threads))
        except CancellationError:
            raise
        except Exception as error:
            return error

    def _fit_and_predict(self, folds: Folds, workers: ThreadPool) -> FoldResult:
        training, pairs = self._prepare_fold(folds, workers)
        if isinstance(self.model, EstimatorAdapter) and self._has_updates:
            self.model.require_update_method()
        start_time = time.perf_counter()
        tuned_params = {}
        if self.trial_count:
            tuned_params = HyperparameterSearch(training, self.model).run(self.trial_count).params
        fitted = fit_pipeline(self.model.with_params(**tuned_params) if tuned_params else self.model, training)
        fit_seconds = time.perf_counter() - start_time

        predictor = OnlinePredictor(fitted, TrainingData.from_training_set(training), training.ratings.mode)
        if self._has_updates and not isinstance(self.model, EstimatorAdapter):
            predictor.get_models()  # estimates the priors, which all policies share
        fit_and_prepare_seconds = time.perf_counter() - start_time

        rows = []
        for policy in self.policies:
            start_time = time.perf_counter()
            predictions, is_model_prediction = _predict_with_policy(
                predictor, pairs, policy, folds.rating_stream, workers
            )
            setup_seconds = fit_seconds if policy == NEVER else fit_and_prepare_seconds
            rows.append((predictions, is_model_prediction, setup_seconds + time.perf_counter() - start_time))
        predictions, is_model_prediction, elapsed_seconds = map(np.array, zip(*rows, strict=True))
        settings = tuned_params | fitted.primary.state.settings
        result = FoldResult(predictions, is_model_prediction, elapsed_seconds, settings)
        if not self.list_length:
            return result
        return result._replace(top_items=self._recommend_items(predictor, folds, pairs, workers))

    def _prepare_fold(self, folds: Folds, workers: ThreadPool) -> tuple[Training, Pairs]:
        """The task's training set and test pairs."""
        training, pairs = folds.get_fold(self.fold_index, replace(self.context, workers=workers))
        if self.refit is not None:
            assert folds.rating_stream is not None and pairs.times is not None
            policy, refit_time = self.refit
            ratings = extend_training_ratings(training.to_ratings(), folds.rating_stream, refit_time)
            training = Training(ratings, training.context)
            pairs = pairs.take(policy.compute_cutoff_times(pairs.times) == refit_time)
        queries_have_times = pairs.times is not None and not self._has_updates and not self.list_length
        return training.with_context(replace(training.context, queries_have_times=queries_have_times)), pairs

    def _recommend_items(self, predictor: OnlinePredictor, folds: Folds, pairs: Pairs, workers: ThreadPool) -> Array:
        assert folds.list_users is not None
        users = predictor.history.ids[USERS].get_indices(pairs.user_ids)[folds.list_users[self.fold_index]]
        recommender = Recommender(predictor, uses_trends=folds.validation_strategy in ("time", "last"))
        recommendations = rank_items(recommender, users, ListRequest(self.list_length, min_ratings=1), workers)
        top_items = np.full((len(users), self.list_length), -1, np.int32)
        top_items[recommendations.user_rows, recommendations.ranks - 1] = recommendations.items
        return top_items


def _predict_with_policy(
    predictor: OnlinePredictor, pairs: Pairs, policy: UpdatePolicy, rating_stream: Ratings | None, workers: ThreadPool
) -> tuple[Array, Array]:
    """Predictions, and a mask that is false where the baseline supplied them. `predictor` is not modified."""
    fitted = predictor.pipeline
    model, state = fitted.primary
    if isinstance(model, EstimatorAdapter):  # it also receives unknown ids, and its predictions are not clipped
        if rating_stream is None or policy == NEVER:
            predictions = model.predict_wrapped(state, pairs)
        else:
            predictions = replay_wrapped_estimator(model, state, rating_stream, pairs, policy)
        fallback_scores = fitted.predict_fallback_scores(predictor.history.encode_pairs(pairs), workers)
        fallback_predictions = fitted.convert_scores(fallback_scores)
        return fill_nan(predictions, fallback_predictions), ~np.isnan(predictions)
    if rating_stream is None or policy == NEVER:
        scores, is_model_prediction = fitted.predict_scores(predictor.history.encode_pairs(pairs), workers)
    else:
        replica = OnlinePredictor(fitted, predictor.training_data, predictor.history.mode)
        scores, is_model_prediction = replay_online_model(replica, rating_stream, pairs, policy, workers)
    return fitted.convert_scores(scores), is_model_prediction
