"""Error and ranking metrics on each user's held-out items with the highest predictions. Imports Numba."""

import numpy as np

from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.results import ErrorMetrics, TopPredictionMetrics, TopPredictions
from halfstar.kernels.ranking import gather_values
from halfstar.kernels.sorting import sort_keys
from halfstar.metrics.ranking import RANKING_METRICS, RankingEvaluator
from halfstar.metrics.relevance import RelevanceThresholds
from halfstar.utils.arrays import Array

_CHUNK_SIZE = 1 << 15  # rows


def evaluate_top_predictions(
    evaluation_set: EvaluationSet, scale: tuple[float, float], list_length: int
) -> TopPredictions | None:
    """Rank each user's held-out items within each fold; None if no user has two in one fold.

    Each fold's model was trained on the other folds' ratings, so predictions are never ranked across folds.
    """
    order, indptr = _group_rows_by_user_and_fold(evaluation_set)
    if not len(order):
        return None
    ratings = evaluation_set.table.truth.values
    min_rating = min(scale[0], float(ratings.min()))
    min_liked = RelevanceThresholds.from_scale(scale).min_liked
    model_names = evaluation_set.model_names

    def measure_chunk(start: int, stop: int) -> Array:
        """The (sum, count) of each metric over lists `start` to `stop`, with shape (models, metrics, 2)."""
        rows = order[indptr[start] : indptr[stop]]
        if evaluation_set.rows is not None:
            rows = gather_values(evaluation_set.rows, rows)
        chunk_indptr = indptr[start : stop + 1] - indptr[start]
        lists = RankingEvaluator(chunk_indptr, gather_values(ratings, rows), list_length, min_rating, min_liked)
        return np.array(
            [
                lists.compute_metric_sums(evaluation_set.get_predictions(name, rows, gather_values))
                for name in model_names
            ]
        )

    sums_and_counts = np.sum(evaluation_set.workers.map_row_ranges(measure_chunk, indptr, _CHUNK_SIZE), axis=0)
    return TopPredictions(
        list_length=list_length,
        min_liked_rating=RelevanceThresholds.from_scale(scale, tolerance=0).min_liked,
        list_count=len(indptr) - 1,
        models=dict(zip(model_names, map(_average_metrics, sums_and_counts), strict=True)),
    )


def _average_metrics(sums_and_counts: Array) -> TopPredictionMetrics:
    means = {
        metric: total / count
        for metric, (total, count) in zip(RANKING_METRICS, sums_and_counts.tolist(), strict=True)
        if count
    }
    return TopPredictionMetrics(
        errors=ErrorMetrics(mae=means["mae"], mse=means["mse"], rmse=means["mse"] ** 0.5),
        precision=means.get("precision"),
        ndcg=means.get("ndcg"),
        concordance=means.get("concordance"),
    )


def _group_rows_by_user_and_fold(evaluation_set: EvaluationSet) -> tuple[Array, Array]:
    """Positions in the set, sorted by user and fold, and the groups' `indptr`. Groups of one row are dropped."""
    keys = evaluation_set.select_values(evaluation_set.table.truth.users).astype(np.int64)
    folds = evaluation_set.table.folds
    if folds is not None:
        keys = keys * (int(folds.max()) + 1) + evaluation_set.select_values(folds)
    order = sort_keys(keys)  # also sorts `keys` in place
    lengths = np.diff(np.flatnonzero(keys[1:] != keys[:-1]), prepend=-1, append=len(keys) - 1)
    if lengths.min() == 1:
        order = order[np.repeat(lengths > 1, lengths)]
    return order, np.append(0, np.cumsum(lengths[lengths > 1]))
