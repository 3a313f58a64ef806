"""The training loop of Funk SVD: one factor at a time, each followed by an error curve."""

import numpy as np

from halfstar.calibration.error_curve import ErrorCurve, fit_error_curve_with_rmse
from halfstar.kernels.factors.funk import add_factor, apply_factors, compute_corrected_residuals, train_factor
from halfstar.kernels.factors.schedule import run_block_schedule
from halfstar.models.funk_svd.config import FunkConfig
from halfstar.models.funk_svd.history import TRAIN_SPLIT, VALIDATION_SPLIT, allocate_history, write_history_entry
from halfstar.models.solvers.blocks import build_block_grid
from halfstar.training.baseline import refine_baseline
from halfstar.training.state import State
from halfstar.training.training_set import ITEMS, USERS, Queries, Sample, Training
from halfstar.utils.arrays import Array, make_read_only_view

_EARLY_STOPPING_ROUNDS = 4  # factors without a lower validation RMSE; tuned
_DIVERGENCE_THRESHOLD = 1000  # on the largest contribution of one factor to a score
_RATINGS_PER_TASK = 1 << 17


class FunkTrainer:
    """One training run.

    The error curves are copied from `curve_state` if it is given, and otherwise fitted on the validation set or the
    training set. `arrays` holds the results under their state keys, with one row per factor.
    """

    def __init__(
        self,
        training: Training,
        config: FunkConfig,
        validation_set: Sample | None = None,
        curve_state: State | None = None,
    ) -> None:
        self._config = config
        self._context = training.context
        self._curve_state = curve_state
        self.baseline = training.fit_damped_baseline(config.damping, config.damping)
        if config.refines_baseline:
            self.baseline = refine_baseline(self.baseline, training.compute_residual_moments)
        self._grid = build_block_grid(training)
        self._is_rated = [counts > 0 for counts in training.counts]
        self.arrays = allocate_history(config.factor_count, config.bin_count) | {
            "user_features": np.zeros((config.factor_count, training.shape[USERS]), np.float32),
            "item_features": np.zeros((config.factor_count, training.shape[ITEMS]), np.float32),
            "corrections": np.zeros((config.factor_count, config.bin_count), np.float32),
            "applied": np.zeros(config.factor_count, bool),
        }
        # One value per training rating: its residual, or its score between `_add_factor` and `_apply_corrections`.
        self._train_buffer = self._grid.ratings.data.copy()
        self._subtract_baseline()

        self._validation_set = None if validation_set is None else self._drop_unknown_pairs(validation_set)
        self._validation_scores = np.zeros(0, np.float32)
        self._validation_rmse = np.full(config.factor_count + 1, np.inf)  # indexed by the number of factors
        if self._validation_set is not None:
            pairs = self._validation_set.pairs
            self._validation_scores = np.clip(self.baseline.predict(pairs.users, pairs.items), 1, 5).astype(np.float32)
            self._validation_rmse[0] = self._compute_validation_rmse(self._validation_set)

    def train_factors(self, early_stopping: bool) -> int | None:
        """Train, and return the number of factors to keep, or None if training diverged."""
        rmse = self._validation_rmse
        checkpoint_arrays = self.arrays | {
            "running": self._train_buffer,
            "probe_running": self._validation_scores,
            "probe_rmse": rmse,
        }
        for factor_index in self._context.steps("funk", self._config.factor_count, checkpoint_arrays):
            if early_stopping and factor_index - rmse.argmin() >= _EARLY_STOPPING_ROUNDS:
                break
            user_values, item_values = self._fit_factor()
            if not (np.abs(user_values).max() * np.abs(item_values).max() < _DIVERGENCE_THRESHOLD):
                return None
            self.arrays["user_features"][factor_index] = self._grid.users.gather_values(user_values)
            self.arrays["item_features"][factor_index] = self._grid.items.gather_values(item_values)
            self._add_factor(user_values, item_values)
            self._fit_and_apply_curve(factor_index)
        if not early_stopping:
            return self._config.factor_count
        # Keep no factor unless the gain over the baseline exceeds the sampling noise of a small validation set.
        min_gain = 2 * rmse[0] / max(len(self._validation_scores), 1)
        return int(rmse.argmin()) if rmse.min() + min_gain < rmse[0] else 0

    def _subtract_baseline(self) -> None:
        """Add the baseline as two factors: 1 times the item's mean, and then the user's bias times 1."""
        user_biases = self.baseline.user_biases[:-1]
        item_means = self.baseline.mean + self.baseline.item_biases[:-1]
        factors = (np.ones_like(user_biases), item_means), (user_biases, np.ones_like(item_means))
        for user_values, item_values in factors:
            self._add_factor(self._grid.users.scatter_values(user_values), self._grid.items.scatter_values(item_values))
            self._apply_corrections(np.zeros(self._config.bin_count, np.float32))

    def _fit_factor(self) -> tuple[Array, Array]:
        """Fit one factor to the residuals by SGD. Return the user values and the item values, in slot order."""
        config = self._config
        grid = self._grid
        user_values = grid.users.scatter_values(self._is_rated[USERS] * config.initial_value)
        item_values = grid.items.scatter_values(self._is_rated[ITEMS] * config.initial_value)
        kernel_args = (
            grid.ratings.indptr,
            grid.ratings.indices.view(np.uint16),
            self._train_buffer,
            user_values,
            item_values,
            config.learning_rate,
            1 - config.learning_rate * config.regularization,  # weight decay per rating
            1 / (1 + config.learning_rate * config.prior_penalty),  # weight decay per epoch
        )

        def process_blocks(counters: Array, stop: int) -> int:
            return train_factor(counters, stop, *kernel_args)

        run_block_schedule(
            process_blocks, grid.band_count, config.epoch_count, len(self._train_buffer), self._context.workers
        )
        return user_values, item_values

    def _fit_and_apply_curve(self, factor_index: int) -> None:
        """Measure the error curves after a factor, apply the selected one, and record the history."""
        validation_set = self._validation_set
        train_curve, train_rmse = self._measure_curve(factor_index, self._train_buffer, self._grid.ratings.data)
        validation_curve = None
        if validation_set is not None:
            # The corrections of this factor are not set yet, so these scores are uncorrected.
            scores = self._validation_scores.copy()
            self._add_factor_to_scores(factor_index, validation_set.pairs, scores)
            validation_curve, validation_rmse = self._measure_curve(factor_index, scores, validation_set.stars)

        self._set_corrections(factor_index, train_curve if self._config.curve_source == "train" else validation_curve)
        corrected_rmse = self._apply_corrections(self.arrays["corrections"][factor_index])
        write_history_entry(self.arrays, factor_index, TRAIN_SPLIT, train_curve, train_rmse, corrected_rmse)

        if validation_set is not None and validation_curve is not None:
            self._add_factor_to_scores(factor_index, validation_set.pairs, self._validation_scores)
            corrected_rmse = self._compute_validation_rmse(validation_set)
            self._validation_rmse[factor_index + 1] = corrected_rmse
            write_history_entry(
                self.arrays, factor_index, VALIDATION_SPLIT, validation_curve, validation_rmse, corrected_rmse
            )

    def _measure_curve(self, factor_index: int, scores: Array, normalized_ratings: Array) -> tuple[ErrorCurve, float]:
        loss = self._config.get_curve_loss(factor_index)
        return fit_error_curve_with_rmse(
            scores, normalized_ratings, (1, 5), self._config.bin_count, loss, self._context.workers
        )

    def _set_corrections(self, factor_index: int, curve: ErrorCurve | None) -> None:
        """Store a factor's corrections. An insignificant curve shrinks to zero, so prediction can skip it."""
        is_scheduled = self._config.is_curve_scheduled(factor_index)
        if self._curve_state is not None:
            for key in ("corrections", "applied"):
                self.arrays[key][factor_index] = self._curve_state[key][factor_index]
        elif curve is not None and is_scheduled and curve.is_significant:
            self.arrays["corrections"][factor_index] = curve.corrections
            self.arrays["applied"][factor_index] = True
        self.arrays["history_applied"][factor_index] = curve is not None and is_scheduled

    def _add_factor(self, user_values: Array, item_values: Array) -> None:
        """Turn the training residuals into clipped scores that include the factor."""
        ratings = self._grid.ratings
        self._context.workers.map_row_ranges(
            lambda start, stop: add_factor(start, stop, ratings, self._train_buffer, user_values, item_values),
            ratings.indptr,
            _RATINGS_PER_TASK,
        )

    def _apply_corrections(self, corrections: Array) -> float:
        """Correct the training scores and turn them back into residuals. Return their RMSE."""
        targets = self._grid.ratings.data
        sums_of_squares = self._context.workers.map_chunks(
            lambda rows: compute_corrected_residuals(self._train_buffer[rows], targets[rows], corrections),
            len(targets),
            _RATINGS_PER_TASK,
        )
        return float(np.sqrt(sum(sums_of_squares) / len(targets)))

    def _add_factor_to_scores(self, factor_index: int, pairs: Queries, scores: Array) -> None:
        """Add one stored factor to `scores` in place, clip them, and apply the factor's corrections."""
        keys = "user_features", "item_features", "corrections", "applied"
        apply_factors(
            pairs.users, pairs.items, scores, *(self.arrays[key][factor_index : factor_index + 1] for key in keys)
        )

    def _compute_validation_rmse(self, validation_set: Sample) -> float:
        return float(np.sqrt(np.mean(np.square(self._validation_scores - validation_set.stars, dtype=np.float64))))

    def _drop_unknown_pairs(self, validation_set: Sample) -> Sample | None:
        """Keep the ratings whose user and item both occur in the training set. Return None if none remain."""
        users, items, _ = validation_set.pairs
        is_known = self._is_rated[USERS][users] & self._is_rated[ITEMS][items]
        if not is_known.any():
            return None
        pairs = Queries(make_read_only_view(users[is_known]), make_read_only_view(items[is_known]))
        return Sample(pairs, validation_set.stars[is_known].astype(np.float32))
