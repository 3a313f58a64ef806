"""Item popularity, overall and recent.

A rating's age is the number of ratings with later times, so weights decay faster at higher rating rates and the
order of arrival does not matter.
"""

from typing import NamedTuple

import numpy as np

from halfstar.kernels.online.state import TrainingHistory
from halfstar.kernels.online.update_log import ITEM
from halfstar.online.history import RatingHistory
from halfstar.utils.arrays import Array

# Chosen on validation ratings of the benchmark sets.
DECAY_SHARES = np.array([0.02, 0.08])  # of the training ratings: the ages at which a rating's weight is 1 / e
_TREND_PRIOR_COUNT = 80.0  # a pseudo-count of ratings at an item's all-time rate
_BASE_WEIGHT = 0.3  # of an item's share of the ratings, against the weights from the user's items
_TRENDING_BASE_WEIGHT = 2.0
_QUANTILE_COUNT = 4096
_BATCH_SIZE = 1 << 20


class ItemPopularity(NamedTuple):
    """How much each item is being rated, once the first `entry_count` entries of the update log are counted."""

    entry_count: int
    latest_time: float  # of those entries
    recent_counts: Array  # by decay rate and item: ratings weighted by recency; no rows if trends are not used
    counts: Array
    trends: Array  # the recent share over the all-time share
    base_scores: Array  # for a user without ratings
    base_order: Array  # the items by descending base score

    @classmethod
    def from_counts(
        cls, recent_counts: Array, counts: Array, entry_count: int = 0, latest_time: float = -np.inf
    ) -> ItemPopularity:
        current_counts = counts.astype(np.float64)
        if len(recent_counts):
            current_counts = (recent_counts / recent_counts.sum(axis=1, keepdims=True)).mean(axis=0) * counts.sum()
        trends = ((current_counts + _TREND_PRIOR_COUNT) / (counts + _TREND_PRIOR_COUNT)).astype(np.float32)
        weight = _TRENDING_BASE_WEIGHT if len(recent_counts) else _BASE_WEIGHT
        # The small terms order the items that nobody has rated lately, and make those without ratings eligible.
        base_scores = weight * (current_counts + 1e-3 * counts + 1e-4) / counts.sum()
        base_order = np.argsort(-base_scores, kind="stable")
        return cls(entry_count, latest_time, recent_counts, counts, trends, base_scores.astype(np.float32), base_order)


class _FirstRatings(NamedTuple):
    """Entries of the log whose pair was not rated before."""

    items: Array
    times: Array

    def select_rows(self, rows: Array) -> _FirstRatings:
        return _FirstRatings(self.items[rows], self.times[rows])


def sum_training_recency(training: TrainingHistory, item_count: int) -> Array:
    """`ItemPopularity.recent_counts` at the end of training."""
    quantiles = _sample_times(training)
    recent_counts = np.zeros((len(DECAY_SHARES), item_count))
    weights = np.exp((np.arange(len(quantiles) + 1) / len(quantiles) - 1) / DECAY_SHARES[:, None])
    for start in range(0, len(training.times), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        ranks = np.searchsorted(quantiles, training.times[rows], side="right")
        for counts, weights_by_rank in zip(recent_counts, weights, strict=True):
            counts += np.bincount(training.items[rows], weights_by_rank[ranks], item_count)
    return recent_counts


def update_popularity(popularity: ItemPopularity, history: RatingHistory, training: TrainingHistory) -> ItemPopularity:
    """The popularity once every committed entry of the log is counted. A changed rating does not count again."""
    item_count = len(history.ids[ITEM])
    new_item_count = item_count - len(popularity.counts)
    added = _get_first_ratings(history, popularity.entry_count, history.committed_count)
    counts = np.pad(popularity.counts, (0, new_item_count)) + np.bincount(added.items, minlength=item_count)
    recent_counts = np.pad(popularity.recent_counts, ((0, 0), (0, new_item_count)))
    if len(recent_counts) and len(added.items):
        is_in_order = added.times.min() >= max(popularity.latest_time, history.training_end)
        counted = _get_first_ratings(history, 0, 0 if is_in_order else popularity.entry_count)
        _add_recency(recent_counts, counted, added, training, history.training_end)
    latest_time = float(added.times.max(initial=popularity.latest_time))
    return ItemPopularity.from_counts(recent_counts, counts, history.committed_count, latest_time)


def _get_first_ratings(history: RatingHistory, start: int, stop: int) -> _FirstRatings:
    log = history.log
    entries = start + np.flatnonzero(~log.is_training_pair[start:stop] & (log.replaced[start:stop] < 0))
    # Format 2 counted its entries in order of arrival.
    times = np.where(entries < history.format_2_entry_count, history.training_end, log.times[entries])
    return _FirstRatings(log.indices[entries, ITEM], times)


def _add_recency(
    recent_counts: Array, counted: _FirstRatings, added: _FirstRatings, training: TrainingHistory, training_end: float
) -> None:
    """Add ratings in place. `counted` are those added before, and may be empty if `added` all follow them."""
    counted = counted.select_rows(counted.times >= training_end)
    current = added.select_rows(added.times >= training_end)
    backfill = added.select_rows(added.times < training_end)
    backfill_ages = len(counted.items) + len(current.items) + _count_later_ratings(training, backfill.times)
    # Counted ratings that are later than a new one age by less, so they are subtracted and added again.
    later = counted.select_rows(counted.times > current.times.min(initial=np.inf))
    merged = _FirstRatings(np.append(later.items, current.items), np.append(later.times, current.times))
    for counts, decay_age in zip(recent_counts, DECAY_SHARES * len(training.items), strict=True):
        counts[:] = np.maximum(counts - _sum_recency(later, decay_age, len(counts)), 0)
        counts *= np.exp(-len(current.items) / decay_age)
        counts += _sum_recency(merged, decay_age, len(counts))
        counts += np.bincount(backfill.items, np.exp(-backfill_ages / decay_age), len(counts))


def _sum_recency(ratings: _FirstRatings, decay_age: float, item_count: int) -> Array:
    """By item, the sum of `exp(-age / decay_age)` if these are the latest ratings of all."""
    items = ratings.items[np.argsort(ratings.times, kind="stable")]
    return np.bincount(items, np.exp(np.arange(1 - len(items), 1) / decay_age), item_count)


def _count_later_ratings(training: TrainingHistory, times: Array) -> Array:
    if not len(times):
        return times
    quantiles = _sample_times(training)
    return (1 - np.searchsorted(quantiles, times, side="right") / len(quantiles)) * len(training.items)


def _sample_times(training: TrainingHistory) -> Array:
    """A sorted sample of the training times, which gives their quantiles."""
    return np.sort(training.times[:: len(training.times) // _QUANTILE_COUNT + 1])
