"""Estimation of the filters' priors from a model's own predictions, so that any model can be updated.

The latent factors are the principal components of its predictions for its users. A model such as `bias` has none.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from halfstar.kernels.online.kalman import FilterPrior
from halfstar.kernels.online.state import ObservationModel
from halfstar.kernels.products import sum_factors_by_row
from halfstar.online.bias_dynamics import BiasDynamics, estimate_bias_dynamics
from halfstar.online.priors import UNBOUNDED, OnlinePriors, create_bias_priors, create_limits
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.implicit import compute_implicit_embeddings
from halfstar.training.training_set import ITEMS, USERS, Training
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.linalg import solve_normal_equations

# Doubling any of these sizes gains under 0.0005 of RMSE on the timed benchmark sets.
_FULL_COVARIANCE_DIMS = 15
_MAX_COMPONENT_COUNT = 32
_IMPLICIT_DIMS = 32
_SAMPLE_USER_COUNT = 512  # users whose predictions are decomposed
_LANDMARK_ITEM_COUNT = 1024  # items that represent the catalog in that decomposition
_PROJECTION_ITEM_COUNT = 192  # landmarks from which every other user's components are solved
_MAX_IMPLICIT_RATING_COUNT = 2_000_000  # of whole users, from which the implicit embeddings are learned
_SCORE_BATCH_SIZE = 1 << 21
# Chosen by replaying the ratings before the benchmark's cuts in time.
_FACTOR_VARIANCE_INFLATION = 1.3  # beyond undoing the fit's shrinkage
_BIAS_VARIANCE_INFLATION = 1.4  # of a user's static bias, which `estimate_bias_dynamics` tends to understate
_ITEM_VARIANCE_RATIO = 0.4  # the prior variance of an item's factors over that of a user's
_IMPLICIT_VARIANCE = 0.035  # of a user's effect on items that the same people rate, in units of the noise variance
_IMPLICIT_PRIOR_USER_COUNT = 30  # the ridge of the implicit-feedback regression, as a pseudo-count of users
_DATED_TRAINING_WEIGHT = 0.5  # of a user's training rating where there are times, as preferences change
_DRIFT_PRIOR_COUNTS = (300.0, 100.0, 30.0)
_DRIFT_DECAY = 1 - 1 / 2000


class _Decomposition(NamedTuple):
    """Each table ends in a row for the unknown user or item."""

    item_means: Array
    item_loadings: Array  # 1, then loadings with a mean square of 1 over ratings
    user_components: Array  # the bias, then the coordinates
    variances: Array  # of the coordinates over users


class _ImplicitFeedback(NamedTuple):
    item_embeddings: Array  # of the binary interaction matrix, ending in a row of zeros
    users: Array  # those from whom the embeddings were learned
    embedding_sums: Array  # for each of them, over their rated items


class PriorEstimator:
    """Holds what is computed once from a training set, for the priors of a model and of its fallbacks."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._noise_variance = max(training.baseline.residual_std, 0.1 * training.relative_std) ** 2
        self._user_weights = training.counts[USERS] ** 0.25  # between weighting users alike and ratings alike
        rng = training.context.rng("tastes")
        self._sample_users = _draw_indices(rng, self._user_weights, _SAMPLE_USER_COUNT)
        self._landmark_items = _draw_indices(rng, training.counts[ITEMS], _LANDMARK_ITEM_COUNT)

    def estimate_priors(self, fitted: FittedAlgorithm) -> OnlinePriors:
        if (mean_parameters := fitted.algorithm._damped_mean_config) is not None:
            return self._create_running_mean_priors(*mean_parameters)
        training, noise_variance = self._training, self._noise_variance
        decomposition = self._decompose_predictions(fitted)
        variances = decomposition.variances
        user_dynamics, item_dynamics = self._dynamics
        full_size = 1 + min(_FULL_COVARIANCE_DIMS, len(variances))
        effects, regression, covariance = self._regress_on_interactions(decomposition.user_components[:-1, :full_size])

        # A fit shrinks a coordinate of variance v to v * n v / (n v + noise), over n ratings. This undoes that.
        mean_count = training.rating_count / np.count_nonzero(training.counts[USERS])
        inflation = _FACTOR_VARIANCE_INFLATION * (0.5 + np.sqrt(0.25 + noise_variance / mean_count / variances))
        stds = np.sqrt(covariance.diagonal())
        prior_stds = np.append(
            np.sqrt(_BIAS_VARIANCE_INFLATION * user_dynamics.static_variance * noise_variance),
            stds[1:] * np.sqrt(inflation[: full_size - 1]),
        )
        correlation = 0.99 * covariance / stds / stds[:, None] + 0.01 * np.eye(full_size)
        covariance = correlation * prior_stds * prior_stds[:, None]

        item_loadings = decomposition.item_loadings
        diagonal_variances = (variances * inflation)[full_size - 1 :]
        if full_size > 1:
            item_loadings = np.hstack([item_loadings, self._implicit_loadings])
            implicit_variances = np.full(_IMPLICIT_DIMS, _IMPLICIT_VARIANCE * noise_variance / _IMPLICIT_DIMS)
            diagonal_variances = np.append(diagonal_variances, implicit_variances)
        model = ObservationModel(
            noise_variance=noise_variance,
            item_loadings=np.ascontiguousarray(item_loadings, np.float32),
            user_components=np.ascontiguousarray(decomposition.user_components[:, :full_size]),
            component_scales=np.append(1.0, variances[: full_size - 1] ** -0.5),
            implicit_effects=effects,
            implicit_regression=np.vstack([regression, covariance.diagonal()]),
            min_rating_count=float(np.quantile(training.counts[USERS][self._sample_users], 0.05)),
            drift_prior_counts=np.array(_DRIFT_PRIOR_COUNTS),
            drift_decay=_DRIFT_DECAY,
        )
        user_weight = 1 if training.ratings.times is None else _DATED_TRAINING_WEIGHT
        user_prior = self._create_prior(user_dynamics, np.linalg.inv(covariance), diagonal_variances, user_weight)
        item_precision = np.array([[1 / (item_dynamics.static_variance * noise_variance)]])
        item_prior = self._create_prior(
            item_dynamics, item_precision, _ITEM_VARIANCE_RATIO * variances[: full_size - 1], 1
        )
        limits = create_limits(noise_variance, _DRIFT_DECAY)
        return OnlinePriors(model, limits, user_prior, item_prior, decomposition.item_means)

    def _create_prior(
        self, dynamics: BiasDynamics, precision: Array, diagonal_variances: Array, training_weight: float
    ) -> FilterPrior:
        transient_variances = dynamics.transient_variances * self._noise_variance
        training_precision = training_weight / self._noise_variance
        return FilterPrior(
            transient_variances, dynamics.time_constants, precision, diagonal_variances, training_precision
        )

    def _create_running_mean_priors(self, entity: int | None, damping: float) -> OnlinePriors:
        """With unit noise, and the damping as its prior precision, the filter of a bias is a running mean."""
        training = self._training
        prior = FilterPrior(np.zeros(0), np.zeros(0), np.array([[max(damping, 1e-9)]]), np.zeros(0), 1.0)
        priors = create_bias_priors(
            prior if entity == USERS else None,
            prior if entity == ITEMS else None,
            training.rating_count if entity is None else UNBOUNDED,
        )
        user_row_count, item_row_count = (size + 1 for size in training.shape)
        model = priors.model._replace(
            item_loadings=np.ones((item_row_count, 1), np.float32),
            user_components=np.zeros((user_row_count, 1), np.float32),
            implicit_effects=np.zeros((item_row_count, 0), np.float32),
        )
        return priors._replace(model=model, item_means=np.full(item_row_count, training.baseline.mean, np.float32))

    @cached_property
    def _dynamics(self) -> list[BiasDynamics]:
        return self._training.workers.map(lambda entity: estimate_bias_dynamics(self._training, entity), (USERS, ITEMS))

    def _predict_block(self, fitted: FittedAlgorithm, users: Array, items: Array) -> Array:
        """Scores of shape (users, items), with the baseline's where the model abstains."""
        scores = fitted.algorithm.block_scorer(fitted.state, items)(users)
        if np.isnan(scores).any():
            return fill_nan(scores, self._training.baseline.predict(users[:, None], items))
        return scores

    def _decompose_predictions(self, fitted: FittedAlgorithm) -> _Decomposition:
        workers = self._training.workers
        user_count, item_count = self._training.shape
        sample_scores = self._predict_block(fitted, self._sample_users, self._landmark_items).astype(np.float64)
        global_mean = sample_scores.mean()
        user_biases = sample_scores.mean(axis=1) - global_mean
        deviations = sample_scores - sample_scores.mean(axis=0) - user_biases[:, None]
        variances, eigenvectors = np.linalg.eigh(deviations @ deviations.T / deviations.size)
        kept = np.flatnonzero(variances > 1e-5 * self._noise_variance)[::-1][:_MAX_COMPONENT_COUNT]
        variances = variances[kept]
        item_projection = (eigenvectors[:, kept] / np.sqrt(_SAMPLE_USER_COUNT * variances)).astype(np.float32)

        item_means = np.full(item_count + 1, global_mean, np.float32)
        item_loadings = np.zeros((item_count + 1, 1 + len(kept)), np.float32)
        item_loadings[:, 0] = 1

        def project_items(items: Array) -> None:
            scores = self._predict_block(fitted, self._sample_users, items).astype(np.float32)
            item_means[items] = scores.mean(axis=0)
            residuals = scores - item_means[items] - user_biases[:, None].astype(np.float32)
            item_loadings[items, 1:] = residuals.T @ item_projection

        workers.map(
            project_items, _split_indices(fitted.get_known_mask(ITEMS), _SCORE_BATCH_SIZE // _SAMPLE_USER_COUNT)
        )
        landmarks = self._landmark_items[:_PROJECTION_ITEM_COUNT]
        user_components = np.zeros((user_count + 1, item_loadings.shape[1]), np.float32)
        user_projection = np.linalg.pinv(item_loadings[landmarks].astype(np.float64), rcond=0.03).T.astype(np.float32)

        def project_users(users: Array) -> None:
            residuals = self._predict_block(fitted, users, landmarks) - item_means[landmarks]
            user_components[users] = residuals @ user_projection

        workers.map(
            project_users, _split_indices(fitted.get_known_mask(USERS), _SCORE_BATCH_SIZE // _PROJECTION_ITEM_COUNT)
        )
        return _Decomposition(item_means, item_loadings, user_components, variances)

    @cached_property
    def _implicit_feedback(self) -> _ImplicitFeedback:
        training = self._training
        if (step := training.rating_count // _MAX_IMPLICIT_RATING_COUNT + 1) > 1:
            row_mask = training.ratings.users % step == training.counts[USERS].argmax() % step
            row_mask = row_mask if training.mask is None else row_mask & training.mask
            training = Training(training.ratings, training.context, row_mask, training.scale)
        embeddings = compute_implicit_embeddings(training, USERS, _IMPLICIT_DIMS, training.context.rng("choices"))
        users = np.flatnonzero(training.counts[USERS])
        sums = sum_factors_by_row(training.get_csr(USERS), embeddings, training.workers)[users]
        return _ImplicitFeedback(np.vstack([embeddings, np.zeros(_IMPLICIT_DIMS, np.float32)]), users, sums)

    @cached_property
    def _implicit_loadings(self) -> Array:
        """The embeddings as standardized loadings, so that a rating informs items that the same people rate."""
        embeddings = self._implicit_feedback.item_embeddings
        shares = np.append(self._training.counts[ITEMS], 0) / self._training.rating_count
        norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
        unit_vectors = embeddings / np.maximum(norms, 1e-20)
        centered = (unit_vectors - (shares @ unit_vectors).astype(np.float32)) * (norms > 0)
        return np.asarray(centered / np.maximum(np.sqrt(shares @ centered**2), 1e-3).astype(np.float32))

    def _regress_on_interactions(self, user_components: Array) -> tuple[Array, Array, Array]:
        """A ridge regression of users' components on their rating counts and the items that they rated.

        Returns each item's effects, the intercept and the slope on the log count, and the residual covariance.
        """
        embeddings, users, embedding_sums = self._implicit_feedback
        counts = self._training.counts[USERS][users]
        weights = self._user_weights[users] / self._user_weights[users].sum()
        design = np.column_stack([np.ones(len(users)), np.log(counts), embedding_sums / np.sqrt(counts)[:, None]])
        targets = user_components[users]
        gram = (design.T * weights) @ design
        column_scales = np.append([0, np.var(design[:, 1]) + 0.1], gram.diagonal()[2:])
        penalties = column_scales * _IMPLICIT_PRIOR_USER_COUNT / len(users) + 1e-12
        coefficients = solve_normal_equations(gram, (design.T * weights) @ targets, penalties)
        residuals = targets - design @ coefficients
        covariance = (residuals.T * weights) @ residuals + 1e-6 * self._noise_variance * np.eye(residuals.shape[1])
        return (embeddings @ coefficients[2:]).astype(np.float32), coefficients[:2], covariance


def _draw_indices(rng: np.random.Generator, weights: Array, count: int) -> Array:
    return rng.choice(len(weights), count, p=weights / weights.sum()).astype(np.int32)


def _split_indices(mask: Array, batch_size: int) -> list[Array]:
    indices = np.flatnonzero(mask).astype(np.int32)
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]
