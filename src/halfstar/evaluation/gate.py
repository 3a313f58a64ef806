"""The gate: a non-inferiority test that decides whether a model may be deployed.

The model is tested against each other model separately, so adding a model never makes the gate easier to pass.
"""

from dataclasses import dataclass

import numpy as np

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.comparison import MIN_COMPARISON_RATINGS, compute_min_difference
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.metrics.intervals import ALPHA, compute_t_critical_value
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, make_unknown_name_error

DEFAULT_MARGIN = 0.02
_MARGIN_TOLERANCE = 1e-9
_NORMAL_DEGREES_OF_FREEDOM = 1e6  # makes Student's t the normal distribution
_MIN_WARM_COVERAGE = 0.5  # against a reference, which never abstains

type SliceKey = tuple[str, str]  # column and label


@dataclass(frozen=True)
class NoPredictions:
    """The model abstained on every rating."""


@dataclass(frozen=True, kw_only=True)
class TooFewRatings:
    other_model: str
    shared_rating_count: int


@dataclass(frozen=True, kw_only=True)
class MissingWeights:
    other_model: str


@dataclass(frozen=True, kw_only=True)
class SignificantlyWorse:
    """The model's error is significantly higher, overall or in a slice."""

    other_model: str
    error: float
    other_error: float
    slice_key: SliceKey | None = None


@dataclass(frozen=True, kw_only=True)
class InconclusiveDifference:
    """The data shows neither that the error is within the margin nor that it is higher."""

    other_model: str
    error: float
    other_error: float
    max_difference: float  # the upper confidence bound of `error - other_error`


@dataclass(frozen=True, kw_only=True)
class LowerCoverage:
    other_model: str
    coverage: float
    other_coverage: float
    slice_key: SliceKey | None


type GateFailure = (
    NoPredictions | TooFewRatings | MissingWeights | SignificantlyWorse | InconclusiveDifference | LowerCoverage
)


def check_margin(margin: float) -> None:
    if not 0 <= margin < 1:
        raise HalfstarError(
            f"{format_option('margin')} must be a share from 0 to below 1, such as 0.02 for 2%; got {margin!r}."
        )


def find_gate_failures(analysis: Analysis, name: str, margin: float) -> list[GateFailure]:
    """The tests that `name` fails: at most one on error and one on coverage for each other model.

    The error test requires evidence that the error is at most `1 + margin` times the other model's.
    """
    table = analysis.table
    check_margin(margin)
    if name not in table.predictions:
        raise make_unknown_name_error(f"{format_option('gate')} model", name, table.predictions)
    if len(table.predictions) == 1:
        raise HalfstarError(
            f"{format_option('gate')} needs a model to compare {name!r} with. Give another, or training ratings "
            f"with {format_option('train')}."
        )
    if not analysis.coverage[name]:
        return [NoPredictions()]
    tests = (_PairedTest(analysis, name, other, margin) for other in table.predictions if other != name)
    return [failure for test in tests for failure in test.find_failures()]


