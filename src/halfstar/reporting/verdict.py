"""Verdicts and notes. Programs match the phrases of a verdict, such as "beats" and "too close to call"."""

import math
from collections.abc import Mapping

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.comparison import MIN_COMPARISON_RATINGS
from halfstar.evaluation.decision import (
    Decision,
    RankingOutcome,
    compute_policy_gains,
    find_high_fallback_shares,
    find_lost_slices,
    find_scale_mismatch,
    make_decision,
)
from halfstar.evaluation.lists import ListAnalysis
from halfstar.evaluation.results import CalibrationGain, ColumnSlice, Comparison
from halfstar.metrics.intervals import compute_effective_sample_size
from halfstar.reporting.formatting import NumberFormatter, format_percent, join_with_and
from halfstar.utils.errors import format_option

_MAX_NAMED_SLICES = 3


def format_verdict(analysis: Analysis) -> str:
    """Which model is best, with any scale warning before it and every other qualification after it."""
    clauses = []
    if (decision := make_decision(analysis)) is not None:
        clauses.append(_format_decision(analysis, decision))
        clauses += format_reference_clauses(decision)
        clauses += _format_policy_clauses(analysis)
    clauses += format_uncovered_clauses(analysis)
    clauses += _format_fallback_clauses(analysis)
    sentences = [format_scale_warning(analysis) + "; ".join(clauses) + ".", *_format_lost_slice_sentences(analysis)]
    if analysis.lists is not None:
        sentences.append(format_list_verdict(analysis.lists, analysis.most_accurate_model))
    return " ".join(sentences)


def format_outcome(analysis: Analysis, decision: Decision) -> str:
    """The decision without the figures of its comparison, and without a full stop."""
    best_model = decision.best_model
    match decision.outcome:
        case RankingOutcome.SINGLE_MODEL:
            error = _format_fixed(analysis.errors[best_model], _get_decimal_places(analysis))
            return f"{best_model} has {analysis.loss.upper()} {error}, with no model to compare"
        case RankingOutcome.TOO_FEW_RATINGS:
            names = join_with_and([best_model, *decision.other_models])
            return f"With under {MIN_COMPARISON_RATINGS} ratings, {names} are too close to call"
        case RankingOutcome.TIE:
            return f"{join_with_and([best_model, *decision.tied_models])} are too close to call"
        case RankingOutcome.BETTER_OF_TWO:
            return f"{best_model} beats {decision.other_models[0]}"
        case RankingOutcome.BEST_EXCEPT_REFERENCE:
            return f"{best_model} is ahead of {decision.other_models[0]}"
        case RankingOutcome.BEST:
            return f"{best_model} is best, ahead of {decision.other_models[0]}"


def _format_decision(analysis: Analysis, decision: Decision) -> str:
    evaluation_set = analysis.evaluation_set
    clause = format_outcome(analysis, decision)
    if decision.comparison is not None and decision.outcome is not RankingOutcome.TOO_FEW_RATINGS:
        subject = "the first two have " if len(decision.tied_models) > 1 else ""
        clause += f": {subject}{_format_comparison(analysis, decision.comparison, analysis.errors)}"
    if decision.is_tie_from_outlier:
        clause += f", most of it from one outlying error of {decision.tied_models[0]}"
    if evaluation_set.rows is not None:
        coverages = ", ".join(f"{name} {format_percent(share)}" for name, share in analysis.coverage.items())
        uses_fallback = any(map(evaluation_set.get_fallback_share, analysis.coverage))
        predictor = "every model or its fallback" if uses_fallback else "every model"
        rating_count = evaluation_set.distinct_rating_count
        clause += f", on the {rating_count:,} ratings that {predictor} predicted (coverage: {coverages})"
    if evaluation_set.user_count == 1:
        clause += ", for this one user"
    return clause


