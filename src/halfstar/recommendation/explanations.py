"""Which of a user's ratings raised an item in their list."""

import numpy as np

from halfstar.kernels.sparse import CsrMatrix
from halfstar.online.predictor import OnlinePredictor
from halfstar.recommendation.candidates import compute_strengths
from halfstar.recommendation.recommender import Recommender
from halfstar.training.training_set import Queries
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool


def find_reasons(recommender: Recommender, user: int, item: int, n: int, rank: str) -> tuple[Array, Array]:
    """The `n` rated items that raise this one most, and each one's first-order effect on the log of its list score.

    The list score is the interaction score times the probability of a like. The first is a sum over the rated items.
    The second follows from the predicted rating, which each of them moves through the user's latent factors. The
    ranking "rating" has only the second.
    """
    predictor = recommender.predictor
    rated = predictor.get_user_ratings(np.array([user]))
    effects = (
        _compute_interaction_effects(recommender, rated, item) if rank == "liked" else np.zeros(len(rated.indices))
    )
    if predictor.is_updatable:
        pair = Queries(np.array([user], np.int32), np.array([item], np.int32))
        like_probability = recommender.predict_like_probability(predictor.predict_scores(pair, ThreadPool(1))[0])
        effects += recommender.like_slope * (1 - like_probability) * _compute_score_effects(predictor, rated, item)
    positive = np.flatnonzero((effects > 0) & (rated.indices != item))
    largest = positive[np.argsort(-effects[positive], kind="stable")[:n]]
    return rated.indices[largest].astype(np.int32), effects[largest]


def _compute_interaction_effects(recommender: Recommender, rated: CsrMatrix, item: int) -> Array:
    """Each rated item's share of the interaction score."""
    popularity = recommender.get_popularity()
    weights = recommender.get_candidate_model().get_weights(rated.indices, item)
    terms = compute_strengths(rated, recommender.predictor.pipeline.baseline.mean) * weights * popularity.trends[item]
    return np.asarray(terms / (terms.sum() + popularity.base_scores[item]) if terms.sum() > 0 else 0.0 * terms)


def _compute_score_effects(predictor: OnlinePredictor, rated: CsrMatrix, item: int) -> Array:
    """What each rating adds to the item's score in the ridge regression that the user's filter solves.

    The user's bias is left out, as it raises every item alike.
    """
    priors = predictor.get_models()[0].priors
    rows = np.minimum(np.append(rated.indices, item), len(priors.item_means) - 1)
    loadings = priors.model.item_loadings[rows, : len(priors.users.precision)].astype(np.float64)
    design, item_loadings = loadings[:-1], loadings[-1]
    residuals = rated.data - priors.item_means[rows[:-1]]
    precision = priors.users.precision * priors.model.noise_variance + design.T @ design
    bias = np.linalg.solve(precision, design.T @ residuals)[0]
    return np.asarray(design[:, 1:] @ np.linalg.solve(precision[1:, 1:], item_loadings[1:]) * (residuals - bias))
