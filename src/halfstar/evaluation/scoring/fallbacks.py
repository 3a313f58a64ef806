"""Fallback predictions: those that a system served itself, and those of a model fitted on the training ratings."""

from dataclasses import replace

import numpy as np

from halfstar.data.overlap import exclude_test_pairs, infer_validation_method
from halfstar.data.ratings import Ratings
from halfstar.data.validation_splits import resolve_validation_method
from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.evaluation.table import PredictionTable, RunInfo, make_unique_name
from halfstar.io.parsing.column_names import REFERENCE_MODEL_NAME
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

# These import Numba, which scoring without training ratings does not need.
lazy from halfstar.pipeline.fit import fit_pipeline as fit_model
lazy from halfstar.training.algorithm import Algorithm
lazy from halfstar.training.context import FitContext
lazy from halfstar.training.spec import ModelLike, as_algorithm
lazy from halfstar.training.training_set import Training


def separate_fallbacks(
    table: PredictionTable, fallback_flags: dict[str, Array]
) -> tuple[PredictionTable, tuple[str, ...]]:
    """Move the flagged values from `predictions` to `served_fallbacks`. Returns the table and a note per model."""
    predictions = dict(table.predictions)
    served_fallbacks: dict[str, Array] = {}
    notes = []
    for name, flags in fallback_flags.items():
        is_fallback = (flags == 1) & ~np.isnan(predictions[name])
        if not is_fallback.any():
            continue
        served_fallbacks[name] = np.where(is_fallback, predictions[name], np.nan)
        predictions[name] = np.where(is_fallback, np.nan, predictions[name])
        notes.append(
            f"{name} has {np.count_nonzero(is_fallback):,} predictions whose source is its fallback. They do not "
            "count towards its coverage; scores on all ratings use them as served."
        )
    return replace(table, predictions=predictions, served_fallbacks=served_fallbacks), tuple(notes)


def add_fitted_fallback(
    table: PredictionTable, run: RunInfo, train_ratings: Ratings, fallback: ModelLike, loss: str, threads: int | None
) -> tuple[PredictionTable, RunInfo]:
    """Add the predictions of `fallback` and of the reference model, and the training counts per user and item.

    Both models are fitted on `train_ratings` without the pairs of `table.truth`.
    """
    truth = table.truth
    fallback_algorithm = as_algorithm(fallback)
    train_set, overlap_count = exclude_test_pairs(train_ratings, truth)
    notes = run.notes
    if overlap_count:
        notes += (
            f"{train_ratings.name} holds {overlap_count:,} of the true ratings. They were kept from the fallback, but "
            "a model trained on that file has seen them and looks better than it is.",
        )

    train_set.check_nonconstant_ratings()
    validation_method = infer_validation_method(train_set, truth)
    workers = ThreadPool(threads)
    fit_options = FitContext(
        run.seed,
        workers,
        resolve_validation_method(validation_method, train_set),
        loss,
        queries_have_times=truth.times is not None,
    )

    def fit_and_predict(algorithm: Algorithm) -> Array:
        fitted = fit_model(algorithm, Training(train_set, fit_options))
        return fitted.convert_scores(fitted.predict_scores(fitted.encode_pairs(truth), workers)[0])

    fallback_predictions = fit_and_predict(fallback_algorithm)
    if fallback_algorithm.spec == REFERENCE_MODEL_NAME:
        reference_predictions = fallback_predictions
    else:
        reference_predictions = fit_and_predict(as_algorithm(REFERENCE_MODEL_NAME))
    reference_name = make_unique_name(REFERENCE_MODEL_NAME, table.predictions)
    queries = truth.reindex(train_set.user_ids, train_set.item_ids)
    table = replace(
        table,
        predictions=table.predictions | {reference_name: reference_predictions},
        fallback=fallback_predictions,
        user_counts=np.where(queries.users == UNKNOWN_INDEX, 0, train_set.user_counts.astype(np.int32)[queries.users]),
        item_counts=np.where(queries.items == UNKNOWN_INDEX, 0, train_set.item_counts.astype(np.int32)[queries.items]),
        references=frozenset([reference_name]),
        policy_fallbacks={},
        is_temporal_split=table.is_temporal_split or validation_method == "time",
    )
    scale_bounds = (*run.data_summary["scale"], *train_set.summary()["scale"])
    data_summary = run.data_summary | {"scale": [min(scale_bounds), max(scale_bounds)]}
    return table, replace(run, data_summary=data_summary, fallback=fallback_algorithm.spec, notes=notes)
