import numpy as np
import pytest
from scipy import stats

from halfstar.kernels.sampling.gibbs import (
    compute_expected_levels,
    compute_rating_scores,
    sample_group_effects,
    sample_latent_values,
    sum_squared_residuals,
)
from halfstar.kernels.sampling.normal import get_normal_tables
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.bpmf.ordinal import compute_expected_latents
from halfstar.models.solvers.regression import allocate_factor_matrix

CUTPOINTS = np.array([-1e3, -1, 0.2, 2, 1e3])
INDPTR = np.array([0, 2, 2, 5])
USER_INDICES = np.repeat(np.arange(3), np.diff(INDPTR))
ITEM_INDICES = np.array([0, 1, 1, 2, 3], np.uint32)
RATINGS = CsrMatrix(INDPTR, ITEM_INDICES, np.zeros(5, np.float32))


def sample_uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


@pytest.mark.parametrize(("level", "score"), [(0, 0.5), (1, 0.5), (2, -2), (3, 0), (3, 4)])
def test_latent_values_follow_truncated_normal(level, score):
    rating_count = 20_000
    noise_scales = np.full(1, 0.7, np.float32), np.ones(1, np.float32)
    ratings = CsrMatrix(
        np.array([0, rating_count]), np.zeros(rating_count, np.uint32), np.zeros(rating_count, np.float32)
    )
    level_indices = np.full(rating_count, level, np.uint8)
    scores = np.full(rating_count, score, np.float32)
    latents = np.empty(rating_count, np.float32)
    sample_latent_values(0, 1, ratings, level_indices, scores, CUTPOINTS, noise_scales, get_normal_tables(), 7, latents)
    distribution = stats.truncnorm(*(CUTPOINTS[level : level + 2] - score) / 0.7, score, 0.7)
    assert stats.kstest(latents, distribution.cdf).statistic < 0.015
    latent_mean = compute_expected_latents(CUTPOINTS, np.array([level]), np.array([score]), np.array([0.7]))
    assert latent_mean == pytest.approx(distribution.mean())


def test_expected_levels_are_weighted_by_probability():
    scores = np.linspace(-12, 12, 50).reshape(5, 10)
    levels = np.array([1, 2, 4.5, 5], np.float32)
    noise_scales = sample_uniform(5), sample_uniform(10)
    variances = sample_uniform(5, seed=1), sample_uniform(10, seed=1)
    stds = np.sqrt(np.outer(*noise_scales) ** 2 + np.add.outer(*variances))
    expected = np.diff(stats.norm.cdf(CUTPOINTS, scores[..., None], stds[..., None])) @ levels
    parameters = noise_scales, variances, CUTPOINTS, levels, get_normal_tables().cdf
    block_levels = compute_expected_levels(scores, np.arange(5), np.arange(10), *parameters)
    np.testing.assert_allclose(block_levels, expected, atol=1e-4)
    users, items = np.divmod(np.arange(50), 10)
    pair_levels = compute_expected_levels(scores.ravel(), users, items, *parameters)
    np.testing.assert_allclose(pair_levels, expected.ravel(), atol=1e-4)


def test_scores_and_residuals_match_numpy():
    user_factors = allocate_factor_matrix(3, 20)
    user_factors[:, :21] = sample_uniform(3, 21)  # column 20 is the bias
    item_factors = allocate_factor_matrix(4, 20)
    item_factors[:, :21] = sample_uniform(4, 21, seed=1)
    scores = np.empty(5, np.float32)
    compute_rating_scores(0, 3, RATINGS, user_factors, item_factors, 20, 3.0, scores)
    dot_products = (user_factors[USER_INDICES, :20] * item_factors[ITEM_INDICES, :20]).sum(axis=1)
    expected = 3 + dot_products + user_factors[USER_INDICES, 20] + item_factors[ITEM_INDICES, 20]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)

    residuals = sample_uniform(5) - scores
    user_weights = sample_uniform(3)
    item_weights = sample_uniform(4)
    for by_item, group_indices, rating_weights in (
        (False, USER_INDICES, item_weights[ITEM_INDICES]),
        (True, ITEM_INDICES, user_weights[USER_INDICES]),
    ):
        sums = sum_squared_residuals(RATINGS, residuals, (user_weights, item_weights), by_item)
        np.testing.assert_allclose(sums, np.bincount(group_indices, residuals**2 * rating_weights), rtol=1e-5)


def test_group_effects_follow_their_conditional_distributions():
    group_indices = np.array([0, 1, 2, 3, 2], np.uint32)
    weights = sample_uniform(3), sample_uniform(4)
    effects = sample_uniform(4, seed=1)
    means = sample_uniform(4)
    residuals = sample_uniform(5, seed=3)
    partial_residuals = residuals + effects[group_indices]
    rating_weights = weights[0][USER_INDICES] * weights[1][ITEM_INDICES]
    precisions = np.bincount(group_indices, rating_weights) + 2
    normal_samples = get_normal_tables().samples
    z_scores = []
    for seed in range(1000):
        for user in range(3):
            sample_group_effects(
                user, user + 1, RATINGS, group_indices, weights, 2.0, normal_samples, seed, effects, means, residuals
            )
        z_scores.extend((effects - means) * np.sqrt(precisions))
    expected_means = np.bincount(group_indices, rating_weights * partial_residuals) / precisions
    np.testing.assert_allclose(means, expected_means, rtol=1e-4)
    np.testing.assert_allclose(residuals, partial_residuals - effects[group_indices], atol=1e-4)
    assert stats.kstest(z_scores, "norm").statistic < 0.03
