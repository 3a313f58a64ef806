"""The steps of the Gibbs sampler that visit every rating.

`ratings` has one row per user, and `start` and `stop` delimit a range of users. `weights`, `noise_scales` and
`score_variances` are pairs of arrays: the users' values and the items' values. A rating's weight or noise standard
deviation is the product of its user's value and its item's value.
"""

import numpy as np

from halfstar.kernels.jit import kernel
from halfstar.kernels.rng import hash_counter
from halfstar.kernels.sampling.normal import NormalTables, evaluate_cdf, evaluate_quantile, sample_normal
from halfstar.kernels.simd import LANES, broadcast_scalar, load_vector, sum_lanes
from halfstar.kernels.sparse import CsrMatrix
from halfstar.utils.arrays import Array

RATINGS_PER_TASK = 1 << 15


@kernel
def compute_rating_scores(
    start: int,
    stop: int,
    ratings: CsrMatrix,
    user_factors: Array,
    item_factors: Array,
    factor_count: int,
    global_mean: float,
    scores: Array,
) -> None:
    """Write `global_mean + user bias + item bias + user factors @ item factors` for each rating to `scores`.

    Column `factor_count` of each padded factor matrix holds the biases.
    """
    indptr, item_indices, _ = ratings
    width = user_factors.shape[1]
    user_row = np.empty(width, np.float32)
    for user in range(start, stop):
        for factor in range(width):
            user_row[factor] = user_factors[user, factor]
        user_row[factor_count] = 1  # the dot product then includes the item bias
        user_baseline = np.float32(global_mean) + user_factors[user, factor_count]
        for entry in range(np.uint64(indptr[user]), np.uint64(indptr[user + 1])):
            products = broadcast_scalar(0)
            for column in range(0, width, LANES):
                products = products + load_vector(user_row, column) * load_vector(
                    item_factors, np.int64(item_indices[entry]) * width + column
                )
            scores[entry] = sum_lanes(products) + user_baseline


@kernel
def sample_latent_values(
    start: int,
    stop: int,
    ratings: CsrMatrix,
    level_indices: Array,
    scores: Array,
    cutpoints: Array,
    noise_scales: tuple[Array, Array],
    tables: NormalTables,
    seed: int,
    latent_values: Array,
) -> None:
    """Draw each rating's latent value from `N(score, std ** 2)`, truncated to the two cutpoints of its level.

    This is inverse transform sampling: `score + std * quantile(uniform(cdf(lower_z), cdf(upper_z)))`.
    """
    indptr, item_indices, _ = ratings
    for user in range(start, stop):
        for entry in range(np.uint64(indptr[user]), np.uint64(indptr[user + 1])):
            std = np.float64(noise_scales[0][user] * noise_scales[1][item_indices[entry]])
            level = np.uint64(level_indices[entry])
            lower_z = (cutpoints[level] - scores[entry]) / std
            upper_z = (cutpoints[level + np.uint64(1)] - scores[entry]) / std
            lower_cdf = evaluate_cdf(tables.cdf, lower_z)
            probability = lower_cdf + (evaluate_cdf(tables.cdf, upper_z) - lower_cdf) * (
                np.int64(hash_counter(seed, entry) >> 11) * 2.0**-53
            )
            latent_values[entry] = scores[entry] + std * min(
                max(evaluate_quantile(tables.quantiles, probability), lower_z), upper_z
            )


