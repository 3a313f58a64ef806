"""The current model file format. Every key is a literal here, so no name in the code is part of the format.

The filters' states are not stored. The ratings since the fit are, and loading learns them again.
"""

import numpy as np

from halfstar.calibration.conformal import ConformalCalibration
from halfstar.calibration.medians import MedianCalibration
from halfstar.kernels.online.state import TrainingHistory
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.training_data import TrainingData
from halfstar.persistence.format_3_updates import read_priors, read_update_log, write_updates
from halfstar.persistence.records import Record, RecordReader, RecordWriter, read_ids
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.recommendation.candidates import CandidateModel
from halfstar.recommendation.popularity import DECAY_SHARES
from halfstar.recommendation.recommender import Recommender
from halfstar.training.state import State
from halfstar.training.state_validation import ANY_LENGTH, StateValidator, require
from halfstar.training.training_set import ITEMS, USERS, RatingScale
from halfstar.utils.arrays import Array, count_occurrences
from halfstar.version import __version__


def write_model(spec: str, recommender: Recommender) -> tuple[Record, dict[str, Array]]:
    """A model's description and arrays. Later updates change neither."""
    predictor = recommender.predictor
    pipeline = predictor.pipeline
    writer = RecordWriter()
    description: Record = {
        "halfstar": __version__,
        "model": writer.write_algorithm(pipeline.primary) | {"given": spec},
        "fallback": pipeline.fallback and writer.write_algorithm(pipeline.fallback),
        "scale": [pipeline.scale.low, pipeline.scale.high],
        "medians": pipeline.medians and _write_medians(pipeline.medians),
        "expected_error": pipeline.expected_error,
        "uncertainty": pipeline.uncertainty and _write_conformal_calibration(pipeline.uncertainty),
        "users": pipeline.user_ids.strings.to_pylist(),
        "items": pipeline.item_ids.strings.to_pylist(),
        "integer_ids": [pipeline.user_ids.has_integer_ids, pipeline.item_ids.has_integer_ids],
        "picks": writer.write_state(_write_candidate_model(recommender.get_candidate_model())),
        "updates": write_updates(predictor, writer) if predictor.is_updatable else None,
    }
    training = predictor.training_data.history
    shared = {"user_counts": pipeline.user_counts, "item_counts": pipeline.item_counts}
    if predictor.is_updatable:
        shared |= {"rated_stars": training.scores, "rated_times": training.times}
    shared |= {"rated_starts": training.indptr, "rated_items": training.items}
    description["shared"] = writer.write_state(State(shared).with_baseline(pipeline.baseline))
    return description, writer.arrays


def read_model(description: Record, arrays: dict[str, Array], mode: int) -> Recommender:
    """Raises a validation, lookup or type error unless `write_model` could have written these, with updates."""
    reader = RecordReader(description, arrays)
    pipeline, training = read_pipeline(description, reader)
    require(len(training.scores), "rated_stars is missing")
    updates = description["updates"]
    priors = [read_priors(reader.read_state(record)) for record in updates["priors"]]
    predictor = OnlinePredictor(pipeline, TrainingData(training, priors), mode)
    read_update_log(predictor, updates, reader)
    return Recommender(predictor, candidate_model=read_candidate_model(reader.read_state(description["picks"])))


def read_pipeline(description: Record, reader: RecordReader) -> tuple[FittedPipeline, TrainingHistory]:
    """What the fit learned, and the ratings that it learned from."""
    user_ids, item_ids = map(
        read_ids, (description["users"], description["items"]), description["integer_ids"], strict=True
    )
    shared = reader.read_state(description["shared"])
    shared.baseline()
    training = _read_training_history(shared)
    low, high = description["scale"]
    require(low < high and np.isfinite(high - low), "the scale is out of range")
    medians, conformal = description["medians"], description["uncertainty"]
    pipeline = FittedPipeline(
        reader.read_algorithm(description["model"]),
        None if description["fallback"] is None else reader.read_algorithm(description["fallback"]),
        shared.state.baseline,
        RatingScale(low, high),
        user_ids,
        item_ids,
        shared.state["user_counts"],
        shared.state["item_counts"],
        None
        if medians is None
        else MedianCalibration.from_stored(medians["levels"], medians["thresholds"], medians["stepped"]),
        description["expected_error"],
        None if conformal is None else ConformalCalibration.from_stored(conformal["weights"], conformal["scores"]),
    )
    for entity, counts in ((USERS, pipeline.user_counts), (ITEMS, pipeline.item_counts)):
        is_known = pipeline.primary.get_known_mask(entity)
        may_know_unrated = pipeline.primary.algorithm.uses_attributes
        is_valid = (is_known >= (counts > 0)).all() and (may_know_unrated or (is_known <= (counts > 0)).all())
        require(is_valid, "the known ids do not match the rating counts")
    return pipeline, training


def read_candidate_model(validator: StateValidator) -> CandidateModel:
    row_count = len(DECAY_SHARES) if validator.state["recent"].size else 0
    recent_counts = validator.array("recent", np.float64, row_count, validator.items)
    require((recent_counts >= 0).all() and recent_counts.any(axis=1).all(), "recent is out of range")
    return CandidateModel(validator.rows("weights", validator.items, validator.items), recent_counts)


def _write_candidate_model(model: CandidateModel) -> State:
    weights = model.weights
    arrays = {"weights_starts": weights.indptr, "weights_others": weights.indices, "weights_values": weights.data}
    return State(arrays | {"recent": model.recent_counts})


def _write_medians(medians: MedianCalibration) -> Record:
    return {
        "levels": medians.levels.tolist(),
        "thresholds": medians.thresholds.tolist(),
        "stepped": bool(medians.is_discrete),
    }


def _write_conformal_calibration(calibration: ConformalCalibration) -> Record:
    return {"weights": calibration.coefficients.tolist(), "scores": calibration.score_quantiles.tolist()}


def _read_training_history(validator: StateValidator) -> TrainingHistory:
    """The scores and times are empty if the file holds only which pairs were rated."""
    indptr = validator.starts("rated_starts", validator.users)
    items = validator.codes("rated_items", np.uint32, int(indptr[-1]), validator.items)
    for name, counts in (("user_counts", np.diff(indptr)), ("item_counts", count_occurrences(items, validator.items))):
        stored_counts = validator.array(name, np.int64, len(counts) + 1)
        require(np.array_equal(stored_counts, np.append(counts, 0)), f"{name} does not match the ratings")
    scores = np.zeros(0, np.float32)
    times = np.zeros(0, np.int32)
    if "rated_stars" in validator.state.arrays:
        scores = validator.array("rated_stars", np.float32, len(items))
        time_dtype = np.int64 if validator.state["rated_times"].dtype == np.int64 else np.int32
        times = validator.array("rated_times", time_dtype, ANY_LENGTH)
        require(len(times) in (0, len(items)), "rated_times has the wrong length")
        descents = np.flatnonzero(items[1:] <= items[:-1]) + 1
        require(np.isin(descents, indptr).all(), "rated_items is not in order")
    return TrainingHistory(indptr, items, scores, times, validator.state["item_counts"])
