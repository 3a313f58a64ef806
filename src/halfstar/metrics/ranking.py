"""Top-N error, precision, nDCG and concordance over lists of held-out ratings."""

import numpy as np

from halfstar.kernels.ranking import argsort_groups_descending, count_net_concordant_pairs, sum_top_k_metrics
from halfstar.utils.arrays import Array

RANKING_METRICS = ("mae", "mse", "precision", "ndcg", "concordance")


class RankingEvaluator:
    """Measures how well predictions rank each list of ratings. List `k` is `ratings[indptr[k] : indptr[k + 1]]`.

    A rating's gain is `rating - min_rating`, and it is liked if it is at least `liked_threshold`. nDCG is
    `sum(gain / log2(1 + rank))` over the first `top_n` ranks, divided by its ideal value. Concordance is the fraction
    of unequally rated pairs that are in the correct order. Each metric is averaged over all orders of tied predictions.
    """

    def __init__(self, indptr: Array, ratings: Array, top_n: int, min_rating: float, liked_threshold: float) -> None:
        self._indptr = indptr
        self._ratings = ratings.astype(np.float64)
        self._min_rating = float(min_rating)
        self._liked_threshold = float(liked_threshold)
        list_lengths = np.diff(indptr)
        self._list_indices = np.repeat(np.arange(len(list_lengths), dtype=np.int32), list_lengths)
        self._top_counts = np.minimum(list_lengths, min(top_n, len(ratings)))
        self._cumulative_discounts = np.append(0, np.cumsum(1 / np.log2(np.arange(self._top_counts.max()) + 2)))
        ascending_order = np.argsort(ratings)
        sorted_ratings = ratings.take(ascending_order)
        dense_ranks = np.cumsum(sorted_ratings[1:] > sorted_ratings[:-1])
        self._level_count = int(dense_ranks[-1]) + 1
        self._level_indices = np.zeros(len(ratings), np.int64)
        self._level_indices[ascending_order[1:]] = dense_ranks
        # Ranked by the ratings themselves, the DCG is ideal and every unequal pair is concordant.
        ideal_sums, self._unequal_pair_counts = self._compute_list_sums(self._ratings, ascending_order)
        self._ideal_dcg = ideal_sums[-1]

    def compute_metric_sums(self, predictions: Array) -> Array:
        """Return a (sum, count) row for each of `RANKING_METRICS`. These are additive across sets of lists."""
        top_n_sums, net_concordance = self._compute_list_sums(predictions, np.argsort(predictions))
        absolute_errors, squared_errors, liked_counts, dcg = top_n_sums
        has_gain = self._ideal_dcg > 0
        has_unequal_pairs = self._unequal_pair_counts > 0
        precision = liked_counts / self._top_counts
        ndcg = dcg[has_gain] / self._ideal_dcg[has_gain]
        concordance = 0.5 + net_concordance[has_unequal_pairs] / (2 * self._unequal_pair_counts[has_unequal_pairs])
        return np.array(
            [(losses.sum(), self._top_counts.sum()) for losses in (absolute_errors, squared_errors)]
            + [(values.sum(), len(values)) for values in (precision, ndcg, concordance)]
        )

    def _compute_list_sums(self, predictions: Array, ascending_order: Array) -> tuple[Array, Array]:
        """Return each list's top-N sums, and its count of concordant minus discordant pairs.

        `ascending_order` sorts all `predictions`, across lists.
        """
        order = argsort_groups_descending(self._indptr, self._list_indices, ascending_order)
        ranked_predictions = predictions.take(order)
        top_n_sums = sum_top_k_metrics(
            self._indptr,
            ranked_predictions,
            self._ratings.take(order),
            self._cumulative_discounts,
            self._min_rating,
            self._liked_threshold,
        )
        ranked_levels = self._level_indices.take(order)
        return top_n_sums, count_net_concordant_pairs(
            self._indptr, ranked_predictions, ranked_levels, self._level_count
        )
