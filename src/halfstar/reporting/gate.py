"""The gate's public result. Programs match its phrases, such as "clearly worse" and "too little evidence"."""

from dataclasses import dataclass

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.gate import (
    DEFAULT_MARGIN,
    GateFailure,
    InconclusiveDifference,
    LowerCoverage,
    MissingWeights,
    NoPredictions,
    SignificantlyWorse,
    SliceKey,
    TooFewRatings,
    find_gate_failures,
)
from halfstar.reporting.formatting import NumberFormatter, format_percent


@dataclass(frozen=True)
class Gate:
    """True if the model passed the gate. Print it for the reasons."""

    name: str
    reasons: tuple[str, ...]  # why the model fails
    margin: float = DEFAULT_MARGIN

    @property
    def passed(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        if self.passed:
            return f"{self.name} passes the gate: its error is at most {_format_margin(self.margin)} above any other's."
        return f"{self.name} fails the gate: {'; '.join(self.reasons)}."


def run_gate(analysis: Analysis, name: str, margin: float) -> Gate:
    failures = find_gate_failures(analysis, name, margin)
    return Gate(name, tuple(_format_reason(failure, analysis, margin) for failure in failures), margin)


def _format_reason(failure: GateFailure, analysis: Analysis, margin: float) -> str:
    formatter = NumberFormatter.from_scale(analysis.scale)

    def format_errors(error: float, other_error: float) -> str:
        return f"{analysis.loss.upper()} {formatter.format_value(error)} against {formatter.format_value(other_error)}"

    match failure:
        case NoPredictions():
            return "it predicted nothing"
        case TooFewRatings():
            return (
                f"there is too little evidence, as it shares only {failure.shared_rating_count} ratings with "
                f"{failure.other_model}"
            )
        case MissingWeights():
            return f"some of the ratings that it shares with {failure.other_model} have no weight"
        case SignificantlyWorse():
            return (
                f"it is clearly worse than {failure.other_model}{_format_scope(failure.slice_key)} "
                f"({format_errors(failure.error, failure.other_error)})"
            )
        case InconclusiveDifference():
            return (
                f"there is too little evidence that its error is at most {_format_margin(margin)} above that of "
                f"{failure.other_model} ({format_errors(failure.error, failure.other_error)}, and the difference may "
                f"be as large as {formatter.format_value(failure.max_difference)})"
            )
        case LowerCoverage():
            return (
                f"it predicts clearly fewer ratings than {failure.other_model}{_format_scope(failure.slice_key)} "
                f"({format_percent(failure.coverage)} against {format_percent(failure.other_coverage)})"
            )


def _format_scope(slice_key: SliceKey | None) -> str:
    return "" if slice_key is None else " where {} is {}".format(*slice_key)


def _format_margin(margin: float) -> str:
    return f"{100 * margin:g}%"
