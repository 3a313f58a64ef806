"""The posterior mean of a Gibbs chain, in memory that does not grow with the number of samples."""

import numpy as np

from halfstar.kernels.products import DENSE_ROWS_PER_TASK, compute_gram, parallel_matmul
from halfstar.models.bpmf.sampler import GibbsSampler
from halfstar.training.state_validation import ANY_LENGTH, StateValidator, require
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

# Tuned.
RANK_MULTIPLIER = 2  # rank of the mean over the rank of one sample; samples span different subspaces
_BURN_IN_FRACTION = 0.08  # of the sweeps
_WINDOW_SIZE = 4  # consecutive samples over which the rotation of the factors is negligible

_VARIANCE_SAMPLE_SIZE = 500  # ratings from which the opposite entity's second moments are estimated
_BUFFERED_PRODUCT_COUNT = 2  # between truncations; more take more memory and fewer SVDs
_ENTITY_NAMES = "user", "item"


class LowRankSum:
    """A fixed-rank approximation of a sum of products `user_factors @ item_factors.T`, weighted by rating counts.

    New products are buffered in extra columns of `matrices`. When those are full, a truncated SVD restores the rank.
    """

    def __init__(self, counts: tuple[Array, Array], rank: int, factor_count: int, workers: ThreadPool) -> None:
        self._rank = rank
        self._factor_count = factor_count
        self._workers = workers
        self._row_scales = [((row_counts + 1.0) ** 0.25).astype(np.float32)[:, None] for row_counts in counts]
        column_count = rank + _BUFFERED_PRODUCT_COUNT * factor_count
        self.matrices = [np.zeros((len(row_counts), column_count), np.float32) for row_counts in counts]

    def add_product(self, product_index: int, user_factors: Array, item_factors: Array) -> None:
        """Add a product. `product_index` counts the calls from 0."""
        start = self._rank + product_index % _BUFFERED_PRODUCT_COUNT * self._factor_count
        for matrix, scales, factors in zip(self.matrices, self._row_scales, (user_factors, item_factors), strict=True):
            np.multiply(factors, scales, out=matrix[:, start : start + self._factor_count])
        if (product_index + 1) % _BUFFERED_PRODUCT_COUNT == 0:
            self._truncate_rank()

    def extract_factors(self) -> tuple[Array, Array]:
        """Return the user factors and the item factors of the sum, by descending singular value."""
        self._truncate_rank()
        user_factors, item_factors = (
            matrix[:, : self._rank] / scales for matrix, scales in zip(self.matrices, self._row_scales, strict=True)
        )
        return user_factors, item_factors

    def _truncate_rank(self) -> None:
        user_matrix, item_matrix = self.matrices
        user_gram = compute_gram(user_matrix, user_matrix, self._workers)
        item_gram = compute_gram(item_matrix, item_matrix, self._workers)
        # With `item_gram = L @ L.T`, the sum is `user_matrix @ L` times the orthonormal `(item_matrix @ inv(L).T).T`.
        item_cholesky = np.linalg.cholesky(item_gram + np.diag(1e-5 * item_gram.diagonal() + 1e-12))
        eigenvalues, eigenvectors = np.linalg.eigh(item_cholesky.T @ user_gram @ item_cholesky)
        leading = slice(-1, -self._rank - 1, -1)  # `eigh` sorts in ascending order
        eigenvectors = eigenvectors[:, leading]
        sqrt_singular_values = np.maximum(eigenvalues[leading], 1e-12) ** 0.25
        self._project_rows(user_matrix, item_cholesky @ eigenvectors / sqrt_singular_values)
        self._project_rows(item_matrix, np.linalg.solve(item_cholesky.T, eigenvectors) * sqrt_singular_values)

    def _project_rows(self, matrix: Array, projection: Array) -> None:
        """Replace the leading columns by `matrix @ projection`, and clear the buffer columns."""
        projection = projection.astype(np.float32)

        def project_chunk(rows: slice) -> None:
            matrix[rows, : self._rank] = matrix[rows] @ projection
            matrix[rows, self._rank :] = 0

        self._workers.map_chunks(project_chunk, len(matrix), DENSE_ROWS_PER_TASK)


