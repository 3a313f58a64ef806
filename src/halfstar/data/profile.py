"""Descriptive statistics of ratings: density, histogram, ratings per user and item, and date range."""

from typing import Any

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.data.times import format_iso_date
from halfstar.utils.arrays import Array

_MAX_HISTOGRAM_LEVELS = 21  # ratings with more distinct values are binned
_BIN_COUNT = 10


def profile_ratings(ratings: Ratings) -> dict[str, Any]:
    """Return `Ratings.summary()` with further statistics, as JSON-serializable values."""
    summary = ratings.summary()
    times = ratings.times
    date_range = None
    if times is not None and ratings.has_dates:
        date_range = [format_iso_date(times.min()), format_iso_date(times.max())]
    return summary | {
        "density": len(ratings) / (summary["users"] * summary["items"]),
        "repeats": ratings.duplicate_count,
        "histogram": _compute_histogram(ratings),
        "per_user": _summarize_rating_counts(ratings.user_counts),
        "per_item": _summarize_rating_counts(ratings.item_counts),
        "dates": date_range,
        "has_times": times is not None,
    }


def _compute_histogram(ratings: Ratings) -> list[dict[str, float]]:
    levels, counts = np.unique(ratings.values, return_counts=True)
    lower_edges = upper_edges = levels = levels.astype(np.float64)
    if len(levels) > _MAX_HISTOGRAM_LEVELS:
        edges = np.linspace(*ratings.scale, _BIN_COUNT + 1)
        counts = np.histogram(levels, edges, weights=counts)[0]
        lower_edges, upper_edges = edges[:-1], edges[1:]
    bins = zip(lower_edges.tolist(), upper_edges.tolist(), counts.tolist(), strict=True)
    return [{"low": low, "high": high, "ratings": rating_count} for low, high, rating_count in bins]


def _summarize_rating_counts(rating_counts: Array) -> dict[str, float]:
    nonzero_counts = rating_counts[rating_counts > 0]
    return {
        "least": int(nonzero_counts.min()),
        "median": float(np.median(nonzero_counts)),
        "mean": float(nonzero_counts.mean()),
        "most": int(nonzero_counts.max()),
        "under_five": float((nonzero_counts < 5).mean()),
    }
