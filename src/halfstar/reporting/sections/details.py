"""The sections of `--details`, which the HTML report also contains."""

import statistics
from functools import partial

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.details import DetailedAnalysis
from halfstar.evaluation.results import Entity, ModelMetrics
from halfstar.reporting.formatting import NumberFormatter, format_metric_name, format_percent
from halfstar.reporting.layout import Chart, ChartRow, Image, Section, Table
from halfstar.reporting.sections.models import build_model_table
lazy from halfstar.reporting.plots import compute_offset_limit, draw_held_out_curve, render_svg


def build_error_profile_section(details: DetailedAnalysis) -> Section:
    """MSE, mean signed error, the share of large errors, and the variation across folds."""
    analysis = details.analysis
    folds = details.fold_errors
    formatter = NumberFormatter.from_scale(analysis.scale)

    def format_cells(model: ModelMetrics) -> list[str]:
        cells = [
            formatter.format_value(model.errors.mse),
            formatter.format_value(model.mean_error, signed=True),
            format_percent(model.large_error_share),
        ]
        if folds is not None:
            errors = folds.errors[model.name][analysis.loss]
            cells += map(formatter.format_value, (min(errors), max(errors), statistics.stdev(errors)))
        return cells

    header = ["MSE", "mean\nerror", "large\nerrors"]
    paragraphs = [
        "A mean error above 0 means that predictions are too high. "
        f"An error of {analysis.large_error_threshold:g} or more is large."
    ]
    if folds is not None:
        header += ["best\nfold", "worst\nfold", "standard\ndeviation"]
        fold_count = len(folds.fold_indices)
        paragraphs.append(f"The last three columns describe the {analysis.loss.upper()} of {fold_count} folds.")
    title = "Signed and large errors"
    return Section(title, [build_model_table(analysis, title, header, format_cells)], paragraphs)


def build_distribution_section(details: DetailedAnalysis, entity: Entity, include_ids: bool = True) -> Section:
    """The quantiles of the per-user or per-item errors; with `include_ids`, also the worst users or items."""
    analysis = details.analysis
    distributions = details.distributions[entity]
    best_distribution = distributions[analysis.best_model]
    formatter = NumberFormatter.from_scale(analysis.scale)
    title = f"Each {entity}'s own {analysis.loss.upper()}"
    tables = [
        build_model_table(
            analysis,
            f"{title}: quantiles",
            [f"{percentile}%" for percentile in best_distribution.percentiles],
            lambda model: map(formatter.format_value, distributions[model.name].percentiles.values()),
        )
    ]
    if include_ids:
        rows = [
            [str(worst.id), f"{worst.rating_count:,}", formatter.format_value(worst.error)]
            for worst in best_distribution.worst_entities
        ]
        header = [entity, "ratings", analysis.loss.upper()]
        tables.append(Table(f"The worst {entity}s for {analysis.best_model}", header, rows))
    chart_rows = []
    for name, distribution in distributions.items():
        errors = distribution.percentiles
        chart_rows.append(ChartRow(name, errors[50], interval=(errors[5], errors[95]), box=(errors[25], errors[75])))
    caption = f"The dot is the median {entity}; the thick line spans half of all {entity}s and the thin one 90%."
    return Section(f"Error per {entity}", tables, charts=[Chart(title, chart_rows, caption)])


def build_top_prediction_section(details: DetailedAnalysis, top_count: int) -> Section:
    analysis = details.analysis
    top_predictions = details.get_top_predictions(top_count)
    title = "Error on top predictions"
    if top_predictions is None:
        if analysis.table.leave_one_out:
            cause = "leave-one-out predictions carry each other's ratings"
        else:
            cause = "no user has two held-out ratings in one fold"
        return Section(title, paragraphs=[f"There are no metrics on top predictions: {cause}."])
    error_formatter = NumberFormatter.from_scale(analysis.scale)
    share_formatter = NumberFormatter(4)

    def format_cells(model: ModelMetrics) -> list[str]:
        metrics = top_predictions.models[model.name]
        return [
            *map(error_formatter.format_value, (metrics.errors.rmse, metrics.errors.mae)),
            *map(share_formatter.format_value, (metrics.precision, metrics.ndcg, metrics.concordance)),
        ]

    header = ["RMSE", "MAE", "held-out\nprecision", "held-out\nnDCG", "concordance"]
    table = build_model_table(analysis, f"Each user's top {top_count} held-out items", header, format_cells)
    explanation = (
        "These rank only the held-out items that a user rated, within one fold, so they are far higher than the "
        "metrics of top-N lists from the whole catalogue. "
        f"Precision counts ratings of {top_predictions.min_liked_rating:g} or more. Concordance is the share of a "
        "user's pairs of items that are in the right order; 0.5 is chance."
    )
    return Section(title, [table], [explanation])


def build_agreement_section(analysis: Analysis) -> Section:
    ranks_by_metric = analysis.agreement.ranks
    table = build_model_table(
        analysis,
        "Rank under each metric",
        [f"{metric.loss.upper()}\n{metric.unit}" for metric in ranks_by_metric],
        lambda model: (str(ranks[model.name]) for ranks in ranks_by_metric.values()),
    )
    metrics_by_pair: dict[tuple[str, str], list[str]] = {}
    for reversal in analysis.agreement.reversals:
        model_pair = (reversal.better_model, reversal.worse_model)
        metrics_by_pair.setdefault(model_pair, []).append(format_metric_name(reversal.metric))
    paragraphs = [
        f"{better_model} overtakes {worse_model} under {', '.join(metric_names)}."
        for (better_model, worse_model), metric_names in metrics_by_pair.items()
    ]
    return Section("Agreement between metrics", [table], paragraphs or ["No metric changes the order."])


def build_error_curve_section(details: DetailedAnalysis, include_images: bool) -> Section:
    analysis = details.analysis
    curves = details.curves
    title = "Error curves"
    if not curves:
        return Section(title, paragraphs=["There are no error curves under leave-one-out: they would mislead."])
    formatter = NumberFormatter.from_scale(analysis.scale)
    table = build_model_table(
        analysis, title, ["strength"], lambda model: [formatter.format_value(curves[model.name].strength)]
    )
    explanation = (
        "Strength is the curve's root mean square offset, net of noise; calibration can lower the MSE by about its "
        "square."
    )
    if not include_images:
        return Section(title, [table], [explanation])
    offset_limit = compute_offset_limit(curves.values())
    images = [
        Image(render_svg(partial(draw_held_out_curve, curve=curve, offset_limit=offset_limit), (3.9, 2.7)), "", name)
        for name, curve in curves.items()
    ]
    caption = (
        "Where a curve lies above zero, the model's own predictions of that size are too high; the band spans two "
        "standard errors and the grey bars count ratings."
    )
    return Section(title, [table], [caption, explanation], images=images)
