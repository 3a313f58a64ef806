"""The model contract. `learn` and `estimate` are required; every other hook has a default.

Users and items are indices from 0. Ratings are normalized to the range 1 to 5, and a score is a predicted normalized
rating. `Model` adds the public methods, which use the original ids and rating scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from halfstar.training.configurable import Configurable
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator
from halfstar.training.training_set import ITEMS, USERS, Queries, Sample, Training
from halfstar.utils.arrays import Array, make_read_only_view
from halfstar.utils.errors import HalfstarError
from halfstar.utils.threads import ThreadPool

_PAIR_BATCH_SIZE = 1 << 14
# Members whose overrides are valid only for the `estimate` of the class that defines them.
_ESTIMATE_DEPENDENT_MEMBERS = (
    "estimate_all",
    "block_scorer",
    "unclipped",
    "vectors",
    "leave_one_out",
    "_damped_mean_config",
)


class DivergenceError(HalfstarError):
    """The optimizer diverged."""

    @classmethod
    def from_model(cls, model: Configurable) -> Self:
        return cls(f"{model.spec} diverged on these ratings. Lower its rate, or raise its regularisation.")


@dataclass(frozen=True, kw_only=True)
class Tags:
    """What the code of a model class guarantees. A subclass does not inherit them.

    Attributes:
        thread_safe: Several fits may run at once in one process.
        reproducible: The SPEC, the ratings and the seed determine the fit, so that it may be checkpointed and reused.
        direct_estimate: `estimate` returns a flat array that needs no validation and agrees with `estimate_all`, so
            that a single prediction may call it directly.
    """

    thread_safe: bool = False
    reproducible: bool = False
    direct_estimate: bool = False


BUILTIN_TAGS = Tags(thread_safe=True, reproducible=True, direct_estimate=True)


class Algorithm(Configurable):
    """A method that learns a `State` from ratings and computes scores from it."""

    tags: ClassVar[Tags] = Tags()
    needs: ClassVar[tuple[int, ...]] = (USERS, ITEMS)  # the entities for whose unknown ids it abstains
    uses_times: ClassVar[bool] = False
    uses_attributes: ClassVar[bool] = False
    follows_loss: ClassVar[bool] = True  # whether its predicted means are mapped to medians under the loss "mae"
    clips: ClassVar[bool] = False  # whether `estimate` clips intermediate values, so that high scores tie

    def __init_subclass__(cls) -> None:
        """Reset the inherited tags and, if the subclass overrides `estimate`, the members that depend on it."""
        super().__init_subclass__()
        cls.tags = vars(cls).get("tags", Tags())
        if "estimate" in vars(cls):
            for name in _ESTIMATE_DEPENDENT_MEMBERS:
                if name not in vars(cls):
                    setattr(cls, name, vars(Algorithm)[name])

    # Required hooks

    def learn(self, training: Training) -> State:
        """Fit on the training set. All that is learned goes into the returned state, and nothing on `self`."""
        raise HalfstarError(f"{self.name} needs a method learn(self, training) that returns a State.")

    def estimate(self, state: State, pairs: Queries) -> Array:
        """Unclipped scores of shape (pair_count,), with NaN to abstain.

        The ids of the entities in `needs` are always known. It may be called from several threads at once.
        """
        raise HalfstarError(f"{self.name} needs a method estimate(self, state, pairs) that returns scores.")

    # Hyperparameter selection

    @property
    def chooses(self) -> bool:
        """Whether any hyperparameter is selected on a validation set. If so, `choose` and `refit` replace `learn`.

        `learn` is still used if there are too few ratings for a validation set.
        """
        return False

    def choose(self, training: Training, probe: Sample) -> State:
        """Fit on `training` with the hyperparameters that minimize the loss on the validation set `probe`."""
        return self.learn(training)

    def refit(self, training: Training, guide: State) -> State:
        """Fit on `training` with the hyperparameters selected in `guide`, a state that `choose` returned."""
        return self.learn(training)

    # Optional hooks, for speed or further features

    def estimate_all(self, state: State, pairs: Queries, workers: ThreadPool) -> Array:
        """`estimate` for any number of pairs. The default runs it in batches on `workers`."""
        pairs = Queries(make_read_only_view(pairs.users), make_read_only_view(pairs.items), pairs.times)
        pair_count = len(pairs.users)
        batches = workers.map_chunks(lambda rows: self.estimate(state, pairs.take(rows)), pair_count, _PAIR_BATCH_SIZE)
        if sum(map(np.size, batches)) != pair_count or np.ndim(batches[0]) != 1:
            raise HalfstarError(f"{self.name}.estimate must return a flat array with one number for each pair.")
        return np.concatenate(batches)

    def block_scorer(self, state: State, items: Array) -> Callable[[Array], Array]:
        """A function from known users to their scores for the known `items`: float32, (len(users), len(items))."""

        def score_users(users: Array) -> Array:
            pairs = Queries(np.repeat(users, len(items)), np.tile(items, len(users)))
            return self.estimate_all(state, pairs, ThreadPool(1)).astype(np.float32).reshape(len(users), len(items))

        return score_users

    def unclipped(self, state: State, pairs: Queries) -> Array:
        """Scores without any clipping or output curve, which break ties between equal estimates."""
        return self.estimate_all(state, pairs, ThreadPool(1))

    def item_similarities(self, state: State, item: int) -> Array | None:
        """The similarity of every item to `item`, of shape (item_count,); None if the model defines none."""
        return None

    def vectors(self, state: State) -> tuple[Array, Array] | None:
        """User and item embeddings, one per row, whose dot product is the score; None if the model has none."""
        return None

    def leave_one_out(self, training: Training) -> tuple[Array, dict[str, Any]] | None:
        """Each rating's score from a fit without it, and the hyperparameters held fixed; None without a closed form."""
        return None

    @property
    def _damped_mean_config(self) -> tuple[int | None, float] | None:
        """For a damped mean, which online updates maintain exactly: its entity (None if global) and its damping."""
        return None

    def _estimate_memory_bytes(self, training: Training) -> float:
        """The approximate peak memory of a fit."""
        return 0

    @property
    def _submodels(self) -> tuple[Algorithm, ...]:
        """The models that an ensemble or a wrapper contains."""
        return ()

    @property
    def _combined_tags(self) -> Tags:
        """The tags that this model and all its submodels have."""
        all_tags = [self.tags, *(model._combined_tags for model in self._submodels)]
        return Tags(
            thread_safe=all(tags.thread_safe for tags in all_tags),
            reproducible=all(tags.reproducible for tags in all_tags),
            direct_estimate=all(tags.direct_estimate for tags in all_tags),
        )

    # Model files

    def verify(self, check: StateValidator) -> None:
        """Validate the shapes and ranges in a loaded state. Required if the model passes them to compiled kernels."""
