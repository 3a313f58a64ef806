"""Confidence intervals of errors, paired comparisons of models, and the agreement of metrics on their order."""

import itertools
import math

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.results import (
    AVERAGING_UNITS,
    AveragedMetric,
    CalibrationGain,
    Comparison,
    ErrorIntervals,
    MetricAgreement,
    ModelMetrics,
    RankReversal,
)
from halfstar.evaluation.table import PredictionTable
from halfstar.metrics.grouped_errors import LOSSES
from halfstar.metrics.intervals import ALPHA
from halfstar.metrics.paired import (
    compute_lower_bound,
    compute_min_rate_ratio,
    find_failed_clusters,
    summarize_clusters,
)
from halfstar.utils.arrays import Array

MIN_COMPARISON_RATINGS = 10  # with fewer, a variance estimate can be zero by chance
_MIN_FAILED_RATINGS = 1.5  # effective large errors of a user or item, which one outlier does not reach
_RELATIVE_TOLERANCE = 1e-9  # a smaller relative difference is floating-point error


def compute_error_intervals(evaluation_set: EvaluationSet, name: str) -> ErrorIntervals:
    mse = evaluation_set.estimate_mean_loss("rmse", name)
    mae = evaluation_set.estimate_mean_loss("mae", name)
    if mse is None or mae is None:
        return ErrorIntervals()
    min_mse, max_mse = mse.compute_log_interval()
    return ErrorIntervals(rmse=(min_mse**0.5, max_mse**0.5), mae=mae.compute_log_interval())


def compute_min_difference(
    evaluation_set: EvaluationSet, loss: str, name: str, other_model: str, tail_probability: float
) -> float:
    """A lower confidence bound on the error of `name` minus that of `other_model`.

    The bound exceeds the true difference with `tail_probability`. The set must have at least two distinct ratings.
    """
    truth = evaluation_set.table.truth
    bound = _bound_loss_difference(evaluation_set, loss, name, other_model, tail_probability)
    clusterings = (evaluation_set.errors_by_user, truth.users), (evaluation_set.errors_by_item, truth.items)
    for grouped_errors, cluster_indices in clusterings:
        model_errors = grouped_errors[name]
        differences = model_errors.get_loss_sums(loss) - grouped_errors[other_model].get_loss_sums(loss)
        failed_clusters = find_failed_clusters(model_errors.weights, differences, tail_probability)
        # Failure on whole users or items is systematic, so their differences are treated as fixed, not sampled.
        if len(failed_clusters) and (model_errors.count_effective_errors(failed_clusters) >= _MIN_FAILED_RATINGS).all():
            remainder = evaluation_set.intersect(np.flatnonzero(~np.isin(cluster_indices, failed_clusters)))
            remainder_bound = _bound_loss_difference(remainder, loss, name, other_model, tail_probability)
            remainder_sum = remainder.errors_by_user[name].weights.sum() * remainder_bound
            conditional_bound = float((differences[failed_clusters].sum() + remainder_sum) / model_errors.weights.sum())
            if conditional_bound > 0:  # the failure rate remains uncertain
                bound = max(bound, conditional_bound * compute_min_rate_ratio(len(failed_clusters), tail_probability))
    if loss == "mae":
        return bound
    model_mse = evaluation_set.compute_metrics(name).mse
    other_mse = evaluation_set.compute_metrics(other_model).mse
    smaller_mse = min(model_mse, other_mse)  # held fixed, as an outlier makes the larger one uncertain
    if model_mse < other_mse:
        return math.sqrt(smaller_mse) - math.sqrt(max(smaller_mse - bound, 0))
    return math.sqrt(max(smaller_mse + bound, 0)) - math.sqrt(smaller_mse)


def _bound_loss_difference(
    evaluation_set: EvaluationSet, loss: str, name: str, other_model: str, tail_probability: float
) -> float:
    clusterings = [
        summarize_clusters(
            errors[name].weights, errors[name].get_loss_sums(loss) - errors[other_model].get_loss_sums(loss)
        )
        for errors in (evaluation_set.errors_by_user, evaluation_set.errors_by_item)
    ]
    return compute_lower_bound(evaluation_set.summarize_cells(loss, name, other_model), clusterings, tail_probability)


