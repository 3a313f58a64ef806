"""Feature-weighted linear stacking."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halfstar.calibration.error_curve import CURVE_BIN_COUNT, apply_curve_corrections
from halfstar.metrics.intervals import is_significant_gain
from halfstar.models.ensembles.base import Ensemble, build_ensemble_state, fit_validated_corrections
from halfstar.training.algorithm import BUILTIN_TAGS, Algorithm
from halfstar.training.params import param
from halfstar.training.spec import ModelLike, as_members
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import ITEMS, USERS, Queries, Sample, Training
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.linalg import solve_normal_equations
from halfstar.utils.threads import ThreadPool

# Tuned.
_L2_PENALTY_GRID = 15, 50, 150, 500, 1500  # in units of the mean squared error
_MIN_SIGNIFICANT_GAIN = 4  # reduction of the summed squared error, in units of the mean squared error
_FOLD_COUNT = 5  # of the cross-validation that selects the penalty
_EXCLUSION_THRESHOLD = 1.5  # standard errors behind the best member above which a member's prior weight is 0
SUPPORT_SCALE = 4.0  # divides the log counts, so that their coefficients are penalized more than the constant's

_META_FEATURE_COUNT = 3  # see `_get_meta_features`
_PAIR_BATCH_SIZE = 1 << 21


class Blend(Ensemble):
    """A weighted sum of several models, with weights that depend on the user's and the item's rating counts.

    Predicts `sum(weight * member prediction)`. The weights sum to 1 and are linear in the two log counts (the
    support). They minimise squared error on a held-out validation set, with an L2 penalty towards equal weights on the
    best members; the members are then refitted on all ratings. An error curve is applied if it gains significantly.

    The baseline replaces a member that abstains, as most do on unknown users and items. The blend abstains where all
    members do.

    This is feature-weighted linear stacking (Sill, Takacs, Mackey and Lin, 2009).
    """

    name = "blend"
    tags = BUILTIN_TAGS

    members: str | Sequence[ModelLike] = param(
        tuple,
        default="bayes+bayes(ordinal=false)+svd+++item-knn+user-knn",
        parse=as_members,
        help="models joined by +, as in bayes+sgd(features=64)",
    )

    def __init__(self, members: str | Sequence[ModelLike] | None = None, **values: Any) -> None:
        super().__init__(members=members, **values)

    @property
    def _submodels(self) -> tuple[Algorithm, ...]:
        return as_members(self.members)

    def choose(self, training: Training, probe: Sample) -> State:
        member_states = self._fit_members(training)
        uniform_state = _build_uniform_state(training, member_states)
        member_scores, is_covered = self._score_members(uniform_state, probe.pairs, training.workers)
        if is_covered.sum() < 2 * _FOLD_COUNT:
            return uniform_state
        targets = probe.stars[is_covered]
        member_scores = member_scores[:, is_covered]
        meta_features = _get_meta_features(uniform_state, probe.pairs.take(is_covered))
        weights = _fit_weights(member_scores, meta_features, targets)
        corrections = fit_validated_corrections(
            _blend_scores(weights, member_scores, meta_features), targets, CURVE_BIN_COUNT
        )
        return _build_blend_state(training, member_states, weights, corrections)

    def learn(self, training: Training) -> State:
        return _build_uniform_state(training, self._refit_members(training, None))

    def refit(self, training: Training, guide: State) -> State:
        member_states = self._refit_members(training, guide)
        return _build_blend_state(training, member_states, guide["weights"], guide["corrections"])

    def _score_members(self, state: State, pairs: Queries, workers: ThreadPool) -> tuple[Array, Array]:
        """Return the clipped scores, shape (members, pairs), and a mask of the pairs that any member predicts.

        The baseline's score replaces each abstention.
        """
        scores = np.array([member.predict_scores(pairs, workers) for member in self._get_fitted_members(state)])
        is_covered = ~np.isnan(scores).all(axis=0)
        return np.clip(fill_nan(scores, state.baseline.predict(pairs.users, pairs.items)), 1, 5), is_covered

    def estimate(self, state: State, pairs: Queries) -> Array:
        return Blend.estimate_all(self, state, pairs, ThreadPool(1))

    def estimate_all(self, state: State, pairs: Queries, workers: ThreadPool) -> Array:
        scores = np.empty(len(pairs.users))
        for start in range(0, len(scores), _PAIR_BATCH_SIZE):
            rows = slice(start, start + _PAIR_BATCH_SIZE)
            batch = pairs.take(rows)
            member_scores, is_covered = self._score_members(state, batch, workers)
            blended_scores = _blend_scores(state["weights"], member_scores, _get_meta_features(state, batch))
            scores[rows] = np.where(
                is_covered, apply_curve_corrections(blended_scores, state["corrections"], 1, 5), np.nan
            )
        return scores

    def unclipped(self, state: State, pairs: Queries) -> Array:
        members = self._get_fitted_members(state)
        member_scores = np.array([member.predict_scores(pairs, ThreadPool(1), unclipped=True) for member in members])
        member_scores = fill_nan(member_scores, state.baseline.predict(pairs.users, pairs.items))
        return _blend_scores(state["weights"], member_scores, _get_meta_features(state, pairs))

    def verify(self, check: StateValidator) -> None:
        super().verify(check)
        check.baseline()
        check.array("weights", np.float64, _META_FEATURE_COUNT, len(self._submodels))
        check.array("corrections", np.float64, CURVE_BIN_COUNT)
        for entity_name, id_count in (("user", check.users), ("item", check.items)):
            check.array(f"{entity_name}_support", np.float64, id_count + 1)


def _build_blend_state(
    training: Training, member_states: tuple[State, ...], weights: Array, corrections: Array
) -> State:
    arrays = {"weights": weights, "corrections": corrections}
    for entity_name, entity in (("user", USERS), ("item", ITEMS)):
        counts = training.counts[entity]
        log_counts = np.log1p(np.append(counts, 0))  # the last entry is for unknown ids
        mean_log_count = log_counts[:-1] @ counts / training.rating_count
        arrays[f"{entity_name}_support"] = (log_counts - mean_log_count) / SUPPORT_SCALE
    return build_ensemble_state(arrays, member_states).with_baseline(training.baseline)


def _build_uniform_state(training: Training, member_states: tuple[State, ...]) -> State:
    """Return a state with equal weights and no error curve."""
    weights = np.zeros((_META_FEATURE_COUNT, len(member_states)))
    weights[0] = 1 / len(member_states)
    return _build_blend_state(training, member_states, weights, np.zeros(CURVE_BIN_COUNT))


def _get_meta_features(state: State, pairs: Queries) -> Array:
    """Return a constant, the user's support and the item's support: shape (3, pairs)."""
    return np.array([np.ones(len(pairs.users)), state["user_support"][pairs.users], state["item_support"][pairs.items]])


def _blend_scores(weights: Array, member_scores: Array, meta_features: Array) -> Array:
    """For each pair, sum `weight * meta-feature * member score` over meta-features and members."""
    return np.asarray(np.einsum("tm,mp,tp->p", weights, member_scores, meta_features))


def _fit_weights(member_scores: Array, meta_features: Array, targets: Array) -> Array:
    """Regress the residuals of the prior blend on the members' deviations from it. Shape (meta-features, members)."""
    prior_weights = _choose_prior_weights(member_scores, targets)
    prior_scores = prior_weights @ member_scores
    deviations = member_scores - prior_scores
    design = np.vstack([deviations * meta_feature for meta_feature in meta_features]).T
    coefficients = _fit_ridge_cv(design, targets - prior_scores).reshape(_META_FEATURE_COUNT, -1)
    # Weight added to one member is subtracted from the prior blend, so that the weights still sum to 1.
    weights: Array = coefficients - coefficients.sum(axis=1, keepdims=True) * prior_weights
    weights[0] += prior_weights
    return weights


