"""Fold-in: the state of a format 1 model for one new user, who gets index 0. Later formats use the Kalman filter.

Every function takes the rated `items` and their normalized `ratings`.
"""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from halfstar.kernels.blas import limit_blas_threads
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.baselines.bias import Bias, estimate_damped_stds
from halfstar.models.baselines.means import ItemMean, Mean, UserMean
from halfstar.models.bpmf.model import Bayes
from halfstar.models.bpmf.ordinal import compute_expected_latents
from halfstar.models.bpmf.priors import build_interaction_covariates
from halfstar.models.ensembles.base import Ensemble
from halfstar.models.ensembles.blend import SUPPORT_SCALE, Blend
from halfstar.models.funk_svd.config import DEFAULT_EPOCHS
from halfstar.models.funk_svd.model import Funk, accumulate_factors
from halfstar.models.matrix_factorization.base import FactorModel
from halfstar.models.neighbors.common import deserialize_csr, serialize_csr
from halfstar.models.neighbors.knn import ItemKNN, UserKNN
from halfstar.models.neighbors.search import find_nearest_neighbors
from halfstar.models.neighbors.slope_one import SlopeOne, compute_row_costs
from halfstar.models.solvers.hyperparameters import compute_l2_penalties
from halfstar.models.solvers.regression import RowRegression, allocate_factor_matrix
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.training.algorithm import Algorithm
from halfstar.training.baseline import Baseline
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.state import State
from halfstar.training.state_validation import ANY_LENGTH, StateValidator, require
from halfstar.training.training_set import Queries
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

_EM_ITERATIONS = 12  # of expectation-maximization under the ordinal likelihood
_NON_NEGATIVE_SWEEPS = 100


def fold_in_pipeline(pipeline: FittedPipeline, items: Array, ratings: Array) -> FittedPipeline:
    with limit_blas_threads():
        return replace(
            pipeline,
            primary=_fold_in_algorithm(pipeline.primary, items, ratings),
            fallback=pipeline.fallback and _fold_in_algorithm(pipeline.fallback, items, ratings),
            baseline=_fold_in_baseline(pipeline.baseline, items, ratings),
            user_counts=np.array([len(items), 0]),
        )


def validate_fold_in_values(model: Algorithm, validator: StateValidator) -> None:
    """Validate the values that format 1 stores for fold-in. The model's own `verify` has passed."""
    state = validator.state
    match model:
        case FactorModel():
            validator.number("typical_count", least=1)
        case ItemKNN() | UserKNN():
            validator.array("squares", np.float32, int(state.numbers["size"]) if model._uses_full_norms else 0)
        case Blend():
            validator.array("user_centre", np.float64)
            validator.array("item_centre", np.float64)
        case Bayes():
            dimension = state["item_features"].shape[1] + 1
            projection = validator.array("newcomer_projection", np.float32, validator.items, ANY_LENGTH)
            validator.array("newcomer_link", np.float64, 2 + projection.shape[1], dimension)
            covariance = validator.array("newcomer_covariance", np.float64, dimension, dimension)
            require(np.linalg.eigvalsh(covariance)[0] > 0, "newcomer_covariance must be positive definite")
            min_count = validator.array("newcomer_fewest", np.int64, 1)[0]
            require(min_count > 0, f"newcomer_fewest must be positive; got {min_count}")
    if members := model._submodels:
        for member, member_validator in zip(members, validator.children(len(members)), strict=True):
            validate_fold_in_values(member, member_validator)


def _fold_in_algorithm(fitted: FittedAlgorithm, items: Array, ratings: Array) -> FittedAlgorithm:
    state = _fold_in_state(fitted.algorithm, fitted.state, items, ratings)
    return FittedAlgorithm(fitted.algorithm, state.with_arrays(known_users=np.array([True, False])))


def _fold_in_baseline(baseline: Baseline, items: Array, ratings: Array) -> Baseline:
    bias = np.sum(ratings - baseline.mean - baseline.item_biases[items]) / (len(items) + baseline.user_damping)
    return baseline._replace(user_biases=np.array([bias, 0.0]))


