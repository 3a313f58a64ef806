"""Funk SVD with an error curve after each factor."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from halfstar.calibration.error_curve import CURVE_BIN_COUNT
from halfstar.estimator.model import Model
from halfstar.kernels.factors.funk import apply_factors
from halfstar.metrics.grouped_errors import LOSSES
from halfstar.metrics.intervals import is_significant_gain
from halfstar.models.funk_svd.config import CurveSchedule, FunkConfig, resolve_optimizer_settings
from halfstar.models.funk_svd.history import FeatureRecord, allocate_history, read_history
from halfstar.models.funk_svd.trainer import FunkTrainer
from halfstar.models.solvers.hyperparameters import round_hyperparameter, train_with_backoff
from halfstar.models.solvers.scoring import append_bias_columns, compute_cosine_similarities
from halfstar.training.algorithm import BUILTIN_TAGS, DivergenceError
from halfstar.training.fitted_algorithm import FittedAlgorithm, fit_algorithm, fit_with_validation
from halfstar.training.params import declare_epochs_param, declare_features_param, param
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import Queries, Sample, Training
from halfstar.utils.arrays import Array, make_read_only_view
from halfstar.utils.errors import HalfstarError

# Tuned.
_MAX_FACTOR_COUNT = 60  # when early stopping selects the count
_PENALTY_DECREASE = 0.5  # multiplier per search step
_PENALTY_INCREASE = 1.25  # multiplier per search step
_MAX_SEARCH_STEPS = 3  # in each direction


def _validate_schedule(value: Any) -> str:
    text = str(value).lower()
    if not re.fullmatch(r"all|[0-9]{1,4}(/[0-9]{1,4})?", text):
        raise HalfstarError(
            f"funk: schedule must be FIRST/EVERY (20/20: the first 20 features, then every 20th), FIRST alone, or "
            f"all; not {value!r}."
        )
    return text


class Funk(Model):
    """Funk SVD: one latent factor at a time on cached residuals, with an error curve after each.

    The prediction starts from a damped baseline. Each factor adds `user value * item value` and clips to the rating
    scale; after the factors in `schedule`, the error curve is then subtracted. Each factor minimises L2-regularised
    squared error by stochastic gradient descent. It abstains on unknown users and items.

    Sequential training of factors comes from Simon Funk's post of December 2006 on the Netflix Prize.
    """

    name = "funk"
    tags = BUILTIN_TAGS
    clips = True

    features: int | None = declare_features_param()
    epochs: int | None = declare_epochs_param(None, (30, 300), "passes over the ratings per factor")
    rate: float | None = param(float, default=None, valid=(1e-6, 10), search=(0.0005, 0.01), help="learning rate")
    regularisation: float | None = param(
        float, default=None, valid=(0, 10), search=(0.003, 0.3), help="L2 penalty on the factors, per rating"
    )
    prior: float | None = param(
        float, default=None, valid=(0, 1000), search=(0.1, 10), help="additional L2 penalty, per user or item"
    )
    start: float | None = param(float, default=None, valid=(1e-6, 10), help="initial value of the factors")
    damping: float | None = param(float, default=None, valid=(0, 1e6), help="damping of the baseline's biases")
    curves: str = param(
        str,
        default="auto",
        valid=("auto", "probe", "train", "off"),
        help="ratings on which error curves are fitted; auto uses the probe if that lowers its error",
    )
    schedule: str = param(
        str,
        default="20/20",
        parse=_validate_schedule,
        help="FIRST/EVERY: a curve after each of the FIRST factors, then at intervals of EVERY; or all",
    )
    bins: int = param(int, default=CURVE_BIN_COUNT, valid=(2, 1000), help="number of bins in each error curve")
    loss: str | None = param(str, default=None, valid=LOSSES, help="with mae, the last error curve uses median errors")

    @property
    def chooses(self) -> bool:
        return self.features is None or self._curve_source == "probe"

    @property
    def _curve_source(self) -> str:
        return "probe" if self.curves == "auto" else self.curves

    @property
    def history(self) -> list[FeatureRecord]:
        """The error curves and RMSE after each factor, from the fit with a validation set if there was one."""
        return read_history(self._state.arrays, self._pipeline.scale)

    def choose(self, training: Training, probe: Sample) -> State:
        """Select the penalties, the factor count and whether to apply error curves."""
        config = self._build_config(training)
        uncorrected_state = None
        if config.refines_baseline:
            config, uncorrected_state = self._search_penalties(training, config, probe)
        if self.features is not None:
            return self._train_factors(training, config, probe)
        if uncorrected_state is not None and self.curves == "off":
            return uncorrected_state

        state = self._train_factors(training, replace(config, loss="rmse"), probe, early_stopping=True)
        if config.loss == "mae" and self.curves != "off":
            factor_count = max(state.settings["features"], 1)
            return self._train_factors(training, replace(config, factor_count=factor_count), probe)
        if self.curves != "auto" or not state["corrections"].any():
            return state

        # Later factors can cancel the gain of an early curve, so compare the final models with and without curves.
        uncorrected_state = uncorrected_state or self._train_factors(
            training, replace(config, curve_source="off"), probe, early_stopping=True
        )
        uncorrected_losses = FittedAlgorithm.from_fit(training, self, uncorrected_state).compute_losses(training, probe)
        losses = FittedAlgorithm.from_fit(training, self, state).compute_losses(training, probe)
        gains = uncorrected_losses - losses
        # The curves were fitted on this validation set. As in Mallows's Cp, each parameter costs 2 * variance / n.
        parameter_count = state["applied"].sum() * self.bins
        optimism = 2 * parameter_count * losses.mean() / len(gains)
        return state if is_significant_gain(gains - optimism) else uncorrected_state

    def _search_penalties(
        self, training: Training, initial_config: FunkConfig, validation_set: Sample
    ) -> tuple[FunkConfig, State]:
        """Scale both L2 penalties down, or else up, while the validation loss improves significantly.

        Return the best configuration and its state, which has no error curves.
        """

        def run_trial(config: FunkConfig) -> tuple[State, Array]:
            config = replace(config, curve_source="off", loss="rmse")
            state = self._train_factors(training, config, validation_set, early_stopping=True)
            return state, FittedAlgorithm.from_fit(training, self, state).compute_losses(training, validation_set)

        best_config = initial_config
        best_state, best_losses = run_trial(initial_config)
        has_factors = best_state.settings["features"] > 0
        for multiplier in (_PENALTY_DECREASE, _PENALTY_INCREASE) if has_factors else (_PENALTY_INCREASE,):
            for _ in range(_MAX_SEARCH_STEPS):
                config = replace(
                    best_config,
                    regularization=round_hyperparameter(multiplier * best_config.regularization),
                    prior_penalty=round_hyperparameter(multiplier * best_config.prior_penalty),
                )
                state, losses = run_trial(config)
                if not is_significant_gain(best_losses - losses, 1):
                    break
                best_config = config
                best_state = state
                best_losses = losses
            if best_config is not initial_config:
                break
        return best_config, best_state

    def learn(self, training: Training) -> State:
        return self._train_factors(training, replace(self._build_config(training), factor_count=self.features or 1))

    def refit(self, training: Training, guide: State) -> State:
        config = self._build_config(training).with_settings(guide.settings)
        curve_state = guide if self._curve_source == "probe" else None
        state = self._train_factors(training, config, curve_state=curve_state)
        history = {key: array for key, array in guide.arrays.items() if key.startswith("history")}
        return state.with_arrays(**history)

    def _build_config(self, training: Training) -> FunkConfig:
        settings, trains_to_convergence = resolve_optimizer_settings(training, self._explicit_params)
        return FunkConfig(
            factor_count=self.features or _MAX_FACTOR_COUNT,
            epoch_count=settings["epochs"],
            learning_rate=settings["rate"],
            regularization=settings["regularisation"],
            prior_penalty=settings["prior"],
            initial_value=settings["start"],
            damping=self.damping,
            refines_baseline=trains_to_convergence and self.damping is None,
            curve_source=self._curve_source,
            curve_schedule=CurveSchedule.from_text(self.schedule),
            bin_count=self.bins,
            loss=self.loss or "rmse",
        )

    def _train_factors(
        self,
        training: Training,
        config: FunkConfig,
        validation_set: Sample | None = None,
        *,
        curve_state: State | None = None,
        early_stopping: bool = False,
    ) -> State:
        def train(learning_rate: float) -> State:
            trial_config = replace(config, learning_rate=learning_rate)
            trainer = FunkTrainer(training, trial_config, validation_set, curve_state)
            factor_count = trainer.train_factors(early_stopping)
            if factor_count is None:
                raise DivergenceError.from_model(self)
            settings = replace(trial_config, factor_count=factor_count).to_settings()
            arrays = {key: array[:factor_count].copy() for key, array in trainer.arrays.items()}
            return State(arrays, settings=settings).with_baseline(trainer.baseline)

        return train_with_backoff(self, train, config.learning_rate)

    def estimate(self, state: State, pairs: Queries) -> Array:
        scores = np.clip(state.baseline.predict(pairs.users, pairs.items), 1, 5).astype(np.float32)
        accumulate_factors(state, state["user_features"], pairs, scores, slice(None))
        return scores

    def unclipped(self, state: State, pairs: Queries) -> Array:
        user_factors = state["user_features"][:, pairs.users]
        item_factors = state["item_features"][:, pairs.items]
        dot_products = np.einsum("fp,fp->p", user_factors, item_factors)
        return np.asarray(state.baseline.predict(pairs.users, pairs.items) + dot_products)

    def vectors(self, state: State) -> tuple[Array, Array]:
        return append_bias_columns(state.baseline, state["user_features"].T, state["item_features"].T)

    def item_similarities(self, state: State, item: int) -> Array | None:
        item_factors = state["item_features"].T
        if not item_factors.size:
            return None
        return compute_cosine_similarities(item_factors - item_factors.mean(axis=0), item)

    def verify(self, check: StateValidator) -> None:
        check.baseline()
        factor_count = int(check.number("features", least=0))
        check.array("user_features", np.float32, factor_count, check.users)
        check.array("item_features", np.float32, factor_count, check.items)
        check.array("corrections", np.float32, factor_count, self.bins)
        check.array("applied", bool, factor_count)
        for key, template in allocate_history(factor_count, self.bins).items():
            check.array(key, template.dtype, *template.shape, finite=False)
        for name in ("rate", "regularisation", "prior", "start"):
            check.number(name, least=0)

    def _estimate_memory_bytes(self, training: Training) -> float:
        return 13 * training.rating_count + 8 * (self.features or _MAX_FACTOR_COUNT) * sum(training.shape)


def fit_history(funk: Funk, training: Training) -> list[FeatureRecord]:
    """Return the `history` of a fit with a validation set, skipping the refit. It has at least one factor."""
    model = funk.with_params(curves=funk._curve_source, loss=funk.loss or training.context.loss)
    validation_fit = fit_with_validation(model, training)
    state = validation_fit[0].state if validation_fit else fit_algorithm(model, training).state
    return read_history(state.arrays, training.scale) or fit_history(funk.with_params(features=1), training)


def accumulate_factors(state: State, user_factors: Array, pairs: Queries, scores: Array, factor_range: slice) -> None:
    """For each factor in `factor_range`, add it to `scores` in place, clip them, and apply its error curve."""
    apply_factors(
        make_read_only_view(pairs.users),
        make_read_only_view(pairs.items),
        scores,
        user_factors[factor_range],
        state["item_features"][factor_range],
        state["corrections"][factor_range],
        state["applied"][factor_range],
    )
