"""Text about a fitted model: its summary for `inspect`, and its expected error for `fit`."""

import math
from collections.abc import Mapping
from typing import Any

from halfstar.data.validation_splits import MIN_RATINGS_FOR_VALIDATION
from halfstar.evaluation.comparison import MIN_COMPARISON_RATINGS
from halfstar.reporting.formatting import MISSING_VALUE, format_count
from halfstar.reporting.layout import Section, Table
from halfstar.reporting.text import align_columns, render_text
from halfstar.training.configurable import format_param_value

# By the value of `measured_on`. The placeholder is the number of ratings.
_VALIDATION_SET_DESCRIPTIONS = {
    "random": "{} drawn at random",
    "time": "the latest {}",
    "last": "{} that were their users' latest",
    "per-user": "{} drawn user by user",
}


def format_model_summary(summary: Mapping[str, Any]) -> str:
    """The result of `serialize_model_summary` as an aligned table."""
    settings = (
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={format_param_value(value)}"
        for name, value in summary["settings"].items()
    )
    error = "not measured"
    if summary["expected_error"]:
        error = "RMSE {rmse:.3g}, MAE {mae:.3g} on {ratings:,} held-out ratings".format(**summary["expected_error"])
    rows = {
        "model": summary["model"],
        "settings": ", ".join(settings) or "none",
        "fallback": summary["fallback"],
        "ratings": "{ratings:,} in the fit, {ratings_since_fit:,} since".format(**summary),
        "users": f"{summary['users']:,}",
        "items": f"{summary['items']:,}",
        "scale": "{:g} to {:g}".format(*summary["scale"]),
        "updatable": "yes" if summary["updatable"] else "no: format 1 lacks the ratings",
        "error": error,
    }
    return "\n".join(align_columns(rows.items(), left_aligned=(0, 1)))


def format_expected_error(expected_error: Mapping[str, Any] | None, has_times: bool) -> str:
    """`Model.expected_error` as text. `has_times` is whether the training ratings had times."""
    if expected_error is None:
        return f"Under {MIN_RATINGS_FOR_VALIDATION} ratings are too few to measure the error to expect."
    rmse, interval, mae = _format_errors(expected_error)
    rating_count = format_count(expected_error["ratings"], "rating")
    validation_set = _VALIDATION_SET_DESCRIPTIONS[expected_error["measured_on"]].format(rating_count)
    dates = " ({} to {})".format(*expected_error["dates"]) if expected_error["dates"] else ""
    sentences = [
        f"Expect RMSE {rmse} (95% interval {interval}) and MAE {mae}.",
        f"That is the error on {validation_set}{dates}, of a fit without them.",
    ]
    if expected_error["measured_on"] != "time":
        if not has_times:
            sentences.append("The ratings have no times.")
        sentences.append("Later ratings are usually harder to predict.")
    rows = [
        ["known users", *_format_group_cells(expected_error["known_users"])],
        ["newcomers", *_format_group_cells(expected_error["newcomers"])],
    ]
    table = Table("", ["", "RMSE", "95% interval", "MAE", "ratings", "users"], rows)
    return render_text([" ".join(sentences), Section("", [table])])


def _format_group_cells(group: Mapping[str, Any] | None) -> list[str]:
    rating_count = group["ratings"] if group else 0
    user_count = group["users"] if group else 0
    errors = (MISSING_VALUE, "too few", MISSING_VALUE)
    if group and rating_count >= MIN_COMPARISON_RATINGS:
        errors = _format_errors(group)
    return [*errors, f"{rating_count:,}", f"{user_count:,}"]


def _format_errors(errors: Mapping[str, Any]) -> tuple[str, str, str]:
    """RMSE, its interval and MAE, with no more decimal places than the interval's width supports."""
    low, high = errors["rmse_interval"] or (0, 2 * errors["rmse"])
    decimal_places = min(max(-math.floor(math.log10((high - low) / 6 or 1)), 0), 12)
    interval = f"{low:.{decimal_places}f} to {high:.{decimal_places}f}" if errors["rmse_interval"] else MISSING_VALUE
    return f"{errors['rmse']:.{decimal_places}f}", interval, f"{errors['mae']:.{decimal_places}f}"
