"""The evaluation of top-N lists over the whole catalogue. A hit is a listed item with a liked held-out rating."""

import itertools
from functools import cached_property

import numpy as np

from halfstar.evaluation.comparison import MIN_COMPARISON_RATINGS
from halfstar.evaluation.results import Comparison, Interval, ListMetrics
from halfstar.evaluation.table import ListTable
from halfstar.metrics.intervals import estimate_clustered_mean
from halfstar.metrics.relevance import RelevanceThresholds
from halfstar.utils.arrays import Array


class ListAnalysis:
    """Each metric is a mean over lists. Intervals are clustered by user, who may have a list in several folds."""

    def __init__(self, table: ListTable) -> None:
        self.table = table
        self.list_length: int = next(iter(table.items.values())).shape[1]
        self._thresholds = RelevanceThresholds.from_scale(table.scale)
        truth = table.truth

        # A query is a user in a fold. Held-out ratings are looked up by (query, item) key.
        rating_queries = truth.users.astype(np.int64)
        if table.truth_folds is not None:
            rating_queries += table.truth_folds.astype(np.int64) * len(truth.user_ids)
        self._list_queries = table.users + table.folds.astype(np.int64) * len(truth.user_ids)
        keys = rating_queries * len(truth.item_ids) + truth.items
        order = np.argsort(keys)
        self._sorted_keys = keys[order]
        self._sorted_ratings = truth.values[order]
        self._truth_item_indices = np.append(truth.item_ids.get_indices(table.item_ids), -1)  # padding (-1) maps to -1

        liked_queries = np.sort(rating_queries[self._thresholds.is_liked(truth.values)])
        starts = np.searchsorted(liked_queries, self._list_queries)
        self._liked_counts = np.searchsorted(liked_queries, self._list_queries, side="right") - starts
        self._discounts = 1 / np.log2(np.arange(self.list_length) + 2)
        self._ideal_dcgs = np.cumsum(self._discounts)[np.minimum(self._liked_counts, self.list_length) - 1]

        self._ndcgs: dict[str, Array] = {}  # of each list, by model name
        self.models: list[ListMetrics] = []
        for name in table.items:
            metrics, self._ndcgs[name] = self._evaluate_model(name)
            self.models.append(metrics)

    @cached_property
    def ranking(self) -> list[str]:
        """The models' names by descending nDCG."""
        return [model.name for model in sorted(self.models, key=lambda model: -model.ndcg)]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The nDCG difference of every two models, with Bonferroni-corrected intervals."""
        model_pairs = list(itertools.combinations(self.ranking, 2))
        return [self._compare_models(better, worse, len(model_pairs)) for better, worse in model_pairs]

    @property
    def best_model_comparisons(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.model == self.ranking[0]]

    def _compare_models(self, name: str, other_model: str, comparison_count: int) -> Comparison:
        improvements = self._ndcgs[name] - self._ndcgs[other_model]
        interval = self._compute_interval(improvements, comparison_count)
        user_improvements = np.bincount(self.table.users, improvements)[np.unique(self.table.users)]
        return Comparison(
            model=name,
            other_model=other_model,
            improvement=float(improvements.mean()),
            interval=interval,
            is_significant=bool(interval and interval[0] > 0 and len(improvements) >= MIN_COMPARISON_RATINGS),
            better_user_share=float(np.mean(user_improvements > 0)),
            worse_user_share=float(np.mean(user_improvements < 0)),
        )

    def _evaluate_model(self, name: str) -> tuple[ListMetrics, Array]:
        """A model's metrics, and the nDCG of each of its lists."""
        items = self.table.items[name]
        item_indices = self._truth_item_indices[items]
        keys = self._list_queries[:, None] * len(self.table.truth.item_ids) + item_indices
        positions = np.minimum(np.searchsorted(self._sorted_keys, keys), len(self._sorted_keys) - 1)
        is_rated = (self._sorted_keys[positions] == keys) & (item_indices >= 0)
        ratings = self._sorted_ratings[positions]
        hits = is_rated & self._thresholds.is_liked(ratings)
        ndcgs = hits @ self._discounts / self._ideal_dcgs
        interval = self._compute_interval(ndcgs, 1)
        metrics = ListMetrics(
            name=name,
            is_reference=name in self.table.references,
            ndcg=float(ndcgs.mean()),
            ndcg_interval=interval and (max(interval[0], 0.0), min(interval[1], 1.0)),
            recall=float(np.mean(hits.sum(axis=1) / self._liked_counts)),
            precision=float(hits.mean()),
            disliked_share=float(self._thresholds.is_disliked(ratings[is_rated]).mean()) if is_rated.any() else None,
            distinct_item_count=len(np.unique(items[items >= 0])),
            list_count=len(items),
        )
        return metrics, ndcgs

    def _compute_interval(self, values: Array, comparison_count: int) -> Interval | None:
        """The confidence interval of the mean of `values`, which has an entry for each list."""
        users = self.table.users
        user_clusters = (np.bincount(users), np.bincount(users, values))
        estimate = estimate_clustered_mean([user_clusters], float(values.var()) * len(values), len(values))
        if estimate is None:
            return None
        half_width = estimate.compute_margin(comparison_count)
        return estimate.mean - half_width, estimate.mean + half_width
