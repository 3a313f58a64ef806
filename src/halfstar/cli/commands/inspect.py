"""Summarize a ratings file or a model file.

For ratings: counts, density, dates, duplicates, ratings per user and item,
and a histogram. For a model: its SPEC, settings, counts and expected error.

examples:
  halfstar inspect ratings.csv
  halfstar inspect movies.halfstar
"""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from halfstar.api.datasets import is_model_file, profile_rating_files
from halfstar.cli import options
from halfstar.cli.outputs import format_json
from halfstar.cli.parser import CommandParser
lazy from halfstar.api.serving import summarize_model_file  # loads Numba, which a ratings file does not need
lazy from halfstar.reporting.model_summary import format_model_summary
lazy from halfstar.reporting.text import align_columns

_MAX_BAR_WIDTH = 30


def configure_parser(parser: CommandParser) -> None:
    options.add_ratings_argument(parser)
    options.add_json_option(parser)
    options.add_threads_option(parser)
    options.add_read_options(parser)


def run_command(args: Namespace) -> None:
    if len(args.ratings) == 1 and is_model_file(args.ratings[0]):
        summary = summarize_model_file(args.ratings[0])
        print(format_json(summary) if args.json else format_model_summary(summary))
    else:
        profile = profile_rating_files(args.ratings, threads=args.threads, **options.get_read_options(args))
        print(format_json(profile) if args.json else _format_profile(profile))


def _format_profile(profile: Mapping[str, Any]) -> str:
    tables = [_format_overview(profile), _format_rating_counts(profile), _format_histogram(profile)]
    return "\n\n".join("\n".join(lines) for lines in tables)


def _format_overview(profile: Mapping[str, Any]) -> list[str]:
    if profile["dates"]:
        date_range = " to ".join(profile["dates"])
    else:
        date_range = "none; the times only give an order" if profile["has_times"] else "none"
    rows = {
        "ratings": f"{profile['ratings']:,}",
        "users": f"{profile['users']:,}",
        "items": f"{profile['items']:,}",
        "density": f"{100 * profile['density']:.3g}% of all pairs",
        "scale": "{:g} to {:g}".format(*profile["scale"]),
        "mean": f"{profile['mean']:.5g}",
        "dates": date_range,
        "repeats": f"{profile['repeats']:,} dropped" if profile["repeats"] else "none",
    }
    return align_columns(rows.items(), left_aligned=(0, 1))


def _format_rating_counts(profile: Mapping[str, Any]) -> list[str]:
    cell_templates = "{least:,}", "{median:,.0f}", "{mean:,.1f}", "{most:,}", "{under_five:.0%}"
    rows = [["ratings", "min", "median", "mean", "max", "under 5"]]
    for entity in ("user", "item"):
        statistics = profile[f"per_{entity}"]
        rows.append([f"per {entity}", *(template.format(**statistics) for template in cell_templates)])
    return align_columns(rows)


def _format_histogram(profile: Mapping[str, Any]) -> list[str]:
    max_rating_count = max(histogram_bin["ratings"] for histogram_bin in profile["histogram"])
    rows = [["rating", "ratings", "share", ""]]
    for histogram_bin in profile["histogram"]:
        low, high = histogram_bin["low"], histogram_bin["high"]
        label = f"{low:g}" if low == high else f"{low:.4g} to {high:.4g}"
        rating_count = histogram_bin["ratings"]
        bar = "#" * round(_MAX_BAR_WIDTH * rating_count / max_rating_count)
        rows.append([label, f"{rating_count:,}", f"{rating_count / profile['ratings']:.1%}", bar])
    return align_columns(rows, left_aligned=(0, 3))
