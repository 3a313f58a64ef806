"""The top of the HTML report: the decision, the share of users who are better off, and a few labelled facts."""

from halfstar.data.times import format_iso_date
from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.decision import RankingOutcome, find_lost_slices, make_decision
from halfstar.evaluation.lists import ListAnalysis
from halfstar.evaluation.results import Comparison
from halfstar.reporting.formatting import NumberFormatter, format_count, format_percent, join_with_and
from halfstar.reporting.gate import Gate
from halfstar.reporting.layout import ReportHeader, UserShares
from halfstar.reporting.verdict import (
    format_list_verdict,
    format_outcome,
    format_reference_clauses,
    format_scale_warning,
    format_slice_condition,
    format_uncovered_clauses,
    format_verdict,
    join_slice_phrases,
)


def build_report_header(analysis: Analysis, gate: Gate | None) -> ReportHeader:
    """With a `gate`, its outcome is the decision, and the figures describe its model instead of the best one."""
    sentences = [] if gate is None else _describe_gate(gate)
    name = analysis.best_model if gate is None else gate.name
    decision = make_decision(analysis)
    if decision is None or not analysis.coverage[name]:  # the figures would be the fallback's
        sentences.append(format_verdict(analysis))
        return ReportHeader(sentences[0], findings=sentences[1:])

    if decision.outcome is RankingOutcome.SINGLE_MODEL:
        clauses = [f"{decision.best_model} has no model to compare with"]
    else:
        clauses = [format_outcome(analysis, decision), *format_reference_clauses(decision)]
    sentences.append(format_scale_warning(analysis) + "; ".join(clauses) + ".")
    sentences += [f"{clause}." for clause in format_uncovered_clauses(analysis)]
    sentences += _describe_slices(analysis)
    if analysis.lists is not None:
        sentences.append(format_list_verdict(analysis.lists, analysis.most_accurate_model))

    comparisons = _select_comparisons(analysis, name)
    facts = {f"Typical error (MAE) of {name}": _format_typical_error(analysis, name)}
    for comparison in comparisons:
        label = f"{analysis.loss.upper()} against {_format_model_name(analysis, comparison.other_model)}"
        facts[label] = _format_relative_error(comparison, analysis.errors[comparison.other_model])
    facts["Evaluated on"] = _describe_evaluation_set(analysis)
    facts[f"Coverage of {name}"] = _describe_coverage(analysis, name)

    user_shares = None
    if comparisons:
        other_name = _format_model_name(analysis, comparisons[0].other_model)
        user_shares = _build_user_shares(comparisons[0], other_name, analysis.loss.upper())
    return ReportHeader(sentences[0], user_shares, sentences[1:], facts)


def build_list_report_header(analysis: ListAnalysis) -> ReportHeader:
    comparisons = analysis.best_model_comparisons
    user_shares = _build_user_shares(comparisons[0], comparisons[0].other_model, "nDCG") if comparisons else None
    return ReportHeader(format_list_verdict(analysis), user_shares)


def _describe_gate(gate: Gate) -> list[str]:
    """The outcome, followed by a sentence for each reason for a failure."""
    if gate.passed:
        return [str(gate)]
    return [f"{gate.name} fails the gate.", *(f"{reason[0].upper()}{reason[1:]}." for reason in gate.reasons)]


def _build_user_shares(comparison: Comparison, other_name: str, metric_name: str) -> UserShares:
    better = comparison.better_user_share
    worse = comparison.worse_user_share
    remainder = ", and the rest are unaffected" if better + worse < 1 - 1e-9 else ""
    return UserShares(
        statement=f"{format_percent(better)} of users are better off with {comparison.model} than with {other_name}.",
        caption=f"By each user's own {metric_name}. {format_percent(worse)} are worse off{remainder}.",
        better=better,
        worse=worse,
    )


def _select_comparisons(analysis: Analysis, name: str) -> list[Comparison]:
    """`name` against the best other model and the reference under its update policy, and against itself under another.

    That policy is "never" if it was evaluated. Models that predicted nothing are left out.
    """
    table = analysis.table
    comparisons = analysis.get_comparisons(name)
    candidates = [other for other in comparisons if analysis.coverage[other]]
    same_policy = [other for other in candidates if table.policies.get(other) == table.policies.get(name)]
    same_model = [other for other in candidates if table.strip_policy(other) == table.strip_policy(name)]
    other_models = [other for other in same_policy if other not in table.references][:1]
    other_policies = [other for other in same_model if table.policies.get(other) == "never"] or same_model[:1]
    references = [other for other in same_policy if other in table.references][:1]
    selected = dict.fromkeys(other_models + other_policies + references) or candidates[:1]
    return [comparisons[other] for other in selected]


def _format_model_name(analysis: Analysis, name: str) -> str:
    return f"the {name} reference" if name in analysis.table.references else name


def _format_typical_error(analysis: Analysis, name: str) -> str:
    low, high = analysis.scale
    unit = "stars" if 0 <= low < high <= 10 else "points"
    decimal_places = max(NumberFormatter.from_scale(analysis.scale).decimal_places - 2, 0)
    mae = analysis.evaluation_set.compute_metrics(name).mae
    return f"{mae:,.{decimal_places}f} {unit} (scale {low:g} to {high:g})"


def _format_relative_error(comparison: Comparison, other_error: float) -> str:
    if not comparison.improvement:
        return "equal"
    magnitude = f"{format_percent(abs(comparison.improvement) / other_error)} " if other_error else ""
    direction = "lower" if comparison.improvement > 0 else "higher"
    return f"{magnitude}{direction} ({'significant' if comparison.is_significant else 'not significant'})"


def _describe_slices(analysis: Analysis) -> list[str]:
    name = analysis.best_model
    if lost_slices := find_lost_slices(analysis.column_slices.values(), name):
        phrases = []
        previous_winner = None
        for lost in lost_slices:
            prefix = "" if lost.comparison.model == previous_winner else f"to {lost.comparison.model} "
            phrases.append(prefix + format_slice_condition(lost.slice))
            previous_winner = lost.comparison.model
        return [f"But {name} clearly loses {join_slice_phrases(phrases)}."]
    if analysis.column_slices and analysis.comparisons:
        return [f"{name} clearly loses in no slice by {join_with_and(list(analysis.column_slices))}."]
    return []


def _describe_evaluation_set(analysis: Analysis) -> str:
    evaluation_set = analysis.evaluation_set
    truth = analysis.table.truth
    ratings = format_count(evaluation_set.distinct_rating_count, "rating")
    description = f"{ratings} by {format_count(evaluation_set.user_count, 'user')}"
    if truth.times is not None and truth.has_dates:
        times = evaluation_set.select_values(truth.times)
        start_date = format_iso_date(times.min())
        end_date = format_iso_date(times.max())
        description += f", on {start_date}" if start_date == end_date else f", from {start_date} to {end_date}"
    if evaluation_set.rows is not None:
        predictor = "every model" if analysis.missing == "common" else "every model or its fallback"
        description += f": the {format_percent(len(evaluation_set) / len(truth))} that {predictor} predicted"
    return description


def _describe_coverage(analysis: Analysis, name: str) -> str:
    coverage = analysis.coverage[name]
    if coverage == 1 or analysis.evaluation_set.rows is not None:
        return f"{format_percent(coverage)} of the held-out ratings"
    return f"{format_percent(coverage)}; the fallback made {format_percent(1 - coverage)} of the predictions"
