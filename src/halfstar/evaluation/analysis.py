"""The main analysis of a prediction table: each model's metrics, the ranking and the paired comparisons."""

from functools import cached_property

import numpy as np

from halfstar.evaluation.comparison import compare_all_models, compute_error_intervals, compute_metric_agreement
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.lists import ListAnalysis
from halfstar.evaluation.results import (
    ColumnSlice,
    Comparison,
    ErrorMetrics,
    EvaluationSetMetrics,
    MetricAgreement,
    ModelMetrics,
)
from halfstar.evaluation.slices import compute_column_slices
from halfstar.evaluation.table import PredictionTable, RunInfo
from halfstar.metrics.grouped_errors import LOSSES
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, make_unknown_name_error

# The values of `missing`: fill abstentions with the fallback, or keep the ratings that every model predicted.
MISSING_STRATEGIES = ("fallback", "common")

# Fractions of the scale's width.
_LARGE_ERROR_FRACTION = 0.375  # 1.5 on a scale of 1 to 5, which rounds to two stars
_OFF_SCALE_TOLERANCE = 1e-6  # for predictions that were clipped in float32


def check_missing_and_loss(missing: str | None, loss: str) -> None:
    """Raise for an unknown `missing` or `loss`. Commands call this before they read any input."""
    if missing is not None and missing not in MISSING_STRATEGIES:
        raise make_unknown_name_error(f"{format_option('missing')} value", str(missing), MISSING_STRATEGIES)
    if loss not in LOSSES:
        raise make_unknown_name_error("loss", str(loss), LOSSES)


