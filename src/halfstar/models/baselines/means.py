"""The global mean, user mean and item mean predictors."""

from typing import Any, ClassVar

import numpy as np

from halfstar.estimator.model import Model
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.baseline import center_moments, compute_damped_means
from halfstar.training.params import param
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array


class Mean(Model):
    """The mean of all training ratings.

    It is the constant that minimises squared error. Unknown users and items get the same prediction, so the model
    never abstains.
    """

    name = "mean"
    tags = BUILTIN_TAGS
    needs = ()
    follows_loss = False
    _damped_mean_config = (None, 0.0)

    def learn(self, training: Training) -> State:
        return State({}, {"mean": training.baseline.mean})

    def estimate(self, state: State, pairs: Queries) -> Array:
        return np.full(len(pairs.users), state.numbers["mean"])

    def verify(self, check: StateValidator) -> None:
        check.number("mean")

    def leave_one_out(self, training: Training) -> tuple[Array, dict[str, Any]]:
        return training.compute_leave_one_out_means(training.scale.normalize(training.ratings.values)), {}


class _GroupMean(Model):
    """The damped mean rating of each user or of each item."""

    _entity: ClassVar[int]
    follows_loss = False

    damping: float = param(
        float, default=0.0, valid=(0, 1e6), search=(0.5, 100), help="prior pseudo-count of the global mean"
    )

    @property
    def _damped_mean_config(self) -> tuple[int, float]:
        return self._entity, self.damping

    def learn(self, training: Training) -> State:
        global_mean = training.baseline.mean
        biases, _ = compute_damped_means(center_moments(training.moments[self._entity], global_mean), self.damping)
        return State({"means": global_mean + biases}, {"mean": global_mean})

    def estimate(self, state: State, pairs: Queries) -> Array:
        return state["means"].take(pairs.users if self._entity == USERS else pairs.items)

    def verify(self, check: StateValidator) -> None:
        check.number("mean")
        id_count = check.users if self._entity == USERS else check.items
        check.array("means", np.float64, id_count + 1)

    def leave_one_out(self, training: Training) -> tuple[Array, dict[str, Any]]:
        normalized_ratings = training.scale.normalize(training.ratings.values)
        group_indices = training.ratings.users if self._entity == USERS else training.ratings.items
        counts, sums, _ = training.moments[self._entity][group_indices].T
        remaining_counts = np.where(counts > 1, counts - 1, np.nan)
        damped_sums = (
            sums - normalized_ratings + self.damping * training.compute_leave_one_out_means(normalized_ratings)
        )
        return damped_sums / (remaining_counts + self.damping), {}


class UserMean(_GroupMean):
    """The user's mean rating.

    Predicts `(sum + damping * global mean) / (count + damping)`, which minimises squared error with an L2 penalty of
    `damping` on the difference from the global mean. It abstains on unknown users; the item may be unknown.
    """

    name = "user-mean"
    tags = BUILTIN_TAGS
    needs = (USERS,)
    _entity = USERS


class ItemMean(_GroupMean):
    """The item's mean rating.

    Predicts `(sum + damping * global mean) / (count + damping)`, which minimises squared error with an L2 penalty of
    `damping` on the difference from the global mean. It abstains on unknown items; the user may be unknown.
    """

    name = "item-mean"
    tags = BUILTIN_TAGS
    needs = (ITEMS,)
    _entity = ITEMS
