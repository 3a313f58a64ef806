"""The prediction table and the list table. `evaluate` fills them by training and `score` from files."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.data.vocabulary import Vocabulary
from halfstar.utils.arrays import Array, fill_nan

MAX_LIST_LENGTH = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class ListTable:
    """Top-N lists over the whole catalogue, and the held-out ratings on which they are evaluated."""

    truth: Ratings
    truth_folds: Array | None  # the fold index of each held-out rating
    scale: tuple[float, float]
    users: Array  # (list_count,) indices into `truth.user_ids`
    folds: Array  # (list_count,) fold indices
    item_ids: Vocabulary
    items: dict[str, Array]  # by model name: (list_count, n) indices into `item_ids`, padded with -1
    references: frozenset[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictionTable:
    """Held-out ratings and each model's predictions of them. Every column has shape (row_count,)."""

    truth: Ratings  # a user-item pair recurs only in different repeats of a split
    predictions: dict[str, Array]  # float64 by model name, in input order; NaN where the model abstained
    folds: Array | None = None  # int32, numbered from 0 across repeats; None for a single split
    fallback: Array | None = None  # float64, never NaN; None without training ratings
    user_counts: Array | None = None  # the number of training ratings of the row's user
    item_counts: Array | None = None  # the number of training ratings of the row's item
    references: frozenset[str] = frozenset()  # the baselines that halfstar appended to `predictions`
    leave_one_out: bool = False  # every row had a separate training set
    is_temporal_split: bool = False  # the rows are later than the training ratings
    policies: dict[str, str] = field(default_factory=dict)  # the update policy, by model name
    policy_fallbacks: dict[str, Array] = field(default_factory=dict)  # by policy; empty unless there are several
    # By model name: what the model's own fallback served where it abstained; NaN in the other rows.
    served_fallbacks: dict[str, Array] = field(default_factory=dict)
    lists: ListTable | None = None
    weights: Array | None = None  # float64 in (0, 1]; NaN where a rating has no weight
    slice_rows: dict[str, dict[str, Array]] = field(default_factory=dict)  # row indices, by column and slice label

    def select_rows(self, rows: Array) -> PredictionTable:
        """The table restricted to `rows`. `slice_rows` is not reindexed, so it must be empty."""

        def select_optional(column: Array | None) -> Array | None:
            return None if column is None else column[rows]

        def select_each(columns: dict[str, Array]) -> dict[str, Array]:
            return {name: column[rows] for name, column in columns.items()}

        return replace(
            self,
            truth=self.truth.select_rows(rows),
            predictions=select_each(self.predictions),
            folds=select_optional(self.folds),
            fallback=select_optional(self.fallback),
            user_counts=select_optional(self.user_counts),
            item_counts=select_optional(self.item_counts),
            policy_fallbacks=select_each(self.policy_fallbacks),
            served_fallbacks=select_each(self.served_fallbacks),
            weights=select_optional(self.weights),
        )

    def select_models(self, names: Collection[str]) -> PredictionTable:
        """The table restricted to the models in `names`, in that order."""
        return replace(
            self,
            predictions={name: self.predictions[name] for name in names},
            served_fallbacks={name: column for name, column in self.served_fallbacks.items() if name in names},
        )

    @property
    def has_fallback(self) -> bool:
        return self.fallback is not None or bool(self.served_fallbacks)

    @property
    def has_multiple_policies(self) -> bool:
        return bool(self.policy_fallbacks)

    def get_fallback(self, name: str) -> Array | None:
        """What replaces a model's abstentions: its served fallback, else the fallback under its policy, else NaN."""
        return self._merged_fallbacks[name] if name in self.served_fallbacks else self._get_policy_fallback(name)

    def find_answered_rows(self) -> Array | None:
        """The indices of the rows in which every model has a prediction or a fallback; None if all rows do."""
        if self.fallback is not None:
            return None
        is_unanswered = np.zeros(len(self.truth), bool)
        for name, column in self.predictions.items():
            is_unanswered |= np.isnan(column) & np.isnan(self.served_fallbacks.get(name, np.nan))
        return np.flatnonzero(~is_unanswered) if is_unanswered.any() else None

    def get_other_models(self, name: str) -> list[str]:
        """The models other than `name`. References are included only if there is no other model."""
        other_models = [other for other in self.predictions if other != name]
        return [other for other in other_models if other not in self.references] or other_models

    def strip_policy(self, name: str) -> str:
        """A model's name without the `@policy` suffix."""
        return name.removesuffix(f"@{self.policies[name]}") if self.has_multiple_policies else name

    def _get_policy_fallback(self, name: str) -> Array | None:
        return self.policy_fallbacks.get(self.policies.get(name, ""), self.fallback)

    @cached_property
    def _merged_fallbacks(self) -> dict[str, Array]:
        return {
            name: served if (fallback := self._get_policy_fallback(name)) is None else fill_nan(served, fallback)
            for name, served in self.served_fallbacks.items()
        }


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """The provenance of a prediction table."""

    data_summary: dict[str, Any]  # `Ratings.summary()` of the input
    name: str  # of the input
    fingerprint: str
    split: str | None = None  # None for `score`
    repeats: int = 1
    seed: int = 0
    fallback: str | None = None  # the fallback's SPEC
    weight: str | None = None  # the name of the column that weights the errors
    seconds: dict[str, float] = field(default_factory=dict)  # fit and prediction time, by model name
    selected_settings: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by model name and fold
    notes: tuple[str, ...] = ()  # warnings from reading and training, shown with the result

    @classmethod
    def from_ratings(cls, ratings: Ratings, **fields: Any) -> RunInfo:
        return cls(data_summary=ratings.summary(), name=ratings.name, fingerprint=ratings.fingerprint, **fields)


def append_policy(model: str, policy: str) -> str:
    """A model's name in a table with several update policies."""
    return f"{model}@{policy}"


def make_unique_name(name: str, existing_names: Collection[str]) -> str:
    """`name`, with the suffix `#2`, `#3`, ... if it is in `existing_names`."""
    candidates = (name, *(f"{name}#{suffix}" for suffix in range(2, len(existing_names) + 2)))
    return next(candidate for candidate in candidates if candidate not in existing_names)
