"""Sections on the errors by slice: the built-in slices, and those of the columns requested with `slice`."""

from collections.abc import Callable
from dataclasses import replace
from statistics import median

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.decision import find_lost_slices
from halfstar.evaluation.details import DetailedAnalysis
from halfstar.evaluation.results import ColumnSlice, ColumnSliceMetrics, Comparison, Slice
from halfstar.reporting.formatting import (
    MISSING_VALUE,
    NumberFormatter,
    format_count,
    format_percent,
    format_significance,
)
from halfstar.reporting.layout import Chart, ChartRow, Section, Table
from halfstar.reporting.sections.models import build_model_table

_MAX_SUMMARY_SLICES = 12  # of one column
_MAX_INTERVAL_WIDTH_RATIO = 6  # to the median width in a chart


def build_built_in_slice_sections(details: DetailedAnalysis) -> list[Section]:
    slices = details.slices
    counted_ratings = "training ratings" if slices.has_training_counts else "held-out ratings"
    partitions = [
        (slices.cold_start, "cold and warm", "A cold user or item has no training ratings."),
        (slices.user_activity, "user activity", f"Users are grouped by their number of {counted_ratings}."),
        (slices.item_popularity, "item popularity", f"Items are grouped by their number of {counted_ratings}."),
        (slices.true_rating, "true rating", "Even a perfect model errs most on extreme ratings, which are noisiest."),
    ]
    return [
        _build_partition_section(details.analysis, partition, partition_name, explanation)
        for partition, partition_name, explanation in partitions
        if partition is not None
    ]


def _build_partition_section(analysis: Analysis, slices: list[Slice], partition_name: str, explanation: str) -> Section:
    formatter = NumberFormatter.from_scale(analysis.scale)
    loss = analysis.loss
    labels = [group.label for group in slices]
    error_table = build_model_table(
        analysis,
        f"{loss.upper()} by {partition_name}",
        labels,
        lambda model: [formatter.format_value(group.models[model.name].get_error(loss)) for group in slices],
    )
    share_table = build_model_table(
        analysis,
        f"Share of the squared error by {partition_name}",
        labels,
        lambda model: [format_percent(group.models[model.name].squared_error_share) for group in slices],
    )
    rating_shares = ["(of the ratings)", *(format_percent(group.rating_share) for group in slices)]
    share_table = replace(share_table, rows=[*share_table.rows, rating_shares], is_collapsed=True)
    chart_rows = []
    for group in slices:
        error = group.models[analysis.best_model].get_error(loss)
        label = f"{group.label} ({format_count(group.rating_count, 'rating')})"
        chart_rows.append(ChartRow(label, error, box=(0, error)))
    caption = "A longer bar marks a slice that is harder to predict."
    chart = Chart(f"{loss.upper()} of {analysis.best_model}", chart_rows, caption, includes_zero=True)
    return Section(f"Slices: {partition_name}", [error_table, share_table], [explanation], [chart])


def build_column_slice_sections(analysis: Analysis, is_summary: bool) -> list[Section]:
    """A section for each column. A summary limits the number of slices and omits the tables of all models."""
    return [_build_column_section(analysis, column, is_summary) for column in analysis.column_slices]


