"""Errors by slice: cold start, user activity, item popularity, true rating, time and requested columns."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from halfstar.evaluation.comparison import compare_models, compute_error_intervals
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.results import BuiltInSlices, ColumnSlice, ColumnSliceMetrics, Slice, SliceMetrics, Timeline
from halfstar.metrics.grouped_errors import GroupedErrors
from halfstar.utils.arrays import Array

COUNT_LABELS = ("0", "1-4", "5-19", "20-99", "100-499", "500+")
_COUNT_BIN_EDGES = (1, 5, 20, 100, 500)
_COLD_START_LABELS = ("both warm", "cold user", "cold item", "both cold")
_MAX_RATING_LEVELS = 11  # with more distinct values, the ratings are binned
_RATING_BIN_COUNT = 5
_PERIOD_COUNT = 10


def compute_built_in_slices(evaluation_set: EvaluationSet, scale: tuple[float, float]) -> BuiltInSlices:
    """Without training ratings, user activity and item popularity count the held-out ratings."""
    table = evaluation_set.table
    truth = table.truth
    if table.user_counts is not None and table.item_counts is not None:
        has_training_counts = True
        activity_bins = _assign_bins(table.user_counts, _COUNT_BIN_EDGES)
        popularity_bins = _assign_bins(table.item_counts, _COUNT_BIN_EDGES)
    else:
        has_training_counts = False
        activity_bins = _assign_bins(truth.user_counts, _COUNT_BIN_EDGES)[truth.users]
        popularity_bins = _assign_bins(truth.item_counts, _COUNT_BIN_EDGES)[truth.items]
    rating_labels, rating_bins = _bin_ratings(truth.values, scale)

    # One pass sums the errors of each (activity, popularity, rating) cell; each partition then merges cells.
    shape = (len(COUNT_LABELS), len(COUNT_LABELS), len(rating_labels))
    cell_indices = (activity_bins * shape[1] + popularity_bins) * shape[2] + rating_bins
    cell_errors = evaluation_set.aggregate_errors(cell_indices, int(np.prod(shape)))
    cell_activity, cell_popularity, cell_rating = np.indices(shape).reshape(3, -1)

    def merge_cells(slice_indices: Array, labels: tuple[str, ...]) -> list[Slice]:
        merged_errors = {name: errors.merge_groups(slice_indices, len(labels)) for name, errors in cell_errors.items()}
        return _build_slices(merged_errors, labels)

    cell_cold_start = (cell_activity == 0) + 2 * (cell_popularity == 0)
    return BuiltInSlices(
        has_training_counts=has_training_counts,
        cold_start=merge_cells(cell_cold_start, _COLD_START_LABELS) if has_training_counts else None,
        user_activity=merge_cells(cell_activity, COUNT_LABELS),
        item_popularity=merge_cells(cell_popularity, COUNT_LABELS),
        true_rating=merge_cells(cell_rating, rating_labels),
    )


def compute_column_slices(evaluation_set: EvaluationSet, loss: str, best_model: str) -> dict[str, list[ColumnSlice]]:
    """The slices of `table.slice_rows`, by column.

    Each compares `best_model` with every other model, Bonferroni-corrected across all slices.
    """
    table = evaluation_set.table
    other_models = table.get_other_models(best_model)
    comparison_count = sum(map(len, table.slice_rows.values())) * len(other_models)

    def evaluate_slice(column: str, label: str, rows: Array) -> ColumnSlice:
        subset = evaluation_set.intersect(rows)
        comparisons = []
        for other_model in other_models if len(subset) else ():
            errors = {name: subset.compute_metrics(name).get_error(loss) for name in (best_model, other_model)}
            better_model, worse_model = sorted(errors, key=errors.__getitem__)
            comparison = compare_models(subset, loss, better_model, worse_model, comparison_count)
            if subset.user_count < min(evaluation_set.user_count, 2):  # one user is no sample of the slice's users
                comparison = replace(comparison, is_significant=False)
            comparisons.append(comparison)
        return ColumnSlice(
            column=column,
            label=label,
            rating_count=len(subset),
            rating_share=len(subset) / len(evaluation_set),
            models={name: _compute_column_slice_metrics(subset, name, rows) for name in table.predictions},
            comparisons=comparisons,
        )

    return {
        column: [evaluate_slice(column, label, rows) for label, rows in rows_by_label.items()]
        for column, rows_by_label in table.slice_rows.items()
    }


def _compute_column_slice_metrics(subset: EvaluationSet, name: str, rows: Array) -> ColumnSliceMetrics:
    """Coverage is over all `rows` of the slice, and errors are over those in `subset`."""
    coverage = float(np.mean(~np.isnan(subset.table.predictions[name][rows])))
    if not len(subset):
        return ColumnSliceMetrics(coverage=coverage)
    return ColumnSliceMetrics(
        coverage=coverage,
        errors=subset.compute_metrics(name),
        mean_error=subset.errors_by_user[name].mean_error,
        intervals=compute_error_intervals(subset, name),
    )


def compute_timeline(evaluation_set: EvaluationSet) -> Timeline | None:
    """Errors by time decile and by the number of the user's earlier ratings; None unless the split is temporal."""
    table = evaluation_set.table
    times = table.truth.times
    if not table.is_temporal_split or times is None or table.user_counts is None:
        return None
    period_starts = np.unique(np.quantile(times, np.arange(_PERIOD_COUNT) / _PERIOD_COUNT, method="lower"))
    period_indices = np.searchsorted(period_starts, times, side="right") - 1
    period_labels = _format_dates(period_starts) if table.truth.has_dates else tuple(map(str, period_starts.tolist()))

    user_fold_keys = table.truth.users.astype(np.int64)
    if table.folds is not None:
        user_fold_keys += table.folds.astype(np.int64) * len(table.truth.user_ids)
    history_lengths = table.user_counts + _count_earlier_rows(user_fold_keys, times)
    history_bins = _assign_bins(history_lengths, _COUNT_BIN_EDGES)
    return Timeline(
        by_period=_build_slices(evaluation_set.aggregate_errors(period_indices, len(period_starts)), period_labels),
        by_history_length=_build_slices(evaluation_set.aggregate_errors(history_bins, len(COUNT_LABELS)), COUNT_LABELS),
    )