def compare_models(
    evaluation_set: EvaluationSet, loss: str, name: str, other_model: str, comparison_count: int
) -> Comparison:
    """Test whether `name` has a lower error than `other_model`, Bonferroni-corrected for `comparison_count` tests."""
    model_error = evaluation_set.compute_metrics(name).get_error(loss)
    improvement = evaluation_set.compute_metrics(other_model).get_error(loss) - model_error
    rating_count = evaluation_set.distinct_rating_count
    interval = None
    if rating_count > 1:
        tail_probability = ALPHA / 2 / comparison_count
        lower_bound = compute_min_difference(evaluation_set, loss, other_model, name, tail_probability)
        upper_bound = -compute_min_difference(evaluation_set, loss, name, other_model, tail_probability)
        interval = (min(lower_bound, improvement), max(upper_bound, improvement))
    user_losses = evaluation_set.errors_by_user[name].get_loss_sums(loss)
    user_improvements = evaluation_set.errors_by_user[other_model].get_loss_sums(loss) - user_losses
    user_tolerances = _RELATIVE_TOLERANCE * user_losses
    return Comparison(
        model=name,
        other_model=other_model,
        improvement=improvement,
        interval=interval,
        is_significant=bool(
            interval and interval[0] > _RELATIVE_TOLERANCE * model_error and rating_count >= MIN_COMPARISON_RATINGS
        ),
        better_user_share=int(np.count_nonzero(user_improvements > user_tolerances)) / evaluation_set.user_count,
        worse_user_share=int(np.count_nonzero(user_improvements < -user_tolerances)) / evaluation_set.user_count,
    )


def compare_all_models(evaluation_set: EvaluationSet, loss: str, ranking: list[str]) -> list[Comparison]:
    """Compare every two models of `ranking` (best first), with Bonferroni-corrected intervals."""
    model_pairs = list(itertools.combinations(ranking, 2))
    return [compare_models(evaluation_set, loss, better, worse, len(model_pairs)) for better, worse in model_pairs]


def measure_calibration_gain(
    truth: Ratings, predictions: Array, calibrated_predictions: Array, loss: str, threads: int | None
) -> CalibrationGain:
    """Compare predictions of `truth` before and after calibration. Neither array may contain NaN."""
    table = PredictionTable(truth=truth, predictions={"before": predictions, "after": calibrated_predictions})
    evaluation_set = EvaluationSet(table, None, threads)
    return CalibrationGain(
        before=evaluation_set.compute_metrics("before"),
        after=evaluation_set.compute_metrics("after"),
        comparison=compare_models(evaluation_set, loss, "after", "before", 1),
    )


def compute_metric_agreement(models: list[ModelMetrics], loss: str, ranking: list[str]) -> MetricAgreement:
    """Rank the models by RMSE and MAE per rating, user and item, and find the pairs that contradict `ranking`."""
    ranks = {}
    reversals = []
    for unit, metric_loss in itertools.product(AVERAGING_UNITS, LOSSES):
        metric = AveragedMetric(metric_loss, unit)
        errors = {model.name: model.get_average(unit).get_error(metric_loss) for model in models}
        ranks[metric] = {
            name: 1 + sum(_is_lower(other_error, error) for other_error in errors.values())
            for name, error in errors.items()
        }
        reversals += [
            RankReversal(metric=metric, better_model=second, worse_model=first)
            for first, second in itertools.combinations(ranking, 2)
            if _is_lower(errors[second], errors[first])
        ]
    return MetricAgreement(ranking_metric=AveragedMetric(loss, "rating"), ranks=ranks, reversals=reversals)


def _is_lower(error: float, other_error: float) -> bool:
    return error < other_error and not math.isclose(error, other_error, rel_tol=_RELATIVE_TOLERANCE)
