"""The elementwise operations of SVD++'s preconditioned steepest-descent step on the implicit item factors.

Each kernel processes the rows in `range(start, stop)`, and returns any sums per factor. `slots` maps each user to its
row in `user_factors` and `prior_means`.
"""

import numpy as np

from halfstar.kernels.jit import kernel
from halfstar.utils.arrays import Array


@kernel
def scale_explicit_factors(
    start: int, stop: int, slots: Array, user_factors: Array, prior_means: Array, scales: Array, output: Array
) -> None:
    """Set `output = scales[:, None] * (user_factors - prior_means)[slots]`."""
    for user in range(start, stop):
        slot = slots[user]
        scale = scales[user]
        for factor in range(output.shape[1]):
            output[user, factor] = scale * (user_factors[slot, factor] - prior_means[slot, factor])


@kernel
def compute_search_direction(
    start: int,
    stop: int,
    residual_sums: Array,
    implicit_factors: Array,
    l2_penalty: np.float32,
    preconditioner: Array,
    direction: Array,
) -> Array:
    """Set `direction = negative_gradient / preconditioner[:, None]`.

    The negative gradient is `residual_sums - l2_penalty * implicit_factors`. Returns the column sums of
    `direction * negative_gradient` and of `direction ** 2`, with shape (2, width).
    """
    sums = np.zeros((2, implicit_factors.shape[1]), np.float32)
    for item in range(start, stop):
        divisor = preconditioner[item]
        for factor in range(implicit_factors.shape[1]):
            negative_gradient = residual_sums[item, factor] - l2_penalty * implicit_factors[item, factor]
            direction[item, factor] = step = negative_gradient / divisor
            sums[0, factor] += step * negative_gradient
            sums[1, factor] += step * step
    return sums


@kernel
def sum_weighted_squares(start: int, stop: int, user_directions: Array, weights: Array) -> Array:
    """Return `weights @ user_directions ** 2`."""
    sums = np.zeros(user_directions.shape[1], np.float32)
    for user in range(start, stop):
        weight = weights[user]
        for factor in range(user_directions.shape[1]):
            sums[factor] += weight * user_directions[user, factor] * user_directions[user, factor]
    return sums


@kernel
def update_prior_means(
    start: int, stop: int, slots: Array, user_directions: Array, scales: Array, step_sizes: Array, prior_means: Array
) -> None:
    """Add `step_sizes * scales[:, None] * user_directions` to `prior_means[slots]`."""
    for user in range(start, stop):
        slot = slots[user]
        scale = scales[user]
        for factor in range(user_directions.shape[1]):
            prior_means[slot, factor] += step_sizes[factor] * scale * user_directions[user, factor]
