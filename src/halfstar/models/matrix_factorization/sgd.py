"""Biased matrix factorization by stochastic gradient descent."""

from typing import Any

import numpy as np

from halfstar.kernels.factors.schedule import run_block_schedule
from halfstar.kernels.factors.sgd import (
    BIAS_COLUMN,
    BIAS_DECAY_COLUMN,
    FACTOR_DECAY_COLUMN,
    EntityParameters,
    SgdEpoch,
    run_sgd_epoch,
)
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.models.matrix_factorization.base import FactorModel, TrainFunction
from halfstar.models.solvers.blocks import BlockGrid, build_block_grid
from halfstar.models.solvers.hyperparameters import (
    compute_l2_penalties,
    estimate_noise_growth_rate,
    round_hyperparameter,
    scale_learning_rate,
    train_with_backoff,
)
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.baseline import Baseline
from halfstar.training.params import param
from halfstar.training.state import State
from halfstar.training.training_set import ITEMS, USERS, Training
from halfstar.utils.arrays import Array

# Tuned, as are the model's `_default_*` attributes. The total step size is the learning rate times the epoch count.
_INITIAL_RANGE = 0.05  # width of the uniform initialization; small values let the strongest factors grow first
_DEFAULT_LEARNING_RATE = 0.02  # before `scale_learning_rate`
_MAX_LEARNING_RATE = 0.06  # before `scale_learning_rate`
_ANNEALING_THRESHOLD = 1.0  # total step size, at unit rating spread, above which the penalty is annealed
_TOTAL_STEP_SCALE = 300  # the required total step size times the squared noise growth rate
_MAX_ANNEALING_RATIO = 3  # initial penalty over the final one
_ANNEALING_MIDPOINT = 0.4  # fraction of the epochs at which the penalty equals `regularisation`
_LONG_SCHEDULE_PENALTY_RATIO = 1.45  # regularization of the long schedule over that of the default schedule
_MAX_EPOCHS = 300
_MAX_UPDATE_COUNT = 4e7  # ratings times epochs

_ROWS_PER_TASK = 1 << 12
_NO_PRIOR_MEANS = np.zeros((0, 0), np.float32)


class SgdTrainer:
    """The parameters of one SGD run, stored in the slot order of a block grid."""

    def __init__(self, training: Training, grid: BlockGrid, settings: dict[str, Any], baseline: Baseline) -> None:
        """Initialize the factors randomly and the biases from `baseline`. A mean of 0 disables the biases."""
        self._grid = grid
        self._partitions = grid.users, grid.items
        self._context = training.context
        self._factor_count: int = settings["features"]
        self._epoch_count: int = settings["epochs"]
        self._initial_learning_rate: float = settings["rate"]
        self._global_mean = baseline.mean
        self._rating_spread = training.relative_std
        self.users = self._initialize_parameters(USERS, baseline.user_biases[:-1])
        self.items = self._initialize_parameters(ITEMS, baseline.item_biases[:-1])
        self._penalties_per_rating = [
            self._distribute_penalties(entity, training.counts[entity], settings["regularisation"], damping)
            for entity, damping in ((USERS, baseline.user_damping), (ITEMS, baseline.item_damping))
        ]

    @property
    def checkpoint_arrays(self) -> dict[str, Array]:
        """The arrays that carry state between epochs."""
        return {
            "user_features": self.users.factors,
            "user_scalars": self.users.scalars,
            "item_features": self.items.factors,
            "item_scalars": self.items.scalars,
        }

    def _initialize_parameters(self, entity: int, biases: Array) -> EntityParameters:
        partition = self._partitions[entity]
        slot_count = partition.band_count * partition.band_width
        parameters = EntityParameters(
            allocate_aligned_zeros(slot_count, self._factor_count), np.zeros((slot_count, 4), np.float32)
        )

        def initialize_chunk(rows: slice) -> None:
            factors = parameters.factors[rows, : self._factor_count]
            uniform_draws = self._context.rng("sgd", 2 * rows.start + entity).random(factors.shape, np.float32)
            width = np.float32(_INITIAL_RANGE * self._rating_spread**0.5)
            np.multiply(uniform_draws - np.float32(0.5), width, out=factors)

        self._context.workers.map_chunks(initialize_chunk, slot_count, _ROWS_PER_TASK)
        parameters.scalars[partition.slots, BIAS_COLUMN] = biases
        return parameters

    def _distribute_penalties(self, entity: int, counts: Array, regularization: float, damping: float) -> Array:
        """Return the per-rating L2 penalties on the factors and on the bias: shape (2, slots)."""
        per_rating = compute_l2_penalties(counts, regularization, damping) / np.maximum(counts, 1)[:, None]
        return np.stack([self._partitions[entity].scatter_values(column).reshape(-1) for column in per_rating.T])

    def train_epoch(self, epoch: int, user_prior_means: Array = _NO_PRIOR_MEANS) -> None:
        """Make one pass over the ratings, with a learning rate that decays linearly towards 0 over the epochs.

        User factors are regularized towards `user_prior_means`, or towards 0. A long schedule would fit pure-noise
        factors, so its penalty is annealed from a higher value, as in `als`.
        """
        learning_rate = self._initial_learning_rate * (1 - epoch / self._epoch_count)
        total_step_size = self._initial_learning_rate * self._rating_spread * self._epoch_count
        annealing_ratio = min(max(total_step_size / _ANNEALING_THRESHOLD, 1), _MAX_ANNEALING_RATIO)
        annealing_factor = annealing_ratio ** (_ANNEALING_MIDPOINT - (epoch + 1) / self._epoch_count)

        def set_weight_decay(entity: int) -> None:
            scalars = (self.users, self.items)[entity].scalars
            factor_penalties, bias_penalties = self._penalties_per_rating[entity]
            scalars[:, FACTOR_DECAY_COLUMN] = 1 / (1 + learning_rate * annealing_factor * factor_penalties)
            scalars[:, BIAS_DECAY_COLUMN] = 1 / (1 + learning_rate * self._rating_spread * bias_penalties)

        workers = self._context.workers
        workers.map(set_weight_decay, (USERS, ITEMS))
        bias_rate_multiplier = self._rating_spread if self._global_mean else 0
        epoch_inputs = SgdEpoch(
            self._grid.ratings,
            self.users,
            self.items,
            user_prior_means,
            np.float32(learning_rate),
            np.float32(bias_rate_multiplier),
            np.float32(self._global_mean),
        )
        band_count = self._grid.band_count
        nanoseconds = len(self._grid.ratings.data) * (10 + self._factor_count / 5)
        run_block_schedule(
            lambda counters, stop: run_sgd_epoch(counters, stop, band_count, epoch_inputs),
            band_count,
            1,
            nanoseconds,
            workers,
        )

    def export_parameters(self) -> tuple[Array, Array, Array, Array]:
        """Return the user factors, user biases, item factors and item biases, in index order."""

        def export_entity(entity: int) -> tuple[Array, Array]:
            parameters = (self.users, self.items)[entity]
            slots = self._partitions[entity].slots
            return parameters.factors.take(slots, axis=0)[:, : self._factor_count], parameters.scalars[
                slots, BIAS_COLUMN
            ]

        user_parameters, item_parameters = self._context.workers.map(export_entity, (USERS, ITEMS))
        return *user_parameters, *item_parameters


