"""An algorithm with its state, and the functions that produce one: by fitting, or from a model file."""

import reprlib
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from halfstar.training.algorithm import Algorithm
from halfstar.training.memory import reserve_memory
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator, require
from halfstar.training.training_set import ITEMS, USERS, Queries, Sample, Training, ValidationSplit
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.errors import HalfstarError
from halfstar.utils.threads import ThreadPool

# The state's boolean masks of known ids. Each ends in False, which `UNKNOWN_INDEX` selects.
KNOWN_MASK_KEYS = {USERS: "known_users", ITEMS: "known_items"}


class FittedAlgorithm(NamedTuple):
    """An algorithm and the state that it learned. Its methods use indices and the normalized scale."""

    algorithm: Algorithm
    state: State

    @classmethod
    def from_fit(cls, training: Training, algorithm: Algorithm, state: State) -> FittedAlgorithm:
        """Mark the ids that have training ratings as known, unless `state` already has such masks."""
        if not isinstance(state, State):
            raise HalfstarError(f"{algorithm.name}.learn must return a halfstar.State; got {type(state).__name__}.")
        masks = {key: np.append(training.counts[entity] > 0, False) for entity, key in KNOWN_MASK_KEYS.items()}
        return cls(algorithm, replace(state, arrays=masks | state.arrays))

    def get_known_mask(self, entity: int) -> Array:
        return self.state[KNOWN_MASK_KEYS[entity]]

    def predict_scores(self, pairs: Queries, workers: ThreadPool, unclipped: bool = False) -> Array:
        """Scores for pairs with known or unknown ids; NaN where the model abstains."""
        is_known = np.ones(len(pairs.users), bool)
        for entity in self.algorithm.needs:
            is_known &= self.get_known_mask(entity).take((pairs.users, pairs.items)[entity])
        scores = np.full(len(is_known), np.nan)
        if is_known.any():
            rows = slice(None) if is_known.all() else is_known
            if unclipped:
                scores[rows] = self.algorithm.unclipped(self.state, pairs.take(rows))
            else:
                scores[rows] = self.algorithm.estimate_all(self.state, pairs.take(rows), workers)
        return scores

    def compute_losses(self, training: Training, sample: Sample) -> Array:
        """The absolute or squared error of each rating in `sample`, with the baseline as the fallback."""
        pairs = sample.pairs
        scores = self.predict_scores(pairs, training.workers)
        scores = fill_nan(scores, training.baseline.predict(pairs.users, pairs.items))
        errors = np.clip(scores, 1, 5) - sample.stars
        return np.asarray(np.abs(errors) if training.context.loss == "mae" else np.square(errors))


def fit_algorithm(algorithm: Algorithm, training: Training, selected_state: State | None = None) -> FittedAlgorithm:
    """Fit once, with the hyperparameters of `selected_state`, or without it with the algorithm's defaults."""
    with _reserve_fit_memory(algorithm, training):
        if selected_state is not None and algorithm.chooses:
            state = algorithm.refit(training, selected_state)
        else:
            state = algorithm.learn(training)
    return FittedAlgorithm.from_fit(training, algorithm, state)


def fit_with_validation(algorithm: Algorithm, training: Training) -> tuple[FittedAlgorithm, ValidationSplit] | None:
    """Select hyperparameters on a validation split. Returns None if there are too few ratings to split."""
    split = training.split_validation()
    if split is None:
        return None
    with _reserve_fit_memory(algorithm, split.train_set):
        state = algorithm.choose(split.train_set, split.validation_set)
        return FittedAlgorithm.from_fit(split.train_set, algorithm, state), split


def select_and_refit(algorithm: Algorithm, training: Training) -> FittedAlgorithm:
    """Select hyperparameters on a validation split if the algorithm needs it, then fit on all of `training`."""
    selection = fit_with_validation(algorithm, training) if algorithm.chooses else None
    selected_state = selection[0].state if selection else None
    del selection  # frees the split's CSR matrices before the refit
    return fit_algorithm(algorithm, training, selected_state)


def validate_state(algorithm: Algorithm, validator: StateValidator) -> FittedAlgorithm:
    """Raise `InvalidModelFileError` unless a fit of `algorithm` can have produced the loaded state."""
    for key, id_count in zip(KNOWN_MASK_KEYS.values(), (validator.users, validator.items), strict=True):
        mask = validator.array(key, bool, id_count + 1)
        require(not mask[-1], f"array {key!r} must end in False, the entry for unknown ids")
    for name, value in validator.state.settings.items():
        is_allowed = algorithm._explicit_params.get(name, value) in (value, "auto")
        require(is_allowed, f"setting {name!r}={reprlib.repr(value)} contradicts the SPEC")
    algorithm.verify(validator)
    return FittedAlgorithm(algorithm, validator.state)


def _reserve_fit_memory(algorithm: Algorithm, training: Training) -> AbstractContextManager[None]:
    hint = "Use fewer ratings or features." if "features" in algorithm._declared_params else "Use fewer ratings."
    return reserve_memory(algorithm._estimate_memory_bytes(training), algorithm.spec, hint)
