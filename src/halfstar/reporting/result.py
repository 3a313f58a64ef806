"""The public results of `evaluate` and `score`."""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from typing import Any

import pyarrow as pa
lazy from matplotlib.axes import Axes

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.details import DEFAULT_TOP_COUNT, DetailedAnalysis
from halfstar.evaluation.export import build_entity_error_table, iter_prediction_batches
from halfstar.evaluation.gate import DEFAULT_MARGIN
from halfstar.evaluation.lists import ListAnalysis
from halfstar.evaluation.table import ListTable, PredictionTable, RunInfo
from halfstar.io.readers.paths import PathName
from halfstar.io.writers.tables import write_table
from halfstar.reporting.formatting import describe_input
from halfstar.reporting.gate import Gate, run_gate
from halfstar.reporting.outline import build_detail_sections, build_report_sections, build_summary_sections
from halfstar.reporting.sections.lists import build_list_section
from halfstar.reporting.serialization import (
    build_model_metrics_table,
    serialize_list_metrics,
    serialize_list_result,
    serialize_model_metrics,
    serialize_result,
)
from halfstar.reporting.text import render_text
from halfstar.reporting.verdict import collect_notes, format_list_verdict, format_verdict
from halfstar.utils.errors import HalfstarError, make_unknown_name_error
from halfstar.utils.signatures import validate_arguments
lazy from halfstar.calibration.error_curve import ErrorCurve
lazy from halfstar.reporting.html_report import render_html_fragment, write_html_report
lazy from halfstar.reporting.plots import draw_offsets, get_or_create_axes
lazy from halfstar.reporting.report_header import build_list_report_header, build_report_header

type Frame = Any  # a pandas, Polars or Arrow table; the first two libraries are optional

_FRAME_LIBRARIES = ("pandas", "polars", "arrow")