class _PairedTest:
    """The gate's tests of a model against one other model, on the ratings that those two cover."""

    def __init__(self, analysis: Analysis, name: str, other_model: str, margin: float) -> None:
        self._name = name
        self._other_model = other_model
        self._margin = margin + _MARGIN_TOLERANCE
        self._loss = analysis.loss
        self._table = analysis.table.select_models((name, other_model))
        self._slice_rows = {
            (column, label): rows
            for column, rows_by_label in self._table.slice_rows.items()
            for label, rows in rows_by_label.items()
        }
        self._is_covered = ~np.isnan(self._table.predictions[name])
        self._is_covered_by_other = ~np.isnan(self._table.predictions[other_model])
        if analysis.missing == "common":
            shared_rows: Array | None = np.flatnonzero(self._is_covered & self._is_covered_by_other)
        else:
            shared_rows = self._table.find_answered_rows()
        self._evaluation_set = EvaluationSet(self._table, shared_rows, analysis.evaluation_set.workers.threads)

    def find_failures(self) -> list[GateFailure]:
        failures = [self._test_error() or self._test_slice_errors(), self._test_coverage()]
        return [failure for failure in failures if failure is not None]

    def _test_error(self) -> GateFailure | None:
        evaluation_set = self._evaluation_set
        other_model = self._other_model
        if evaluation_set.distinct_rating_count < MIN_COMPARISON_RATINGS:
            return TooFewRatings(other_model=other_model, shared_rating_count=evaluation_set.distinct_rating_count)
        if self._table.weights is not None and np.isnan(evaluation_set.select_values(self._table.weights)).any():
            return MissingWeights(other_model=other_model)
        max_difference = -compute_min_difference(evaluation_set, self._loss, other_model, self._name, ALPHA)
        error, other_error = self._compute_errors(evaluation_set)
        if max_difference <= self._margin * other_error:
            return None
        if compute_min_difference(evaluation_set, self._loss, self._name, other_model, ALPHA / 2) > 0:
            return SignificantlyWorse(other_model=other_model, error=error, other_error=other_error)
        return InconclusiveDifference(
            other_model=other_model, error=error, other_error=other_error, max_difference=max_difference
        )

    def _test_slice_errors(self) -> GateFailure | None:
        """A slice fails only if it is significantly worse beyond the margin, as few can show non-inferiority."""
        other_model = self._other_model
        for slice_key, rows in self._slice_rows.items():
            subset = self._evaluation_set.intersect(rows)
            if not len(subset) or subset.distinct_rating_count < MIN_COMPARISON_RATINGS:
                continue
            if subset.user_count < min(self._evaluation_set.user_count, 2):
                continue
            tail_probability = ALPHA / len(self._slice_rows)
            min_difference = compute_min_difference(subset, self._loss, self._name, other_model, tail_probability)
            error, other_error = self._compute_errors(subset)
            if min_difference > self._margin * other_error:
                return SignificantlyWorse(
                    other_model=other_model, error=error, other_error=other_error, slice_key=slice_key
                )
        return None

    def _test_coverage(self) -> GateFailure | None:
        """Test overall and in each slice. Against a reference, only the ratings of known users and items count."""
        table = self._table
        is_reference = self._other_model in table.references
        is_expected = self._is_covered_by_other
        if is_reference and table.user_counts is not None and table.item_counts is not None:
            is_expected = (table.user_counts > 0) & (table.item_counts > 0)
        subsets: list[tuple[SliceKey | None, Array | slice]] = [(None, slice(None)), *self._slice_rows.items()]
        for slice_key, rows in subsets:
            actual = self._is_covered[rows]
            expected = is_expected[rows]
            if is_reference and np.count_nonzero(actual) >= _MIN_WARM_COVERAGE * np.count_nonzero(expected):
                continue
            skips_all_rows = expected.any() and not actual.any() and not is_reference
            if skips_all_rows or _has_lower_coverage(actual, expected, len(subsets) if slice_key else 1):
                return LowerCoverage(
                    other_model=self._other_model,
                    coverage=float(actual.mean()),
                    other_coverage=float(self._is_covered_by_other[rows].mean()),
                    slice_key=slice_key,
                )
        return None

    def _compute_errors(self, evaluation_set: EvaluationSet) -> tuple[float, float]:
        """The error of the model and that of the other model."""
        error = evaluation_set.compute_metrics(self._name).get_error(self._loss)
        return error, evaluation_set.compute_metrics(self._other_model).get_error(self._loss)


def _has_lower_coverage(is_covered: Array, is_expected: Array, test_count: int) -> bool:
    """McNemar's test on individual ratings. Clustering by user would excuse a model that skips a few whole users."""
    lost_count = np.count_nonzero(is_expected & ~is_covered)
    gained_count = np.count_nonzero(is_covered & ~is_expected)
    critical_value = compute_t_critical_value(ALPHA / test_count, _NORMAL_DEGREES_OF_FREEDOM)
    return bool(lost_count - gained_count - 1 > critical_value * np.sqrt(lost_count + gained_count))
