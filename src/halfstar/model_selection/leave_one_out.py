"""Exact leave-one-out over all ratings, for models that have a closed form for it."""

import time

import numpy as np

from halfstar.calibration.medians import fit_median_calibration
from halfstar.data.ratings import Ratings
from halfstar.data.validation_splits import MIN_RATINGS_FOR_VALIDATION
from halfstar.model_selection.folds import FoldResult, ResultsByModel
from halfstar.pipeline.fit import fit_pipeline
from halfstar.training.algorithm import Algorithm
from halfstar.training.context import FitContext
from halfstar.training.spec import as_algorithm
from halfstar.training.training_set import Training
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.errors import HalfstarError, format_option
from halfstar.utils.progress import format_duration

_WARMUP_RATING_COUNT = 300
_TIMED_RATING_COUNT = 20_000
_SUGGESTED_SAMPLE_SIZE = 1000


def run_exact_leave_one_out(
    ratings: Ratings, models: dict[str | None, Algorithm], context: FitContext
) -> tuple[ResultsByModel, list[str]]:
    """Each model's prediction of each rating from all the others, and notes on the hyperparameters held fixed."""
    training = Training(ratings, context)
    results: ResultsByModel = {}
    notes = []
    for name, model in models.items():
        label = name or "The fallback"
        start_time = time.perf_counter()
        solution = model.leave_one_out(training)
        if solution is None:
            raise _make_no_closed_form_error(model, ratings, context)
        scores, settings = solution
        is_model_prediction = ~np.isnan(scores)
        if not is_model_prediction.all():
            baseline_solution = as_algorithm("bias").leave_one_out(training)
            assert baseline_solution is not None
            scores = fill_nan(scores, baseline_solution[0])
        if context.loss == "mae" and model.follows_loss:
            scores = _cross_fit_medians(scores, is_model_prediction, training)
            notes.append(f"{label} learns its medians for each half of the ratings on the other half.")
        predictions = training.scale.denormalize(scores)
        _clip_extreme_rows(predictions, ratings)
        elapsed_seconds = np.array([time.perf_counter() - start_time])
        results[name] = [FoldResult(predictions[None], is_model_prediction[None], elapsed_seconds, settings)]
        if settings:
            fixed_settings = " and ".join(f"{key}={value:g}" for key, value in settings.items())
            notes.append(f"{label} holds {fixed_settings} fixed for all the ratings left out.")
    return results, notes


def _cross_fit_medians(scores: Array, is_model_prediction: Array, training: Training) -> Array:
    """Map predicted means to medians, with the map for even rows fitted on odd rows, and vice versa.

    With too few ratings for a validation set, each score maps to the nearest rating level, as in any fit.
    """
    normalized_ratings = training.scale.normalize(training.ratings.values)
    rating_sample = training.sample_normalized_ratings()
    usable_row_count = len(scores) if len(scores) >= MIN_RATINGS_FOR_VALIDATION else 0
    medians = np.empty(len(scores))
    for parity in (0, 1):
        fit_rows = np.arange(1 - parity, usable_row_count, 2)
        fit_rows = fit_rows[is_model_prediction[fit_rows]]
        median_map = fit_median_calibration(rating_sample, scores[fit_rows], normalized_ratings[fit_rows])
        medians[parity::2] = median_map.predict_medians(scores[parity::2])
    return medians


def _clip_extreme_rows(predictions: Array, ratings: Ratings) -> None:
    """Clip in place for the minimum and maximum rating, since a fit without one of them may infer a narrower scale."""
    if ratings.explicit_scale is None:
        for row in (ratings.values.argmin(), ratings.values.argmax()):
            other_values = np.delete(ratings.values, row)
            predictions[row] = np.clip(predictions[row], float(other_values.min()), float(other_values.max()))


def _make_no_closed_form_error(model: Algorithm, ratings: Ratings, context: FitContext) -> HalfstarError:
    """An error with the cost of refitting for each rating, extrapolated linearly from a small fit."""
    fit_pipeline(model, Training(ratings.take(slice(_WARMUP_RATING_COUNT)), context))  # compiles the kernels
    start_time = time.perf_counter()
    subset = ratings.take(slice(_TIMED_RATING_COUNT))
    fit_pipeline(model, Training(subset, context))
    seconds_per_fit = (time.perf_counter() - start_time) * len(ratings) / len(subset)
    sample_size = min(_SUGGESTED_SAMPLE_SIZE, len(ratings))
    return HalfstarError(
        f"{model.spec} has no exact leave-one-out, and refitting it for each of {len(ratings):,} ratings would take "
        f"roughly {format_duration(seconds_per_fit * len(ratings))}. Use "
        f"{format_option('split', f'loo:{sample_size}')}, which refits for {sample_size:,} sampled ratings (roughly "
        f"{format_duration(seconds_per_fit * sample_size)})."
    )
