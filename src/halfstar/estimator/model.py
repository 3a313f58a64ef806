"""`Model`: fitting, predicting, recommending and saving in the user's own ids, the same for every model."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple, Self, Unpack, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from halfstar.calibration.conformal import ErrorScaleFeatures
from halfstar.data.arrow import from_numpy, from_strings
from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Pairs
from halfstar.data.validation_splits import (
    MIN_RATINGS_FOR_VALIDATION,
    is_validation_method_name,
    resolve_validation_method,
)
from halfstar.estimator.sklearn_api import Estimator, count_columns, has_extra_columns, read_labeled_pairs
from halfstar.io.arguments import Id, IdColumn, ReadKeywords, Source, drop_feature_keywords
from halfstar.io.reading import read, read_test_set, stream_pairs
from halfstar.io.writers.inputs import get_input_mode
from halfstar.online.batch_checks import check_training_times
from halfstar.online.inputs import (
    TimeColumn,
    UserRatings,
    check_known_ids,
    parse_pairs,
    parse_user_ratings,
    require_index,
)
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.training_data import TrainingData
from halfstar.online.updates import read_update_batch, update_predictor, use_temporary_ratings
from halfstar.online.vectors import build_vector_table
from halfstar.persistence.model_files import FileRecord, ModelFile, save_model
from halfstar.pipeline.fit import fit_pipeline, warn_of_unused_attributes
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.recommendation.recommender import Recommender
from halfstar.recommendation.request import DEFAULT_MIN_RATINGS, ListRequest, filter_by_min_ratings
from halfstar.recommendation.similarity import find_similar_items, find_similar_users
from halfstar.recommendation.tables import build_user_list, explain_item, stream_all_lists
from halfstar.training.checkpoint import Checkpoint
from halfstar.training.context import FitContext
from halfstar.training.spec import ModelLike, as_algorithm
from halfstar.training.state import State
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger, validate_integer
from halfstar.utils.signatures import convert_to_floats, validate_arguments
from halfstar.utils.threads import ThreadPool

type ItemFilter = IdColumn | Iterable[Id] | Source


class Predicted(NamedTuple):
    """Predictions, which of them are the model's own and not the fallback's, and bounds if asked for."""

    values: Array
    own: Array
    lower: Array | None = None
    upper: Array | None = None


class Recommendation(NamedTuple):
    item: str | int
    prediction: float


class Similar(NamedTuple):
    item: str | int
    similarity: float


class SimilarUser(NamedTuple):
    user: str | int
    similarity: float


class Reason(NamedTuple):
    item: str | int
    weight: float


class _FitResult(NamedTuple):
    # The record is copied first. In the other order, a concurrent update and save would leave a copy with old ratings
    # and the new checksum, and saving that copy would overwrite the update.
    file_record: FileRecord
    recommender: Recommender


@validate_arguments
class Model(Estimator):
    """The base of every model. A constructor only stores parameters; `fit` starts afresh.

    To make your own, subclass it, declare parameters with `halfstar.param`, and write `learn` and `estimate`.
    """

    _fit_result = cast(_FitResult | None, None)

    @validate_arguments
    def __init__(self, **values: Any) -> None:
        super().__init__(**values)

    def _copy_unfitted(self, values: dict[str, Any]) -> Self:
        model = super()._copy_unfitted(values)
        model._fit_result = None
        return model

    def fit(
        self,
        ratings: Source,
        y: ArrayLike | None = None,
        *,
        seed: int = 0,
        threads: int | None = None,
        intervals: bool = False,
        fallback: ModelLike = "bias",
        probe: Source | None = None,
        loss: str = "rmse",
        checkpoint: str | os.PathLike[str] | None = None,
        save_to: ModelFile | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> Self:
        """Train on anything that `halfstar.read` takes, with its keywords; or on pairs and their ratings `y`.

        `intervals` also measures the error on held-out ratings, for `expected_error` and `predict_interval`; a
        model that chooses settings on a probe does that anyway. By default the probe is random, and the error is
        measured on the latest ratings if there are times. `probe` sets one kind for both: "random", "time", "last"
        or "per-user". Or it is a probe of your own to choose on: further ratings, or pairs to take out meanwhile.

        With a `checkpoint` directory, the same call resumes after a kill; its files go only once the model is fitted
        and, with `save_to`, saved.
        """
        self._validate_params()
        method = probe if isinstance(probe, str) and is_validation_method_name(probe) else None
        validation_source = probe if method is None else None
        fallback_algorithm = as_algorithm(fallback)
        needs_times = self.uses_times or method in ("time", "last")
        column_count = None
        ignores_extra_columns = False
        if y is not None:
            column_count = count_columns(ratings)
            ignores_extra_columns = has_extra_columns(ratings, reading)
            pairs = np.asarray(ratings)[:, :2] if ignores_extra_columns else ratings
            ratings = read_labeled_pairs(pairs, y, reading)
            reading = {}
        ratings = read(ratings, times=needs_times, threads=threads, **reading)
        ratings.check_nonconstant_ratings()
        check_training_times(ratings)
        warn_of_unused_attributes(ratings, [self, fallback_algorithm])

        context = FitContext(seed, ThreadPool(threads), resolve_validation_method(method or "random", ratings), loss)
        training = Training(ratings, context)
        if validation_source is not None:
            validation_set = read_test_set(
                validation_source, times=needs_times, threads=threads, **drop_feature_keywords(reading)
            )
            training = training.with_validation_set(validation_set)
            if not (self.chooses or loss == "mae"):
                logger.warning("%s has nothing left to choose, so the probe changes nothing.", self.spec)
        fit_checkpoint = None
        if checkpoint is not None and all(model._combined_tags.reproducible for model in (self, fallback_algorithm)):
            validation_key = (
                method if training.explicit_validation_set is None else training.explicit_validation_set.fingerprint
            )
            job_key = self.spec, fallback_algorithm.spec, seed, intervals, validation_key, loss
            fit_checkpoint = Checkpoint(checkpoint, ratings.fingerprint, *job_key)
        training = training.with_context(replace(context, checkpoint=fit_checkpoint))
        error_estimation_method = None
        if intervals or self.chooses:
            error_estimation_method = (
                context.validation_strategy
                if method or ratings.times is None
                else resolve_validation_method("time", ratings)
            )
        custom_fallback = None if fallback_algorithm.spec == "bias" else fallback_algorithm
        pipeline = fit_pipeline(self.with_params(), training, custom_fallback, error_estimation_method)

        mode = get_input_mode(ratings, validation_source)
        predictor = OnlinePredictor(pipeline, TrainingData.from_training_set(training), mode)
        self._set_fitted(Recommender(predictor, uses_trends=method in (None, "time", "last")), FileRecord())
        self._input_column_count = column_count
        self._ignores_extra_columns = ignores_extra_columns
        if save_to is not None:
            self.save(save_to)
        if fit_checkpoint is not None:
            fit_checkpoint.clear()
        return self

    def update(
        self, ratings: Source, *, trust_ids: bool = False, threads: int | None = None, **reading: Unpack[ReadKeywords]
    ) -> Self:
        """Learn further ratings, of any users and items, without fitting again. It takes what `fit` takes.

        A changed rating replaces the old one, and a batch that the model has already learned changes nothing. Other
        threads may predict meanwhile: they see the model as it was before, or after.

        New ids that look like a mistake, such as known ones without their leading zeros, raise `HalfstarError`
        unless `trust_ids` is true.
        """
        predictor = self._predictor
        batch = read_update_batch(ratings, threads, reading)
        file_name = os.fspath(ratings) if isinstance(ratings, str | os.PathLike) else None
        logger.info("%s.", update_predictor(predictor, batch, ThreadPool(threads), file_name, trust_ids))
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """Every parameter as the fit used it, including those that it adapted to the data."""
        return {name: getattr(self, name) for name in self._declared_params} | self._state.settings

    @property
    def expected_error(self) -> dict[str, Any] | None:
        """The error on held-out ratings that chose nothing; None if it was not measured.

        `rmse` and `mae` come with `rmse_interval`, `mae_interval`, `ratings` and `users`. `known_users` and
        `newcomers` hold the same for each group. `measured_on` is the kind of held-out ratings, with their `dates`.
        """
        return deepcopy(self._pipeline.expected_error)

    def predict(
        self,
        users: IdColumn | Source,
        items: IdColumn | None = None,
        times: TimeColumn = None,
        *,
        threads: int | None = None,
    ) -> Array:
        """A prediction for each pair, from the fallback where the model abstains.

        One user may go with many items, or the reverse. Instead of columns, give a frame or file of pairs alone.
        """
        predictor = self._predictor
        if times is None and predictor.is_as_fitted:
            prediction = predictor.pipeline.predict_one(users, items)
            if prediction is not None:
                return np.array([prediction])
        return self.predict_pairs(self._read_pairs(users, items, times), threads=threads).values

    def predict_interval(
        self,
        users: IdColumn | Source,
        items: IdColumn | None = None,
        times: TimeColumn = None,
        *,
        level: float = 0.9,
        threads: int | None = None,
    ) -> Predicted:
        """Predictions with their source, and bounds that hold the rating with probability `level`."""
        return self.predict_pairs(self._read_pairs(users, items, times), level=level, threads=threads)

    def _read_pairs(self, users: IdColumn | Source, items: IdColumn | None, times: TimeColumn) -> Pairs:
        return parse_pairs(self._predictor, self._select_pair_columns(users) if items is None else users, items, times)

    def score(self, pairs: Source, y: ArrayLike) -> float:
        """R squared of the predictions against the ratings `y`, which is how scikit-learn scores by default."""
        predictions = self.predict(pairs)
        ratings = convert_to_floats("y", y, len(predictions))
        if not ratings.var():
            raise HalfstarError("R squared needs ratings that differ. For few ratings, use halfstar.score.")
        return float(1 - np.mean(np.square(predictions - ratings)) / ratings.var())

    def predict_pairs(self, pairs: Source, *, level: float | None = None, threads: int | None = None) -> Predicted:
        """Predictions and their source for a frame or file of pairs, or for `Ratings`; with bounds at a `level`."""
        predictor = self._predictor
        pipeline = predictor.pipeline
        pairs = pairs if isinstance(pairs, Pairs) else self._read_pairs(pairs, None, None)
        with predictor.lock.acquire_read():
            queries = predictor.history.encode_pairs(pairs)
            scores, is_from_model = predictor.predict_scores(queries, ThreadPool(threads))
            if level is None:
                return Predicted(pipeline.convert_scores(scores), is_from_model)
            user_counts = predictor.history.count_ratings(USERS, queries.users)
            item_counts = predictor.history.count_ratings(ITEMS, queries.items)
        if pipeline.uncertainty is None:
            raise HalfstarError(
                "This model has no intervals. Fit it with intervals=True, or with 'halfstar fit', on at least "
                f"{MIN_RATINGS_FOR_VALIDATION} ratings."
            )
        predictions = pipeline.convert_scores(scores)
        means = pipeline.scale.denormalize(scores)
        half_widths = pipeline.uncertainty.compute_half_widths(
            level, ErrorScaleFeatures(user_counts, item_counts, scores)
        )
        lower = np.clip(means - half_widths, pipeline.scale.low, predictions)
        upper = np.clip(means + half_widths, predictions, pipeline.scale.high)
        return Predicted(predictions, is_from_model, lower, upper)

    def stream_predictions(
        self, pairs: Source, *, level: float | None = None, threads: int | None = None, **reading: Unpack[ReadKeywords]
    ) -> Iterator[pa.Table]:
        """Predictions for a file or frame of pairs, as Arrow tables in input order, in bounded memory."""
        batches = stream_pairs(pairs, times=self._pipeline.uses_times, threads=threads, **reading)
        pair_count = 0
        fallback_count = 0
        for batch in check_known_ids(self._predictor, batches):
            predicted = self.predict_pairs(batch, level=level, threads=threads)
            columns = {
                "user": batch.user_ids.decode_to_arrow(batch.users),
                "item": batch.item_ids.decode_to_arrow(batch.items),
                "prediction": from_numpy(predicted.values),
                "source": from_strings(["fallback", "model"]).take(from_numpy(predicted.own.view(np.int8))),
            }
            if predicted.lower is not None and predicted.upper is not None:
                columns |= {"lower": from_numpy(predicted.lower), "upper": from_numpy(predicted.upper)}
            pair_count += len(batch)
            fallback_count += int(np.count_nonzero(~predicted.own))
            yield pa.Table.from_arrays(list(columns.values()), list(columns))
        logger.info("Predicted %s pairs, %s of them by the fallback.", f"{pair_count:,}", f"{fallback_count:,}")

    def predict_newcomer(self, ratings: UserRatings, items: IdColumn) -> Array:
        """Predictions for a user who is not in the model, from their `{item: rating}`, without retraining."""
        item_ids, rows = encode_id_column(items, "item")
        scale = self._pipeline.scale
        user_ratings = parse_user_ratings(ratings, (scale.low, scale.high))
        with use_temporary_ratings(self._predictor, None, user_ratings) as (predictor, user):
            item_indices = predictor.history.ids[ITEMS].get_indices(item_ids)[rows]
            scores, _ = predictor.predict_scores(Queries(np.full_like(item_indices, user), item_indices), ThreadPool(1))
            return predictor.pipeline.convert_scores(scores)

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        *,
        ratings: UserRatings | None = None,
        rank: str = "liked",
        among: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        min_ratings: int | None = None,
    ) -> list[Recommendation]:
        """The best `n` items that a user has not rated. A missing or unknown user gets the anonymous list.

        `ratings` count for this call only: they are a new user's, or with `user` further ones. `rank` is "liked",
        the chance that the user picks an item and likes it, or "rating", the predicted rating. Only items `among`
        some ids are offered, none to `exclude`, and none with fewer than `min_ratings` ratings (default: 4, or 20
        by rating; less on small data). `among` and `exclude` also take a table of user and item, whose rows apply to
        their own user.
        """
        request = ListRequest.from_arguments(n, rank, min_ratings, among, exclude)
        table = build_user_list(self._recommender, user, ratings, request)
        return list(map(Recommendation, table["item"].to_pylist(), table["prediction"].to_pylist(), strict=True))

    def recommend_all(
        self,
        n: int = 10,
        *,
        rank: str = "liked",
        among: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        min_ratings: int | None = None,
        threads: int | None = None,
    ) -> pa.Table:
        """Every user's recommendations, as an Arrow table of `user`, `rank`, `item` and `prediction`."""
        request = ListRequest.from_arguments(n, rank, min_ratings, among, exclude)
        return pa.concat_tables(stream_all_lists(self._recommender, request, ThreadPool(threads)))

    def stream_recommendations(
        self,
        n: int = 10,
        *,
        user: Id | None = None,
        ratings: UserRatings | None = None,
        rank: str = "liked",
        among: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        min_ratings: int | None = None,
        threads: int | None = None,
    ) -> Iterator[pa.Table]:
        """The lists of a user, of a new user or else of all users, a batch at a time, in bounded memory."""
        request = ListRequest.from_arguments(n, rank, min_ratings, among, exclude)
        if user is None and ratings is None:
            return stream_all_lists(self._recommender, request, ThreadPool(threads))
        return iter([build_user_list(self._recommender, user, ratings, request)])

    def explain(self, user: Id | None, item: Id, n: int = 3, *, ratings: UserRatings | None = None) -> list[Reason]:
        """The user's own rated items that raise this item most in their list. `ratings` is as in `recommend`.

        A weight of 0.1 says that the item's score would be about 10% lower without that rating.
        """
        reasons = explain_item(self._recommender, user, ratings, item, validate_integer(n, "n", 1))
        return list(starmap(Reason, reasons))

    def similar_items(self, item: Id, n: int = 10, *, min_ratings: int | None = None) -> list[Similar]:
        """The items most like this one: by features or neighbours if the model has them, else by shared raters."""
        predictor = self._predictor
        with predictor.lock.acquire_read():
            is_eligible = filter_by_min_ratings(predictor, min_ratings, DEFAULT_MIN_RATINGS["rating"])
            index = require_index(predictor, ITEMS, item)
            indices, similarities = find_similar_items(predictor, index, is_eligible, validate_integer(n, "n", 1))
            ids = predictor.history.ids[ITEMS].decode_indices(indices)
        return list(map(Similar, ids.to_pylist(), similarities.tolist(), strict=True))

    def similar_users(self, user: Id, n: int = 10) -> list[SimilarUser]:
        """The users most like this one: by their latent factors if the model has any, else by shared items."""
        predictor = self._predictor
        with predictor.lock.acquire_read():
            index = require_index(predictor, USERS, user)
            indices, similarities = find_similar_users(predictor, index, validate_integer(n, "n", 1))
            ids = predictor.history.ids[USERS].decode_indices(indices)
        return list(map(SimilarUser, ids.to_pylist(), similarities.tolist(), strict=True))

    def user_vectors(self) -> pa.Table:
        """An Arrow table of each user's `id` and `vector`, to multiply with `item_vectors` from the same moment.

        For `sgd`, `svd++` and `als` their dot product is the prediction before clipping.
        """
        with self._predictor.lock.acquire_read():
            return build_vector_table(self._predictor, USERS)

    def item_vectors(self) -> pa.Table:
        """An Arrow table of each item's `id` and `vector`; see `user_vectors`."""
        with self._predictor.lock.acquire_read():
            return build_vector_table(self._predictor, ITEMS)

    def save(self, target: ModelFile) -> None:
        """Write the model as arrays and JSON, to a path (atomically) or a binary file. `halfstar.load` reads it."""
        file_record, recommender = self._get_fit_result()
        save_model(self.spec, recommender, file_record, target)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit_result is not None

    def _set_fitted(self, recommender: Recommender, file_record: FileRecord) -> None:
        self._fit_result = _FitResult(file_record, recommender)

    def _get_fit_result(self) -> _FitResult:
        if self._fit_result is None:
            raise self._make_not_fitted_error()
        return self._fit_result

    @property
    def _recommender(self) -> Recommender:
        return self._get_fit_result().recommender

    @property
    def _predictor(self) -> OnlinePredictor:
        return self._recommender.predictor

    @property
    def _pipeline(self) -> FittedPipeline:
        return self._predictor.pipeline

    @property
    def _state(self) -> State:
        """The learned parameters, by index and on the normalized scale from 1 to 5."""
        return self._pipeline.primary.state
