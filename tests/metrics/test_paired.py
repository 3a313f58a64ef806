import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics.simulations import ROW_COUNT, SHAPES, compare_errors, measure_false_positive_rate, simulate_errors

from halfstar.metrics import paired


@pytest.mark.parametrize("shape", SHAPES)
def test_false_positive_rate_is_at_most_six_percent(shape):
    assert measure_false_positive_rate(shape, run_count=1000) <= 0.06


@given(st.integers(0, 1000), st.integers(8, 14))
def test_lower_bound_is_quantile_of_subset_means(seed, cluster_count):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 30, cluster_count)
    sums = weights * rng.normal(0.5, 1, cluster_count)
    subsets = np.array(list(itertools.product((0, 1), repeat=cluster_count)))[1:]
    subset_means = subsets @ sums / (subsets @ weights)
    clusters = paired.summarize_clusters(weights, sums)
    bound = paired.compute_lower_bound(clusters, [], tail=0.1)
    assert np.mean(subset_means < bound) == pytest.approx(0.08, abs=0.02)


def test_merged_blocks_give_same_bound_as_full_column():
    values = np.random.default_rng(0).standard_t(1.5, 3000)
    merged = paired.merge_blocks([paired.summarize_block(block) for block in np.split(values, 30)])
    unsplit = paired.summarize_clusters(np.ones(len(values)), values)
    assert merged.sum_squared_residuals() == pytest.approx(values.var() * len(values))
    assert paired.compute_lower_bound(merged, [], 0.025) == pytest.approx(
        paired.compute_lower_bound(unsplit, [], 0.025), rel=0.01
    )


def test_interval_matches_two_way_variance_on_large_grid():
    rng = np.random.default_rng(0)
    differences = rng.normal(2, 0.2, (300, 1)) + rng.normal(0, 0.2, 400) + rng.normal(0, 0.3, (300, 400))
    users, items = np.indices(differences.shape).reshape(2, -1)
    low, high = compare_errors(users, items, np.zeros(differences.size), differences.ravel(), "mae")["interval"]
    variance = differences.mean(1).var() / 300 + differences.mean(0).var() / 400 - differences.var() / differences.size
    assert (high - low) / 2 == pytest.approx(2.054 * variance**0.5, rel=0.02)  # the normal quantile for 4%


@pytest.mark.parametrize("outlier", [999, 1e9, 1e20])
@pytest.mark.parametrize("shape", ["normal", "dominant users"])
def test_random_predictions_lose_significantly_despite_one_outlier(outlier, shape):
    rng = np.random.default_rng(0)
    for _ in range(10):
        users, items, errors, _ = simulate_errors(rng, **SHAPES[shape])
        random_errors = np.append(outlier, rng.normal(0, 1.8, ROW_COUNT - 1))
        comparison = compare_errors(users, items, errors, random_errors)
        assert comparison["better"] == "first" and comparison["clear"]


@pytest.mark.parametrize("failed_count", [4, 7, 12])
@pytest.mark.parametrize("entity_index", [0, 1], ids=["users", "items"])
def test_zero_predictions_for_few_users_or_items_lose_significantly(entity_index, failed_count):
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(20):
        *pairs, first_errors, second_errors = simulate_errors(rng)
        is_failed = np.isin(
            pairs[entity_index], rng.choice(np.unique(pairs[entity_index]), failed_count, replace=False)
        )
        comparison = compare_errors(
            *pairs, first_errors, np.where(is_failed, -rng.integers(3, 6, ROW_COUNT), second_errors)
        )
        outcomes.append(comparison["better"] == "first" and comparison["clear"])
    assert np.mean(outcomes) >= 0.95


def test_difference_from_few_failed_users_has_wide_interval():
    users, items, errors, _ = simulate_errors(np.random.default_rng(0))
    comparison = compare_errors(users, items, errors, np.where(users < 3, -4, errors))
    assert comparison["clear"] and comparison["interval"][0] < comparison["difference"] / 2


def test_heterogeneous_improvement_is_significant_with_dominant_users():
    """As in a replay, where updates help every user, and the few heaviest by very different amounts."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        users, items, errors, _ = simulate_errors(rng, user_skew=1.5)
        user_biases = rng.normal(0, 0.7, users.max() + 1)
        assert compare_errors(users, items, errors, errors + user_biases[users])["clear"]