class SGD(FactorModel):
    """Biased matrix factorisation by stochastic gradient descent (Surprise's SVD).

    Predicts `mean + user bias + item bias + user factors . item factors`, and minimises squared error with L2
    penalties on the biases and the factors. All factors are trained jointly. It abstains on unknown users and items.

    See Koren, Bell and Volinsky (2009). Epochs are parallelised as in DSGD (Gemulla et al., 2011).
    """

    name = "sgd"
    tags = BUILTIN_TAGS
    _default_epochs = 40
    _default_relative_regularization = 0.55
    _default_factor_counts = 32, 96

    rate: float | None = param(
        float, default=None, valid=(1e-6, 10), search=(0.003, 0.06), help="initial learning rate; decays linearly to 0"
    )

    def _resolve_settings(self, training: Training) -> dict[str, Any]:
        """Sparse ratings need a larger total step size: raise the learning rate first, and then the epoch count."""
        settings = super()._resolve_settings(training)
        settings["rate"] = self.rate or scale_learning_rate(_DEFAULT_LEARNING_RATE, training)
        if self.epochs is None and self.rate is None:
            total_step_size = _TOTAL_STEP_SCALE / estimate_noise_growth_rate(training) ** 2
            base_rate = min(max(total_step_size / self._default_epochs, _DEFAULT_LEARNING_RATE), _MAX_LEARNING_RATE)
            learning_rate = scale_learning_rate(base_rate, training)
            required_epochs = total_step_size / (learning_rate * training.relative_std)
            epoch_count = int(min(required_epochs, _MAX_UPDATE_COUNT / training.rating_count, _MAX_EPOCHS))
            settings |= {"rate": learning_rate, "epochs": max(self._default_epochs, epoch_count)}
        return settings

    def _list_initial_settings(self, training: Training) -> list[dict[str, Any]]:
        """Try the default schedule, which suffices without latent structure, and a long one with a higher penalty."""
        settings = self._resolve_settings(training)
        default_rate = scale_learning_rate(_DEFAULT_LEARNING_RATE, training)
        short_settings = settings | {"epochs": self._default_epochs, "rate": default_rate}
        if self.epochs is not None or self.rate is not None or settings == short_settings:
            return [settings]
        regularization = round_hyperparameter(_LONG_SCHEDULE_PENALTY_RATIO * settings["regularisation"])
        return [short_settings, settings | {"regularisation": regularization}]

    def _make_train_function(self, training: Training) -> TrainFunction:
        grid = build_block_grid(training, by_user=True)

        def train(settings: dict[str, Any]) -> State:
            return train_with_backoff(
                self,
                lambda learning_rate: self._run_epochs(training, grid, settings | {"rate": learning_rate}),
                settings["rate"],
            )

        return train

    def _run_epochs(self, training: Training, grid: BlockGrid, settings: dict[str, Any]) -> State:
        trainer = SgdTrainer(training, grid, settings, self._get_initial_baseline(training))
        for epoch in training.context.steps(self.name, settings["epochs"], trainer.checkpoint_arrays):
            trainer.train_epoch(epoch)
        return self._build_factor_state(training, settings, *trainer.export_parameters())