@kernel
def compute_expected_levels(
    scores: Array,
    user_indices: Array,
    item_indices: Array,
    noise_scales: tuple[Array, Array],
    score_variances: tuple[Array, Array],
    cutpoints: Array,
    levels: Array,
    cdf_table: Array,
) -> Array:
    """Return the expected rating under the ordered probit model, with the shape of `scores`.

    `sum(level * P(level))` is evaluated as the lowest level plus each increment times `P(latent > its cutpoint)`. The
    latent value is normal about the score, and its variance is the noise variance plus both `score_variances`.
    `scores` has shape (pair_count,) or (len(user_indices), len(item_indices)).
    """
    expected_ratings = np.empty(scores.size, np.float32)
    flat_scores = scores.ravel()
    column_count = len(item_indices) if scores.ndim == 2 else 1
    for row, user in enumerate(user_indices):
        for column in range(column_count):
            flat_index = row * column_count + column
            item = item_indices[column if scores.ndim == 2 else row]
            noise_std = noise_scales[0][user] * noise_scales[1][item]
            std = np.sqrt(noise_std * noise_std + score_variances[0][user] + score_variances[1][item])
            expected_rating = levels[0]
            for level_index in range(1, len(levels)):
                expected_rating += (levels[level_index] - levels[level_index - 1]) * evaluate_cdf(
                    cdf_table, (flat_scores[flat_index] - cutpoints[level_index]) / std
                )
            expected_ratings[flat_index] = expected_rating
    return expected_ratings.reshape(scores.shape)


@kernel
def sum_squared_residuals(ratings: CsrMatrix, residuals: Array, weights: tuple[Array, Array], by_item: bool) -> Array:
    """Return each user's sum of squared residuals weighted by the item weights, or the reverse if `by_item`."""
    indptr, item_indices, _ = ratings
    sums = np.zeros(len(weights[1]) if by_item else len(weights[0]))
    for user in range(len(indptr) - 1):
        user_sum = 0.0
        for entry in range(np.uint64(indptr[user]), np.uint64(indptr[user + 1])):
            if by_item:
                sums[item_indices[entry]] += residuals[entry] ** 2 * weights[0][user]
            else:
                user_sum += residuals[entry] ** 2 * weights[1][item_indices[entry]]
        if not by_item:
            sums[user] = user_sum
    return sums


@kernel
def sample_group_effects(
    start: int,
    stop: int,
    ratings: CsrMatrix,
    group_indices: Array,
    weights: tuple[Array, Array],
    prior_precision: float,
    sample_table: Array,
    seed: int,
    effects: Array,
    means: Array,
    residuals: Array,
) -> None:
    """Draw the `effects` of these users' groups, write their conditional `means`, and update `residuals`.

    Users outside `range(start, stop)` must not share those groups. The conditional is normal, with precision
    `prior_precision + sum(weight)` and mean `sum(weight * (residual + current effect)) / precision`.
    """
    indptr, item_indices, _ = ratings
    entry_start = np.uint64(indptr[start])
    entry_stop = np.uint64(indptr[stop])
    min_group = np.uint32(len(effects))
    max_group = np.uint32(0)
    for entry in range(entry_start, entry_stop):
        min_group = min(min_group, group_indices[entry])
        max_group = max(max_group, group_indices[entry])
    # Column 0 is the total weight. Column 1 is the weighted residual sum, and later the change in the effect.
    sums = np.zeros((int(max_group) - int(min_group) + 1 if entry_stop > entry_start else 0, 2), np.float32)
    for user in range(start, stop):
        for entry in range(np.uint64(indptr[user]), np.uint64(indptr[user + 1])):
            weight = weights[0][user] * weights[1][item_indices[entry]]
            local_group = np.uint32(group_indices[entry] - min_group)
            sums[local_group, 0] += weight
            sums[local_group, 1] += weight * residuals[entry]
    for index in range(len(sums)):
        group = np.uint64(min_group + index)
        variance = np.float32(1) / (sums[index, 0] + np.float32(prior_precision))
        means[group] = (sums[index, 1] + sums[index, 0] * effects[group]) * variance
        new_effect = means[group] + sample_normal(sample_table, seed, int(group)) * np.sqrt(variance)
        sums[index, 1] = new_effect - effects[group]
        effects[group] = new_effect
    for entry in range(entry_start, entry_stop):
        residuals[entry] -= sums[np.uint32(group_indices[entry] - min_group), 1]
