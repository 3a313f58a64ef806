"""Formatting of numbers and short phrases."""

import math
from collections.abc import Sequence

from halfstar.evaluation.results import AveragedMetric, Comparison, Interval
from halfstar.evaluation.table import RunInfo

MISSING_VALUE = "-"


class NumberFormatter:
    """Formats values to a fixed number of decimal places."""

    def __init__(self, decimal_places: int) -> None:
        self.decimal_places = decimal_places

    @classmethod
    def from_scale(cls, scale: tuple[float, float]) -> NumberFormatter:
        """A formatter that shows errors on a rating scale with four or five significant digits."""
        half_width = (scale[1] - scale[0]) / 2
        return cls(max(4 - math.floor(math.log10(half_width or 1)), 0))

    def format_value(self, value: float | None, *, signed: bool = False) -> str:
        if value is None:
            return MISSING_VALUE
        sign = "+" if signed else ""
        return f"{value:{sign}z.{self.decimal_places}f}" if abs(value) < 1e9 else f"{value:{sign}.3e}"

    def format_interval(self, interval: Interval | None, *, signed: bool = False) -> str:
        if interval is None:
            return MISSING_VALUE
        return " to ".join(self.format_value(bound, signed=signed) for bound in interval)


def format_percent(share: float) -> str:
    """A percentage that is rounded to neither 0% nor 100% unless it is exact."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.001:
        return "<0.1%"
    return ">99.9%" if share > 0.999 else f"{share:.1%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_with_and(phrases: Sequence[str]) -> str:
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}" if len(phrases) > 1 else phrases[0]


def format_model_label(name: str, is_reference: bool) -> str:
    return f"{name} (reference)" if is_reference else name


def format_metric_name(metric: AveragedMetric) -> str:
    return f"{metric.loss.upper()} per {metric.unit}"


def format_significance(comparison: Comparison) -> str:
    """The cell of the column "significant", from the perspective of `comparison.model`."""
    if not comparison.is_significant:
        return "no"
    return "yes, better" if comparison.improvement > 0 else "yes, worse"


def describe_input(run: RunInfo) -> str:
    """The input's name, size and scale, and any split."""
    summary = run.data_summary
    low, high = summary["scale"]
    split = f"; split {run.split}" if run.split else ""
    repeats = f", {run.repeats} repeats" if run.repeats > 1 else ""
    return (
        f"{run.name}: {format_count(summary['ratings'], 'rating')} from {low:g} to {high:g}, "
        f"by {format_count(summary['users'], 'user')} of {format_count(summary['items'], 'item')}{split}{repeats}"
    )
