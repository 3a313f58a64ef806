"""The ordered probit likelihood (Albert and Chib, 1993).

A rating is the level whose interval contains a normal latent value:

    P(level) = cdf((upper cutpoint - score) / std) - cdf((lower cutpoint - score) / std)
"""

import numpy as np
from scipy.special import ndtr

from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

MAX_AUTO_LEVELS = 13  # distinct ratings up to which the ordinal likelihood is the default
MAX_ORDINAL_LEVELS = 101  # with ordinal=true

# These stabilize the cutpoint updates, which use only a sample of the ratings; tuned.
_STEP_FRACTION = 0.3  # of a Fisher scoring step
_INFORMATION_DAMPING = 10  # added to the diagonal of the Fisher information
_MAX_STEP_FRACTION = 0.4  # of the distance to the adjacent cutpoint; below 0.5, so that cutpoints never cross
_MAX_LOG_STD_STEP = 0.2

_OUTER_CUTPOINT = 1e6  # a finite substitute for infinity
_CHUNK_SIZE = 1 << 18


def find_rating_levels(normalized_ratings: Array, max_level_count: int) -> Array | None:
    """Return the sorted distinct ratings, or None unless there are 2 to `max_level_count` of them."""
    levels = normalized_ratings[:0]
    for start in range(0, len(normalized_ratings), _CHUNK_SIZE):
        levels = np.union1d(levels, normalized_ratings[start : start + _CHUNK_SIZE])
        if len(levels) > max_level_count:
            return None
    return levels if len(levels) > 1 else None


def encode_levels(normalized_ratings: Array, levels: Array, workers: ThreadPool) -> Array:
    """Return each rating's uint8 index in `levels`."""

    def encode_chunk(rows: slice) -> Array:
        return np.searchsorted(levels, normalized_ratings[rows]).astype(np.uint8)

    return np.concatenate(workers.map_chunks(encode_chunk, len(normalized_ratings), _CHUNK_SIZE))


def initialize_cutpoints(levels: Array) -> Array:
    """Return the midpoints between levels, so that latent values start on the levels' scale, and two outer bounds."""
    midpoints = (levels[1:] + levels[:-1]) / 2
    return np.concatenate([[-_OUTER_CUTPOINT], midpoints, [_OUTER_CUTPOINT]]).astype(np.float64)


def update_cutpoints(cutpoints: Array, level_indices: Array, scores: Array, stds: Array) -> float:
    """Take a damped Fisher scoring step: update `cutpoints` in place, and return the multiplier for `stds`.

    The step is `solve(G.T @ G, G.sum(axis=0))`, where each row of `G` is one rating's log-likelihood gradient. The
    latent values are marginalized out, because sampling the cutpoints conditional on them mixes very slowly.
    """
    lower, upper, lower_density, upper_density = _standardize_intervals(cutpoints, level_indices, scores, stds)
    rows = np.arange(len(level_indices))
    gradients = np.zeros((len(level_indices), len(cutpoints) + 1))  # the last column is for the log of `stds`
    gradients[rows, level_indices] = -lower_density / stds
    gradients[rows, level_indices + 1] = upper_density / stds
    gradients[:, -1] = lower * lower_density - upper * upper_density
    information = gradients.T @ gradients + _INFORMATION_DAMPING * np.eye(gradients.shape[1])
    step = _STEP_FRACTION * np.linalg.solve(information, gradients.sum(axis=0))
    max_steps = _MAX_STEP_FRACTION * np.minimum(np.diff(cutpoints), 1)
    cutpoints[1:-1] += np.clip(step[1:-2], -max_steps[:-1], max_steps[1:])
    return float(np.exp(np.clip(step[-1], -_MAX_LOG_STD_STEP, _MAX_LOG_STD_STEP)))


def compute_expected_latents(cutpoints: Array, level_indices: Array, scores: Array, stds: Array) -> Array:
    """Return each rating's expected latent value: the mean of a normal distribution truncated to its interval."""
    _, _, lower_density, upper_density = _standardize_intervals(cutpoints, level_indices, scores, stds)
    means = scores + stds * (lower_density - upper_density)
    return np.asarray(np.clip(means, cutpoints[level_indices], cutpoints[level_indices + 1]))


def _standardize_intervals(
    cutpoints: Array, level_indices: Array, scores: Array, stds: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the standardized lower and upper cutpoints, and the truncated normal density at each."""
    lower = (cutpoints[level_indices] - scores) / stds
    upper = (cutpoints[level_indices + 1] - scores) / stds
    sign = np.where(lower > 0, -1, 1)  # reflect into the lower tail, where the CDF has full relative precision
    normalizers = np.maximum(np.abs(ndtr(sign * upper) - ndtr(sign * lower)), 1e-12) * np.sqrt(2 * np.pi)
    return lower, upper, np.exp(-0.5 * lower**2) / normalizers, np.exp(-0.5 * upper**2) / normalizers
