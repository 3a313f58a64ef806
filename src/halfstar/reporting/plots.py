"""Matplotlib plots of error curves and errors over time. Lines differ in dash and marker as well as in colour."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure, FigureBase
lazy from matplotlib.pyplot import subplots

from halfstar.calibration.error_curve import ErrorCurve
from halfstar.io.readers.paths import PathName
from halfstar.io.writers.files import atomic_write
from halfstar.models.funk_svd.history import FeatureRecord
from halfstar.reporting.curve_tables import get_common_stage_name, get_stages
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, escape_control_characters

_CURVE_STYLES: dict[str, dict[str, Any]] = {
    "train": {"color": "#222222", "linestyle": "--", "marker": "s"},
    "probe": {"color": "#d55e00", "linestyle": "-", "marker": "o"},
    "off": {"color": "#0072b2", "linestyle": ":", "marker": "^"},
    "held-out": {"color": "#0072b2", "linestyle": "-", "marker": "o"},
}
_SERIES_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_SERIES_MARKERS = "os^Dv<>"
_SERIES_LINE_STYLES = ("-", "--", ":", "-.")
_GUIDE_COLOR = "#777777"
_MARKER_SIZE = 3.5
_HISTOGRAM_HEIGHT = 0.18  # a fraction of the axes' height
_MIN_VISIBLE_BIN_RATINGS = 30  # a smaller bin may exceed the y limits


def get_image_format(path: PathName) -> str:
    """The format that the suffix of `path` names. Commands call this before they read any input."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg"):
        raise HalfstarError(f"Cannot infer the image format of {path}. End its name with .png or .svg.")
    return suffix[1:]


def save_figure(draw: Callable[[Figure], object], size_inches: tuple[float, float], path: PathName) -> None:
    image = _render_figure(draw, size_inches, get_image_format(path))
    with atomic_write(path) as file:
        file.write(image)


def render_svg(draw: Callable[[Figure], object], size_inches: tuple[float, float]) -> bytes:
    return _render_figure(draw, size_inches, "svg")


def _render_figure(draw: Callable[[Figure], object], size_inches: tuple[float, float], image_format: str) -> bytes:
    """The output is reproducible: an SVG has fixed element ids and no metadata."""
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "halfstar", "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a file name in a script that the font lacks
        figure = Figure(size_inches, layout="constrained")
        draw(figure)
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type")) if image_format == "svg" else None
        figure.savefig(buffer, format=image_format, dpi=110, metadata=metadata)
    return buffer.getvalue()


def get_or_create_axes(ax: Axes | None) -> Axes:
    return subplots(layout="constrained")[1] if ax is None else ax


def set_figure_title(figure: Figure, title: str) -> None:
    figure.suptitle(textwrap.fill(escape_control_characters(title), 90), parse_math=False, fontweight="bold")


def compute_offset_limit(curves: Iterable[ErrorCurve]) -> float:
    """A symmetric y limit that shows every bin with enough ratings, including one standard error."""
    limits = []
    for curve in curves:
        is_visible = curve.counts >= min(_MIN_VISIBLE_BIN_RATINGS, curve.counts.max())
        heights = np.abs(curve.offsets) + np.nan_to_num(curve.standard_errors, posinf=0)
        limits += [1.15 * heights[is_visible].max(), (curve.high - curve.low) / 80]
    return float(max(limits))


def draw_offsets(ax: Axes, curves: Mapping[str, ErrorCurve], title: str, offset_limit: float | None = None) -> Axes:
    """Mean error against predicted rating, above a histogram of the last curve's predictions."""
    offset_limit = offset_limit or compute_offset_limit(curves.values())
    _draw_offset_lines(ax, curves, _MARKER_SIZE)
    ax.set_ylim(-offset_limit * (1 + 2 * _HISTOGRAM_HEIGHT / (1 - _HISTOGRAM_HEIGHT)), offset_limit)
    _draw_histogram(ax, *list(curves.items())[-1])
    return _label_axes(ax, title, "predicted rating", "prediction minus rating", show_legend=len(curves) > 1)


def draw_held_out_curve(figure: Figure, curve: ErrorCurve, offset_limit: float) -> None:
    draw_offsets(figure.subplots(), {"held-out": curve}, "", offset_limit)


def draw_adjusted_ratings(ax: Axes, curves: Mapping[str, ErrorCurve], title: str) -> Axes:
    for name, curve in curves.items():
        _draw_curve(ax, curve, curve.adjusted, name, _MARKER_SIZE)
    scale = (curve.low, curve.high)
    ax.plot(scale, scale, color=_GUIDE_COLOR, linewidth=0.8, zorder=0, label="no correction")
    ax.set(xlim=scale, ylim=scale)
    return _label_axes(ax, title, "predicted rating", "adjusted rating", show_legend=True)


