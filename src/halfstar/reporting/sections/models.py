"""Sections on the models' errors, their paired differences, and the sensitivity of the ranking."""

from collections.abc import Callable, Iterable
from itertools import product

from halfstar.evaluation.analysis import MISSING_STRATEGIES, Analysis
from halfstar.evaluation.results import AVERAGING_UNITS, Comparison, ModelMetrics
from halfstar.metrics.grouped_errors import LOSSES
from halfstar.reporting.formatting import (
    MISSING_VALUE,
    NumberFormatter,
    format_count,
    format_metric_name,
    format_model_label,
    format_percent,
    format_significance,
)
from halfstar.reporting.layout import Chart, ChartRow, Section, Table

# By `missing` strategy.
_EVALUATION_SET_DESCRIPTIONS = {
    "fallback": "with the fallback for missing predictions",
    "common": "on the ratings that every model predicted",
}


def build_model_table(
    analysis: Analysis, title: str, header: Iterable[str], format_cells: Callable[[ModelMetrics], Iterable[str]]
) -> Table:
    """A table with a row for each model."""
    rows = [[format_model_label(model.name, model.is_reference), *format_cells(model)] for model in analysis.models]
    return Table(title, ["model", *header], rows)


def build_error_section(analysis: Analysis) -> Section:
    formatter = NumberFormatter.from_scale(analysis.scale)
    loss = analysis.loss
    other_loss = "mae" if loss == "rmse" else "rmse"
    has_timings = bool(analysis.run.seconds)

    def format_cells(model: ModelMetrics) -> list[str]:
        cells = [
            formatter.format_value(model.errors.get_error(loss)),
            formatter.format_interval(model.intervals.get_interval(loss)),
            formatter.format_value(model.errors.get_error(other_loss)),
            format_percent(model.coverage),
        ]
        if has_timings:
            cells.append(MISSING_VALUE if model.seconds is None else f"{model.seconds:,.1f}")
        return cells

    title = f"{'Error' if analysis.run.weight is None else 'Weighted error'} {_describe_ratings(analysis)}"
    header = [loss.upper(), "95% interval", other_loss.upper(), "coverage", *(["seconds"] if has_timings else [])]
    chart = Chart(
        f"{loss.upper()} with its 95% interval",
        [
            ChartRow(model.name, model.errors.get_error(loss), model.intervals.get_interval(loss))
            for model in analysis.models
        ],
        "Further left is better. Intervals can overlap even where the paired difference is significant.",
    )
    return Section("The models", [build_model_table(analysis, title, header, format_cells)], charts=[chart])


def _describe_ratings(analysis: Analysis) -> str:
    row_count = len(analysis.evaluation_set)
    rating_count = analysis.evaluation_set.distinct_rating_count
    repeats = f"{row_count:,} predictions of " if row_count > rating_count else ""
    description = f"on {repeats}{format_count(rating_count, 'rating')}"
    if analysis.has_full_coverage:
        return description
    if analysis.missing == "common":
        return f"{description} that every model predicted"
    return f"{description}, the fallback for missing predictions"


def build_policy_section(analysis: Analysis) -> Section:
    """The errors of a replay, with a row for each model and a column for each update policy."""
    table = analysis.table
    formatter = NumberFormatter.from_scale(analysis.scale)
    errors_by_label: dict[str, dict[str, float]] = {}
    for name in table.predictions:
        label = format_model_label(table.strip_policy(name), name in table.references)
        errors_by_label.setdefault(label, {})[table.policies[name]] = analysis.errors[name]
    policies = list(dict.fromkeys(table.policies.values()))
    rows = [
        [label, *(formatter.format_value(errors.get(policy)) for policy in policies)]
        for label, errors in errors_by_label.items()
    ]
    title = f"{analysis.loss.upper()} by update policy, {_describe_ratings(analysis)}"
    return Section("The models", [Table(title, ["model", *policies], rows)])


def build_sensitivity_sections(analysis: Analysis) -> list[Section]:
    """The other evaluation set and the other averages: a table where the best model changes, and else one line."""
    models = [model for model in analysis.models if not model.is_reference]
    if len(models) < 2:
        models = analysis.models
    if len(models) < 2:
        return []
    best_model = min(models, key=lambda model: model.errors.get_error(analysis.loss))
    sections = []
    confirmations = []
    if not analysis.has_full_coverage and len(analysis.evaluation_sets) == 2:
        strategy = "common" if analysis.missing == "fallback" else "fallback"
        errors = {
            model.name: error
            for model in models
            if (error := _get_set_error(model, strategy, analysis.loss)) is not None
        }
        if errors and min(errors.values()) == errors[best_model.name]:
            confirmations.append(_EVALUATION_SET_DESCRIPTIONS[strategy])
        else:
            sections.append(build_coverage_section(analysis))
    names = {model.name for model in models}
    if any(
        reversal.worse_model == best_model.name and reversal.better_model in names
        for reversal in analysis.agreement.reversals
    ):
        sections.append(build_averaging_section(analysis))
    else:
        confirmations.append("by RMSE and MAE per rating, user and item")
    if confirmations:
        sentence = f"{best_model.name} also ranks first {', and '.join(confirmations)}."
        sections.append(Section("", paragraphs=[sentence]))
    return sections


