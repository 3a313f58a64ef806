"""The base class of ensembles, and the error curve that they apply last."""

from dataclasses import replace
from typing import Any

import numpy as np

from halfstar.calibration.error_curve import fit_error_curve
from halfstar.estimator.model import Model
from halfstar.metrics.intervals import is_significant_gain
from halfstar.training.algorithm import Algorithm
from halfstar.training.fitted_algorithm import (
    KNOWN_MASK_KEYS,
    FittedAlgorithm,
    fit_algorithm,
    select_and_refit,
    validate_state,
)
from halfstar.training.spec import MAX_DEPTH
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import Training
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

_MEMBER_SEED_STRIDE = 7919  # a prime, large enough to avoid the seeds of repeated splits


class Ensemble(Model):
    """A model that learns on the validation set how to combine its members. Their states are its state's children."""

    needs = ()
    clips = True

    def _convert_params(self, values: dict[str, Any]) -> dict[str, Any]:
        validated_values = super()._convert_params(values)
        for value in validated_values.values():
            members = value if isinstance(value, tuple) else [value]
            if any(isinstance(member, Algorithm) and _get_nesting_depth(member) >= MAX_DEPTH for member in members):
                raise HalfstarError(f"Models nest more than {MAX_DEPTH} deep, which is the limit.")
        return validated_values

    @property
    def uses_times(self) -> bool:  # type: ignore[override]
        return any(member.uses_times for member in self._submodels)

    @property
    def uses_attributes(self) -> bool:  # type: ignore[override]
        return any(member.uses_attributes for member in self._submodels)

    @property
    def chooses(self) -> bool:
        return True

    def item_similarities(self, state: State, item: int) -> Array | None:
        """Return the similarities of the first member that defines any."""
        for member, member_state in self._get_fitted_members(state):
            similarities = member.item_similarities(member_state, item)
            if similarities is not None:
                return similarities
        return None

    def verify(self, check: StateValidator) -> None:
        for member, member_validator in zip(self._submodels, check.children(len(self._submodels)), strict=True):
            validate_state(member, member_validator)

    def _get_fitted_members(self, state: State) -> list[FittedAlgorithm]:
        return [
            FittedAlgorithm(member, member_state)
            for member, member_state in zip(self._submodels, state.children, strict=True)
        ]

    def _fit_members(self, training: Training) -> tuple[State, ...]:
        """Fit each member, which selects its hyperparameters on its own validation split."""
        return tuple(select_and_refit(member, seeded).state for member, seeded in self._seed_members(training))

    def _refit_members(self, training: Training, selected_state: State | None) -> tuple[State, ...]:
        """Fit each member once, with the hyperparameters in `selected_state` or else with its defaults."""
        member_states = selected_state.children if selected_state else [None] * len(self._submodels)
        return tuple(
            fit_algorithm(member, seeded, member_state).state
            for (member, seeded), member_state in zip(self._seed_members(training), member_states, strict=True)
        )

    def _seed_members(self, training: Training) -> list[tuple[Algorithm, Training]]:
        """Pair each member with the training set under a distinct seed, which decorrelates their random errors."""
        context = training.context
        return [
            (member, training.with_context(replace(context, seed=context.seed + _MEMBER_SEED_STRIDE * index)))
            for index, member in enumerate(self._submodels)
        ]


def build_ensemble_state(arrays: dict[str, Array], member_states: tuple[State, ...]) -> State:
    """Return a state whose known ids are the union of its members' known ids."""
    known_masks = {
        key: np.logical_or.reduce([state[key] for state in member_states]) for key in KNOWN_MASK_KEYS.values()
    }
    return State(arrays | known_masks, children=member_states)


def fit_validated_corrections(scores: Array, normalized_ratings: Array, bin_count: int) -> Array:
    """Return the error curve's corrections, or zeros unless it gains significantly in 2-fold cross-validation."""
    is_covered = ~np.isnan(scores)
    scores = np.clip(scores[is_covered], 1, 5)
    targets = normalized_ratings[is_covered]
    gains = np.zeros(len(targets))
    for fold_index in (0, 1):
        train_rows = slice(1 - fold_index, None, 2)
        test_rows = slice(fold_index, None, 2)
        curve = fit_error_curve(scores[train_rows].copy(), targets[train_rows].copy(), (1, 5), bin_count)
        uncorrected_losses = np.square(scores[test_rows] - targets[test_rows])
        gains[test_rows] = uncorrected_losses - np.square(curve.apply(scores[test_rows]) - targets[test_rows])
    if not is_significant_gain(gains):
        return np.zeros(bin_count)
    return fit_error_curve(scores, targets, (1, 5), bin_count).corrections


def _get_nesting_depth(model: Algorithm) -> int:
    return max((1 + _get_nesting_depth(member) for member in model._submodels), default=0)
