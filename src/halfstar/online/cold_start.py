"""Users and items added after the fit with attributes. A ridge regression on the fitted ones initializes them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halfstar.data.ratings import Attributes
from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.online.predictor import OnlinePredictor
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.arrays import Array, take_with_default
from halfstar.utils.errors import HalfstarError
from halfstar.utils.linalg import fit_ridge

_L2_PENALTY = 20.0  # a prior pseudo-count of fitted ids for which an attribute has no effect
_FULL_WEIGHT_RATING_COUNT = 20  # a fitted id with fewer ratings weighs less in the regression
_MIN_FITTED_COUNT = 10  # fitted ids in the attribute table


class ColdStart(NamedTuple):
    """Initial parameters for the ids of an attribute table that the model does not know."""

    entity: int
    attributes: Attributes
    rows: Array  # of the table
    parameters: list[Array]  # users' components; or items' means and loadings


def estimate_cold_start(predictor: OnlinePredictor, entity: int, attributes: Attributes) -> ColdStart:
    """Each table encodes its attributes in its own way, so the regression uses the fitted ids of that same table."""
    vocabulary = predictor.history.ids[entity]
    priors = predictor.get_models()[0].priors
    indices = vocabulary.get_indices(attributes.ids)
    new_rows = np.flatnonzero(~predictor.is_known(entity, indices))
    counts = (predictor.pipeline.user_counts, predictor.pipeline.item_counts)[entity]
    is_fitted = (indices != UNKNOWN_INDEX) & (take_with_default(counts, indices) > 0)
    if len(new_rows) and np.count_nonzero(is_fitted) < _MIN_FITTED_COUNT:
        name = vocabulary.entity_name
        raise HalfstarError(
            f"The table of {name} features must hold at least {_MIN_FITTED_COUNT} {name}s that the model was trained "
            f"on, to show what the features mean; it has {np.count_nonzero(is_fitted)}. Give the whole table, with the "
            "new rows in it."
        )
    design = np.column_stack([np.ones(len(indices)), attributes.values])
    fitted_indices = indices[is_fitted]
    weights = np.minimum(counts[fitted_indices] / _FULL_WEIGHT_RATING_COUNT, 1)
    l2_penalties = np.array([1e-9] + [_L2_PENALTY] * len(attributes.names))
    tables = [priors.model.user_components] if entity == USERS else [priors.item_means, priors.model.item_loadings]
    parameters = [
        design[new_rows] @ fit_ridge(design[is_fitted], table[fitted_indices], weights, l2_penalties)
        for table in tables
    ]
    return ColdStart(entity, attributes, new_rows, parameters)


def apply_cold_start(predictor: OnlinePredictor, cold_start: ColdStart) -> None:
    """Add the ids and their initial parameters to the model."""
    entity, attributes, rows, parameters = cold_start
    if not len(rows):
        return
    indices = predictor.history.ids[entity].encode_rows(attributes.ids, rows)
    row_count = count_table_rows(predictor, entity, int(indices.max()))

    def extend_table(table: Array, values: Array | None = None) -> Array:
        table = np.concatenate([table, np.repeat(table[-1:], row_count - len(table), axis=0)])
        if values is not None:
            table[indices] = values
        return table

    corrected_model = predictor.get_models()[0]
    priors = corrected_model.priors
    if entity == USERS:
        model = priors.model._replace(user_components=extend_table(priors.model.user_components, parameters[0]))
        priors = priors._replace(model=model)
    else:
        item_means, item_loadings = parameters
        item_loadings[:, 0] = 1
        model = priors.model._replace(
            item_loadings=extend_table(priors.model.item_loadings, item_loadings),
            implicit_effects=extend_table(priors.model.implicit_effects),
        )
        priors = priors._replace(model=model, item_means=extend_table(priors.item_means, item_means))
    corrected_model.set_priors(priors)
    predictor.attribute_only_indices[entity].update(indices.tolist())


def count_table_rows(predictor: OnlinePredictor, entity: int, *new_indices: int) -> int:
    """The priors' tables reach the last fitted, attribute-only or new index, and have one more row for all others."""
    fitted_count = len(predictor.history.ids[entity].fitted_ids)
    return max([fitted_count - 1, *predictor.attribute_only_indices[entity], *new_indices]) + 2


def create_cold_start_snapshot(predictor: OnlinePredictor) -> Callable[[], None]:
    """A function that undoes every `apply_cold_start` from now on."""
    corrected_model = predictor.get_models()[0]
    priors = corrected_model.priors
    indices = set(predictor.attribute_only_indices[USERS]), set(predictor.attribute_only_indices[ITEMS])

    def restore_snapshot() -> None:
        predictor.attribute_only_indices = indices
        corrected_model.set_priors(priors)

    return restore_snapshot
