"""Users and items as vectors whose dot product is the model's prediction."""

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import from_numpy
from halfstar.kernels.online.corrections import factorize_corrections
from halfstar.online.predictor import OnlinePredictor
from halfstar.training.training_set import ITEMS, USERS, Queries
from halfstar.utils.arrays import Array, take_with_default
from halfstar.utils.threads import ThreadPool

# Columns of the users' vectors, each with the columns of the items' vectors that they multiply.
type FactorBlocks = list[tuple[Array, Array]]


def build_vector_table(predictor: OnlinePredictor, entity: int) -> pa.Table:
    """The `id` and `vector` of every user, or item, that the model knows."""
    users, items = (np.arange(len(vocabulary), dtype=np.int32) for vocabulary in predictor.history.ids)
    blocks = _factorize_fitted_scores(predictor, users, items)
    if not predictor.is_as_fitted:
        blocks += _factorize_corrections(predictor, users, items)
    step = predictor.pipeline.scale.unit
    origin = predictor.pipeline.scale.low - step
    blocks = [(user_block * step, item_block) for user_block, item_block in blocks]
    if origin:
        blocks.append((origin * _create_ones(users), _create_ones(items)))
    indices = (users, items)[entity]
    indices = indices[predictor.is_known(entity, indices)]
    vectors = np.hstack([block[entity][indices] for block in blocks], dtype=np.float32)
    column = pa.FixedSizeListArray.from_arrays(from_numpy(vectors.reshape(-1)), vectors.shape[1])
    return pa.Table.from_arrays([predictor.history.ids[entity].decode_indices(indices), column], ["id", "vector"])


def _factorize_fitted_scores(predictor: OnlinePredictor, users: Array, items: Array) -> FactorBlocks:
    """The factors of `CorrectedModel.predict_fitted_scores`."""
    fitted = predictor.pipeline.primary
    if (mean_parameters := fitted.algorithm._damped_mean_config) is not None:
        entity = mean_parameters[0] or USERS
        indices = (users, items)[entity]
        means = predictor.get_models()[0].predict_fitted_scores(Queries(indices, indices), ThreadPool(1))[0][:, None]
        return [(means, _create_ones(items)) if entity == USERS else (_create_ones(users), means)]
    model_vectors = fitted.algorithm.vectors(fitted.state)
    if model_vectors is None:
        return [_get_principal_components(predictor, users, items)]
    if predictor.is_as_fitted:
        return [model_vectors]
    # The model's vectors serve pairs of two fitted ids, and the principal components all other pairs.
    is_fitted_user = take_with_default(fitted.get_known_mask(USERS), users)[:, None]
    is_fitted_item = take_with_default(fitted.get_known_mask(ITEMS), items)[:, None]
    user_vectors, item_vectors = (
        np.pad(vectors, ((0, len(indices) - len(vectors)), (0, 0)))
        for vectors, indices in zip(model_vectors, (users, items), strict=True)
    )
    user_block, item_block = _get_principal_components(predictor, users, items)
    return [
        (user_vectors * is_fitted_user, item_vectors * is_fitted_item),
        (user_block * ~is_fitted_user, item_block),
        (user_block * is_fitted_user, item_block * ~is_fitted_item),
    ]


def _get_principal_components(predictor: OnlinePredictor, users: Array, items: Array) -> tuple[Array, Array]:
    """The leading components of the model's predictions, with the item means."""
    priors = predictor.get_models()[0].priors
    components = take_with_default(priors.model.user_components, users)
    loadings = take_with_default(priors.model.item_loadings, items)[:, : components.shape[1]]
    item_means = take_with_default(priors.item_means, items)
    return np.hstack([components, _create_ones(users)]), np.column_stack([loadings, item_means])


def _factorize_corrections(predictor: OnlinePredictor, users: Array, items: Array) -> FactorBlocks:
    """What the filters add at the model's current time."""
    state = predictor.get_models()[0].bank.state
    user_terms, effect_slopes, item_designs, item_terms = factorize_corrections(
        state, len(users), len(items), predictor.history.current_time
    )
    loadings = take_with_default(state.model.item_loadings, items)
    effects = take_with_default(state.model.implicit_effects, items)
    return [
        (user_terms, loadings),
        (effect_slopes, effects * loadings[:, : effects.shape[1]]),
        (item_designs, item_terms),
    ]


def _create_ones(indices: Array) -> Array:
    return np.ones((len(indices), 1), np.float32)