@validate_arguments
class Result:
    """The evaluation of several models on the same held-out ratings. It prints as tables.

    `missing` selects the ratings on which the models are ranked: "fallback" for all, with a fallback replacing missing
    predictions, or "common" for those that every model predicted. `loss` is the metric, "rmse" or "mae".
    The methods that return a data frame take its `kind`: "pandas", "polars" or "arrow".
    """

    def __init__(
        self,
        table: PredictionTable,
        run: RunInfo,
        *,
        missing: str | None = None,
        loss: str = "rmse",
        gate: str | None = None,
        margin: float = DEFAULT_MARGIN,
        threads: int | None = None,
    ) -> None:
        self.table = table
        self.run = run
        self._analysis = Analysis(table, run, missing, loss, threads)
        self._details = DetailedAnalysis(self._analysis)
        self._margin = margin
        self._gate = None if gate is None else self.gate(gate)

    def gate(self, name: str, margin: float | None = None) -> Gate:
        """Test whether a model may be deployed. The result is true if it may, and has `passed` and `reasons`.

        The data must show that the model's error is at most `margin` above every other model's (default: the margin
        given to `score`, or 0.02). It must not have significantly lower coverage, or be significantly worse in a slice.
        """
        return run_gate(self._analysis, name, self._margin if margin is None else margin)

    @property
    def passed(self) -> bool | None:
        """Whether the model named by `gate=` passed; None if none was named."""
        return None if self._gate is None else self._gate.passed

    @cached_property
    def verdict(self) -> str:
        """Which model is best, or that it is too close to call."""
        return format_verdict(self._analysis)

    @property
    def models(self) -> list[dict[str, Any]]:
        """Each model's metrics, in input order."""
        return [serialize_model_metrics(model) for model in self._analysis.models]

    @property
    def lists(self) -> list[dict[str, Any]]:
        """The metrics of each model's and reference's top-N lists; empty unless `lists=` was given."""
        list_analysis = self._analysis.lists
        return [] if list_analysis is None else [serialize_list_metrics(model) for model in list_analysis.models]

    def __iter__(self) -> Iterator[str]:
        """The models' names."""
        return iter(self.table.predictions)

    def __getitem__(self, name: str) -> dict[str, Any]:
        """One model's metrics, as in `result["funk"]["rmse"]`."""
        self._check_model_name(name)
        return serialize_model_metrics(self._analysis.models[list(self).index(name)])

    def to_dict(self, top: int = DEFAULT_TOP_COUNT) -> dict[str, Any]:
        """The `--json` object. `top` is the number of each user's highest predictions to evaluate."""
        self._details.precompute(top)
        return serialize_result(self._details, top, self.verdict, collect_notes(self._analysis), self._gate)

    def to_frame(self, kind: str = "pandas") -> Frame:
        """A row of metrics for each model."""
        return _convert_table(build_model_metrics_table(self._analysis.models), kind)

    def per_user(self, kind: str = "pandas") -> Frame:
        """A row of errors for each model and user."""
        return _convert_table(build_entity_error_table(self._analysis.evaluation_set, "user"), kind)

    def per_item(self, kind: str = "pandas") -> Frame:
        """A row of errors for each model and item."""
        return _convert_table(build_entity_error_table(self._analysis.evaluation_set, "item"), kind)

    def predictions(self, kind: str = "pandas") -> Frame:
        """A row for each held-out rating, with a column for each model that is null where it abstained."""
        return _convert_table(pa.concat_tables(iter_prediction_batches(self.table)), kind)

    def save_predictions(self, path: PathName) -> None:
        """Write `predictions()` as a file that `score` reads, with permissions no wider than those of the input."""
        write_table(iter_prediction_batches(self.table), path, mode=self.table.truth.mode)

    def curve(self, name: str) -> ErrorCurve:
        """The error curve of a model's predictions in all folds, for inspection. Use `calibrate` to correct them."""
        self._check_model_name(name)
        return self._details.compute_curve(name)

    def plot_curve(self, name: str, ax: Axes | None = None) -> Axes:
        """Plot `curve(name)` on `ax` or on new axes."""
        curve = self.curve(name)
        return draw_offsets(get_or_create_axes(ax), {"held-out": curve}, f"Error curve of {name}")

    def report(self, path: PathName, command: str | None = None, top: int = DEFAULT_TOP_COUNT) -> None:
        """Write one self-contained HTML page, which contains no user id."""
        write_html_report(
            path,
            title="Evaluation of rating predictions",
            header=build_report_header(self._analysis, self._gate),
            notes=collect_notes(self._analysis),
            sections=build_report_sections(self._details, top, self.verdict),
            run=self.run,
            command=command,
        )

    def text(self, details: bool = False, top: int = DEFAULT_TOP_COUNT) -> str:
        """The terminal output: the summary, or with `details` every section."""
        sections = build_detail_sections(self._details, top) if details else build_summary_sections(self._analysis)
        return render_text([describe_input(self.run), *sections, *collect_notes(self._analysis), *self._conclusions])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        sections = build_summary_sections(self._analysis)
        return render_html_fragment(" ".join(self._conclusions), collect_notes(self._analysis), sections)

    @property
    def _conclusions(self) -> list[str]:
        return [self.verdict] if self._gate is None else [self.verdict, str(self._gate)]

    def _check_model_name(self, name: object) -> None:
        if not isinstance(name, str) or name not in self.table.predictions:
            raise make_unknown_name_error("model", str(name), self.table.predictions)


@validate_arguments
class ListResult:
    """The result of `score` for files of top-N lists."""

    def __init__(self, table: ListTable, run: RunInfo) -> None:
        self.run = run
        self._analysis = ListAnalysis(table)

    @property
    def verdict(self) -> str:
        """Which lists are best, or that it is too close to call."""
        return format_list_verdict(self._analysis)

    @property
    def lists(self) -> list[dict[str, Any]]:
        """Each system's and reference's metrics."""
        return [serialize_list_metrics(model) for model in self._analysis.models]

    def to_dict(self) -> dict[str, Any]:
        """The `--json` object."""
        return serialize_list_result(self._analysis, self.run, self.verdict)

    def text(self) -> str:
        """The terminal output."""
        return render_text(
            [describe_input(self.run), build_list_section(self._analysis), *self.run.notes, self.verdict]
        )

    def report(self, path: PathName, command: str | None = None) -> None:
        """Write one self-contained HTML page."""
        write_html_report(
            path,
            title="Evaluation of top-N lists",
            header=build_list_report_header(self._analysis),
            notes=self.run.notes,
            sections=[build_list_section(self._analysis)],
            run=self.run,
            command=command,
        )

    def __repr__(self) -> str:
        return self.text()


def _convert_table(table: pa.Table, library_name: str) -> Frame:
    if library_name not in _FRAME_LIBRARIES:
        raise make_unknown_name_error("kind of frame", str(library_name), _FRAME_LIBRARIES)
    if library_name == "arrow":
        return table
    try:
        library = import_module(library_name)
    except ImportError:
        raise HalfstarError(f"{library_name} is not installed. Install it, or pass kind='arrow'.") from None
    return table.to_pandas() if library_name == "pandas" else library.from_arrow(table)