def _get_set_error(model: ModelMetrics, strategy: str, loss: str) -> float | None:
    """None if the evaluation set of `strategy` is unavailable or empty."""
    metrics = model.by_evaluation_set.get(strategy)
    return None if metrics is None or metrics.errors is None else metrics.errors.get_error(loss)


def build_comparison_section(analysis: Analysis, include_all_pairs: bool) -> Section:
    """Each other model's error minus the best model's, and optionally the differences of the remaining pairs."""
    formatter = NumberFormatter.from_scale(analysis.scale)
    best_model = analysis.best_model
    metric_name = analysis.loss.upper()

    def format_row(label: str, comparison: Comparison) -> list[str]:
        """The row of `comparison.other_model`, whose error exceeds that of `comparison.model` by the improvement."""
        return [
            label,
            formatter.format_value(comparison.improvement, signed=True),
            formatter.format_interval(comparison.interval, signed=True),
            format_percent(comparison.worse_user_share),
            format_percent(comparison.better_user_share),
            format_significance(comparison.orient(comparison.other_model)),
        ]

    comparisons = analysis.get_comparisons(best_model)
    if not include_all_pairs:
        policies = analysis.table.policies
        same_policy = [name for name in comparisons if policies.get(name) == policies.get(best_model)]
        comparisons = {name: comparisons[name] for name in same_policy} or comparisons
    header = build_comparison_header(metric_name)
    rows = [format_row(name, comparison) for name, comparison in comparisons.items()]
    tables = [Table(f"Against {best_model}, on the same ratings", ["model", *header], rows)]
    remaining = [comparison for comparison in analysis.comparisons if not comparison.involves(best_model)]
    if include_all_pairs and remaining:
        rows = [format_row(f"{pair.other_model} against {pair.model}", pair) for pair in remaining]
        tables.append(Table("The other pairs", ["models", *header], rows, is_collapsed=True))
    chart = Chart(
        f"{metric_name} minus that of {best_model}",
        [ChartRow(name, comparison.improvement, comparison.interval) for name, comparison in comparisons.items()],
        "An interval entirely to the right of zero marks a model that is significantly worse.",
        includes_zero=True,
    )
    return Section("Paired differences", tables, describe_correction(len(analysis.comparisons)), [chart])


def build_comparison_header(metric_name: str) -> list[str]:
    return [f"{metric_name}\ndifference", "95% interval", "users\nbetter", "users\nworse", "significant"]


def describe_correction(comparison_count: int) -> list[str]:
    """A sentence on the multiple-comparison correction, if there is one."""
    if comparison_count < 2:
        return []
    return [f"The intervals of the differences are Bonferroni-corrected for {comparison_count} comparisons."]


def build_coverage_section(analysis: Analysis) -> Section:
    """Each model's errors under both strategies for missing predictions."""
    title = "Coverage and missing predictions"
    if analysis.has_full_coverage:
        return Section(title, paragraphs=["Every model predicted every rating."])
    formatter = NumberFormatter.from_scale(analysis.scale)
    columns = list(product(MISSING_STRATEGIES, LOSSES))
    table = build_model_table(
        analysis,
        f"Missing predictions: models are ranked {_EVALUATION_SET_DESCRIPTIONS[analysis.missing]}",
        ["coverage", *(f"{strategy}\n{loss.upper()}" for strategy, loss in columns)],
        lambda model: [
            format_percent(model.coverage),
            *(formatter.format_value(_get_set_error(model, strategy, loss)) for strategy, loss in columns),
        ],
    )
    if "fallback" in analysis.evaluation_sets:
        fallback_description = (
            f"{len(analysis.evaluation_sets['fallback']):,} ratings, with {analysis.run.fallback or 'the fallback'} "
            "replacing a model's missing predictions"
        )
    elif analysis.table.fallback is None:
        fallback_description = "needs training ratings"
    else:
        fallback_description = "needs a weight for every rating"
    common_ratings = format_count(len(analysis.evaluation_sets["common"]), "rating")
    paragraphs = [f"fallback: {fallback_description}.", f"common: the {common_ratings} that every model predicted."]
    return Section(title, [table], paragraphs)


def build_averaging_section(analysis: Analysis) -> Section:
    formatter = NumberFormatter.from_scale(analysis.scale)
    columns = list(product(LOSSES, AVERAGING_UNITS))
    table = build_model_table(
        analysis,
        "Averaged per rating, per user and per item",
        [f"{loss.upper()}\n{unit}" for loss, unit in columns],
        lambda model: [formatter.format_value(model.get_average(unit).get_error(loss)) for loss, unit in columns],
    )
    metric_names = dict.fromkeys(format_metric_name(reversal.metric) for reversal in analysis.agreement.reversals)
    summary = f"The order changes under {', '.join(metric_names)}." if metric_names else "All six give the same order."
    return Section("Micro and macro averages", [table], [summary] if len(analysis.models) > 1 else [])
