"""The resolved hyperparameters of Funk SVD, and their data-dependent defaults. All constants are tuned.

A factor's growth depends on the total step size, which is the learning rate times the epoch count. On dense ratings,
truncated training regularizes a factor well and cheaply. On sparse ratings a truncated factor would stay near its
initial value, so it is trained to convergence under a stronger L2 penalty.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from halfstar.models.solvers.hyperparameters import (
    compute_mean_count,
    estimate_noise_growth_rate,
    estimate_regularization_scale,
    round_hyperparameter,
    scale_learning_rate,
)
from halfstar.training.training_set import Training

DEFAULT_EPOCHS = 60
_OPTIMIZER_PARAMS = "epochs", "rate", "regularisation", "prior", "start"
_INITIAL_VALUE = 0.15  # times the square root of the rating spread
_DENSE_COUNT = 100  # ratings are dense above this geometric mean of the mean user count and the mean item count

# Truncated training.
_DENSE_TOTAL_STEP_SIZE = 0.24
_SPARSE_TOTAL_STEP_SIZE = 0.32
_MAX_LEARNING_RATE = 0.008
_TRUNCATED_PENALTY = 0.25  # in units of `estimate_regularization_scale`
_TRUNCATED_PRIOR_PENALTY = 0.5  # times the rating spread

# Training to convergence.
_CONVERGED_GROWTH = 30  # total step size times the noise growth rate
_CONVERGED_LEARNING_RATE = 0.012
_CONVERGED_PENALTY = 0.275  # with the prior penalty, this is tangent to the penalty of `als` at the mean count
_MAX_UPDATE_COUNT = 1e8  # ratings times epochs, per factor


class CurveSchedule(NamedTuple):
    """The factors after which an error curve is applied."""

    initial_count: int  # each of this many initial factors
    interval: int  # and every factor whose 1-based number is a multiple of this; 0 for none

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse a validated `schedule` parameter: `FIRST/EVERY`, `FIRST` or `all`."""
        initial_count, _, interval = ("0/1" if text == "all" else text).partition("/")
        return cls(int(initial_count), int(interval or 0))

    def includes_factor(self, factor_index: int) -> bool:
        return factor_index < self.initial_count or (self.interval > 0 and (factor_index + 1) % self.interval == 0)


@dataclass(frozen=True)
class FunkConfig:
    """The hyperparameters of one training run."""

    factor_count: int
    epoch_count: int
    learning_rate: float
    regularization: float  # L2 penalty per rating
    prior_penalty: float  # L2 penalty per user or item
    initial_value: float
    damping: float | None
    refines_baseline: bool  # whether the baseline's biases get further alternating passes
    curve_source: str  # "probe", "train" or "off"
    curve_schedule: CurveSchedule
    bin_count: int
    loss: str

    def to_settings(self) -> dict[str, Any]:
        """Return the values that a state records, keyed by parameter name."""
        return {
            "features": self.factor_count,
            "epochs": self.epoch_count,
            "rate": self.learning_rate,
            "regularisation": self.regularization,
            "prior": self.prior_penalty,
            "start": self.initial_value,
            "curves": self.curve_source,
        }

    def with_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy with the values that `to_settings` returned."""
        return replace(
            self,
            factor_count=settings["features"],
            epoch_count=settings["epochs"],
            learning_rate=settings["rate"],
            regularization=settings["regularisation"],
            prior_penalty=settings["prior"],
            initial_value=settings["start"],
            curve_source=settings["curves"],
        )

    def is_curve_scheduled(self, factor_index: int) -> bool:
        if self.curve_source == "off":
            return False
        return self.curve_schedule.includes_factor(factor_index) or self.get_curve_loss(factor_index) == "mae"

    def get_curve_loss(self, factor_index: int) -> str:
        """Only the last curve may use medians: they snap scores to rating levels, which later factors cannot undo."""
        return self.loss if factor_index == self.factor_count - 1 else "rmse"


def resolve_optimizer_settings(training: Training, explicit_params: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Return the optimizer's parameters by name, and whether factors are trained to convergence.

    They are if no optimizer parameter is explicit, the ratings are sparse and the update count is within the limit.
    """
    mean_count = float(np.sqrt(np.prod([compute_mean_count(counts) for counts in training.counts])))
    is_dense = mean_count > _DENSE_COUNT
    regularization_scale = estimate_regularization_scale(training)
    epochs_to_converge = int(_CONVERGED_GROWTH / estimate_noise_growth_rate(training) / _CONVERGED_LEARNING_RATE)
    trains_to_convergence = (
        explicit_params.keys().isdisjoint(_OPTIMIZER_PARAMS)
        and not is_dense
        and epochs_to_converge * training.rating_count <= _MAX_UPDATE_COUNT
    )
    if trains_to_convergence:
        epoch_count = max(epochs_to_converge, DEFAULT_EPOCHS)
        learning_rate = _CONVERGED_LEARNING_RATE
        regularization = _CONVERGED_PENALTY * regularization_scale
        prior_penalty = regularization * mean_count
    else:
        epoch_count = explicit_params.get("epochs", DEFAULT_EPOCHS)
        total_step_size = _DENSE_TOTAL_STEP_SIZE if is_dense else _SPARSE_TOTAL_STEP_SIZE
        learning_rate = min(total_step_size / epoch_count, _MAX_LEARNING_RATE)
        regularization = _TRUNCATED_PENALTY * regularization_scale
        prior_penalty = 0.0 if "regularisation" in explicit_params else _TRUNCATED_PRIOR_PENALTY * training.relative_std
    defaults = {
        "epochs": epoch_count,
        "rate": scale_learning_rate(learning_rate, training),
        "regularisation": round_hyperparameter(regularization),
        "prior": round_hyperparameter(prior_penalty),
        "start": round_hyperparameter(_INITIAL_VALUE * training.relative_std**0.5),
    }
    return {name: explicit_params.get(name, default) for name, default in defaults.items()}, trains_to_convergence
