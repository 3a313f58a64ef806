"""Post-hoc calibration of any model by its error curve."""

from typing import Any

import numpy as np

from halfstar.calibration.error_curve import CURVE_BIN_COUNT, apply_curve_corrections
from halfstar.estimator.model import Model
from halfstar.models.ensembles.base import Ensemble, build_ensemble_state, fit_validated_corrections
from halfstar.training.algorithm import BUILTIN_TAGS, Algorithm
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.params import param
from halfstar.training.spec import ModelLike, as_algorithm
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import Queries, Sample, Training
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool


class Calibrated(Ensemble):
    """Any model, calibrated by its error curve.

    Predicts `p - curve(p)`, where `p` is the prediction of `model` and the curve is its binned mean error on a
    held-out validation set. The curve is applied only if it significantly lowers the cross-validated squared error.
    The model abstains wherever `model` does, including on the users and items unknown to it.
    """

    name = "calibrated"
    tags = BUILTIN_TAGS

    model: ModelLike = param(Model, default="sgd", parse=as_algorithm, help="the model to calibrate")
    bins: int = param(int, default=CURVE_BIN_COUNT, valid=(2, 1000), help="number of bins in the error curve")

    def __init__(self, model: ModelLike | None = None, **values: Any) -> None:
        super().__init__(model=model, **values)

    @property
    def _submodels(self) -> tuple[Algorithm, ...]:
        return (as_algorithm(self.model),)

    def choose(self, training: Training, probe: Sample) -> State:
        member_states = self._fit_members(training)
        scores = FittedAlgorithm(self._submodels[0], member_states[0]).predict_scores(probe.pairs, training.workers)
        corrections = fit_validated_corrections(scores, probe.stars, self.bins)
        return build_ensemble_state({"corrections": corrections}, member_states)

    def learn(self, training: Training) -> State:
        return build_ensemble_state({"corrections": np.zeros(self.bins)}, self._refit_members(training, None))

    def refit(self, training: Training, guide: State) -> State:
        member_states = self._refit_members(training, guide)
        return build_ensemble_state({"corrections": guide["corrections"]}, member_states)

    def estimate(self, state: State, pairs: Queries) -> Array:
        return Calibrated.estimate_all(self, state, pairs, ThreadPool(1))

    def estimate_all(self, state: State, pairs: Queries, workers: ThreadPool) -> Array:
        scores = self._get_fitted_members(state)[0].predict_scores(pairs, workers)
        return apply_curve_corrections(np.clip(scores, 1, 5), state["corrections"], 1, 5)

    def unclipped(self, state: State, pairs: Queries) -> Array:
        return self._get_fitted_members(state)[0].predict_scores(pairs, ThreadPool(1), unclipped=True)

    def verify(self, check: StateValidator) -> None:
        super().verify(check)
        check.array("corrections", np.float64, self.bins)
