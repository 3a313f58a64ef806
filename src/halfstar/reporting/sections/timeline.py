"""Sections on the errors after a temporal split."""

from dataclasses import replace
from functools import partial

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.details import DetailedAnalysis
from halfstar.evaluation.results import Slice
from halfstar.evaluation.table import PredictionTable
from halfstar.reporting.formatting import NumberFormatter
from halfstar.reporting.layout import Image, Section
from halfstar.reporting.sections.models import build_model_table
lazy from halfstar.reporting.plots import draw_error_series, render_svg

type _Series = dict[str, list[float]]  # the error in each slice, by legend label


def build_timeline_sections(details: DetailedAnalysis, include_images: bool) -> list[Section]:
    """The errors by period and by the user's number of earlier ratings; empty unless the split is temporal."""
    timeline = details.timeline
    if timeline is None:
        return []
    build_section = partial(_build_section, details.analysis, include_images=include_images)
    return [
        build_section(
            timeline.by_period,
            title_suffix="over time",
            x_label="start of the period (UTC)",
            explanation="Each period holds about as many ratings.",
        ),
        build_section(
            timeline.by_history_length,
            title_suffix="by the user's ratings so far",
            x_label="number of the user's earlier ratings",
            explanation="Ratings are grouped by the number of their user's earlier ratings, whether or not the model "
            "had learned those.",
        ),
    ]


def _build_section(
    analysis: Analysis, slices: list[Slice], *, title_suffix: str, x_label: str, explanation: str, include_images: bool
) -> Section:
    formatter = NumberFormatter.from_scale(analysis.scale)
    loss = analysis.loss
    labels = [group.label for group in slices]
    errors = {name: [group.models[name].get_error(loss) for group in slices] for name in analysis.table.predictions}
    table = build_model_table(
        analysis,
        f"{loss.upper()} {title_suffix}",
        map(_wrap_date_label, labels),
        lambda model: map(formatter.format_value, errors[model.name]),
    )
    table = replace(table, rows=[["ratings", *(f"{group.rating_count:,}" for group in slices)], *table.rows])
    images = []
    if include_images:
        y_limits = (min(map(min, errors.values())), max(map(max, errors.values())))
        for title, series in _group_into_panels(analysis.table, errors).items():
            draw = partial(
                draw_error_series,
                series=series,
                tick_labels=labels,
                y_limits=y_limits,
                x_label=x_label,
                y_label=loss.upper(),
            )
            images.append(Image(render_svg(draw, (4.6, 3.7)), f"{table.title}; lower is better.", title))
    return Section(f"Error {title_suffix}", [table], [explanation], images=images)


def _wrap_date_label(label: str) -> str:
    """Put the month and day above the time, or else the year above the month and day."""
    if " " in label:
        return label.split("-", 1)[1].replace(" ", "\n")
    return label.replace("-", "\n", 1) if label.count("-") == 2 else label


def _group_into_panels(table: PredictionTable, errors: _Series) -> dict[str, _Series]:
    """By title: a panel for each model with a line for each policy, or under one policy a single panel."""
    if not table.has_multiple_policies:
        return {"": errors}
    panels: dict[str, _Series] = {}
    for name, values in errors.items():
        panels.setdefault(table.strip_policy(name), {})[table.policies[name]] = values
    return panels