@singledispatch
def _fold_in_state(model: Algorithm, state: State, items: Array, ratings: Array) -> State:
    """The default suits the models that have no user parameters."""
    assert isinstance(model, Mean | ItemMean)
    return state


@_fold_in_state.register
def _fold_in_user_mean(model: UserMean, state: State, items: Array, ratings: Array) -> State:
    damped_sum = ratings.sum() + model.damping * state.numbers["mean"]
    return state.with_arrays(means=np.array([damped_sum / (len(ratings) + model.damping)]))


@_fold_in_state.register
def _fold_in_bias(model: Bias, state: State, items: Array, ratings: Array) -> State:
    baseline = state.baseline
    if not model.scaled:
        return state.with_baseline(_fold_in_baseline(baseline, items, ratings))
    user_bias = np.sum(ratings - baseline.mean) / (len(ratings) + baseline.user_damping)
    sums_of_squares = np.square(ratings - baseline.mean - user_bias).sum(keepdims=True)
    user_stds = estimate_damped_stds(sums_of_squares, np.array([len(ratings)]), baseline.residual_std)
    return state.with_arrays(user_offsets=np.array([user_bias]), spreads=user_stds)


@_fold_in_state.register
def _fold_in_funk(model: Funk, state: State, items: Array, ratings: Array) -> State:
    """Set each user value to the closed-form result of gradient descent, with the item values held fixed."""
    settings = state.settings
    baseline = _fold_in_baseline(state.baseline, items, ratings)
    pairs = Queries(np.zeros(len(items), np.int32), items)
    scores = np.clip(baseline.predict(pairs.users, items), 1, 5).astype(np.float32)
    user_factors = np.zeros((len(state["applied"]), 1), np.float32)
    l2_penalty = settings["regularisation"] * len(items) + settings["prior"]
    for factor_index, item_values in enumerate(state["item_features"][:, items]):
        curvature = max(float(item_values @ item_values) + l2_penalty, 1e-9)
        optimum = (ratings - scores) @ item_values / curvature
        decay = np.exp(-settings["rate"] * (model.epochs or DEFAULT_EPOCHS) * curvature / 2)
        user_factors[factor_index] = optimum + (settings["start"] - optimum) * decay
        accumulate_factors(state, user_factors, pairs, scores, slice(factor_index, factor_index + 1))
    return state.with_baseline(baseline).with_arrays(user_features=user_factors)


@_fold_in_state.register
def _fold_in_factors(model: FactorModel, state: State, items: Array, ratings: Array) -> State:
    """A ridge regression on the item factors, towards the implicit-feedback term in SVD++ and otherwise towards 0."""
    baseline = state.baseline
    item_factors = state["item_features"][items]
    rating_count, factor_count = item_factors.shape
    prior_mean = np.zeros(factor_count, np.float32)
    if "implicit" in state.arrays:
        prior_mean = state["implicit"][items].sum(axis=0) / rating_count**0.5
    targets = ratings - baseline.mean - baseline.item_biases[items] - item_factors @ prior_mean
    l2_penalties = compute_l2_penalties(
        np.array([rating_count]),
        state.settings["regularisation"],
        baseline.user_damping,
        state.numbers["typical_count"],
    )
    fixed_factors = allocate_factor_matrix(rating_count, factor_count)
    fixed_factors[:, :factor_count] = item_factors
    row = _build_single_row(np.arange(rating_count), targets)
    regression = RowRegression(row, fixed_factors, factor_count, l2_penalties)
    solution = allocate_factor_matrix(1, factor_count)
    if model._explicit_params.get("non_negative", False):
        regression.refine_non_negative(solution, ThreadPool(1), sweeps=_NON_NEGATIVE_SWEEPS)
    else:
        regression.solve_exact(solution, ThreadPool(1))
    return state.with_arrays(
        user_features=(prior_mean + solution[:, :factor_count]).astype(np.float32),
        user_offsets=solution[:, factor_count].astype(float),
    )


