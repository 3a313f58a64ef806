"""An adapter from any object with `fit` and `predict` to the `Algorithm` contract."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.io.arguments import Predictor
from halfstar.training.algorithm import Algorithm
from halfstar.training.registry import MODELS
from halfstar.training.state import State
from halfstar.training.training_set import Queries, Training
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option
from halfstar.utils.threads import ThreadPool


class EstimatorAdapter(Algorithm):
    """Wraps a `Predictor` so that it can be evaluated, calibrated or blended.

    Every fit uses a deep copy, so the wrapped object is never modified. `State.objects` holds the fitted copy, the
    user ids, the item ids and the rating scale.

    A subclass of `Model` that overrides `fit`, `predict` or `update` is wrapped too, and keeps its parameters.
    """

    needs = ()
    uses_times = True
    uses_attributes = True
    follows_loss = False

    def __init__(self, wrapped: Predictor) -> None:
        super().__init__()
        self.wrapped: Any = wrapped
        name = getattr(wrapped, "name", None)
        self.name = name if isinstance(name, str) and name not in MODELS else type(wrapped).__name__  # type: ignore[misc]
        if isinstance(wrapped, Algorithm):
            self._declared_params = wrapped._declared_params  # type: ignore[misc]
            self._store_params(wrapped._explicit_params)

    def __repr__(self) -> str:
        return repr(self.wrapped)

    def _copy_unfitted(self, values: dict[str, Any]) -> Self:
        super()._copy_unfitted(values)  # raises for an unknown name
        return type(self)(self.wrapped.with_params(**values) if values else self.wrapped)

    def learn(self, training: Training) -> State:
        estimator = deepcopy(self.wrapped)
        ratings = training.to_ratings()
        context = training.context
        options = {
            "seed": context.seed,
            "loss": context.loss,
            "probe": context.validation_strategy,
            "threads": context.workers.threads,
        }
        keywords = _filter_keywords(estimator.fit, options) if isinstance(self.wrapped, Algorithm) else {}
        estimator.fit(ratings, **keywords)
        return State({}, objects=(estimator, ratings.user_ids, ratings.item_ids, training.scale))

    def estimate_all(self, state: State, pairs: Queries, workers: ThreadPool) -> Array:
        _, user_ids, item_ids, scale = state.objects
        has_ids = (pairs.users != UNKNOWN_INDEX) & (pairs.items != UNKNOWN_INDEX)
        users, items, times = pairs.take(has_ids)
        pairs_with_ids = Pairs(user_ids=user_ids, item_ids=item_ids, users=users, items=items, times=times)
        scores = np.full(len(has_ids), np.nan)
        scores[has_ids] = scale.normalize(self.predict_wrapped(state, pairs_with_ids))
        return scores

    def predict_wrapped(self, state: State, pairs: Pairs) -> Array:
        """The fitted object's predictions on the original rating scale, unclipped; NaN where it abstains."""
        estimator, user_ids, item_ids, _ = state.objects
        users = pairs.user_ids.match_id_type(user_ids).decode(pairs.users)
        items = pairs.item_ids.match_id_type(item_ids).decode(pairs.items)
        times = None if pairs.times is None else pairs.times.astype(np.int64)
        output = estimator.predict(users, items, **_filter_keywords(estimator.predict, {"times": times}))
        try:
            predictions = np.array(output, np.float64).reshape(len(pairs))
        except TypeError, ValueError:
            raise HalfstarError(
                f"{self.name}.predict(users, items) must return one number for each of the {len(pairs):,} pairs, "
                "with NaN where it abstains."
            ) from None
        if np.isinf(predictions).any():
            raise HalfstarError(f"{self.name} predicted an infinite rating. To abstain, return NaN.")
        if isinstance(self.wrapped, Algorithm) and estimator.__sklearn_is_fitted__():
            # An override that returns its parent's fallback prediction unchanged counts as abstaining.
            inherited = estimator.predict_pairs(pairs)
            predictions[~inherited.own & (predictions == inherited.values)] = np.nan
        return predictions

    def require_update_method(self) -> None:
        if not callable(getattr(self.wrapped, "update", None)):
            raise HalfstarError(
                f"{self.name} has no method update(ratings), which this policy needs. "
                f"Add one, or use {format_option('update', 'refit:30d')}."
            )

    def copy_state(self, state: State) -> State:
        """A state with a deep copy of the fitted object, for `update_wrapped` to modify."""
        return State({}, objects=(deepcopy(state.objects[0]), *state.objects[1:]))

    def update_wrapped(self, state: State, ratings: Ratings) -> None:
        """Pass new ratings to the fitted object's `update`, with ids of the types that `fit` received."""
        estimator, user_ids, item_ids, _ = state.objects
        estimator.update(
            replace(
                ratings,
                user_ids=ratings.user_ids.match_id_type(user_ids),
                item_ids=ratings.item_ids.match_id_type(item_ids),
            )
        )


def _filter_keywords(method: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """The subset of `keywords` that `method` accepts."""
    parameters = inspect.signature(method).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return keywords
    return {name: value for name, value in keywords.items() if name in parameters}