def _format_comparison(analysis: Analysis, comparison: Comparison, errors: Mapping[str, float]) -> str:
    assert comparison.interval is not None
    decimal_places = _get_decimal_places(analysis)
    if comparison.is_significant:  # the lower bound must not be rounded to 0
        decimal_places = max(decimal_places, -math.floor(math.log10(comparison.interval[0])))
    values = (errors[comparison.model], errors[comparison.other_model], comparison.improvement, *comparison.interval)
    error, other_error, difference, low, high = (_format_fixed(value, decimal_places) for value in values)
    comparison_text = f"{analysis.loss.upper()} {error} against {other_error}"
    return f"{comparison_text}, a difference of {difference} (95% interval {low} to {high})"


def _get_decimal_places(analysis: Analysis) -> int:
    return NumberFormatter.from_scale(analysis.scale).decimal_places


def _format_fixed(value: float, decimal_places: int) -> str:
    return f"{value:z.{decimal_places}f}"


def format_reference_clauses(decision: Decision) -> list[str]:
    """A clause if the best model is not significantly better than the reference."""
    comparison = decision.reference_comparison
    if comparison is None:
        return []
    if not comparison.is_significant:
        return [f"{comparison.model} is not clearly better than the {comparison.other_model} reference"]
    return [f"the {comparison.other_model} reference beats {comparison.model}"] if comparison.improvement < 0 else []


def _format_policy_clauses(analysis: Analysis) -> list[str]:
    """A clause on how much of the best update policy's gain the other policies get."""
    gains = compute_policy_gains(analysis)
    if gains is None:
        return []
    shares = [f"{policy} gets {share:.0%}" for policy, share in gains.shares.items()]
    return [f"of what {gains.best_policy} gains on never, {join_with_and(shares)}"]


def format_uncovered_clauses(analysis: Analysis) -> list[str]:
    """A clause on any models that abstained on every rating."""
    names = [name for name, coverage in analysis.coverage.items() if not coverage]
    if not names:
        return []
    pronoun = "its" if len(names) == 1 else "their"
    return [f"{join_with_and(names)} predicted nothing, so {pronoun} figures are the fallback's"]


def _format_fallback_clauses(analysis: Analysis) -> list[str]:
    percentages = {name: f"{share:.0%}" for name, share in find_high_fallback_shares(analysis).items()}
    if not percentages:
        return []
    phrases = [f"{percentage} of the predictions of {name}" for name, percentage in percentages.items()]
    if len(set(percentages.values())) == 1:
        phrases[1:] = list(percentages)[1:]
    return [f"the fallback made {join_with_and(phrases)}"]


def format_scale_warning(analysis: Analysis) -> str:
    """A prefix for the decision if the held-out ratings seem to be on another scale; else an empty string."""
    mismatch = find_scale_mismatch(analysis)
    if mismatch is None:
        return ""
    if names := list(mismatch.mean_errors):
        evidence = (
            f"{join_with_and(names)} {'is' if len(names) == 1 else 'are'} far off them, by "
            f"{abs(mismatch.mean_errors[names[0]]):.2g} on average for {names[0]}"
        )
    else:
        evidence = f"the training ratings from {analysis.scale[0]:g} to {analysis.scale[1]:g}"
    return (
        f"Check the scale: the held-out ratings run from {mismatch.min_rating:g} to {mismatch.max_rating:g}, "
        f"and {evidence}. As given, "
    )


def _format_lost_slice_sentences(analysis: Analysis) -> list[str]:
    lost_slices = find_lost_slices(analysis.column_slices.values(), analysis.best_model)
    if not lost_slices:
        return []
    worst, *others = lost_slices
    errors = {name: model.errors.get_error(analysis.loss) for name, model in worst.slice.models.items() if model.errors}
    sentence = (
        f"But {format_slice_condition(worst.slice)}, {analysis.best_model} clearly loses to {worst.comparison.model}: "
        f"{_format_comparison(analysis, worst.comparison, errors)}"
    )
    if others:
        sentence += f"; it also loses {join_slice_phrases([format_slice_condition(lost.slice) for lost in others])}"
    return [sentence + "."]


def format_slice_condition(column_slice: ColumnSlice) -> str:
    return f"where {column_slice.column} is {column_slice.label}"


def join_slice_phrases(phrases: list[str]) -> str:
    """The first `_MAX_NAMED_SLICES` phrases, and the number of the remaining ones."""
    omitted_count = len(phrases) - _MAX_NAMED_SLICES
    return join_with_and([*phrases[:_MAX_NAMED_SLICES], f"in {omitted_count} more"] if omitted_count > 0 else phrases)


