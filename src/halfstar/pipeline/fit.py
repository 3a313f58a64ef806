"""The fit pipeline: select hyperparameters, estimate the expected error, and refit on all the ratings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from halfstar.calibration.conformal import (
    ConformalCalibration,
    ErrorScaleFeatures,
    fit_conformal_calibration,
    summarize_held_out_errors,
)
from halfstar.calibration.medians import MedianCalibration, fit_median_calibration
from halfstar.data.ratings import Ratings
from halfstar.data.times import format_iso_date
from halfstar.kernels.blas import limit_blas_threads
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.training.algorithm import Algorithm
from halfstar.training.fitted_algorithm import FittedAlgorithm, fit_algorithm, fit_with_validation, select_and_refit
from halfstar.training.training_set import ITEMS, USERS, Sample, Training
from halfstar.utils.arrays import Array, pack_index_pairs
from halfstar.utils.errors import logger


class _ErrorEstimate(NamedTuple):
    expected_error: dict[str, Any]
    uncertainty: ConformalCalibration | None


def fit_pipeline(
    algorithm: Algorithm, training: Training, fallback: Algorithm | None = None, calibration_strategy: str | None = None
) -> FittedPipeline:
    """Fit `algorithm`, and `fallback` if there is one, on all of `training`.

    `calibration_strategy` says how to hold out the ratings for the expected error and the prediction intervals. If it
    is None, neither is estimated.
    """
    context = training.context
    splittable = training.with_context(replace(context, queries_have_times=training.ratings.times is not None))
    needs_medians = context.loss == "mae" and algorithm.follows_loss
    selected_state = None
    medians = None
    validation_set = None
    error_estimate = None

    def build_pipeline(primary: FittedAlgorithm, train_set: Training) -> FittedPipeline:
        return FittedPipeline(
            primary=primary,
            fallback=None if fallback is None else select_and_refit(fallback, train_set),
            baseline=train_set.baseline,
            scale=train_set.scale,
            user_ids=train_set.ratings.user_ids,
            item_ids=train_set.ratings.item_ids,
            user_counts=np.append(train_set.counts[USERS], 0),
            item_counts=np.append(train_set.counts[ITEMS], 0),
            medians=medians,
        )

    with limit_blas_threads():
        if (algorithm.chooses or needs_medians) and (selection := fit_with_validation(algorithm, splittable)):
            selected, (train_set, validation_set, calibration_set) = selection
            selected_state = selected.state
            if needs_medians:
                medians = _fit_validation_medians(training, selected, validation_set)
            if calibration_strategy == context.validation_strategy and calibration_set is not None:
                error_estimate = _estimate_error(
                    build_pipeline(selected, train_set), calibration_set, calibration_strategy, training
                )
            del selection, train_set  # frees the split's CSR matrices
        elif needs_medians:
            medians = fit_median_calibration(training.sample_normalized_ratings(), np.zeros(0), np.zeros(0))

        if (
            calibration_strategy is not None
            and error_estimate is None
            and (split := splittable.split_calibration(calibration_strategy))
        ):
            train_set, calibration_set = split
            train_set = train_set.with_context(replace(train_set.context, is_error_estimation=True))
            if validation_set is not None:
                calibration_set = _remove_validation_pairs(calibration_set, validation_set)
            holdout_pipeline = build_pipeline(fit_algorithm(algorithm, train_set, selected_state), train_set)
            error_estimate = _estimate_error(holdout_pipeline, calibration_set, calibration_strategy, training)
            del split, train_set, holdout_pipeline

        pipeline = build_pipeline(fit_algorithm(algorithm, training, selected_state), training)
    if error_estimate is None:
        return pipeline
    return replace(pipeline, expected_error=error_estimate.expected_error, uncertainty=error_estimate.uncertainty)


def warn_of_unused_attributes(ratings: Ratings, models: Iterable[Algorithm]) -> list[str]:
    """Log a warning if the ratings have attributes that none of `models` uses. Returns the logged messages."""
    if not (ratings.user_attributes or ratings.item_attributes) or any(model.uses_attributes for model in models):
        return []
    warning = "The user or item features change nothing, as no chosen model uses them. bayes does."
    logger.warning(warning)
    return [warning]


def _remove_validation_pairs(calibration_set: Sample, validation_set: Sample) -> Sample:
    """Drop the pairs that hyperparameters were selected on, unless that would leave none."""
    calibration_keys = pack_index_pairs(calibration_set.pairs.users, calibration_set.pairs.items)
    is_shared = np.isin(calibration_keys, pack_index_pairs(validation_set.pairs.users, validation_set.pairs.items))
    return calibration_set if is_shared.all() else calibration_set.take(~is_shared)


def _fit_validation_medians(training: Training, selected: FittedAlgorithm, validation_set: Sample) -> MedianCalibration:
    """Fit the map from predicted means to medians, on the validation pairs that the model predicts."""
    scores = selected.predict_scores(validation_set.pairs, training.workers)
    is_predicted = ~np.isnan(scores)
    return fit_median_calibration(
        training.sample_normalized_ratings(), scores[is_predicted], validation_set.stars[is_predicted]
    )


def _estimate_error(
    pipeline: FittedPipeline, calibration_set: Sample, strategy: str, training: Training
) -> _ErrorEstimate:
    """Compute error metrics and calibrate intervals on ratings that `pipeline` was not fitted on."""
    users, items, times = calibration_set.pairs
    scores = np.clip(pipeline.predict_scores(calibration_set.pairs, training.workers)[0], 1, 5)
    errors = pipeline.convert_scores(scores) - pipeline.scale.denormalize(calibration_set.stars)
    is_known_user = pipeline.user_counts[users] > 0

    def summarize_rows(rows: Array | slice) -> dict[str, Any] | None:
        return summarize_held_out_errors(errors[rows], users[rows], items[rows])

    date_range = None
    if strategy == "time" and training.ratings.has_dates and times is not None:
        date_range = [format_iso_date(times.min()), format_iso_date(times.max())]
    expected_error = (summarize_rows(slice(None)) or {}) | {
        "known_users": summarize_rows(is_known_user),
        "newcomers": summarize_rows(~is_known_user),
        "measured_on": strategy,
        "dates": date_range,
    }
    residuals = (scores - calibration_set.stars) * pipeline.scale.unit  # of the predicted means, even under "mae"
    error_features = ErrorScaleFeatures(pipeline.user_counts[users], pipeline.item_counts[items], scores)
    return _ErrorEstimate(expected_error, fit_conformal_calibration(residuals, users, error_features))