def _count_earlier_rows(group_keys: Array, times: Array) -> Array:
    """For each row, the number of rows with the same group key and a strictly earlier time."""
    unique_times, time_ranks = np.unique(times, return_inverse=True)
    group_starts = group_keys * len(unique_times)
    sorted_keys = np.sort(group_starts + time_ranks)
    return np.asarray(
        np.searchsorted(sorted_keys, group_starts + time_ranks) - np.searchsorted(sorted_keys, group_starts)
    )


def _format_dates(timestamps: Array) -> tuple[str, ...]:
    """Distinct Unix times as dates, at the coarsest of day, minute and second that keeps them distinct."""
    datetimes = timestamps.astype("datetime64[s]")
    candidates = (np.datetime_as_string(datetimes.astype(f"datetime64[{unit}]")) for unit in ("D", "m", "s"))
    labels = next(labels for labels in candidates if len(set(labels)) == len(labels))
    return tuple(label.replace("T", " ") for label in labels.tolist())


def _assign_bins(values: Array, edges: Iterable[float]) -> Array:
    """`np.digitize` as int16, which is faster for a few edges."""
    bin_indices = np.zeros(len(values), np.int16)
    for edge in edges:
        bin_indices += values >= edge
    return bin_indices


def _bin_ratings(ratings: Array, scale: tuple[float, float]) -> tuple[tuple[str, ...], Array]:
    """The bins' labels, and each rating's bin index."""
    levels = np.unique(ratings)
    if len(levels) <= _MAX_RATING_LEVELS:
        return tuple(f"{level:g}" for level in levels), _assign_bins(ratings, levels[1:])
    edges = np.linspace(*scale, _RATING_BIN_COUNT + 1)
    labels = tuple(f"{edges[index]:g} to {edges[index + 1]:g}" for index in range(_RATING_BIN_COUNT))
    return labels, _assign_bins(ratings, edges[1:-1])


def _build_slices(grouped_errors: dict[str, GroupedErrors], labels: tuple[str, ...]) -> list[Slice]:
    """A slice for each nonempty group."""
    counts = next(iter(grouped_errors.values())).counts
    return [
        Slice(
            label=labels[index],
            rating_count=int(counts[index]),
            rating_share=float(counts[index] / counts.sum()),
            models={
                name: SliceMetrics(
                    mae=float(errors.compute_per_group("mae")[index]),
                    rmse=float(errors.compute_per_group("rmse")[index]),
                    mean_error=float(errors.compute_per_group("mean_error")[index]),
                    squared_error_share=float(errors.squared_sums[index] / (errors.squared_sums.sum() or 1)),
                )
                for name, errors in grouped_errors.items()
            },
        )
        for index in np.flatnonzero(counts)
    ]