def format_list_verdict(analysis: ListAnalysis, most_accurate_model: str | None = None) -> str:
    """Which top-N lists are best, and whether some are significantly better than those of `most_accurate_model`."""
    best_model, *other_models = analysis.ranking
    ndcgs = {model.name: model.ndcg for model in analysis.models}
    tied_models = [
        comparison.other_model for comparison in analysis.best_model_comparisons if not comparison.is_significant
    ]
    sentence = f"By top-{analysis.list_length} lists, "
    if not other_models:
        sentence += f"{best_model} has nDCG {ndcgs[best_model]:.3f}, with nothing to compare"
    else:
        if tied_models:
            sentence += f"{join_with_and([best_model, *tied_models])} are too close to call"
        else:
            sentence += f"{best_model} is best, ahead of {other_models[0]}"
        sentence += f" (nDCG {ndcgs[best_model]:.3f} against {ndcgs[(tied_models or other_models)[0]]:.3f})"
    beaten_models = {comparison.other_model for comparison in analysis.comparisons if comparison.is_significant}
    if most_accurate_model in beaten_models:
        sentence += f"; {most_accurate_model}, the best by error, is not the best by lists"
    return sentence + "."


def format_calibration_verdict(gain: CalibrationGain, loss: str, scale: tuple[float, float]) -> str:
    """Whether an error curve lowers the error on ratings that it was not fitted on."""
    formatter = NumberFormatter.from_scale(scale)
    comparison = gain.comparison
    if comparison.is_significant:
        effect = "helps"
    elif comparison.interval is not None and comparison.interval[1] < 0:
        effect = "does harm"
    else:
        effect = "makes no clear difference"
    before = formatter.format_value(gain.before.get_error(loss))
    after = formatter.format_value(gain.after.get_error(loss))
    return (
        f"The curve {effect}: on ratings that it never saw, {loss.upper()} goes from {before} to {after}, a gain of "
        f"{formatter.format_value(comparison.improvement)} "
        f"(95% interval {formatter.format_interval(comparison.interval)})."
    )


def collect_notes(analysis: Analysis) -> list[str]:
    """The run's notes, followed by the caveats of the analysis."""
    table = analysis.table
    run = analysis.run
    evaluation_set = analysis.evaluation_set
    notes = list(run.notes)
    if table.find_answered_rows() is not None:
        notes.append(
            "There are no training ratings for a fallback, so only the ratings that every model predicted are "
            f"evaluated. Give training ratings with {format_option('train')} to evaluate them all."
        )
    if table.weights is not None:
        sample_size = compute_effective_sample_size(evaluation_set.select_values(table.weights))
        notes.append(
            f"Errors are weighted by {run.weight!r}, which gives the {len(evaluation_set):,} ratings an effective "
            f"sample size of {sample_size:,.0f}. Coverage, top predictions and curves are not weighted."
        )
    settings_by_model = {table.strip_policy(name): settings for name, settings in run.selected_settings.items()}
    for name, fold_settings in settings_by_model.items():
        if empty_fit_count := sum(settings.get("features") == 0 for settings in fold_settings):
            scope = f" in {empty_fit_count} of {len(fold_settings)} fits" if len(fold_settings) > 1 else ""
            notes.append(format_no_feature_note(name, scope))
    off_scale = [f"{model.name} has {model.off_scale_count:,}" for model in analysis.models if model.off_scale_count]
    if off_scale:
        low, high = analysis.scale
        notes.append(f"Predictions outside {low:g} to {high:g} are scored as given: {'; '.join(off_scale)}.")
    for entity, count in (("user", evaluation_set.user_count), ("item", evaluation_set.item_count)):
        if count == 1:
            notes.append(f"The ratings have one {entity}, so the intervals say nothing of other {entity}s.")
    return notes


def format_no_feature_note(name: str, scope: str = "") -> str:
    return f"{name} kept no feature{scope}, as none lowered the validation error; it predicts from biases alone."
