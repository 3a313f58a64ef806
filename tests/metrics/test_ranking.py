import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics.tables import build_result, simulate_columns

from halfstar.metrics.ranking import RankingEvaluator


def compute_naive_metric_sums(rows, top):
    """Each metric's sum and count for one list of (rating, prediction), averaged over all orders of the ties."""
    orders = [
        order
        for order in itertools.permutations(rows)
        if all(higher[1] >= lower[1] for higher, lower in itertools.pairwise(order))
    ]
    list_length = min(top, len(rows))

    def average_over_orders(metric):
        return np.mean([sum(metric(rank, *row) for rank, row in enumerate(order[:top])) for order in orders])

    ideal_order = sorted(rows, reverse=True)[:top]
    ideal_dcg = sum((rating - 1) / np.log2(rank + 2) for rank, (rating, _) in enumerate(ideal_order))
    dcg = average_over_orders(lambda rank, rating, _: (rating - 1) / np.log2(rank + 2))
    concordances = [
        (higher[1] > lower[1]) + (higher[1] == lower[1]) / 2
        for higher, lower in itertools.permutations(rows, 2)
        if higher[0] > lower[0]
    ]
    return [
        (average_over_orders(lambda _, rating, prediction: abs(prediction - rating)), list_length),
        (average_over_orders(lambda _, rating, prediction: (prediction - rating) ** 2), list_length),
        (average_over_orders(lambda _, rating, prediction: rating >= 4) / list_length, 1),
        (dcg / ideal_dcg, 1) if ideal_dcg else (0, 0),
        (np.mean(concordances), 1) if concordances else (0, 0),
    ]


ROWS = st.tuples(st.sampled_from([1, 1.5, 2, 3, 4, 4.25, 5]), st.sampled_from([-1.0, 2.5, 3.0, 4.5]))


@given(st.lists(st.lists(ROWS, min_size=2, max_size=6), min_size=1, max_size=6), st.integers(1, 7))
def test_ranking_metrics_average_over_all_orders_of_ties(lists, top):
    ratings, predictions = np.array([row for rows in lists for row in rows]).T
    actual = RankingEvaluator(np.cumsum([0, *map(len, lists)]), ratings, top, 1, 4).compute_metric_sums(predictions)
    assert actual == pytest.approx(np.sum([compute_naive_metric_sums(rows, top) for rows in lists], axis=0), abs=1e-9)


@pytest.mark.parametrize("missing", ["fallback", "common"])
def test_lists_are_grouped_by_user_and_fold(missing):
    columns = simulate_columns(["a", "b"], row_count=500, user_count=120)
    predictions = columns["predictions"]["b"]
    filled_predictions = np.where(np.isnan(predictions), columns["fallback"], predictions)
    lists = {}
    for row in range(500):
        if missing == "fallback" or not np.isnan(predictions[row]):
            key = columns["users"][row], columns["folds"][row]
            lists.setdefault(key, []).append((columns["ratings"][row], filled_predictions[row]))
    sums, counts = np.sum([compute_naive_metric_sums(rows, 2) for rows in lists.values() if len(rows) > 1], axis=0).T
    metrics = build_result(**columns, missing=missing).to_dict(top=2)["top"]["models"]["b"]
    assert [metrics[key] for key in ("mae", "mse", "precision", "ndcg", "concordance")] == pytest.approx(sums / counts)


def test_precision_includes_rating_at_relevance_threshold():
    top = build_result([1, 1, 1], [1, 2, 3], [0, 0.3, 0.4], {"a": [0, 0.3, 0.4]}).to_dict(top=2)["top"]
    assert top["models"]["a"]["precision"] == 1 and top["liked_from"] == pytest.approx(0.3, abs=1e-12)


def test_constant_predictions_per_fold_have_concordance_one_half():
    columns = simulate_columns(["a"])
    columns["predictions"] = {"a": 3 + columns["folds"] / 10}
    assert build_result(**columns).to_dict()["top"]["models"]["a"]["concordance"] == 0.5


def test_leave_one_out_has_no_ranking_metrics_or_error_curve():
    result = build_result(**simulate_columns(["a"]) | {"folds": None}, leave_one_out=True)
    assert [result.to_dict()[key] for key in ("top", "curves", "folds")] == [None, None, None]
    with pytest.raises(ValueError, match="carry each other's ratings"):
        result.curve("a")
