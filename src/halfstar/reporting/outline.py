"""The selection and order of a result's sections."""

from dataclasses import replace

from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.details import DetailedAnalysis
from halfstar.reporting.layout import Section
from halfstar.reporting.sections.details import (
    build_agreement_section,
    build_distribution_section,
    build_error_curve_section,
    build_error_profile_section,
    build_top_prediction_section,
)
from halfstar.reporting.sections.lists import build_list_section
from halfstar.reporting.sections.models import (
    build_averaging_section,
    build_comparison_section,
    build_coverage_section,
    build_error_section,
    build_policy_section,
    build_sensitivity_sections,
)
from halfstar.reporting.sections.slices import build_built_in_slice_sections, build_column_slice_sections
from halfstar.reporting.sections.timeline import build_timeline_sections

_MAX_OVERVIEW_SECTIONS = 3


def build_summary_sections(analysis: Analysis) -> list[Section]:
    """The default output, which fits on one screen."""
    sections = [
        build_policy_section(analysis) if analysis.table.has_multiple_policies else build_error_section(analysis)
    ]
    if len(analysis.comparisons) > 1:  # the verdict states a single comparison in full
        sections.append(build_comparison_section(analysis, include_all_pairs=False))
    sections += build_sensitivity_sections(analysis)
    sections += build_column_slice_sections(analysis, is_summary=True)
    return sections + _build_list_sections(analysis)


def build_detail_sections(details: DetailedAnalysis, top_count: int) -> list[Section]:
    """The output of `--details`."""
    timeline_sections = build_timeline_sections(details, include_images=False)
    return _build_all_sections(details, top_count, timeline_sections, is_html=False)


def build_report_sections(details: DetailedAnalysis, top_count: int, verdict: str) -> list[Section]:
    """The body of the HTML report: an overview of charts, any top-N lists, the verdict, and collapsed sections."""
    timeline_sections = build_timeline_sections(details, include_images=True)
    overview = _build_overview_sections(details, timeline_sections)
    overview_titles = {section.title for section in overview}
    list_sections = _build_list_sections(details.analysis)
    sections = [replace(section, tables=(), paragraphs=()) for section in overview]
    sections += [replace(section, charts=()) for section in list_sections]
    sections.append(Section("In detail", paragraphs=[verdict]))
    for section in _build_all_sections(details, top_count, timeline_sections, is_html=True):
        if section.title in overview_titles:
            sections.append(replace(section, charts=(), images=(), is_collapsed=True))
        elif section not in list_sections:
            sections.append(replace(section, is_collapsed=True))
    return sections


def _build_overview_sections(details: DetailedAnalysis, timeline_sections: list[Section]) -> list[Section]:
    analysis = details.analysis
    has_updates = any(policy != "never" for policy in analysis.table.policies.values())
    sections = [build_error_section(analysis)]
    sections += [section for section in build_column_slice_sections(analysis, is_summary=True)[:1] if section.charts]
    sections += timeline_sections if has_updates else timeline_sections[:1]
    if analysis.comparisons:
        sections.append(build_comparison_section(analysis, include_all_pairs=False))
    if len(sections) == 1:
        sections.append(build_distribution_section(details, "user", include_ids=False))
    return sections[:_MAX_OVERVIEW_SECTIONS]


def _build_list_sections(analysis: Analysis) -> list[Section]:
    return [] if analysis.lists is None else [build_list_section(analysis.lists)]


def _build_all_sections(
    details: DetailedAnalysis, top_count: int, timeline_sections: list[Section], is_html: bool
) -> list[Section]:
    """HTML adds images and, as the report is meant to be shared, omits user ids."""
    analysis = details.analysis
    return [
        build_error_section(analysis),
        *([build_comparison_section(analysis, include_all_pairs=True)] if analysis.comparisons else []),
        *_build_list_sections(analysis),
        *build_column_slice_sections(analysis, is_summary=False),
        *timeline_sections,
        build_coverage_section(analysis),
        build_averaging_section(analysis),
        build_distribution_section(details, "user", include_ids=not is_html),
        build_distribution_section(details, "item"),
        build_error_profile_section(details),
        *build_built_in_slice_sections(details),
        build_error_curve_section(details, include_images=is_html),
        build_top_prediction_section(details, top_count),
        *([build_agreement_section(analysis)] if analysis.comparisons else []),
    ]