def _build_column_section(analysis: Analysis, column: str, is_summary: bool) -> Section:
    formatter = NumberFormatter.from_scale(analysis.scale)
    loss = analysis.loss
    best_model = analysis.best_model
    slices = analysis.column_slices[column]
    paragraphs = []
    if is_summary and len(slices) > _MAX_SUMMARY_SLICES:
        paragraphs.append(
            f"These are {_MAX_SUMMARY_SLICES} of {len(slices)} slices: any that are lost or skipped, and the largest."
        )
        slices = _select_summary_slices(slices, best_model)

    header = [column, "ratings", loss.upper()]
    if analysis.comparisons:
        header += ["versus", "difference", "95% interval", "significant"]
        paragraphs.append(
            f"The difference is the {loss.upper()} of {best_model} minus that of the best other model in the slice. "
            "Its intervals are Bonferroni-corrected across all slices."
        )
    rows = []
    chart_rows = []
    for column_slice in slices:
        error = column_slice.models[best_model].get_error(loss)
        cells = [column_slice.label, f"{column_slice.rating_count:,}", formatter.format_value(error)]
        if (comparison := _find_least_favorable_comparison(column_slice, best_model)) is not None:
            reverse = comparison.orient(comparison.other_model)  # its improvement is the difference to show
            cells += [
                comparison.other_model,
                formatter.format_value(reverse.improvement, signed=True),
                formatter.format_interval(reverse.interval, signed=True),
                format_significance(comparison),
            ]
            suffix = f": {comparison.other_model}" if len(column_slice.comparisons) > 1 else ""
            chart_rows.append(ChartRow(column_slice.label + suffix, reverse.improvement, reverse.interval))
        rows.append(cells + [MISSING_VALUE] * (len(header) - len(cells)))

    tables = [Table(f"{best_model} by {column}", header, rows)]
    if not is_summary:
        tables.append(
            _build_slice_table(loss.upper(), slices, lambda metrics: formatter.format_value(metrics.get_error(loss)))
        )
        if not analysis.has_full_coverage:
            tables.append(_build_slice_table("Coverage", slices, lambda metrics: format_percent(metrics.coverage)))
    charts = [_build_difference_chart(analysis, chart_rows)] if chart_rows else []
    return Section(f"By {column}", tables, paragraphs, charts)


def _select_summary_slices(slices: list[ColumnSlice], best_model: str) -> list[ColumnSlice]:
    """The lost and the empty slices, then the largest, in their original order."""
    lost_labels = {lost.slice.label for lost in find_lost_slices([slices], best_model)}

    def get_priority(column_slice: ColumnSlice) -> tuple[bool, int]:
        is_ordinary = column_slice.label not in lost_labels and column_slice.rating_count > 0
        return is_ordinary, -column_slice.rating_count

    selected_labels = {column_slice.label for column_slice in sorted(slices, key=get_priority)[:_MAX_SUMMARY_SLICES]}
    return [column_slice for column_slice in slices if column_slice.label in selected_labels]


def _find_least_favorable_comparison(column_slice: ColumnSlice, name: str) -> Comparison | None:
    """The comparison, oriented to `name`, with the smallest improvement. Significant losses take precedence."""

    def get_sort_key(comparison: Comparison) -> tuple[bool, float]:
        is_significant_loss = comparison.is_significant and comparison.improvement < 0
        return not is_significant_loss, comparison.improvement

    return min((comparison.orient(name) for comparison in column_slice.comparisons), key=get_sort_key, default=None)


def _build_slice_table(
    metric_name: str, slices: list[ColumnSlice], format_cell: Callable[[ColumnSliceMetrics], str]
) -> Table:
    """A row for each slice and a column for each model."""
    column = slices[0].column
    rows = [[column_slice.label, *map(format_cell, column_slice.models.values())] for column_slice in slices]
    return Table(f"{metric_name} by {column}", [column, *slices[0].models], rows)


def _build_difference_chart(analysis: Analysis, rows: list[ChartRow]) -> Chart:
    """Intervals that cross zero and are far wider than the median are omitted, as they would set the axis."""
    best_model = analysis.best_model
    widths = [row.interval[1] - row.interval[0] if row.interval else 0 for row in rows]
    max_width = _MAX_INTERVAL_WIDTH_RATIO * median(widths)
    visible_rows = [row for row, width in zip(rows, widths, strict=True) if width <= max(max_width, 2 * abs(row.value))]
    caption = f"An interval entirely to the right of zero marks a slice in which {best_model} is significantly worse."
    if len(visible_rows) < len(rows):
        caption += " Slices with very wide intervals are only in the table."
    other_models = analysis.table.get_other_models(best_model)
    other_name = other_models[0] if len(other_models) == 1 else "the best other model"
    title = f"{analysis.loss.upper()} of {best_model} minus that of {other_name}"
    return Chart(title, visible_rows, caption, includes_zero=True)
