"""An error curve fitted on one system's predictions, and its cross-validated gain."""

from dataclasses import dataclass, replace

import numpy as np

from halfstar.calibration.error_curve import ErrorCurve, fit_error_curve
from halfstar.data.ratings import Ratings
from halfstar.evaluation.comparison import measure_calibration_gain
from halfstar.evaluation.results import CalibrationGain
from halfstar.evaluation.scoring.alignment import align_predictions
from halfstar.evaluation.scoring.late_predictions import AllLateError
from halfstar.evaluation.scoring.logs import assign_truth_pairs
from halfstar.evaluation.scoring.pairs import PairIndex
from halfstar.evaluation.scoring.sources import check_prediction_column, is_leave_one_out
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.predictions import Predictions, read_predictions
from halfstar.io.reading import read
from halfstar.io.schema.metadata import MetadataRequest
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, make_unknown_name_error, validate_integer
from halfstar.utils.threads import ThreadPool

CROSS_VALIDATION_FOLD_COUNT = 5

_MIN_RATING_COUNT = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibrationFit:
    """An error curve, the ratings that it was fitted on, and its cross-validated gain."""

    name: str  # of the model whose predictions it corrects
    truth: Ratings
    curve: ErrorCurve
    loss: str
    gain: CalibrationGain
    notes: tuple[str, ...]


def fit_calibration(
    truth_source: Source,
    prediction_source: Source,
    model: str | None,
    fold: int | None,
    loss: str,
    seed: int,
    threads: int | None,
    read_keywords: ReadKeywords,
) -> CalibrationFit:
    """Fit an error curve on the true ratings that `model` predicts, and cross-validate its gain in `loss`."""
    truth = read(truth_source, threads=threads, **read_keywords)
    workers = ThreadPool(threads)
    truth.check_nonconstant_ratings()
    source = read_predictions(
        prediction_source, MetadataRequest(has_external_truth=True), threads=threads, **read_keywords
    )
    check_prediction_column([source], read_keywords)
    source, fold_notes = _select_fold(assign_truth_pairs(source, truth, truth_source, read_keywords), fold)
    truth_index = PairIndex(truth, workers)
    try:
        aligned = align_predictions(source, truth_index, backtest=source.invalid_served_column is not None)
    except AllLateError:  # no models are ranked here, so a note replaces the option `backtest`
        aligned = align_predictions(source, truth_index, backtest=True)
    model_name = resolve_model_name(aligned.source, model)
    has_prediction = ~np.isnan(aligned.columns[model_name])
    predictions = aligned.columns[model_name][has_prediction]
    ratings = truth.take(has_prediction)
    if len(ratings) < _MIN_RATING_COUNT:
        raise HalfstarError(
            f"{model_name} predicts {len(ratings)} of the true ratings, too few for a curve. Give at least "
            f"{_MIN_RATING_COUNT}; it takes thousands to gain much."
        )

    def fit_curve_on_rows(rows: Array | slice) -> ErrorCurve:
        return fit_error_curve(predictions[rows], ratings.values[rows], truth.scale, loss=loss, workers=workers)

    fold_indices = _assign_validation_folds(ratings, seed)
    out_of_fold_predictions = np.empty(len(predictions))
    for fold_index in range(CROSS_VALIDATION_FOLD_COUNT):
        is_held_out = fold_indices == fold_index
        out_of_fold_predictions[is_held_out] = fit_curve_on_rows(~is_held_out).apply(predictions[is_held_out])
    gain = measure_calibration_gain(ratings, predictions, out_of_fold_predictions, loss, workers.threads)
    return CalibrationFit(
        name=model_name,
        truth=ratings,
        curve=fit_curve_on_rows(slice(None)),
        loss=loss,
        gain=gain,
        notes=(*aligned.source.notes, *fold_notes),
    )


def resolve_model_name(source: Predictions, model: str | None) -> str:
    """The name of the column to calibrate: `model`, or the only column if `model` is None."""
    if model is not None and model not in source.columns:
        raise make_unknown_name_error("model", model, source.columns)
    if model is None and len(source.columns) != 1:
        raise HalfstarError(
            f"{source.name} holds several models' predictions ({', '.join(map(repr, source.columns))}). "
            f"Choose one with {format_option('model', 'NAME')}."
        )
    return model or next(iter(source.columns))


def _select_fold(source: Predictions, fold: int | None) -> tuple[Predictions, tuple[str, ...]]:
    """The rows of `fold` (by default the first), and a note if `source` has other folds.

    Each fold's model was trained on the other folds' ratings, so a curve fitted on pooled folds would leak them.
    """
    if is_leave_one_out(source):
        raise HalfstarError(
            f"{source.name} holds leave-one-out predictions, which carry each other's ratings: a curve would "
            "read those back and show a false gain. Calibrate on another split, such as holdout:0.2."
        )
    available_folds = [] if source.folds is None else np.unique(source.folds).tolist()
    if fold is not None and fold not in available_folds:
        if available_folds:
            hint = f"Choose from {available_folds[0]} to {available_folds[-1]}"
        else:
            hint = f"It has none; leave out {format_option('fold')}"
        raise HalfstarError(f"{source.name} has no fold {fold}. {hint}.")
    if len(available_folds) < 2:
        return source, ()
    selected_fold = available_folds[0] if fold is None else fold
    note = (
        f"{source.name} pools {len(available_folds)} folds, whose predictions carry each other's ratings, so the "
        f"curve is fitted on fold {selected_fold} alone. {format_option('fold')} picks another."
    )
    return replace(source.take(np.asarray(source.folds == selected_fold)), folds=None), (note,)


def _assign_validation_folds(ratings: Ratings, seed: int) -> Array:
    """A random fold index per rating, grouped by user unless there are fewer users than folds."""
    distinct_users, user_indices = np.unique(ratings.users, return_inverse=True)
    generator = np.random.default_rng(validate_integer(seed, "The seed", 0))
    if len(distinct_users) < CROSS_VALIDATION_FOLD_COUNT:
        return generator.permutation(len(ratings)) % CROSS_VALIDATION_FOLD_COUNT
    return generator.permutation(len(distinct_users))[user_indices] % CROSS_VALIDATION_FOLD_COUNT
