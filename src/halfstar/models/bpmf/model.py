"""Bayesian matrix factorization with implicit-feedback priors, time effects and an ordinal likelihood."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from halfstar.estimator.model import Model
from halfstar.kernels.sampling.gibbs import compute_expected_levels
from halfstar.kernels.sampling.normal import get_normal_tables
from halfstar.models.bpmf.ordinal import MAX_AUTO_LEVELS, MAX_ORDINAL_LEVELS, find_rating_levels
from halfstar.models.bpmf.posterior import RANK_MULTIPLIER, PosteriorAccumulator, validate_posterior
from halfstar.models.bpmf.priors import Covariates, build_covariates
from halfstar.models.bpmf.sampler import GibbsSampler
from halfstar.models.bpmf.time_effects import sum_time_effects, validate_time_effects
from halfstar.models.solvers.scoring import (
    append_bias_columns,
    compute_cosine_similarities,
    make_factor_block_scorer,
    score_factor_pairs,
)
from halfstar.training.algorithm import BUILTIN_TAGS, DivergenceError
from halfstar.training.params import declare_epochs_param, declare_features_param, param
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError
from halfstar.utils.threads import MAX_RATINGS_FOR_PARALLEL_FITS

# The defaults; tuned.
# Minimum rating counts and their factor counts. With the bias and one padding column, these fill SIMD registers.
_FACTOR_COUNTS_BY_SIZE = (300_000, 62), (10_000, 30), (3_000, 14), (0, 6)
_SMALL_ID_COUNT = 500  # with fewer users or items, the factor count is at most `_SMALL_MAX_FACTOR_COUNT`
_SMALL_MAX_FACTOR_COUNT = 30
_SWEEP_SCALE = 2950  # the sweep count times the fourth root of a sweep's cost
_SWEEP_RANGE = 50, 300
_ROW_COST = 5  # of a user or an item, relative to a rating
_TIMED_RATING_COST = 3  # of a rating with time effects, relative to one without
_ERROR_ESTIMATE_SWEEP_FRACTION = 0.3  # in a fit that only estimates the error; adds about 0.5% to the RMSE
_MAX_IMPLICIT_COMPONENTS = 192


class Bayes(Model):
    """Bayesian matrix factorisation by block Gibbs sampling; it needs no tuning.

    The latent score is `mean + user bias + item bias + user factors . item factors + time effects`, with a Gaussian
    or ordered probit likelihood. The prediction is the posterior mean of the rating, which minimises expected squared
    error. The factors' prior means are learned from implicit feedback (which items each user rated) and from any
    attributes. It abstains on users and items that have neither ratings nor attributes.

    This is BPMF (Salakhutdinov and Mnih, 2008), with priors as in Macau (Simm et al., 2015) and the ordered probit
    likelihood of Albert and Chib (1993).
    """

    name = "bayes"
    tags = BUILTIN_TAGS
    uses_attributes = True

    features: int | None = declare_features_param()
    epochs: int | None = declare_epochs_param(None, (), "number of Gibbs sweeps")
    implicit: int | None = param(
        int, default=None, valid=(0, 1000), search=(4, 256), help="implicit-feedback components in each prior"
    )
    ordinal: bool | None = param(
        bool, default=None, search=(True, False), help="ordered probit likelihood (auto: up to 13 distinct ratings)"
    )
    times: bool = param(bool, default=True, help="learn time effects if the ratings have times")

    @property
    def uses_times(self) -> bool:  # type: ignore[override]
        return self.times

    def _resolve_settings(self, training: Training, use_times: bool = False) -> dict[str, Any]:
        """Return the explicit parameters, completed by data-dependent defaults."""
        rating_count = training.rating_count
        id_counts = [int(np.count_nonzero(counts)) for counts in training.counts]
        factor_count = next(count for min_size, count in _FACTOR_COUNTS_BY_SIZE if rating_count >= min_size)
        if min(id_counts) < _SMALL_ID_COUNT:
            factor_count = min(factor_count, _SMALL_MAX_FACTOR_COUNT)
        sweep_cost = rating_count * (_TIMED_RATING_COST if use_times else 1) + _ROW_COST * sum(id_counts)
        sweep_count = int(np.clip(_SWEEP_SCALE / sweep_cost**0.25, *_SWEEP_RANGE))
        if training.context.is_error_estimation:
            sweep_count = int(_ERROR_ESTIMATE_SWEEP_FRACTION * sweep_count)
        defaults = {
            "features": factor_count,
            "epochs": sweep_count,
            "implicit": int(min(rating_count**0.6 / 10, _MAX_IMPLICIT_COMPONENTS, min(id_counts) / 4)),
        }
        return {name: self._explicit_params.get(name, default) for name, default in defaults.items()}

    def _resolve_levels(self, training: Training) -> Array | None:
        """Return the rating levels of the ordinal likelihood, or None for the Gaussian likelihood."""
        if self.ordinal is False:
            return None
        max_level_count = MAX_ORDINAL_LEVELS if self.ordinal else MAX_AUTO_LEVELS
        levels = find_rating_levels(training.get_csr(USERS).data, max_level_count)
        if levels is None and self.ordinal:
            raise HalfstarError(f"bayes: ordinal=true needs ratings with 2 to {max_level_count} different values.")
        return levels

    def learn(self, training: Training) -> State:
        """Run a chain without time effects, a chain with them, or both.

        Time effects absorb part of the signal of the factors and biases, so their chain is biased for pairs without a
        time. If such pairs may be predicted, the state is that of the chain without them, and the other is its child.
        """
        component_count = self._resolve_settings(training)["implicit"]
        training.workers.map(training.get_csr, (USERS, ITEMS))  # builds and caches both matrices in parallel
        covariates = [
            build_covariates(training, entity, component_count, training.context.rng("terms", entity))
            for entity in (USERS, ITEMS)
        ]
        if not self.times or training.ratings.times is None:
            return self._run_chain(training, covariates, use_times=False)
        if training.context.queries_have_times:
            return self._run_chain(training, covariates, use_times=True)
        static_state, temporal_state = self._run_both_chains(training, covariates)
        if not len(temporal_state["time_groupings"]):
            return static_state
        return replace(static_state, children=(temporal_state,))

    def _run_both_chains(self, training: Training, covariates: list[Covariates]) -> list[State]:
        """Run the chains without and with time effects: concurrently on small data, unless they are checkpointed."""
        workers = training.workers
        if training.rating_count > MAX_RATINGS_FOR_PARALLEL_FITS or workers.threads == 1 or training.context.checkpoint:
            return [self._run_chain(training, covariates, use_times) for use_times in (False, True)]
        chain_workers = workers.create_child_pool(workers.threads // 2)
        chain_training = training.with_context(replace(training.context, workers=chain_workers))
        return workers.map(lambda use_times: self._run_chain(chain_training, covariates, use_times), (False, True))

    def _run_chain(self, training: Training, covariates: list[Covariates], use_times: bool) -> State:
        """Run one Gibbs chain, and return its posterior mean."""
        settings = self._resolve_settings(training, use_times)
        levels = self._resolve_levels(training)
        user_covariates, item_covariates = covariates
        covariate_matrices = [user_covariates.matrix, item_covariates.matrix]
        sampler = GibbsSampler(training, settings["features"], covariate_matrices, levels, use_times)
        posterior = PosteriorAccumulator(sampler, settings["epochs"])
        checkpoint_arrays = {
            str(index): array for index, array in enumerate(sampler.checkpoint_arrays + posterior.checkpoint_arrays)
        }
        for sweep_index in training.context.steps(self.name, settings["epochs"], checkpoint_arrays):
            sampler.run_sweep(sweep_index)
            posterior.add_sample(sweep_index)

        arrays = posterior.finalize_means()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise DivergenceError.from_model(self)
        arrays |= {f"time_keys_{index}": effects.keys for index, effects in enumerate(sampler.time_effects)}
        arrays |= {
            "levels": np.zeros(0) if levels is None else levels,
            "time_groupings": np.array([effects.binning for effects in sampler.time_effects], np.int64),
            "known_users": np.append(user_covariates.is_known, False),
            "known_items": np.append(item_covariates.is_known, False),
        }
        baseline = training.baseline._replace(
            mean=float(arrays.pop("mean")[0]),
            residual_std=float(arrays.pop("noise")[0]),
            user_biases=np.append(arrays.pop("user_offsets"), 0.0),
            item_biases=np.append(arrays.pop("item_offsets"), 0.0),
        )
        return State(arrays, settings=settings | {"ordinal": levels is not None}).with_baseline(baseline)

    def estimate(self, state: State, pairs: Queries) -> Array:
        if pairs.times is None:
            return _convert_latent_scores(state, score_factor_pairs(state, pairs), pairs.users, pairs.items)
        temporal_state = state.children[0] if state.children else state
        latent_scores = score_factor_pairs(temporal_state, pairs) + sum_time_effects(temporal_state, pairs)
        return _convert_latent_scores(temporal_state, latent_scores, pairs.users, pairs.items)

    def block_scorer(self, state: State, items: Array) -> Callable[[Array], Array]:
        score_users = make_factor_block_scorer(state, items)
        return lambda users: _convert_latent_scores(state, score_users(users), users, items)

    def vectors(self, state: State) -> tuple[Array, Array]:
        return append_bias_columns(state.baseline, state["user_features"], state["item_features"])

    def item_similarities(self, state: State, item: int) -> Array:
        return compute_cosine_similarities(state["item_features"], item)

    def verify(self, check: StateValidator) -> None:
        for chain_validator in (check, *check.children(0, 1)):
            validate_posterior(chain_validator, RANK_MULTIPLIER * int(chain_validator.number("features", least=1)))
            validate_time_effects(chain_validator)

    def _estimate_memory_bytes(self, training: Training) -> float:
        settings = self._resolve_settings(training)
        bytes_per_rating = 46 if self.times and training.ratings.times is not None else 26
        bytes_per_id = 52 * settings["features"] + 4 * settings["implicit"] + 400
        return float(bytes_per_rating * training.rating_count + bytes_per_id * sum(training.shape))


def _convert_latent_scores(state: State, latent_scores: Array, users: Array, items: Array) -> Array:
    """Return expected normalized ratings. Under the ordinal likelihood, uncertainty shrinks them to the mid-scale."""
    if not len(state["levels"]):
        return latent_scores
    noise_scales = state["user_spreads"], state["item_spreads"]
    variances = state["user_variances"], state["item_variances"]
    return compute_expected_levels(
        latent_scores, users, items, noise_scales, variances, state["cuts"], state["levels"], get_normal_tables().cdf
    )
