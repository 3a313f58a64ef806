"""HTML rendering: a self-contained report, or a fragment for a notebook. All text is escaped."""

import base64
import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

import jinja2
lazy from matplotlib.ticker import MaxNLocator

from halfstar.evaluation.table import RunInfo
from halfstar.io.readers.paths import PathName
from halfstar.io.writers.files import atomic_write
from halfstar.io.writers.formats import check_report_suffix
from halfstar.reporting.formatting import describe_input
from halfstar.reporting.layout import Chart, ReportHeader, Section
from halfstar.utils.errors import escape_control_characters
from halfstar.version import __version__


def write_html_report(
    path: PathName,
    *,
    title: str,
    header: ReportHeader,
    notes: Sequence[str],
    sections: Sequence[Section],
    run: RunInfo,
    command: str | None,
) -> None:
    check_report_suffix(path)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "pyarrow"))
    provenance = {
        "Command": command or "(called from Python)",
        "Seed": run.seed,
        "Versions": f"halfstar {__version__}, Python {platform.python_version()}, {libraries}",
        "Data fingerprint": run.fingerprint,
    }
    template = _get_environment().get_template("page.html")
    document = template.render(
        title=title, subtitle=describe_input(run), header=header, notes=notes, sections=sections, provenance=provenance
    )
    with atomic_write(path) as file:
        file.write(document.encode())


def render_html_fragment(verdict: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    return _get_environment().get_template("fragment.html").render(verdict=verdict, notes=notes, sections=sections)


class _ChartAxis:
    """The round tick values that span a chart."""

    def __init__(self, chart: Chart) -> None:
        values = [value for row in chart.rows for value in (row.value, *(row.interval or ()))]
        if chart.includes_zero:
            values.append(0.0)
        locator = MaxNLocator(4, steps=[1, 2, 5, 10])
        ticks = locator.tick_values(*locator.nonsingular(min(values), max(values)))
        zero_tolerance = 1e-6 * (ticks[1] - ticks[0])
        self.ticks = [0.0 if abs(tick) < zero_tolerance else float(tick) for tick in ticks]

    def get_position(self, value: float) -> str:
        """The position of `value` as a CSS percentage of the axis's width."""
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


@cache
def _get_environment() -> jinja2.Environment:
    def escape_plain_text(value: object) -> object:
        return escape_control_characters(value) if type(value) is str else value  # not `Markup`, a subclass

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("halfstar.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=escape_plain_text,
    )
    environment.filters |= {"axis": _ChartAxis, "base64": lambda data: base64.b64encode(data).decode()}
    return environment
