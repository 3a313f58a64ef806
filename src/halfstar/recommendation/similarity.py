"""The items most similar to an item, and the users most similar to a user."""

import numpy as np

from halfstar.online.predictor import OnlinePredictor
from halfstar.training.training_set import ITEMS, USERS
from halfstar.utils.arrays import Array


def find_similar_items(predictor: OnlinePredictor, item: int, is_eligible: Array, n: int) -> tuple[Array, Array]:
    """By the model's own similarity if it has one for this item, and otherwise by shared users."""
    fitted = predictor.pipeline.primary
    is_fitted = fitted.get_known_mask(ITEMS)[min(item, len(predictor.pipeline.item_ids))]
    similarities = fitted.algorithm.item_similarities(fitted.state, item) if is_fitted else None
    if similarities is None:
        similarities = _compute_interaction_cosines(predictor, ITEMS, item)
    return _select_most_similar(similarities * is_eligible[: len(similarities)], item, n)


def find_similar_users(predictor: OnlinePredictor, user: int, n: int) -> tuple[Array, Array]:
    """By the cosine of their latent factors if the model has any, and otherwise by shared items."""
    factors = np.zeros(0)
    if predictor.is_updatable:
        factors = predictor.get_models()[0].get_user_components(len(predictor.history.ids[USERS]))[:, 1:]
    if not factors.size:
        return _select_most_similar(_compute_interaction_cosines(predictor, USERS, user), user, n)
    norms = np.maximum(np.linalg.norm(factors, axis=1), 1e-12)
    return _select_most_similar(factors @ factors[user] / (norms * norms[user]), user, n)


def _compute_interaction_cosines(predictor: OnlinePredictor, entity: int, index: int) -> Array:
    """The cosine between one row, or column, of the binary interaction matrix and every other."""
    ids = predictor.history.ids
    rated = predictor.get_user_ratings(np.arange(len(ids[USERS])))
    coordinates = np.repeat(np.arange(len(rated.indptr) - 1), np.diff(rated.indptr)), rated.indices
    indices, other_indices = coordinates[entity], coordinates[1 - entity]
    is_linked = np.zeros(len(ids[1 - entity]), bool)
    is_linked[other_indices[indices == index]] = True
    shared_counts = np.bincount(indices[is_linked[other_indices]], minlength=len(ids[entity]))
    counts = np.bincount(indices, minlength=len(ids[entity]))
    return np.asarray(shared_counts / np.sqrt(np.maximum(counts * counts[index], 1)))


def _select_most_similar(similarities: Array, query_index: int, n: int) -> tuple[Array, Array]:
    candidates = np.flatnonzero((similarities > 0) & (np.arange(len(similarities)) != query_index))
    nearest = candidates[np.argsort(-similarities[candidates], kind="stable")[:n]]
    return nearest, similarities[nearest]