class PosteriorAccumulator:
    """Running sums of a sampler's samples after the burn-in.

    It sums conditional means, which have a lower variance than draws (Rao-Blackwellization). This also holds for their
    product: given the previous user factors, an item's draw is independent of the next draw of a user who has not
    rated it.
    """

    def __init__(self, sampler: GibbsSampler, sweep_count: int) -> None:
        self._sampler = sampler
        self._window_size = min(_WINDOW_SIZE, sweep_count)
        window_count = max(int((1 - _BURN_IN_FRACTION) * sweep_count) // self._window_size, 1)
        self._sample_count = window_count * self._window_size
        self._burn_in_sweeps = sweep_count - self._sample_count
        rank = RANK_MULTIPLIER * sampler.factor_count
        self._product_sum = LowRankSum(sampler.counts, rank, sampler.factor_count, sampler.context.workers)
        self._window_sums = [np.zeros_like(matrix) for matrix in sampler.factors]

        lengths = {"mean": 1, "noise": 1, "cuts": len(sampler.cutpoints)}
        for entity_name, counts in zip(_ENTITY_NAMES, sampler.counts, strict=True):
            lengths |= {f"{entity_name}_{suffix}": len(counts) for suffix in ("offsets", "spreads", "variances")}
        lengths |= {f"time_effects_{index}": len(effects.keys) for index, effects in enumerate(sampler.time_effects)}
        self._sums = {key: np.zeros(length, np.float32) for key, length in lengths.items()}

    @property
    def checkpoint_arrays(self) -> list[Array]:
        """The arrays that carry state between sweeps."""
        return [*self._sums.values(), *self._product_sum.matrices, *self._window_sums]

    def add_sample(self, sweep_index: int) -> None:
        """Add the sampler's current sample, unless the sweep is in the burn-in."""
        if sweep_index < self._burn_in_sweeps:
            return
        sampler = self._sampler
        sums = self._sums
        # The scale of an ordinal model is not identified, so each sample is rescaled to unit noise.
        scale = np.float32(sampler.unit if sampler.levels is None else 1 / sampler.noise_std)
        sums["mean"] += sampler.global_mean * scale
        sums["noise"] += sampler.noise_std * scale
        sums["cuts"] += sampler.cutpoints * scale
        for index, effects in enumerate(sampler.time_effects):
            sums[f"time_effects_{index}"] += effects.conditional_means * scale
        for entity, entity_name in enumerate(_ENTITY_NAMES):
            means = sampler.conditional_means[entity]
            self._window_sums[entity] += means
            sums[f"{entity_name}_offsets"] += means[:, sampler.factor_count] * scale
        window_index, index_in_window = divmod(sweep_index - self._burn_in_sweeps, self._window_size)
        if index_in_window == self._window_size - 1:
            self._flush_window(window_index, scale)

    def finalize_means(self) -> dict[str, Array]:
        """Return the posterior means under their state keys. This divides the sums in place, so call it only once."""
        user_factors, item_factors = self._product_sum.extract_factors()
        for total in (user_factors, *self._sums.values()):
            total /= self._sample_count
        return self._sums | {"user_features": user_factors, "item_features": item_factors}

    def _flush_window(self, window_index: int, scale: np.float32) -> None:
        """Approximate the window's samples by the product of their mean factors, and by the last sample's noise."""
        sampler = self._sampler
        user_sums, item_sums = (sums[:, : sampler.factor_count] for sums in self._window_sums)
        self._product_sum.add_product(window_index, user_sums * (scale / self._window_size), item_sums)
        for entity, entity_name in enumerate(_ENTITY_NAMES):
            self._window_sums[entity][:] = 0
            self._sums[f"{entity_name}_spreads"] += self._window_size / np.sqrt(sampler.noise_weights[entity])
            score_variances = self._estimate_score_variances(entity)
            self._sums[f"{entity_name}_variances"] += self._window_size * score_variances * scale**2

    def _estimate_score_variances(self, entity: int) -> Array:
        """Return the mean squared change in a score that each row's deviation from its conditional mean causes."""
        sampler = self._sampler
        indices = (sampler.ratings_by_user, sampler.ratings_by_item)[entity].indices
        design = sampler.factors[1 - entity][indices[:: len(indices) // _VARIANCE_SAMPLE_SIZE + 1]]
        design[:, sampler.factor_count] = 1
        deviations = sampler.factors[entity] - sampler.conditional_means[entity]
        weighted_deviations = parallel_matmul(deviations, design.T @ design / len(design), sampler.context.workers)
        return np.asarray(np.einsum("ij,ij->i", weighted_deviations, deviations))


def validate_posterior(validator: StateValidator, rank: int) -> None:
    validator.baseline()
    for entity_name, id_count in zip(_ENTITY_NAMES, (validator.users, validator.items), strict=True):
        validator.array(f"{entity_name}_features", np.float32, id_count, rank)
        noise_scales = validator.array(f"{entity_name}_spreads", np.float32, id_count)
        require((noise_scales > 0).all(), f"{entity_name}_spreads must be positive")
        variances = validator.array(f"{entity_name}_variances", np.float32, id_count)
        require((variances > -1e-4).all(), f"{entity_name}_variances must be non-negative")
    is_ordinal = validator.state.settings["ordinal"]
    levels = validator.array("levels", np.float32 if is_ordinal else np.float64, ANY_LENGTH if is_ordinal else 0)
    cutpoints = validator.array("cuts", np.float32, len(levels) + 1 if is_ordinal else 0)
    require(len(levels) > 1 or not is_ordinal, f"levels must have at least 2 values; got {len(levels)}")
    require((np.diff(levels) > 0).all(), "levels must be strictly increasing")
    require((np.diff(cutpoints) >= 0).all(), "cuts must be non-decreasing")
