"""The base class of `sgd`, `svd++` and `als`: the prediction rule, the regularization search and fold-in."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from halfstar.estimator.model import Model
from halfstar.metrics.intervals import is_significant_gain
from halfstar.models.solvers.hyperparameters import estimate_regularization_scale, round_hyperparameter
from halfstar.models.solvers.scoring import (
    append_bias_columns,
    compute_cosine_similarities,
    make_factor_block_scorer,
    score_factor_pairs,
)
from halfstar.training.algorithm import DivergenceError
from halfstar.training.baseline import Baseline
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.params import declare_epochs_param, declare_features_param, param
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import Queries, Sample, Training
from halfstar.utils.arrays import Array

type TrainFunction = Callable[[dict[str, Any]], State]  # from settings, keyed by parameter name, to a fitted state

_DIVERGENCE_SAMPLE_SIZE = 10_000  # training ratings on which divergence is detected

# Tuned.
_LARGE_DATASET_SIZE = 200_000  # ratings; from here the larger default factor count applies
_SEARCH_MULTIPLIER = 1.25  # ratio of consecutive regularization candidates
_MAX_SEARCH_STEPS = 8  # in each direction
_MAX_MARGIN = 0.8  # standard errors at which a change in validation loss is significant
_MARGIN_SCALE = 40  # on larger validation sets the margin is this over the square root of their size
_COLLAPSED_SQUARED_NORM = 1e-3  # mean squared norm below which item factors no longer affect predictions


class FactorModel(Model):
    """`mean + user bias + item bias + user factors . item factors`, fitted by L2-regularised least squares."""

    features: int | None = declare_features_param()
    epochs: int | None = declare_epochs_param(None, (10, 100))
    regularisation: float | None = param(
        float,
        default=None,
        valid=(0, 100),
        search=(0.01, 1),
        help="L2 penalty on the factors, per rating at the mean rating count",
    )
    offsets: bool = param(bool, default=True, help="include the global mean and the user and item biases")

    _default_epochs: ClassVar[int]
    _default_factor_counts: ClassVar[tuple[int, int]]  # for small and for large training sets
    _default_relative_regularization: ClassVar[float]  # in units of `estimate_regularization_scale`

    @property
    def chooses(self) -> bool:
        """False if `regularisation`, or both `features` and `epochs`, are set: the model then trains exactly once."""
        return self.regularisation is None and (self.features is None or self.epochs is None)

    @abstractmethod
    def _make_train_function(self, training: Training) -> TrainFunction:
        """Prepare the data layout once, and return a function that trains on it."""

    def _get_initial_baseline(self, training: Training) -> Baseline:
        """Return the global mean and the biases before the first epoch; all zero if `offsets` is false."""
        baseline = training.baseline
        if self.offsets:
            return baseline
        return baseline._replace(mean=0.0, user_biases=0 * baseline.user_biases, item_biases=0 * baseline.item_biases)

    def _resolve_settings(self, training: Training) -> dict[str, Any]:
        """Return the explicit parameters, completed by data-dependent defaults."""
        small_factor_count, large_factor_count = self._default_factor_counts
        regularization = self._default_relative_regularization * estimate_regularization_scale(training)
        defaults = {
            "features": large_factor_count if training.rating_count >= _LARGE_DATASET_SIZE else small_factor_count,
            "epochs": self._default_epochs,
            "regularisation": round_hyperparameter(regularization),
        }
        return {name: self._explicit_params.get(name, default) for name, default in defaults.items()}

    def _list_initial_settings(self, training: Training) -> list[dict[str, Any]]:
        """Return candidate settings; the regularization search starts from the best of them."""
        return [self._resolve_settings(training)]

    def choose(self, training: Training, probe: Sample) -> State:
        """Search the regularization on a geometric grid.

        Increase it until the validation loss is significantly worse. If the first increase already is, decrease it
        while the loss is significantly better.
        """
        if not self.chooses:
            return self.learn(training)
        train = self._make_train_function(training)

        def run_trial(settings: dict[str, Any]) -> tuple[State, Array]:
            state = train(settings)
            return state, FittedAlgorithm.from_fit(training, self, state).compute_losses(training, probe)

        trials = [run_trial(settings) for settings in self._list_initial_settings(training)]
        initial_state, best_losses = min(trials, key=lambda trial: float(trial[1].mean()))
        selected_state = initial_state
        margin = min(_MAX_MARGIN, _MARGIN_SCALE / np.sqrt(len(best_losses)))
        for multiplier, threshold in ((_SEARCH_MULTIPLIER, -margin), (1 / _SEARCH_MULTIPLIER, max(margin, 1))):
            for _ in range(_MAX_SEARCH_STEPS):
                regularization = round_hyperparameter(selected_state.settings["regularisation"] * multiplier)
                state, losses = run_trial(initial_state.settings | {"regularisation": regularization})
                gains = best_losses - losses
                if not is_significant_gain(gains, threshold):
                    break
                selected_state = state
                if gains.mean() > 0:
                    best_losses = losses
                item_factors = state["item_features"]
                if np.square(item_factors).sum() < _COLLAPSED_SQUARED_NORM * training.relative_std * len(item_factors):
                    break
            if selected_state is not initial_state:
                break
        return selected_state

    def learn(self, training: Training) -> State:
        return self._make_train_function(training)(self._resolve_settings(training))

    def refit(self, training: Training, guide: State) -> State:
        """Rescale the regularization, which was selected on fewer ratings and is therefore too high."""
        selected_settings = guide.settings
        relative_regularization = selected_settings["regularisation"] / guide.numbers["usual_regularisation"]
        regularization = round_hyperparameter(relative_regularization * estimate_regularization_scale(training))
        schedule = {name: selected_settings[name] for name in ("epochs", "rate") if name in selected_settings}
        train = self._make_train_function(training)
        return train(self._resolve_settings(training) | schedule | {"regularisation": regularization})

    def _build_factor_state(
        self,
        training: Training,
        settings: dict[str, Any],
        user_factors: Array,
        user_biases: Array,
        item_factors: Array,
        item_biases: Array,
    ) -> State:
        """Return the fitted state. Raise if training diverged."""
        state = State(
            {"user_features": np.ascontiguousarray(user_factors), "item_features": np.ascontiguousarray(item_factors)},
            {"usual_regularisation": estimate_regularization_scale(training)},
            settings,
        )
        biases = {"user_offsets": np.append(user_biases, 0.0), "item_offsets": np.append(item_biases, 0.0)}
        state = state.with_baseline(self._get_initial_baseline(training)).with_arrays(**biases)
        is_finite = all(np.isfinite(array).all() for array in (user_factors, user_biases, item_factors, item_biases))
        if not (is_finite and _has_acceptable_training_error(state, training)):
            raise DivergenceError.from_model(self)
        return state

    def estimate(self, state: State, pairs: Queries) -> Array:
        return score_factor_pairs(state, pairs)

    def block_scorer(self, state: State, items: Array) -> Callable[[Array], Array]:
        return make_factor_block_scorer(state, items)

    def vectors(self, state: State) -> tuple[Array, Array]:
        return append_bias_columns(state.baseline, state["user_features"], state["item_features"])

    def item_similarities(self, state: State, item: int) -> Array:
        return compute_cosine_similarities(state["item_features"], item)

    def verify(self, check: StateValidator) -> None:
        check.baseline()
        factor_count = int(check.number("features", least=1))
        check.array("user_features", np.float32, check.users, factor_count)
        check.array("item_features", np.float32, check.items, factor_count)
        check.number("regularisation", least=0)

    def _estimate_memory_bytes(self, training: Training) -> float:
        factor_count = self._resolve_settings(training)["features"]
        return float(17 * training.rating_count + 24 * (factor_count + 16) * sum(training.shape))


def _has_acceptable_training_error(state: State, training: Training) -> bool:
    """Whether the RMSE on a sample of the training set is at most slightly above that of the global mean."""
    first_batch = next(batch for batch in training.iterate_blocks() if len(batch[0]))
    users, items, ratings = (column[:_DIVERGENCE_SAMPLE_SIZE] for column in first_batch)
    with np.errstate(all="ignore"):
        model_rmse = np.sqrt(np.mean(np.square(score_factor_pairs(state, Queries(users, items)) - ratings)))
    global_mean_rmse = np.sqrt(np.mean(np.square(ratings - training.baseline.mean)))
    return bool(model_rmse <= 1.1 * global_mean_rmse + 0.1 * training.relative_std)
