"""The `updates` record of the current format: the filters' priors, and the ids and ratings since the fit."""

import numpy as np

from halfstar.kernels.online.drifts import DRIFT_COUNT
from halfstar.kernels.online.kalman import FilterPrior
from halfstar.kernels.online.state import ObservationModel, UpdateLimits
from halfstar.online.cold_start import count_table_rows
from halfstar.online.history import DIGEST_SIZE, UpdateBatch
from halfstar.online.predictor import OnlinePredictor
from halfstar.online.priors import NO_LIMITS, OnlinePriors
from halfstar.persistence.records import Record, RecordReader, RecordWriter, read_ids
from halfstar.training.state import State
from halfstar.training.state_validation import ANY_LENGTH, StateValidator, require
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.threads import ThreadPool


def write_updates(predictor: OnlinePredictor, writer: RecordWriter) -> Record:
    models = predictor.get_models()
    history = predictor.history
    with predictor.lock.acquire_read():
        batch = history.export_log()
        assert batch.times is not None and batch.has_time is not None
        log_arrays = {
            "users": batch.users,
            "items": batch.items,
            "times": batch.times,
            "stars": batch.scores,
            "has_time": batch.has_time,
            "batch_digests": np.frombuffer(b"".join(history.batch_digests), np.uint8).reshape(-1, DIGEST_SIZE),
        }
        return {
            "priors": [writer.write_state(_write_priors(model.priors)) for model in models],
            "ids": [list(vocabulary.added_ids) for vocabulary in history.ids],
            "described": [sorted(indices) for indices in predictor.attribute_only_indices],
            "ratings": writer.write_state(State(log_arrays)),
            "format_2_entry_count": history.format_2_entry_count,
        }


def read_update_log(predictor: OnlinePredictor, updates: Record, reader: RecordReader) -> None:
    """Add the stored ids to a predictor as it was after the fit, and learn the stored ratings again."""
    history = predictor.history
    _read_added_ids(predictor, updates)
    validator = reader.read_state(updates["ratings"])
    scores = validator.array("stars", np.float32, ANY_LENGTH)
    require((np.abs(scores - 3) < 2.1).all(), "stars is out of range")
    batch = UpdateBatch(
        users=validator.codes("users", np.int32, len(scores), len(history.ids[USERS])),
        items=validator.codes("items", np.int32, len(scores), len(history.ids[ITEMS])),
        times=validator.array("times", np.float64, len(scores)),
        scores=scores,
        has_time=validator.array("has_time", bool, len(scores)),
    )
    history.batch_digests = dict.fromkeys(
        map(bytes, validator.array("batch_digests", np.uint8, ANY_LENGTH, DIGEST_SIZE))
    )
    unlimited_count = history.format_2_entry_count = updates["format_2_entry_count"]
    require(unlimited_count in range(len(scores) + 1), "format_2_entry_count is out of range")
    if unlimited_count:
        _learn_without_limits(predictor, batch.select_rows(slice(unlimited_count)))
    if len(scores) > unlimited_count:
        predictor.learn_batch(batch.select_rows(slice(unlimited_count, None)), ThreadPool())


def read_priors(validator: StateValidator) -> OnlinePriors:
    """The tables may cover more ids than the fit did."""
    item_loadings = validator.array("directions", np.float32, ANY_LENGTH, ANY_LENGTH)
    user_components = validator.array("tastes", np.float32, ANY_LENGTH, ANY_LENGTH)
    item_row_count, loading_count = item_loadings.shape
    user_row_count, full_size = user_components.shape
    implicit_effects = validator.array("choice_effects", np.float32, item_row_count, ANY_LENGTH)
    implicit_term_count = implicit_effects.shape[1]
    require(item_row_count > validator.items and user_row_count > validator.users, "the updates' tables are too short")
    require(
        0 < full_size <= loading_count and implicit_term_count in (0, full_size), "the updates' tables are too narrow"
    )
    model = ObservationModel(
        noise_variance=validator.number("noise", 1e-300),
        item_loadings=item_loadings,
        user_components=user_components,
        component_scales=validator.array("taste_scales", np.float64, full_size),
        implicit_effects=implicit_effects,
        implicit_regression=validator.array("choice_link", np.float64, 3, implicit_term_count),
        min_rating_count=validator.number("fewest", 1),
        drift_prior_counts=validator.array("drift_priors", np.float64, DRIFT_COUNT),
        drift_decay=validator.number("drift_memory", 0),
    )
    are_positive = (model.drift_prior_counts > 0).all() and (model.implicit_regression[2] > 0).all()
    require(are_positive and model.drift_decay <= 1, "the updates' priors are out of range")
    return OnlinePriors(
        model=model,
        limits=_read_limits(validator),
        users=_read_filter_prior(validator, "user", full_size, loading_count - full_size),
        items=_read_filter_prior(validator, "item", 1, full_size - 1),
        item_means=validator.array("typical", np.float32, item_row_count),
    )