def draw_feature_grid(figure: FigureBase, records: Sequence[FeatureRecord], column_count: int) -> None:
    """A panel of curves for each of `records`, on shared axes."""
    column_count = min(column_count, len(records))
    row_count = math.ceil(len(records) / column_count)
    grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
    offset_limit = compute_offset_limit(stage.curve for record in records for stage in get_stages(record).values())
    for ax, record in zip(grid.flat, records, strict=False):
        _draw_offset_lines(ax, {name: stage.curve for name, stage in get_stages(record).items()}, marker_size=0)
        ax.set(ylim=(-offset_limit, offset_limit), facecolor="white" if record.applied else "#eeeeee")
        ax.set_title(f"{record.feature}: {'applied' if record.applied else 'not applied'}", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    for ax in grid.flat[len(records) :]:
        ax.remove()
    figure.supxlabel("predicted rating, after each of these features", fontsize="medium")
    figure.supylabel("error", fontsize="medium")


def draw_strength_by_feature(ax: Axes, records: Sequence[FeatureRecord]) -> Axes:
    for name in get_stages(records[0]):
        strengths = {
            record.feature: stage.curve.strength for record in records if (stage := get_stages(record).get(name))
        }
        ax.plot(list(strengths), list(strengths.values()), label=name, markersize=2.5, **_CURVE_STYLES[name])
    for index, feature in enumerate(record.feature for record in records if not record.applied):
        label = None if index else "not applied"
        ax.axvspan(feature - 0.5, feature + 0.5, color="#eeeeee", linewidth=0, zorder=0, label=label)
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return _label_axes(ax, "Strength of the curve", "feature", "distance from flat", show_legend=True)


def draw_rmse_by_feature(
    ax: Axes, records: Sequence[FeatureRecord], records_without_curves: Sequence[FeatureRecord]
) -> Axes:
    """Validation RMSE if there is one, as training RMSE falls so far that it would hide the difference."""
    stage_name = get_common_stage_name(records, records_without_curves)

    def draw_fit(fit_records: Sequence[FeatureRecord], label: str, style_name: str) -> None:
        features = [record.feature for record in fit_records]
        errors = [get_stages(record)[stage_name].rmse_after for record in fit_records]
        ax.plot(features, errors, label=label, markersize=3, **_CURVE_STYLES[style_name])

    draw_fit(records, "with curves" if any(record.applied for record in records) else "no curve applied", stage_name)
    if records_without_curves:
        draw_fit(records_without_curves, "curves off", "off")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return _label_axes(ax, "RMSE as features are added", "features", f"{stage_name} RMSE", show_legend=True)


def draw_error_series(
    figure: Figure,
    series: Mapping[str, Sequence[float]],
    tick_labels: Sequence[str],
    y_limits: tuple[float, float],
    x_label: str,
    y_label: str,
) -> None:
    """A line for each of `series`. The y axis includes `y_limits`, so that several figures can share a range."""
    ax = figure.subplots()
    styles = zip(cycle(_SERIES_COLORS), cycle(_SERIES_MARKERS), cycle(_SERIES_LINE_STYLES))
    for errors, (color, marker, line_style) in zip(series.values(), styles, strict=False):
        ax.plot(errors, color=color, marker=marker, markersize=_MARKER_SIZE, linewidth=1.3, linestyle=line_style)
    ax.update_datalim([(0, limit) for limit in y_limits])
    rotation: dict[str, Any] = {}
    if len(tick_labels[0]) > 8:
        rotation = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(tick_labels)), tick_labels, size="small", **rotation)
    _label_axes(ax, "", x_label, y_label, show_legend=False)
    names = [escape_control_characters(name)[:50].replace("$", r"\$") for name in series]
    column_count = max(min(4, 50 // (max(map(len, names)) + 3)), 1)
    figure.legend(ax.lines, names, loc="outside upper center", ncols=column_count, edgecolor="none", fontsize="small")


def _draw_offset_lines(ax: Axes, curves: Mapping[str, ErrorCurve], marker_size: float) -> None:
    ax.axhline(0, color=_GUIDE_COLOR, linewidth=0.8)
    for name, curve in curves.items():
        _draw_curve(ax, curve, curve.offsets, name, marker_size)
        ax.set_xlim(curve.low, curve.high)


def _draw_curve(ax: Axes, curve: ErrorCurve, values: Array, name: str, marker_size: float) -> None:
    """A line of `values` in a band of two standard errors, through the bins with at least two ratings."""
    is_defined = np.isfinite(curve.standard_errors)
    x = curve.predicted[is_defined]
    y = values[is_defined]
    half_width = 2 * curve.standard_errors[is_defined]
    ax.plot(x, y, label=name, markersize=marker_size, linewidth=1.3, **_CURVE_STYLES[name])
    ax.fill_between(x, y - half_width, y + half_width, color=_CURVE_STYLES[name]["color"], alpha=0.15, linewidth=0)


def _draw_histogram(ax: Axes, name: str, curve: ErrorCurve) -> None:
    """The bins' rating counts along the bottom of the axes, with the largest one labelled."""
    transform = ax.get_xaxis_transform()  # x in ratings, y as a fraction of the height
    bar_heights = curve.counts / max(curve.counts.max(), 1) * _HISTOGRAM_HEIGHT * 0.75
    bar_width = 0.9 * (curve.high - curve.low) / len(curve.counts)
    ax.bar(curve.predicted, bar_heights, bar_width, transform=transform, color="#cccccc", zorder=0)
    peak_index = int(curve.counts.argmax())
    ax.text(
        curve.predicted[peak_index],
        _HISTOGRAM_HEIGHT * 0.82,
        f"{curve.counts[peak_index]:,} {name} ratings",
        transform=transform,
        ha=("left", "center", "right")[3 * peak_index // len(curve.counts)],
        size="small",
        color="#555555",
    )


def _label_axes(ax: Axes, title: str, x_label: str, y_label: str, show_legend: bool) -> Axes:
    ax.set_title(escape_control_characters(title), parse_math=False)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    if show_legend:
        ax.legend(edgecolor="none", fontsize="small")
    return ax
