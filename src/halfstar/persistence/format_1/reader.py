"""Reading and migration of a file of format 1."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from halfstar.models.bpmf.model import Bayes
from halfstar.models.bpmf.time_effects import GLOBAL, TimeBinning, sum_time_effects
from halfstar.models.ensembles.base import Ensemble
from halfstar.models.funk_svd.model import Funk
from halfstar.online.corrected_model import CorrectedModel
from halfstar.online.history import UpdateBatch
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.training_data import TrainingData
from halfstar.persistence.format_1.fold_in import fold_in_pipeline, validate_fold_in_values
from halfstar.persistence.format_3 import read_candidate_model, read_pipeline
from halfstar.persistence.records import Record, RecordReader
from halfstar.recommendation.recommender import Recommender
from halfstar.training.algorithm import Algorithm
from halfstar.training.fitted_algorithm import FittedAlgorithm, validate_state
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import ITEMS, USERS, Queries
from halfstar.utils.arrays import Array, make_read_only_view
from halfstar.utils.errors import HalfstarError


class FrozenPredictor(OnlinePredictor):
    """A predictor without filters. A new user's ratings go through a fold-in."""

    is_updatable = False

    def get_models(self) -> list[CorrectedModel]:
        raise HalfstarError(
            "This model comes from a file of format 1, which lacks the ratings that this call needs. Fit it again."
        )

    @contextmanager
    def use_temporary_ratings(
        self, user: int | None, create_batch: Callable[[int], UpdateBatch]
    ) -> Iterator[tuple[OnlinePredictor, int]]:
        if user is not None:
            self.get_models()
        batch = create_batch(0)
        items, last_rows = np.unique(batch.items[::-1], return_index=True)
        pipeline = fold_in_pipeline(self.pipeline, make_read_only_view(items), batch.scores[::-1][last_rows])
        training = self.training_data.history._replace(indptr=np.array([0, len(items)]), items=items.astype(np.uint32))
        yield FrozenPredictor(pipeline, TrainingData(training, None), self.history.mode), 0


class _Format1Reader(RecordReader):
    def _validate_state(self, algorithm: Algorithm, validator: StateValidator) -> FittedAlgorithm:
        validate_state(algorithm, replace(validator, state=_match_curves_setting(algorithm, validator)))
        validate_fold_in_values(algorithm, validator)
        return FittedAlgorithm(algorithm, validator.state)


def read_format_1(description: Record, arrays: dict[str, Array], mode: int) -> Recommender:
    """A file of format 1, or of a later format that was saved from one."""
    is_original = description["version"] == 1
    if is_original:
        description = _migrate_description(description)
    reader = _Format1Reader(description, arrays)
    pipeline, training = read_pipeline(description, reader)
    candidate_model = None
    if is_original:
        fallback = pipeline.fallback and _migrate_algorithm(pipeline.fallback)
        pipeline = replace(pipeline, primary=_migrate_algorithm(pipeline.primary), fallback=fallback)
    else:
        candidate_model = read_candidate_model(reader.read_state(description["picks"]))
    return Recommender(FrozenPredictor(pipeline, TrainingData(training, None), mode), candidate_model=candidate_model)


def _migrate_description(description: Record) -> Record:
    """Format 1 measured the error of all users together, on held-out ratings of a kind that it did not record."""
    expected_error = conformal = None
    if (stored := description["uncertainty"]) is not None:
        unrecorded = "users", "rmse_interval", "mae_interval", "known_users", "newcomers", "measured_on", "dates"
        expected_error = {key: stored[key] for key in ("ratings", "rmse", "mae")} | dict.fromkeys(unrecorded)
        conformal = {"weights": [*stored["weights"], 0.0], "scores": [stored["scores"]] * 2}
    added = {"expected_error": expected_error, "uncertainty": conformal, "medians": None, "integer_ids": [False, False]}
    return description | added


def _match_curves_setting(model: Algorithm, validator: StateValidator) -> State:
    """The state, for validation only, with the `curves` that the SPEC names.

    Format 1 wrote funk's default as `curves=probe`, although the fit could drop the curves as `auto` does.
    """
    state = validator.state
    if isinstance(model, Funk) and (model.curves, state.settings.get("curves")) == ("probe", "off"):
        return replace(state, settings=state.settings | {"curves": "probe"})
    if members := model._submodels:
        member_validators = validator.children(len(members))
        return replace(state, children=tuple(map(_match_curves_setting, members, member_validators, strict=True)))
    return state


def _migrate_algorithm(fitted: FittedAlgorithm) -> FittedAlgorithm:
    """Convert the state so that the current code gives the same predictions."""
    model, state = fitted
    if isinstance(model, Ensemble):
        members = model._get_fitted_members(state)
        state = replace(state, children=tuple(_migrate_algorithm(member).state for member in members))
    elif isinstance(model, Bayes) and len(state["time_groupings"]):
        state = _add_static_chain(state)
    return FittedAlgorithm(model, state)


def _add_static_chain(state: State) -> State:
    """Format 1 has no chain without time effects: pairs without a time use the effects at the end of training."""
    end_time = TimeBinning(*state["time_groupings"][0]).end_time
    biases = {}
    for key, scopes in (("user_offsets", (USERS,)), ("item_offsets", (ITEMS, GLOBAL))):
        indices = np.arange(len(state[key]) - 1, dtype=np.int32)
        effects = sum_time_effects(state, Queries(indices, indices, np.full(len(indices), end_time)), scopes)
        biases[key] = state[key] + np.append(effects, 0)
    static_arrays = {key: array for key, array in state.arrays.items() if not key.startswith("time_")}
    arrays = static_arrays | biases | {"time_groupings": np.zeros(0, np.int64)}
    return replace(state, arrays=arrays, children=(state,))
