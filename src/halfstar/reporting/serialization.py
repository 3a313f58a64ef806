"""Results as the plain dicts of the Python API and of `--json`. The keys and their order are public.

Every function returns new containers, so a caller may modify what it receives.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import pyarrow as pa

from halfstar.evaluation.analysis import MISSING_STRATEGIES
from halfstar.evaluation.details import DetailedAnalysis
from halfstar.evaluation.lists import ListAnalysis
from halfstar.evaluation.results import (
    AveragedMetric,
    BuiltInSlices,
    CalibrationGain,
    ColumnSlice,
    Comparison,
    ErrorDistribution,
    ErrorIntervals,
    ErrorMetrics,
    EvaluationSetMetrics,
    FoldErrors,
    Interval,
    ListMetrics,
    MetricAgreement,
    ModelMetrics,
    Slice,
    Timeline,
    TopPredictions,
)
from halfstar.evaluation.table import RunInfo
from halfstar.reporting.gate import Gate
from halfstar.version import __version__
lazy from halfstar.estimator.model import Model
lazy from halfstar.models.funk_svd.history import FeatureRecord, SplitRecord
lazy from halfstar.training.training_set import ITEMS, USERS

type JsonObject = dict[str, Any]


def serialize_result(
    details: DetailedAnalysis, top_count: int, verdict: str, notes: Iterable[str], gate: Gate | None
) -> JsonObject:
    """The result of `evaluate` or `score`."""
    analysis = details.analysis
    result = {
        "data": deepcopy(analysis.run.data_summary),
        "footing": analysis.missing,
        "loss": analysis.loss,
        "verdict": verdict,
        "gate": None if gate is None else _serialize_gate(gate),
        "notes": list(notes),
        "ranking": analysis.ranking,
        "models": [serialize_model_metrics(model) for model in analysis.models],
        "comparisons": [serialize_comparison(comparison) for comparison in analysis.comparisons],
        "agreement": _serialize_agreement(analysis.agreement),
        "large_error": analysis.large_error_threshold,
        "distributions": {
            entity: {name: _serialize_distribution(value, analysis.loss) for name, value in distributions.items()}
            for entity, distributions in details.distributions.items()
        },
        "folds": _serialize_fold_errors(details.fold_errors),
        "slices": _serialize_all_slices(details.slices, analysis.column_slices),
        "timeline": _serialize_timeline(details.timeline),
        "top": _serialize_top_predictions(details.get_top_predictions(top_count)),
        "curves": {name: curve.to_records() for name, curve in details.curves.items()} or None,
        "run": _serialize_run(analysis.run),
    }
    return result if analysis.lists is None else result | _serialize_lists(analysis.lists)


def serialize_list_result(analysis: ListAnalysis, run: RunInfo, verdict: str) -> JsonObject:
    """The result of `score` for files of top-N lists."""
    return {
        "data": deepcopy(run.data_summary),
        "verdict": verdict,
        "notes": list(run.notes),
        **_serialize_lists(analysis),
    }


def serialize_model_metrics(model: ModelMetrics) -> JsonObject:
    return {
        "name": model.name,
        "reference": model.is_reference,
        "update": model.update_policy,
        "ratings": model.rating_count,
        "coverage": model.coverage,
        **_serialize_errors(model.errors),
        **_serialize_error_intervals(model.intervals),
        "per_user": _serialize_errors(model.per_user),
        "per_item": _serialize_errors(model.per_item),
        "mean_error": model.mean_error,
        "large_errors": model.large_error_share,
        "off_scale": model.off_scale_count,
        **{strategy: _serialize_set_metrics(model.by_evaluation_set.get(strategy)) for strategy in MISSING_STRATEGIES},
        "seconds": model.seconds,
        "chosen": deepcopy(model.selected_settings),
    }


def build_model_metrics_table(models: Iterable[ModelMetrics]) -> pa.Table:
    """A row for each model, with nested values flattened into columns such as `per_user_rmse` and `rmse_low`."""
    rows = []
    for model in models:
        row: JsonObject = {}
        for key, value in serialize_model_metrics(model).items():
            if key.endswith("_interval"):
                metric = key.removesuffix("_interval")
                row[f"{metric}_low"], row[f"{metric}_high"] = value or (None, None)
            elif isinstance(value, dict):
                row |= {f"{key}_{nested_key}": nested_value for nested_key, nested_value in value.items()}
            elif value is not None and key != "chosen":
                row[key] = value
        rows.append(row)
    column_names = dict.fromkeys(key for row in rows for key in row)
    return pa.table({name: [row.get(name) for row in rows] for name in column_names})


def serialize_comparison(comparison: Comparison) -> JsonObject:
    return {
        "better": comparison.model,
        "worse": comparison.other_model,
        "difference": comparison.improvement,
        "interval": _serialize_interval(comparison.interval),
        "clear": comparison.is_significant,
        "users_better": comparison.better_user_share,
        "users_worse": comparison.worse_user_share,
    }


def serialize_list_metrics(model: ListMetrics) -> JsonObject:
    return {
        "name": model.name,
        "reference": model.is_reference,
        "ndcg": model.ndcg,
        "ndcg_interval": _serialize_interval(model.ndcg_interval),
        "recall": model.recall,
        "precision": model.precision,
        "disliked": model.disliked_share,
        "items": model.distinct_item_count,
        "lists": model.list_count,
    }


def serialize_calibration_gain(gain: CalibrationGain) -> JsonObject:
    return {
        "before": _serialize_errors(gain.before),
        "after": _serialize_errors(gain.after),
        "difference": gain.comparison.improvement,
        "interval": _serialize_interval(gain.comparison.interval),
        "clear": gain.comparison.is_significant,
    }


def serialize_feature_curves(
    records: Sequence[FeatureRecord],
    records_without_curves: Sequence[FeatureRecord],
    run: RunInfo,
    spec: str,
    notes: Iterable[str],
) -> JsonObject:
    """The result of `curves`."""
    return {
        "data": deepcopy(run.data_summary),
        "model": spec,
        "seed": run.seed,
        "features": [_serialize_feature(record, include_bins=True) for record in records],
        "without_curves": [_serialize_feature(record, include_bins=False) for record in records_without_curves] or None,
        "notes": list(notes),
    }


def serialize_model_summary(model: Model) -> JsonObject:
    """What `inspect` reports on a model file. It contains no ids."""
    predictor = model._predictor
    pipeline = predictor.pipeline
    return {
        "model": model.spec,
        "settings": model._state.settings,
        "fallback": pipeline.fallback.algorithm.spec if pipeline.fallback else "bias",
        "ratings": int(pipeline.user_counts.sum()),
        "ratings_since_fit": predictor.history.committed_count,
        "users": len(predictor.history.ids[USERS]),
        "items": len(predictor.history.ids[ITEMS]),
        "scale": [pipeline.scale.low, pipeline.scale.high],
        "updatable": predictor.is_updatable,
        "expected_error": model.expected_error,
    }


def _serialize_interval(interval: Interval | None) -> list[float] | None:
    return None if interval is None else list(interval)


def _serialize_errors(errors: ErrorMetrics | None) -> JsonObject:
    if errors is None:
        return {"mae": None, "mse": None, "rmse": None}
    return {"mae": errors.mae, "mse": errors.mse, "rmse": errors.rmse}


def _serialize_error_intervals(intervals: ErrorIntervals) -> JsonObject:
    return {"rmse_interval": _serialize_interval(intervals.rmse), "mae_interval": _serialize_interval(intervals.mae)}


def _serialize_set_metrics(metrics: EvaluationSetMetrics | None) -> JsonObject | None:
    return None if metrics is None else {"ratings": metrics.rating_count, **_serialize_errors(metrics.errors)}


def _serialize_gate(gate: Gate) -> JsonObject:
    return {"name": gate.name, "passed": gate.passed, "margin": gate.margin, "reasons": list(gate.reasons)}


def _serialize_metric(metric: AveragedMetric) -> str:
    return f"{metric.loss}_per_{metric.unit}"


def _serialize_agreement(agreement: MetricAgreement) -> JsonObject:
    return {
        "agree": not agreement.reversals,
        "ranked_by": _serialize_metric(agreement.ranking_metric),
        "places": {_serialize_metric(metric): dict(ranks) for metric, ranks in agreement.ranks.items()},
        "flips": [
            {
                "measure": _serialize_metric(reversal.metric),
                "better": reversal.better_model,
                "worse": reversal.worse_model,
            }
            for reversal in agreement.reversals
        ],
    }


def _serialize_distribution(distribution: ErrorDistribution, loss: str) -> JsonObject:
    return {
        "quantiles": {f"{percentile}%": error for percentile, error in distribution.percentiles.items()},
        "worst": [
            {"id": entity.id, "ratings": entity.rating_count, loss: entity.error}
            for entity in distribution.worst_entities
        ],
    }


def _serialize_fold_errors(folds: FoldErrors | None) -> JsonObject | None:
    if folds is None:
        return None
    return {"fold": list(folds.fold_indices), "ratings": list(folds.rating_counts), "models": deepcopy(folds.errors)}


def _serialize_all_slices(slices: BuiltInSlices, column_slices: Mapping[str, list[ColumnSlice]]) -> JsonObject:
    return {
        "counted": "training" if slices.has_training_counts else "held-out",
        **({} if slices.cold_start is None else {"warmth": _serialize_slices(slices.cold_start)}),
        "user_activity": _serialize_slices(slices.user_activity),
        "item_popularity": _serialize_slices(slices.item_popularity),
        "rating": _serialize_slices(slices.true_rating),
        "columns": {column: list(map(_serialize_column_slice, values)) for column, values in column_slices.items()},
    }


def _serialize_slices(slices: Iterable[Slice]) -> list[JsonObject]:
    return [
        {
            "slice": rating_slice.label,
            "ratings": rating_slice.rating_count,
            "share": rating_slice.rating_share,
            "models": {
                name: {
                    "mae": metrics.mae,
                    "rmse": metrics.rmse,
                    "mean_error": metrics.mean_error,
                    "squared_error_share": metrics.squared_error_share,
                }
                for name, metrics in rating_slice.models.items()
            },
        }
        for rating_slice in slices
    ]


def _serialize_column_slice(column_slice: ColumnSlice) -> JsonObject:
    return {
        "slice": column_slice.label,
        "ratings": column_slice.rating_count,
        "share": column_slice.rating_share,
        "models": {
            name: {
                "coverage": metrics.coverage,
                **_serialize_errors(metrics.errors),
                "mean_error": metrics.mean_error,
                **_serialize_error_intervals(metrics.intervals),
            }
            for name, metrics in column_slice.models.items()
        },
        "comparisons": [serialize_comparison(comparison) for comparison in column_slice.comparisons],
    }


def _serialize_timeline(timeline: Timeline | None) -> JsonObject | None:
    if timeline is None:
        return None
    return {
        "periods": _serialize_slices(timeline.by_period),
        "ratings_given": _serialize_slices(timeline.by_history_length),
    }


def _serialize_top_predictions(top_predictions: TopPredictions | None) -> JsonObject | None:
    if top_predictions is None:
        return None
    return {
        "n": top_predictions.list_length,
        "over": "held-out items",
        "liked_from": top_predictions.min_liked_rating,
        "lists": top_predictions.list_count,
        "models": {
            name: {
                "mae": metrics.errors.mae,
                "mse": metrics.errors.mse,
                "precision": metrics.precision,
                "ndcg": metrics.ndcg,
                "concordance": metrics.concordance,
                "rmse": metrics.errors.rmse,
            }
            for name, metrics in top_predictions.models.items()
        },
    }


def _serialize_run(run: RunInfo) -> JsonObject:
    return {
        "input": run.name,
        "fingerprint": run.fingerprint,
        "split": run.split,
        "repeats": run.repeats,
        "seed": run.seed,
        "fallback": run.fallback,
        "weight": run.weight,
        "version": __version__,
    }


def _serialize_lists(analysis: ListAnalysis) -> JsonObject:
    return {
        "lists": [serialize_list_metrics(model) for model in analysis.models],
        "list_length": analysis.list_length,
        "list_comparisons": [serialize_comparison(comparison) for comparison in analysis.comparisons],
    }


def _serialize_feature(record: FeatureRecord, include_bins: bool) -> JsonObject:
    return {
        "feature": record.feature,
        "applied": bool(record.applied),
        "train": _serialize_stage(record.train, include_bins),
        "probe": _serialize_stage(record.probe, include_bins) if record.probe else None,
    }


def _serialize_stage(stage: SplitRecord, include_bins: bool) -> JsonObject:
    metrics = {"rmse_before": stage.rmse_before, "rmse_after": stage.rmse_after, "strength": stage.curve.strength}
    return {**metrics, "curve": stage.curve.to_records()} if include_bins else metrics