@_fold_in_state.register
def _fold_in_knn(model: ItemKNN | UserKNN, state: State, items: Array, ratings: Array) -> State:
    baseline = _fold_in_baseline(state.baseline, items, ratings)
    residuals = _build_single_row(items, ratings - baseline.predict(np.zeros_like(items), items))
    if isinstance(model, ItemKNN):
        return state.with_baseline(baseline).with_arrays(**serialize_csr("rated", residuals))
    neighbors = find_nearest_neighbors(
        residuals,
        deserialize_csr(state, "rated"),
        model._build_measure(state["squares"], 1.0),
        candidate_count=int(state.numbers["size"]),
        max_neighbors=state.settings["keep"],
        is_self_join=False,
        workers=ThreadPool(1),
        progress_label=model.name,
    )
    return state.with_baseline(baseline).with_arrays(**serialize_csr("neighbours", neighbors))


@_fold_in_state.register
def _fold_in_slope_one(model: SlopeOne, state: State, items: Array, ratings: Array) -> State:
    """The item-major matrix lacks the new user, so an empty `item_costs` forces traversal by user."""
    user_row = _build_single_row(items, ratings)
    costs = compute_row_costs(user_row, deserialize_csr(state, "by_item"))
    return state.with_arrays(**serialize_csr("by_user", user_row), user_costs=costs, item_costs=costs[:0])


@_fold_in_state.register
def _fold_in_bayes(model: Bayes, state: State, items: Array, ratings: Array) -> State:
    """The Gaussian posterior under the stored prior, which was fitted to the training users."""
    intercepts = state.baseline.mean + state.baseline.item_biases[items]
    embedding_sums = state["newcomer_projection"][items].sum(axis=0, keepdims=True)
    covariates = build_interaction_covariates(np.maximum(len(items), state["newcomer_fewest"]), embedding_sums)
    prior_mean = (covariates @ state["newcomer_link"])[0]
    design = np.column_stack([state["item_features"][items], np.ones(len(items))])
    noise_stds = state.baseline.residual_std * state["item_spreads"][items]
    noise_variances = np.square(noise_stds) + state["item_variances"][items]
    covariance = np.linalg.inv(np.linalg.inv(state["newcomer_covariance"]) + (design.T / noise_variances) @ design)
    gain = covariance @ (design.T / noise_variances)

    levels = state["levels"]
    level_indices = np.abs(ratings[:, None] - levels).argmin(axis=1) if len(levels) else None
    solution = prior_mean
    latents = ratings
    for _ in range(1 if level_indices is None else _EM_ITERATIONS):
        if level_indices is not None:
            scores = intercepts + design @ solution
            latents = compute_expected_latents(state["cuts"], level_indices, scores, np.sqrt(noise_variances))
        solution = prior_mean + gain @ (latents - intercepts - design @ prior_mean)

    item_sample = state["item_features"][:: len(state["item_spreads"]) // 500 + 1]
    factor_variance = np.mean((item_sample @ covariance[:-1, :-1]) * item_sample) * item_sample.shape[1]
    return replace(state, children=()).with_arrays(
        user_features=solution[None, :-1].astype(np.float32),
        user_offsets=solution[-1:],
        user_spreads=np.ones(1, np.float32),
        user_variances=np.array([factor_variance + covariance[-1, -1]], np.float32),
    )


@_fold_in_state.register
def _fold_in_ensemble(model: Ensemble, state: State, items: Array, ratings: Array) -> State:
    members = model._get_fitted_members(state)
    return replace(state, children=tuple(_fold_in_algorithm(member, items, ratings).state for member in members))


@_fold_in_state.register
def _fold_in_blend(model: Blend, state: State, items: Array, ratings: Array) -> State:
    support = (np.log1p([len(items)]) - state["user_centre"]) / SUPPORT_SCALE
    state = _fold_in_ensemble(model, state, items, ratings).with_arrays(user_support=support)
    return state.with_baseline(_fold_in_baseline(state.baseline, items, ratings))


def _build_single_row(indices: Array, data: Array) -> CsrMatrix:
    return CsrMatrix(np.array([0, len(indices)]), indices.astype(np.uint32), data.astype(np.float32))
