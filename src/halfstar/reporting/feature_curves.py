"""The result of `curves`: Funk SVD's error curves for each feature, as text, plots and an HTML report."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure, FigureBase

from halfstar.calibration.error_curve import ErrorCurve
from halfstar.evaluation.table import RunInfo
from halfstar.io.readers.paths import PathName
from halfstar.models.funk_svd.history import FeatureRecord
from halfstar.reporting import plots
from halfstar.reporting.curve_tables import (
    build_curve_table,
    build_feature_table,
    create_curve_formatter,
    get_common_stage_name,
    get_stages,
)
from halfstar.reporting.formatting import describe_input, format_count
from halfstar.reporting.layout import Image, ReportHeader, Section
from halfstar.reporting.serialization import serialize_feature_curves
from halfstar.reporting.text import render_text
from halfstar.utils.errors import HalfstarError, validate_integer
from halfstar.utils.signatures import validate_arguments
lazy from halfstar.reporting.html_report import render_html_fragment, write_html_report

_MAX_PANEL_COUNT = 12
_GRID_COLUMN_COUNT = 4
_REPORT_GRID_COLUMN_COUNT = 3


@validate_arguments
class FeatureCurves:
    """The curves that one fit recorded. `records_without_curves` comes from the same fit with `curves="off"`."""

    def __init__(
        self,
        records: Sequence[FeatureRecord],
        run: RunInfo,
        *,
        spec: str,
        records_without_curves: Sequence[FeatureRecord] | None = None,
    ) -> None:
        self.records = list(records)
        self.run = run
        self.spec = spec
        self.records_without_curves = list(records_without_curves or [])

    @property
    def verdict(self) -> str:
        """One sentence on the effect of the curves."""
        if not self.records:
            return f"{self.spec} kept no features on these ratings, so it has no curves."
        formatter = create_curve_formatter(self.records[-1].train.curve)
        stage_name = get_common_stage_name(self.records, self.records_without_curves)

        def format_final_rmse(records: Sequence[FeatureRecord]) -> str:
            return formatter.format_value(get_stages(records[-1])[stage_name].rmse_after)

        applied_count = sum(record.applied for record in self.records)
        sentence = (
            f"{self.spec} applied a curve after {applied_count} of {format_count(len(self.records), 'feature')}; "
            f"its {stage_name} RMSE ends at {format_final_rmse(self.records)}"
        )
        if applied_count and self.records_without_curves:
            sentence += f", against {format_final_rmse(self.records_without_curves)} with curves off"
        return sentence + "."

    def to_dict(self) -> dict[str, Any]:
        """The `--json` object."""
        return serialize_feature_curves(self.records, self.records_without_curves, self.run, self.spec, self._notes)

    def text(self, feature: int | None = None) -> str:
        """The table of features, then the bins of `feature` (default: the first)."""
        sections = self._build_table_sections(1 if feature is None else feature) if self.records else []
        return render_text([describe_input(self.run), *sections, *self._notes, self.verdict])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        sections = self._build_table_sections(1)[:1] if self.records else []
        return render_html_fragment(self.verdict, self._notes, sections)

    def plot_offsets(self, ax: Axes | None = None, feature: int = 1) -> Axes:
        """Plot mean error against predicted rating, on `ax` or on new axes."""
        curves = self._get_curves(feature)
        return plots.draw_offsets(plots.get_or_create_axes(ax), curves, f"Error curve after feature {feature}")

    def plot_adjusted(self, ax: Axes | None = None, feature: int = 1) -> Axes:
        """Plot adjusted against predicted rating, with the diagonal."""
        curves = self._get_curves(feature)
        title = f"Adjusted rating after feature {feature}"
        return plots.draw_adjusted_ratings(plots.get_or_create_axes(ax), curves, title)

    def plot_rmse(self, ax: Axes | None = None) -> Axes:
        """Plot RMSE against the number of features, with and without curves."""
        self._check_has_features()
        return plots.draw_rmse_by_feature(plots.get_or_create_axes(ax), self.records, self.records_without_curves)

    def plot_strength(self, ax: Axes | None = None) -> Axes:
        """Plot the root mean square offset of each feature's curve."""
        self._check_has_features()
        return plots.draw_strength_by_feature(plots.get_or_create_axes(ax), self.records)

    def plot_features(self, figure: FigureBase, columns: int = _GRID_COLUMN_COUNT) -> None:
        """Plot a grid of up to 12 features' curves on an empty `figure`."""
        self._check_has_features()
        plots.draw_feature_grid(figure, self._select_panel_records(), validate_integer(columns, "columns", 1))

    def plot(self, path: PathName, feature: int = 1) -> None:
        """Write all the plots as one PNG or SVG file."""
        self._get_record(feature)
        grid_height = 1.6 * math.ceil(len(self._select_panel_records()) / _GRID_COLUMN_COUNT)

        def draw_all(figure: Figure) -> None:
            plots.set_figure_title(figure, f"{self.spec} on {self.run.name}")
            top, middle, bottom = figure.subfigures(3, 1, squeeze=False, height_ratios=(3.6, grid_height, 3.2)).flat
            offsets_ax, adjusted_ax = top.subplots(1, 2)
            self.plot_offsets(offsets_ax, feature)
            self.plot_adjusted(adjusted_ax, feature)
            self.plot_features(middle)
            strength_ax, rmse_ax = bottom.subplots(1, 2)
            self.plot_strength(strength_ax)
            self.plot_rmse(rmse_ax)

        plots.save_figure(draw_all, (10, 7.2 + grid_height), path)

    def report(self, path: PathName, command: str | None = None, feature: int = 1) -> None:
        """Write one self-contained HTML page."""
        sections = [*self._build_image_sections(feature), *self._build_table_sections(feature)] if self.records else []
        write_html_report(
            path,
            title="Error curves",
            header=ReportHeader(self.verdict),
            notes=self._notes,
            sections=sections,
            run=self.run,
            command=command,
        )

    @property
    def _notes(self) -> list[str]:
        caveat = (
            "These errors come from the fit itself, on its training and validation ratings. To measure the gain on "
            "unseen ratings, evaluate funk against funk:curves=off."
        )
        return [*self.run.notes, *([caveat] if self.records else [])]

    def _check_has_features(self) -> None:
        if not self.records:
            raise HalfstarError(f"{self.verdict} Set their number, as in funk:features=10.")

    def _get_record(self, feature: int) -> FeatureRecord:
        self._check_has_features()
        for record in self.records:
            if record.feature == feature:
                return record
        raise HalfstarError(f"feature must be from 1 to {self.records[-1].feature}; got {feature!r}.")

    def _get_curves(self, feature: int) -> dict[str, ErrorCurve]:
        return {name: stage.curve for name, stage in get_stages(self._get_record(feature)).items()}

    def _select_panel_records(self) -> list[FeatureRecord]:
        """The first two features, the last, those around the first changes of `applied`, and evenly spaced others."""
        records = self.records
        indices = range(len(records))
        change_indices = [index for index in indices[1:] if records[index].applied != records[index - 1].applied]
        selected = {*indices[:2], indices[-1]}
        for index in change_indices[:3]:
            selected |= {index - 1, index}
        while len(selected) < min(_MAX_PANEL_COUNT, len(records)):
            selected.add(max(indices, key=lambda index: min(abs(index - other) for other in selected)))
        return [records[index] for index in sorted(selected)]

    def _build_table_sections(self, feature: int) -> list[Section]:
        curves = self._get_curves(feature)
        return [
            Section(
                "Feature by feature",
                [build_feature_table(self.records)],
                ["Strength is the curve's root mean square offset, net of noise."],
            ),
            Section(
                f"The bins of feature {feature}",
                [build_curve_table(f"Feature {feature}, {name}", curve) for name, curve in curves.items()],
                ["Offset is prediction minus rating in the bin; adjusted is predicted minus offset."],
            ),
        ]

    def _build_image_sections(self, feature: int) -> list[Section]:
        def render_image(plot: Callable[[Axes], object], caption: str) -> Image:
            return Image(plots.render_svg(lambda figure: plot(figure.subplots()), (4.2, 3.4)), caption)

        feature_images = [
            render_image(
                partial(self.plot_offsets, feature=feature),
                "Above zero, predictions of that size are too high; bands span two standard errors and grey "
                "bars count the ratings.",
            ),
            render_image(
                partial(self.plot_adjusted, feature=feature),
                "Each prediction is mapped to its corrected value; on the diagonal it needs no correction.",
            ),
        ]
        grid_height = 0.7 + 1.4 * math.ceil(len(self._select_panel_records()) / _REPORT_GRID_COLUMN_COUNT)
        overview_images = [
            render_image(self.plot_strength, "A line that rises where no curve is applied shows the curve returning."),
            render_image(self.plot_rmse, "Lower is better; a probe line that turns upwards shows overfitting."),
            Image(
                plots.render_svg(partial(self.plot_features, columns=_REPORT_GRID_COLUMN_COUNT), (4.8, grid_height)),
                "Each panel is the curve found after one feature, before any correction; grey panels were not applied.",
            ),
        ]
        return [
            Section(f"Feature {feature}", images=feature_images),
            Section("Across features", images=overview_images),
        ]
