"""The facts behind the verdict: which model is best, and the conditions that would make that misleading."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

import numpy as np

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.comparison import MIN_COMPARISON_RATINGS
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.results import ColumnSlice, Comparison
from halfstar.utils.arrays import Array

_HIGH_FALLBACK_SHARE = 0.25  # of a model's predictions
_MIN_SCALE_CHECK_RATINGS = 30  # with fewer, a large mean error can be chance
_SCALE_CHECK_SAMPLE_SIZE = 100_000
_MAX_MEAN_ERROR_STDS = 0.75  # standard deviations of the ratings; a shift of one star in five is about 0.9
_MAX_OFF_SCALE_SHARE = 0.05  # of the held-out ratings


class RankingOutcome(Enum):
    SINGLE_MODEL = auto()
    TOO_FEW_RATINGS = auto()
    TIE = auto()  # some other model is not significantly worse
    BETTER_OF_TWO = auto()
    BEST_EXCEPT_REFERENCE = auto()  # significantly better than the other models, but the reference's error is lower
    BEST = auto()


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The ranking of the models that predicted at least one rating.

    A reference is among `other_models` only if there is no further model; otherwise it is in `reference_comparison`.
    """

    outcome: RankingOutcome
    best_model: str
    other_models: list[str]  # in ranking order
    tied_models: list[str]  # those of `other_models` that are not significantly worse
    comparison: Comparison | None  # with the first tied model, or else the runner-up
    is_tie_from_outlier: bool  # one rating accounts for most of the difference in `comparison`
    reference_comparison: Comparison | None  # oriented to `best_model`


@dataclass(frozen=True, kw_only=True)
class ScaleMismatch:
    """Evidence that the held-out ratings are on another scale than the predictions or the training ratings."""

    min_rating: float
    max_rating: float
    mean_errors: dict[str, float]  # of the shifted models; empty if only the training scale differs


@dataclass(frozen=True, kw_only=True)
class LostSlice:
    """A slice in which the overall best model is significantly worse than another."""

    slice: ColumnSlice
    comparison: Comparison  # with the best model as `other_model`


@dataclass(frozen=True, kw_only=True)
class PolicyGains:
    """Each update policy's error reduction from "never", as a share of that of `best_policy`."""

    best_policy: str
    shares: dict[str, float]


def get_covered_models(analysis: Analysis) -> list[str]:
    """The models that predicted at least one rating, in ranking order."""
    return [name for name in analysis.ranking if analysis.coverage[name] > 0]


def make_decision(analysis: Analysis) -> Decision | None:
    """None if only references predicted anything."""
    covered_models = get_covered_models(analysis)
    if analysis.table.references.issuperset(covered_models):
        return None
    references = analysis.table.references if len(covered_models) > 2 else frozenset()
    reference = next((name for name in covered_models if name in references), None)
    best_model, *other_models = (name for name in covered_models if name not in references)
    comparisons = analysis.get_comparisons(best_model)
    tied_models = [name for name in other_models if not comparisons[name].is_significant]

    if not other_models:
        outcome = RankingOutcome.SINGLE_MODEL
    elif analysis.evaluation_set.distinct_rating_count < MIN_COMPARISON_RATINGS:
        outcome = RankingOutcome.TOO_FEW_RATINGS
    elif tied_models:
        outcome = RankingOutcome.TIE
    elif len(other_models) == 1:
        outcome = RankingOutcome.BETTER_OF_TWO
    elif reference and analysis.errors[reference] < analysis.errors[best_model]:
        outcome = RankingOutcome.BEST_EXCEPT_REFERENCE
    else:
        outcome = RankingOutcome.BEST
    return Decision(
        outcome=outcome,
        best_model=best_model,
        other_models=other_models,
        tied_models=tied_models,
        comparison=comparisons[(tied_models or other_models)[0]] if other_models else None,
        is_tie_from_outlier=outcome is RankingOutcome.TIE
        and _is_difference_from_outlier(analysis.evaluation_set, analysis.loss, best_model, tied_models[0]),
        reference_comparison=comparisons[reference] if reference else None,
    )