def _choose_prior_weights(member_scores: Array, targets: Array) -> Array:
    """Return equal weights for the members that are not significantly worse than the best, and 0 for the others."""
    member_losses = np.square(member_scores - targets)
    best_losses = member_losses[member_losses.mean(axis=1).argmin()]
    is_included = np.array(
        [not is_significant_gain(losses - best_losses, _EXCLUSION_THRESHOLD) for losses in member_losses]
    )
    return np.asarray(is_included / is_included.sum())


def _fit_ridge_cv(design: Array, targets: Array) -> Array:
    """Fit a ridge regression with a cross-validated penalty. Return zeros unless it gains significantly over them."""
    folds = [slice(fold_index, None, _FOLD_COUNT) for fold_index in range(_FOLD_COUNT)]
    fold_grams = [design[rows].T @ design[rows] for rows in folds]
    fold_moments = [design[rows].T @ targets[rows] for rows in folds]
    total_gram = np.sum(fold_grams, axis=0)
    total_moments = np.sum(fold_moments, axis=0)
    noise_variance = max(float(np.mean(targets**2)), 1e-12)

    def compute_excess_error(l2_penalty: float) -> float:
        """Sum `|X @ coefficients - y|^2 - |y|^2` over the held-out folds."""
        excess_error = 0.0
        for gram, moments in zip(fold_grams, fold_moments, strict=True):
            coefficients = solve_normal_equations(
                total_gram - gram, total_moments - moments, l2_penalty * noise_variance
            )
            excess_error += coefficients @ gram @ coefficients - 2 * coefficients @ moments
        return float(excess_error)

    best_penalty = min(_L2_PENALTY_GRID, key=compute_excess_error)
    if compute_excess_error(best_penalty) < -_MIN_SIGNIFICANT_GAIN * noise_variance:
        return solve_normal_equations(total_gram, total_moments, best_penalty * noise_variance)
    return np.zeros(len(total_moments))