def _write_priors(priors: OnlinePriors) -> State:
    model, limits = priors.model, priors.limits
    arrays = {
        "directions": model.item_loadings,
        "tastes": model.user_components,
        "taste_scales": model.component_scales,
        "choice_effects": model.implicit_effects,
        "choice_link": model.implicit_regression,
        "drift_priors": model.drift_prior_counts,
        "max_drifts": limits.max_drifts,
        "typical": priors.item_means,
    }
    numbers = {
        "noise": model.noise_variance,
        "fewest": model.min_rating_count,
        "drift_memory": model.drift_decay,
        "is_strict": limits.is_strict,
        "user_quota": limits.user_quota,
        "max_rebuild_cost": limits.max_rebuild_cost,
    }
    for prefix, prior in (("user", priors.users), ("item", priors.items)):
        arrays[f"{prefix}_moods"] = prior.transient_variances
        arrays[f"{prefix}_seconds"] = prior.time_constants
        arrays[f"{prefix}_precision"] = prior.precision
        arrays[f"{prefix}_weak"] = prior.diagonal_variances
        numbers[f"{prefix}_weight"] = prior.training_precision
    return State(arrays, numbers)


def _read_limits(validator: StateValidator) -> UpdateLimits:
    is_strict = validator.state.numbers["is_strict"]
    max_drifts = validator.array("max_drifts", np.float64, DRIFT_COUNT)
    require(isinstance(is_strict, bool) and (max_drifts >= 0).all(), "the updates' limits are out of range")
    return UpdateLimits(
        bool(is_strict), max_drifts, validator.number("user_quota", 1), validator.number("max_rebuild_cost", 1)
    )


def _read_filter_prior(validator: StateValidator, prefix: str, full_size: int, diagonal_size: int) -> FilterPrior:
    transient_variances = validator.array(f"{prefix}_moods", np.float64, ANY_LENGTH)
    prior = FilterPrior(
        transient_variances=transient_variances,
        time_constants=validator.array(f"{prefix}_seconds", np.float64, len(transient_variances)),
        precision=validator.array(f"{prefix}_precision", np.float64, full_size, full_size),
        diagonal_variances=validator.array(f"{prefix}_weak", np.float64, diagonal_size),
        training_precision=validator.number(f"{prefix}_weight", 0),
    )
    positive_arrays = (
        transient_variances,
        prior.time_constants,
        prior.diagonal_variances,
        np.linalg.eigvalsh(prior.precision),
    )
    require(all((array > 0).all() for array in positive_arrays), f"the {prefix}s' prior is out of range")
    return prior


def _read_added_ids(predictor: OnlinePredictor, updates: Record) -> None:
    vocabularies = predictor.history.ids
    for vocabulary, added_ids in zip(vocabularies, updates["ids"], strict=True):
        require(
            not added_ids or (vocabulary.get_indices(read_ids(added_ids, False)) < 0).all(), "the ids are not distinct"
        )
        vocabulary.add_ids(added_ids)
    for vocabulary, indices, stored in zip(
        vocabularies, predictor.attribute_only_indices, updates["described"], strict=True
    ):
        require(
            all(type(index) is int and 0 <= index < len(vocabulary) for index in stored), "described is out of range"
        )
        indices.update(stored)
    for position, model in enumerate(predictor.get_models()):
        for entity, table in ((USERS, model.priors.model.user_components), (ITEMS, model.priors.model.item_loadings)):
            # Attributes extend the tables of the model, and not those of its fallbacks.
            row_count = len(vocabularies[entity].fitted_ids) + 1 if position else count_table_rows(predictor, entity)
            require(len(table) == row_count, "the updates' tables do not match the ids")


def _learn_without_limits(predictor: OnlinePredictor, batch: UpdateBatch) -> None:
    """Learn ratings as format 2 did when they first arrived."""
    models = predictor.get_models()
    stored_priors = [model.priors for model in models]
    for model in models:
        model.set_priors(model.priors._replace(limits=NO_LIMITS))
    predictor.learn_batch(batch, ThreadPool())
    for model, priors in zip(models, stored_priors, strict=True):
        model.set_priors(priors)