def _is_difference_from_outlier(evaluation_set: EvaluationSet, loss: str, better_model: str, worse_model: str) -> bool:
    """Whether one rating holds over half of the loss of `worse_model`, and so over half of the difference."""
    largest_difference = evaluation_set.summarize_cells(loss, worse_model, better_model).sums.max(initial=0)
    return bool(2 * largest_difference > evaluation_set.errors_by_user[worse_model].get_loss_sums(loss).sum())


def find_high_fallback_shares(analysis: Analysis) -> dict[str, float]:
    """The fallback's share of each model's predictions where it is high, under the best model's update policy."""
    table = analysis.table
    covered_models = get_covered_models(analysis)
    if not table.has_fallback or not covered_models:
        return {}
    best_policy = table.policies.get(covered_models[0])
    return {
        name: share
        for name in covered_models
        if table.policies.get(name) == best_policy
        and (share := analysis.evaluation_set.get_fallback_share(name)) >= _HIGH_FALLBACK_SHARE
    }


def compute_policy_gains(analysis: Analysis) -> PolicyGains | None:
    """For the best model; None unless it ran under "never" and two other policies, of which one lowered the error."""
    table = analysis.table
    covered_models = get_covered_models(analysis)
    best_model = next((table.strip_policy(name) for name in covered_models if name not in table.references), None)
    errors = {
        table.policies.get(name, ""): analysis.errors[name]
        for name in covered_models
        if table.strip_policy(name) == best_model
    }
    static_error = errors.pop("never", None)
    if static_error is None or len(errors) < 2 or min(errors.values()) >= static_error:
        return None
    best_policy, *other_policies = errors
    max_gain = static_error - errors[best_policy]
    shares = {policy: max(static_error - errors[policy], 0) / max_gain for policy in other_policies}
    return PolicyGains(best_policy=best_policy, shares=shares)


def find_lost_slices(slices_by_column: Iterable[list[ColumnSlice]], best_model: str) -> list[LostSlice]:
    """The slices that `best_model` loses, by descending product of rating count and error difference."""
    lost_slices = []
    for column_slice in chain.from_iterable(slices_by_column):
        defeats = [
            comparison
            for comparison in column_slice.comparisons
            if comparison.is_significant and comparison.other_model == best_model
        ]
        if defeats:
            largest_defeat = max(defeats, key=lambda comparison: comparison.improvement)
            lost_slices.append(LostSlice(slice=column_slice, comparison=largest_defeat))
    return sorted(lost_slices, key=lambda lost: -lost.slice.rating_count * lost.comparison.improvement)


def find_scale_mismatch(analysis: Analysis) -> ScaleMismatch | None:
    """Test a sample of the ratings for a large mean error of any model, and for values outside the training scale."""
    evaluation_set = analysis.evaluation_set
    if evaluation_set.distinct_rating_count < _MIN_SCALE_CHECK_RATINGS:
        return None
    ratings = evaluation_set.select_values(analysis.table.truth.values)
    sample_rows = np.arange(0, len(ratings), len(ratings) // _SCALE_CHECK_SAMPLE_SIZE + 1)
    if evaluation_set.rows is not None:
        sample_rows = evaluation_set.rows[sample_rows]
    sample = analysis.table.truth.values[sample_rows].astype(float)
    max_mean_error = _MAX_MEAN_ERROR_STDS * sample.std()
    mean_errors = {}
    for name in evaluation_set.model_names:
        mean_error = _compute_trimmed_mean(evaluation_set.compute_errors(name, sample_rows))
        if abs(mean_error) > max_mean_error > 0:
            mean_errors[name] = mean_error
    low, high = analysis.scale
    if not mean_errors and np.mean((sample < low) | (sample > high)) <= _MAX_OFF_SCALE_SHARE:
        return None
    return ScaleMismatch(min_rating=float(ratings.min()), max_rating=float(ratings.max()), mean_errors=mean_errors)


def _compute_trimmed_mean(errors: Array) -> float:
    """The mean without the lowest and highest 5%, so that an outlier is not mistaken for a shifted scale."""
    trimmed_count = len(errors) // 20
    return float(np.sort(errors)[trimmed_count : len(errors) - trimmed_count].mean())
