"""The Gibbs sampler of BPMF, extended by ordinal latent values, heteroscedastic noise and time effects."""

import numpy as np

from halfstar.kernels.products import parallel_matmul
from halfstar.kernels.sampling.conditionals import ConditionalProblem, sample_factor_rows
from halfstar.kernels.sampling.gibbs import (
    RATINGS_PER_TASK,
    compute_rating_scores,
    sample_latent_values,
    sum_squared_residuals,
)
from halfstar.kernels.sampling.normal import get_normal_tables
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.bpmf.ordinal import encode_levels, initialize_cutpoints, update_cutpoints
from halfstar.models.bpmf.priors import FactorPrior
from halfstar.models.bpmf.time_effects import TimeEffectSampler
from halfstar.models.solvers.regression import allocate_factor_matrix, solve_rows_in_parallel
from halfstar.training.training_set import ITEMS, USERS, Training
from halfstar.utils.arrays import Array

# Tuned. Standard deviations and variances are in units of the rating spread.
_INITIAL_PRODUCT_STD = 0.22  # of the initial factors' dot product; smaller values mix slowly on sparse ratings
_MIN_INITIAL_NOISE_STD = 0.05
_WARMUP_SWEEPS = 8  # initial sweeps that update every variable, without overrelaxation
_FULL_SWEEP_INTERVAL = 4  # after the warm-up, between updates of the cutpoints and the precision scales
_FACTOR_RELAXATION = -0.7
_LINK_RELAXATION = -0.8
_MIN_RATINGS_FOR_PRECISION_SCALES = 10_000  # with fewer, per-row scales are not identifiable
_CUTPOINT_SAMPLE_SIZE = 10_000  # ratings per cutpoint update
_NOISE_WEIGHT_PSEUDO_COUNTS = 15, 30  # of the prior that a user's, or an item's, noise weight is 1
_NOISE_PRIOR_VARIANCE = 0.1  # with a pseudo-count of 1

_GATHER_CHUNK_SIZE = 1 << 17
_EMPTY_DATA = np.zeros(0, np.float32)


