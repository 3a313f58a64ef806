"""The prior on user or item factors: Student's t, centered on a learned linear function of each row's covariates.

The link matrix and its prior follow Macau (Simm et al., 2015). With the intercept as the only covariate and every
precision scale at 1, this is the normal-Wishart prior of BPMF.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, inv, solve_triangular

from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.kernels.products import DENSE_ROWS_PER_TASK, parallel_matmul, sum_factors_by_row, sum_over_chunks
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.training.implicit import compute_implicit_embeddings
from halfstar.training.training_set import USERS, Training
from halfstar.utils.arrays import Array
from halfstar.utils.linalg import fit_ridge
from halfstar.utils.threads import ThreadPool

# Tuned.
_IMPUTATION_PENALTY = 50.0  # L2 penalty of the regression that imputes an unrated row's covariates from attributes
_INTERCEPT_PENALTY = 2.0  # on the first row of the link matrix; not sampled
_INITIAL_LINK_PENALTY = 30.0  # on each other row
_LINK_PENALTY_SHAPE = 2.0  # of the gamma prior that those penalties share; its rate is sampled
_LINK_PENALTY_RANGE = 1e-6, 1e15  # the penalties of uninformative covariates can otherwise overflow or underflow
_DEGREES_OF_FREEDOM = 16.0  # of Student's t


class Covariates(NamedTuple):
    """The regressors of the prior mean, with one row per user or item."""

    matrix: Array  # an intercept, then standardized: the log count, implicit-feedback components and attributes
    is_known: Array  # whether the row has ratings or attributes


def build_covariates(training: Training, entity: int, component_count: int, rng: np.random.Generator) -> Covariates:
    """Build the covariates of users or items, with `component_count` implicit-feedback components."""
    counts = training.counts[entity]
    is_rated = counts > 0
    embeddings = compute_implicit_embeddings(training, entity, component_count, rng)
    embedding_sums = sum_factors_by_row(training.get_csr(entity), embeddings, training.workers)[:, :component_count]
    matrix = build_interaction_covariates(np.maximum(counts, 1), embedding_sums)
    ratings = training.ratings
    attributes = ratings.user_attributes if entity == USERS else ratings.item_attributes
    if attributes is None:
        return Covariates(_standardize_columns(matrix, is_rated), is_rated)

    attribute_rows = attributes.ids.get_indices(ratings.user_ids if entity == USERS else ratings.item_ids)
    has_attributes = attribute_rows != UNKNOWN_INDEX
    attribute_matrix = attributes.values[attribute_rows] * has_attributes[:, None]
    # A count of 0 is uninformative: the row may be new rather than unpopular. So the interaction covariates of unrated
    # rows are imputed from the attributes, by a ridge regression weighted by rating count.
    design = np.hstack([matrix[:, :1], attribute_matrix]).astype(np.float64)
    l2_penalties = np.array([0, *[_IMPUTATION_PENALTY] * attribute_matrix.shape[1]])
    matrix[~is_rated] = design[~is_rated] @ fit_ridge(design, matrix, counts / counts[is_rated].mean(), l2_penalties)
    return Covariates(_standardize_columns(np.hstack([matrix, attribute_matrix]), is_rated), is_rated | has_attributes)


def build_interaction_covariates(counts: Array, embedding_sums: Array) -> Array:
    """Return the columns `1`, `log(count)` and `embedding_sums / sqrt(count)`."""
    counts = counts.astype(np.float32)[:, None]
    return np.hstack([np.ones_like(counts), np.log(counts), embedding_sums / np.sqrt(counts)])


def _standardize_columns(matrix: Array, is_rated: Array) -> Array:
    """Standardize all columns but the intercept over the rated rows, in place. A constant column becomes 0."""
    row_weights = is_rated / np.count_nonzero(is_rated)
    columns = matrix[:, 1:]
    columns -= np.einsum("r,rt->t", row_weights, columns).astype(np.float32)
    stds = np.sqrt(np.einsum("r,rt,rt->t", row_weights, columns, columns))
    columns *= np.divide(1, stds, out=np.zeros_like(stds), where=stds > 1e-5).astype(np.float32)
    return matrix


class FactorPrior:
    """`row ~ N(covariates @ link, inv(precision scale * precision))`, where a row is the factors and the bias.

    Each row has a sampled precision scale, and each covariate a sampled L2 penalty on its row of the link matrix.
    """

    def __init__(self, covariates: Array, counts: Array, factor_count: int, workers: ThreadPool) -> None:
        """The first column of `covariates` is the intercept, and the others are standardized."""
        self._covariates = covariates
        self._workers = workers
        self._dimension = factor_count + 1
        self._rated_mask = (counts > 0).astype(np.float32)[:, None]
        self._rated_count = int(np.count_nonzero(counts))
        # The prior scatter stops factors from collapsing in early sweeps, but must not dominate small data. Tuned.
        factor_scatter = min(np.sqrt(self._rated_count) / 30, counts.sum() / 10_000)
        bias_scatter = min(1.0, self._rated_count / 500)
        self._prior_scatter = np.diag([factor_scatter] * factor_count + [bias_scatter])
        self.precision_scales = np.ones(len(covariates), np.float32)
        self._gram = self._compute_weighted_gram()
        self._link = np.zeros((covariates.shape[1], self._dimension))
        self._link_penalties = np.full(covariates.shape[1], _INITIAL_LINK_PENALTY)
        self._link_penalties[0] = _INTERCEPT_PENALTY

    @property
    def checkpoint_arrays(self) -> list[Array]:
        """The arrays that carry state between sweeps."""
        return [self.precision_scales, self._gram, self._link, self._link_penalties]

    def sample_hyperparameters(
        self, factors: Array, relaxation: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Sample the precision, the link matrix (with overrelaxation) and its penalties, given the rated rows.

        With covariates `X`, precision scales `R`, `A = X.T @ R @ X + diag(penalties)` and
        `M = solve(A, X.T @ R @ factors)`:

            precision ~ Wishart(rated count + dimension, inv(factors.T @ R @ factors - M.T @ A @ M + prior scatter))
            link ~ matrix normal with mean M, row covariance inv(A) and column covariance inv(precision)

        Return the upper Cholesky factor of the covariance and each row's whitened prior mean, padded as `factors` is.
        """
        dimension = self._dimension
        column_count = factors.shape[1]

        def compute_chunk_moments(rows: slice) -> Array:
            weighted_factors = factors[rows] * (self._rated_mask[rows] * self.precision_scales[rows, None])
            return np.vstack([factors[rows].T @ weighted_factors, self._covariates[rows].T @ weighted_factors])

        moments = sum_over_chunks(compute_chunk_moments, len(factors), self._workers)[:, :dimension]
        gram_cholesky = cholesky(self._gram + np.diag(self._link_penalties), check_finite=False)
        scaled_mean = solve_triangular(gram_cholesky, moments[column_count:], trans="T", check_finite=False)
        jitter = np.diag(1e-5 * moments.diagonal())
        scatter = moments[:dimension] + jitter - scaled_mean.T @ scaled_mean + self._prior_scatter

        # The Bartlett decomposition, with upper triangular matrices. The precision is `whitening @ whitening.T`.
        bartlett = np.triu(rng.standard_normal((dimension, dimension)), 1)
        np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(self._rated_count + 1 + np.arange(dimension))))
        covariance_cholesky = solve_triangular(bartlett, cholesky(scatter, check_finite=False), check_finite=False)
        whitening = inv(covariance_cholesky, check_finite=False)

        relaxed_mean = scaled_mean + relaxation * (gram_cholesky @ self._link - scaled_mean)
        noise = np.sqrt(1 - relaxation**2) * rng.standard_normal(relaxed_mean.shape)
        whitened_link = np.zeros((len(relaxed_mean), column_count))
        whitened_link[:, :dimension] = solve_triangular(
            gram_cholesky, relaxed_mean @ whitening + noise, check_finite=False
        )
        self._link[:] = whitened_link[:, :dimension] @ covariance_cholesky
        self._sample_link_penalties(np.square(whitened_link[1:]).sum(axis=1), rng)

        padded_cholesky = allocate_aligned_zeros(column_count, column_count)
        padded_cholesky[:dimension, :dimension] = covariance_cholesky
        return padded_cholesky, parallel_matmul(self._covariates, whitened_link, self._workers)

    def sample_precision_scales(
        self,
        factors: Array,
        covariance_cholesky: Array,
        whitened_means: Array,
        expected_scales: Array,
        rng: np.random.Generator,
    ) -> None:
        """Sample each row's precision scale, whose gamma prior has the mean `expected_scales`."""
        dimension = self._dimension
        whitening = inv(covariance_cholesky[:dimension, :dimension], check_finite=False)

        def compute_squared_distances(rows: slice) -> Array:
            deviations = factors[rows, :dimension] @ whitening - whitened_means[rows, :dimension]
            return np.asarray(np.einsum("rf,rf->r", deviations, deviations))

        distances = np.concatenate(
            self._workers.map_chunks(compute_squared_distances, len(factors), DENSE_ROWS_PER_TASK)
        )
        chi_squared_draws = rng.chisquare(_DEGREES_OF_FREEDOM + dimension, len(factors))
        self.precision_scales[:] = chi_squared_draws / (_DEGREES_OF_FREEDOM / expected_scales + distances)
        self._gram[:] = self._compute_weighted_gram()

    def _sample_link_penalties(self, squared_norms: Array, rng: np.random.Generator) -> None:
        """`squared_norms` has one value per row of the whitened link matrix, excluding the intercept's."""
        if len(squared_norms):
            gamma_rate = rng.gamma(_LINK_PENALTY_SHAPE * len(squared_norms), 1 / self._link_penalties[1:].sum())
            draws = rng.gamma(_LINK_PENALTY_SHAPE + self._dimension / 2, 1 / (gamma_rate + squared_norms / 2))
            self._link_penalties[1:] = np.clip(draws, *_LINK_PENALTY_RANGE)

    def _compute_weighted_gram(self) -> Array:
        def compute_chunk_gram(rows: slice) -> Array:
            scaled = self._covariates[rows] * (self._rated_mask[rows] * np.sqrt(self.precision_scales[rows, None]))
            return np.asarray(scaled.T @ scaled)

        return sum_over_chunks(compute_chunk_gram, len(self._covariates), self._workers)
