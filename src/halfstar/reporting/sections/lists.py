"""The section on top-N lists."""

from halfstar.evaluation.lists import ListAnalysis
from halfstar.metrics.relevance import RelevanceThresholds
from halfstar.reporting.formatting import (
    MISSING_VALUE,
    NumberFormatter,
    format_count,
    format_model_label,
    format_percent,
    format_significance,
)
from halfstar.reporting.layout import Chart, ChartRow, Section, Table
from halfstar.reporting.sections.models import build_comparison_header, describe_correction

_FORMATTER = NumberFormatter(3)


def build_list_section(analysis: ListAnalysis) -> Section:
    thresholds = RelevanceThresholds.from_scale(analysis.table.scale, tolerance=0)
    explanation = (
        f"A hit is a held-out rating of {thresholds.min_liked:g} or more. 'disliked' is the share rated "
        f"{thresholds.max_disliked:g} or less among the listed items that have a held-out rating, and 'items' counts "
        "the distinct items in all lists."
    )
    tables = [_build_metric_table(analysis)]
    if analysis.comparisons:
        tables.append(_build_comparison_table(analysis))
    chart_rows = [ChartRow(model.name, model.ndcg, model.ndcg_interval) for model in analysis.models]
    chart = Chart("nDCG with its 95% interval", chart_rows, "Further right is better.")
    return Section("Top-N lists", tables, [explanation, *describe_correction(len(analysis.comparisons))], [chart])


def _build_metric_table(analysis: ListAnalysis) -> Table:
    rows = [
        [
            format_model_label(model.name, model.is_reference),
            _FORMATTER.format_value(model.ndcg),
            _FORMATTER.format_interval(model.ndcg_interval),
            _FORMATTER.format_value(model.recall),
            _FORMATTER.format_value(model.precision),
            MISSING_VALUE if model.disliked_share is None else format_percent(model.disliked_share),
            f"{model.distinct_item_count:,}",
        ]
        for model in analysis.models
    ]
    users = format_count(len(set(analysis.table.users)), "user")
    title = f"Top-{analysis.list_length} lists from the whole catalogue, for {users}"
    return Table(title, ["lists of", "nDCG", "95% interval", "recall", "precision", "disliked", "items"], rows)


def _build_comparison_table(analysis: ListAnalysis) -> Table:
    comparisons = [comparison.orient(comparison.other_model) for comparison in analysis.best_model_comparisons]
    rows = [
        [
            comparison.model,
            _FORMATTER.format_value(comparison.improvement, signed=True),
            _FORMATTER.format_interval(comparison.interval, signed=True),
            format_percent(comparison.better_user_share),
            format_percent(comparison.worse_user_share),
            format_significance(comparison),
        ]
        for comparison in comparisons
    ]
    title = f"Against the lists of {analysis.ranking[0]}, user by user"
    return Table(title, ["lists of", *build_comparison_header("nDCG")], rows)