class GibbsSampler:
    """A Markov chain for `latent = mean + biases + user factors . item factors + time effects + noise`.

    The latent value is the rating itself, unless `levels` selects the ordinal likelihood. Lists and tuples of two
    arrays are indexed by `USERS` and `ITEMS`.

    Attributes:
        unit: the rating spread on the normalized scale. All sampled variables and their priors use this unit.
        factors: the current sample of the factors and biases, in the layout of `allocate_factor_matrix`.
        conditional_means: the means of the full conditionals from which `factors` was last sampled.
        noise_weights: each row's multiplier on the noise precision.
    """

    def __init__(
        self, training: Training, factor_count: int, covariates: list[Array], levels: Array | None, use_times: bool
    ) -> None:
        workers = training.workers
        baseline = training.baseline
        self.factor_count = factor_count
        self.levels = levels
        self.context = training.context
        self.counts = training.counts
        self.unit = training.relative_std
        self.global_mean = baseline.mean / self.unit
        self.factors = self._initialize_factors(training)
        self.conditional_means = [np.zeros_like(matrix) for matrix in self.factors]
        self._priors = [
            FactorPrior(matrix, counts, factor_count, workers)
            for matrix, counts in zip(covariates, training.counts, strict=True)
        ]
        self.noise_std = np.array(max(baseline.residual_std / self.unit, _MIN_INITIAL_NOISE_STD))
        self.noise_weights = np.ones(training.shape[USERS], np.float32), np.ones(training.shape[ITEMS], np.float32)

        # To reduce peak memory, keep only the rating values that the likelihood reads.
        self.ratings_by_user = training.get_csr(USERS)
        self.ratings_by_item = _with_data(training.get_csr(ITEMS), _EMPTY_DATA)
        self.cutpoints = np.zeros(0)
        self._level_indices = np.zeros(0, np.uint8)
        if levels is not None:
            self.cutpoints = initialize_cutpoints(levels / self.unit)
            self._level_indices = encode_levels(self.ratings_by_user.data, levels, workers)
            self.ratings_by_user = _with_data(self.ratings_by_user, _EMPTY_DATA)
        training.clear_csr_cache()

        self._item_major_order = _compute_item_major_order(training)
        self._time_sampler = TimeEffectSampler(training, self.ratings_by_user) if use_times else None
        self.time_effects = self._time_sampler.effects if self._time_sampler else []
        # Within a sweep, the buffer holds the scores, then the residuals, and then the targets in item-major order.
        self._targets, self._buffer = np.zeros((2, training.rating_count), np.float32)

    def _initialize_factors(self, training: Training) -> list[Array]:
        rng = training.context.rng("start")
        initial_std = np.sqrt(_INITIAL_PRODUCT_STD / np.sqrt(self.factor_count))
        baseline = training.baseline
        matrices = []
        for row_count, biases in zip(training.shape, (baseline.user_biases, baseline.item_biases), strict=True):
            matrix = allocate_factor_matrix(row_count, self.factor_count)
            matrix[:, : self.factor_count] = initial_std * rng.standard_normal(
                (row_count, self.factor_count), np.float32
            )
            matrix[:, self.factor_count] = biases[:-1] / self.unit
            matrices.append(matrix)
        return matrices

    @property
    def checkpoint_arrays(self) -> list[Array]:
        """The arrays that carry state between sweeps."""
        return [
            *self.factors,
            self.noise_std,
            *self.noise_weights,
            self.cutpoints,
            *self._priors[USERS].checkpoint_arrays,
            *self._priors[ITEMS].checkpoint_arrays,
            *(self._time_sampler.checkpoint_arrays if self._time_sampler else []),
        ]

    def run_sweep(self, sweep_index: int) -> None:
        """Sample from each full conditional once: latent values, noise, time effects, items, then users."""
        rng = self.context.rng("sweep", sweep_index)
        if self.levels is not None and _is_full_sweep(sweep_index):
            self._update_ordinal_scale(rng)
        self._sample_targets(int(rng.integers(1 << 62)))
        self._sample_noise(sweep_index % 2, rng)
        user_weights = self.noise_weights[USERS] / np.float32(self.noise_std**2)
        item_weights = self.noise_weights[ITEMS]
        if self._time_sampler:
            self._time_sampler.sample_effects(self._buffer, (user_weights, item_weights), rng)
            self._targets -= self._time_sampler.totals

        order = self._item_major_order
        self.context.workers.map_chunks(
            lambda rows: self._targets.take(order[rows], out=self._buffer[rows], mode="clip"),
            len(order),
            _GATHER_CHUNK_SIZE,
        )
        targets_by_item = _with_data(self.ratings_by_item, self._buffer)
        self._sample_factors(ITEMS, targets_by_item, item_weights, user_weights, sweep_index, rng)
        targets_by_user = _with_data(self.ratings_by_user, self._targets)
        self._sample_factors(USERS, targets_by_user, user_weights, item_weights, sweep_index, rng)

    def _compute_noise_scales(self) -> tuple[Array, Array]:
        """Return the user scales and the item scales. A rating's noise standard deviation is their product."""
        user_weights, item_weights = self.noise_weights
        return np.float32(self.noise_std) / np.sqrt(user_weights), 1 / np.sqrt(item_weights)

    def _update_ordinal_scale(self, rng: np.random.Generator) -> None:
        """Update the cutpoints and the noise standard deviation on a random sample of the ratings."""
        indptr, items, _ = self.ratings_by_user
        user_factors, item_factors = self.factors
        if len(items) > _CUTPOINT_SAMPLE_SIZE:
            entries = np.sort(rng.integers(0, len(items), _CUTPOINT_SAMPLE_SIZE))
        else:
            entries = np.arange(len(items))
        scores = np.empty(len(entries), np.float32)
        sample = CsrMatrix(np.searchsorted(entries, indptr), items[entries], scores)
        compute_rating_scores(
            0, len(user_factors), sample, user_factors, item_factors, self.factor_count, self.global_mean, scores
        )
        if self._time_sampler:
            scores += self._time_sampler.totals[entries]
        user_scales, item_scales = self._compute_noise_scales()
        stds = np.repeat(user_scales, np.diff(sample.indptr)) * item_scales[sample.indices]
        self.noise_std *= update_cutpoints(
            self.cutpoints, self._level_indices[entries], scores, stds.astype(np.float64)
        )

    def _sample_targets(self, seed: int) -> None:
        """Write the latent values (Albert and Chib's data augmentation) to the targets, and residuals to the buffer."""
        ratings = self.ratings_by_user
        scores = self._buffer
        targets = self._targets
        noise_scales = self._compute_noise_scales()
        user_factors, item_factors = self.factors

        def sample_range(start: int, stop: int) -> None:
            entries = slice(ratings.indptr[start], ratings.indptr[stop])
            compute_rating_scores(
                start, stop, ratings, user_factors, item_factors, self.factor_count, self.global_mean, scores
            )
            if self._time_sampler:
                scores[entries] += self._time_sampler.totals[entries]
            if self.levels is None:
                np.divide(ratings.data[entries], np.float32(self.unit), out=targets[entries])
            else:
                sample_latent_values(
                    start,
                    stop,
                    ratings,
                    self._level_indices,
                    scores,
                    self.cutpoints,
                    noise_scales,
                    get_normal_tables(),
                    seed,
                    targets,
                )
            np.subtract(targets[entries], scores[entries], out=scores[entries])

        self.context.workers.map_row_ranges(sample_range, ratings.indptr, RATINGS_PER_TASK)

    def _sample_noise(self, entity: int, rng: np.random.Generator) -> None:
        """Sample the noise standard deviation (Gaussian likelihood only) and the noise weights of one entity."""
        residuals = self._buffer
        weights = self.noise_weights[entity]
        sums_of_squares = sum_squared_residuals(self.ratings_by_user, residuals, self.noise_weights, entity == ITEMS)
        if self.levels is None:
            scatter = _NOISE_PRIOR_VARIANCE + sums_of_squares @ weights
            self.noise_std[...] = np.sqrt(scatter / rng.chisquare(1 + len(residuals)))
        pseudo_count = _NOISE_WEIGHT_PSEUDO_COUNTS[entity]
        chi_squared_draws = rng.chisquare(pseudo_count + self.counts[entity])
        weights[:] = chi_squared_draws / (pseudo_count + sums_of_squares / self.noise_std**2)

    def _sample_factors(
        self,
        entity: int,
        targets: CsrMatrix,
        row_weights: Array,
        column_weights: Array,
        sweep_index: int,
        rng: np.random.Generator,
    ) -> None:
        """Sample the entity's prior, and then each row from its Bayesian linear regression on the opposite entity."""
        workers = self.context.workers
        factors = self.factors[entity]
        fixed_factors = self.factors[1 - entity]
        prior = self._priors[entity]
        is_warmup = sweep_index < _WARMUP_SWEEPS
        link_relaxation = 0.0 if is_warmup else _LINK_RELAXATION
        covariance_cholesky, whitened_means = prior.sample_hyperparameters(factors, link_relaxation, rng)
        if _is_full_sweep(sweep_index) and len(targets.indices) >= _MIN_RATINGS_FOR_PRECISION_SCALES:
            # A priori, a row with noisier ratings also has larger factors.
            prior.sample_precision_scales(factors, covariance_cholesky, whitened_means, self.noise_weights[entity], rng)

        # Temporarily overwriting the bias column turns the fixed factors into the design matrix without a copy.
        intercepts = fixed_factors[:, self.factor_count].copy()
        fixed_factors[:, self.factor_count] = 1
        whitened_design = parallel_matmul(fixed_factors, covariance_cholesky.T, workers)
        fixed_factors[:, self.factor_count] = intercepts
        intercepts += np.float32(self.global_mean)

        conditionals = ConditionalProblem(
            targets,
            whitened_design,
            intercepts,
            self.factor_count + 1,
            row_weights,
            column_weights,
            whitened_means,
            prior.precision_scales,
            covariance_cholesky,
        )
        relaxation = 0.0 if is_warmup else _FACTOR_RELAXATION
        seed = int(rng.integers(1 << 62))
        normal_draws = get_normal_tables().samples

        def sample_range(start: int, stop: int) -> None:
            sample_factor_rows(
                start, stop, conditionals, relaxation, normal_draws, seed, self.conditional_means[entity], factors
            )

        solve_rows_in_parallel(sample_range, targets, factors.shape[1], workers)


def _is_full_sweep(sweep_index: int) -> bool:
    """Whether the sweep also updates the cutpoints and the precision scales."""
    return sweep_index < _WARMUP_SWEEPS or sweep_index % _FULL_SWEEP_INTERVAL == 0


def _with_data(matrix: CsrMatrix, data: Array) -> CsrMatrix:
    """Return a CSR matrix with the sparsity pattern of `matrix` and the values `data`."""
    return CsrMatrix(matrix.indptr, matrix.indices, data)


def _compute_item_major_order(training: Training) -> Array:
    """Return the permutation that gathers per-rating values from user-major order into item-major order."""
    user_major_positions, item_major_positions = training.workers.map(training.compute_csr_positions, (USERS, ITEMS))
    order = np.empty_like(user_major_positions)
    order[item_major_positions] = user_major_positions
    return order