class Analysis:
    """A table ranked by `loss` on the evaluation set that `missing` selects. Results are computed on first access."""

    def __init__(
        self, table: PredictionTable, run: RunInfo, missing: str | None, loss: str, threads: int | None
    ) -> None:
        check_missing_and_loss(missing, loss)
        self.table = table
        self.run = run
        self.loss = loss
        self.missing = missing or ("fallback" if table.has_fallback else "common")
        low, high = run.data_summary["scale"]
        self.scale = (float(low), float(high))
        self.large_error_threshold = _LARGE_ERROR_FRACTION * (self.scale[1] - self.scale[0])

        self.coverage: dict[str, float] = {}
        has_abstention = np.zeros(len(table.truth), bool)
        for name, predictions in table.predictions.items():
            is_abstention = np.isnan(predictions)
            self.coverage[name] = (len(predictions) - int(np.count_nonzero(is_abstention))) / len(predictions)
            has_abstention |= is_abstention
        self.has_full_coverage = not has_abstention.any()

        self.evaluation_sets = self._build_evaluation_sets(has_abstention, threads)
        if table.weights is not None:
            self._drop_sets_without_weights(np.isnan(table.weights))
        self.evaluation_set = self._select_evaluation_set()

    @cached_property
    def models(self) -> list[ModelMetrics]:
        """Each model's metrics, in input order."""
        user_errors = self.evaluation_set.errors_by_user
        large_error_weights = self.evaluation_set.map_models(self._sum_large_error_weights)
        large_error_shares = {
            name: float(weight / user_errors[name].weights.sum()) for name, weight in large_error_weights.items()
        }
        off_scale_counts = self.evaluation_set.map_models(self._count_off_scale_predictions)
        return [
            self._build_model_metrics(name, large_error_shares[name], off_scale_counts[name])
            for name in self.table.predictions
        ]

    @cached_property
    def errors(self) -> dict[str, float]:
        """Each model's RMSE or MAE, lowest first."""
        errors = {name: self.evaluation_set.compute_metrics(name).get_error(self.loss) for name in self.coverage}
        return dict(sorted(errors.items(), key=lambda entry: entry[1]))

    @property
    def ranking(self) -> list[str]:
        return list(self.errors)

    @property
    def best_model(self) -> str:
        """The model with the lowest error, excluding references."""
        return next(name for name in self.errors if name not in self.table.references)

    @property
    def most_accurate_model(self) -> str | None:
        """`best_model` without its policy; None if a reference has a lower error or `best_model` predicted nothing."""
        is_most_accurate = self.best_model == self.ranking[0] and self.coverage[self.best_model] > 0
        return self.table.strip_policy(self.best_model) if is_most_accurate else None

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare_all_models(self.evaluation_set, self.loss, self.ranking)

    def get_comparisons(self, name: str) -> dict[str, Comparison]:
        """The comparisons of `name`, oriented to it, by the other model's name and in ranking order."""
        oriented = (comparison.orient(name) for comparison in self.comparisons if comparison.involves(name))
        return {comparison.other_model: comparison for comparison in oriented}

    @cached_property
    def agreement(self) -> MetricAgreement:
        return compute_metric_agreement(self.models, self.loss, self.ranking)

    @cached_property
    def column_slices(self) -> dict[str, list[ColumnSlice]]:
        """The slices of each column requested with `slice`."""
        return compute_column_slices(self.evaluation_set, self.loss, self.best_model)

    @cached_property
    def lists(self) -> ListAnalysis | None:
        return None if self.table.lists is None else ListAnalysis(self.table.lists)

    def _build_evaluation_sets(self, has_abstention: Array, threads: int | None) -> dict[str, EvaluationSet]:
        table = self.table
        all_rows = EvaluationSet(table, None, threads)
        evaluation_sets = {"fallback": all_rows} if self.has_full_coverage or table.has_fallback else {}
        if table.served_fallbacks and (answered_rows := table.find_answered_rows()) is not None:
            evaluation_sets["fallback"] = EvaluationSet(table, answered_rows, threads)
        if self.has_full_coverage:
            evaluation_sets["common"] = all_rows
        else:
            evaluation_sets["common"] = EvaluationSet(table, np.flatnonzero(~has_abstention), threads)
        return evaluation_sets

    def _drop_sets_without_weights(self, is_weight_missing: Array) -> None:
        """Drop each evaluation set in which a rating has no weight. Raise if that set ranks the models."""
        for strategy, evaluation_set in list(self.evaluation_sets.items()):
            missing_count = np.count_nonzero(evaluation_set.select_values(is_weight_missing))
            if not missing_count:
                continue
            if strategy == self.missing:
                is_common_usable = not self.evaluation_sets["common"].select_values(is_weight_missing).any()
                alternative = f", or use {format_option('missing', 'common')}" if is_common_usable else ""
                raise HalfstarError(
                    f"{self.run.weight!r} has no weight for {missing_count:,} of the {len(evaluation_set):,} ratings "
                    f"to evaluate. Give each a weight, preferably in the file of true ratings{alternative}."
                )
            del self.evaluation_sets[strategy]

    def _select_evaluation_set(self) -> EvaluationSet:
        if self.missing not in self.evaluation_sets:
            raise HalfstarError(
                "The fallback needs training ratings: fitted on the true ratings, it would reward abstaining. "
                f"Give them with {format_option('train')}, or use {format_option('missing', 'common')}."
            )
        evaluation_set = self.evaluation_sets[self.missing]
        if not len(evaluation_set):
            coverages = ", ".join(f"{name} {100 * share:.3g}%" for name, share in self.coverage.items())
            if self.table.fallback is None:
                hint = f"Give training ratings with {format_option('train')}"
            else:
                hint = f"Use {format_option('missing', 'fallback')}"
            raise HalfstarError(
                f"No rating was predicted by every model (coverage: {coverages}). {hint}, so that a fallback "
                "replaces the missing predictions."
            )
        return evaluation_set

    def _build_model_metrics(self, name: str, large_error_share: float, off_scale_count: int) -> ModelMetrics:
        evaluation_set = self.evaluation_set
        user_errors = evaluation_set.errors_by_user[name]
        return ModelMetrics(
            name=name,
            is_reference=name in self.table.references,
            update_policy=self.table.policies.get(name, "never"),
            rating_count=len(evaluation_set),
            coverage=self.coverage[name],
            errors=evaluation_set.compute_metrics(name),
            intervals=compute_error_intervals(evaluation_set, name),
            per_user=ErrorMetrics(**user_errors.compute_macro_average()),
            per_item=ErrorMetrics(**evaluation_set.errors_by_item[name].compute_macro_average()),
            mean_error=user_errors.mean_error,
            large_error_share=large_error_share,
            off_scale_count=off_scale_count,
            by_evaluation_set={
                strategy: EvaluationSetMetrics(
                    rating_count=len(subset), errors=subset.compute_metrics(name) if len(subset) else None
                )
                for strategy, subset in self.evaluation_sets.items()
            },
            seconds=self.run.seconds.get(name),
            selected_settings=self.run.selected_settings.get(name, []),
        )

    def _sum_large_error_weights(self, name: str) -> float:
        evaluation_set = self.evaluation_set
        large_error_weight = 0.0
        for block in evaluation_set.split_into_blocks():
            is_large = np.abs(evaluation_set.compute_errors(name, block)) >= self.large_error_threshold
            weights = evaluation_set.get_weights(block)
            large_error_weight += np.count_nonzero(is_large) if weights is None else weights[is_large].sum()
        return large_error_weight

    def _count_off_scale_predictions(self, name: str) -> int:
        predictions = self.table.predictions[name]
        low, high = self.scale
        tolerance = _OFF_SCALE_TOLERANCE * (high - low)
        return int(np.count_nonzero(predictions < low - tolerance) + np.count_nonzero(predictions > high + tolerance))
