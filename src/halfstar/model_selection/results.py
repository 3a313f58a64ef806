"""Conversion of an experiment's fold results to its prediction table and list table."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.evaluation.reference_lists import append_reference_lists
from halfstar.evaluation.table import ListTable, PredictionTable, append_policy
from halfstar.model_selection.folds import FoldResult, Folds
from halfstar.model_selection.replay import UpdatePolicy
from halfstar.utils.arrays import Array


@dataclass(frozen=True, kw_only=True)
class ExperimentResults:
    """Each model's result on each evaluated fold. A label names one combination of a model and a policy."""

    models: dict[str, list[FoldResult]]
    fallback: list[FoldResult]
    policies: tuple[UpdatePolicy, ...]
    requested_names: Set[str]  # any other model is a reference

    @property
    def elapsed_seconds(self) -> dict[str, float]:
        """The total time over all folds, by label."""
        return {
            label: float(sum(result.elapsed_seconds[policy_index] for result in self.models[name]))
            for label, (name, policy_index) in self._combinations.items()
        }

    @property
    def selected_params(self) -> dict[str, list[dict[str, Any]]]:
        """The tuned or adapted hyperparameters of each fold, by label."""
        return {
            label: [result.settings for result in self.models[name]] for label, (name, _) in self._combinations.items()
        }

    @property
    def _combinations(self) -> dict[str, tuple[str, int]]:
        """The model name and policy index for each label, ordered by model."""
        return {
            name if len(self.policies) == 1 else append_policy(name, policy.name): (name, policy_index)
            for name in self.models
            for policy_index, policy in enumerate(self.policies)
        }

    def build_prediction_table(self, truth: Ratings, user_counts: Array, item_counts: Array) -> PredictionTable:
        """The counts are, for each row of `truth`, the number of training ratings of its user and of its item."""
        combinations = self._combinations
        fold_sizes = [result.predictions.shape[1] for result in self.fallback]
        fallback_predictions = {
            policy.name: np.concatenate([result.predictions[policy_index] for result in self.fallback])
            for policy_index, policy in enumerate(self.policies)
        }
        return PredictionTable(
            truth=truth,
            predictions={
                label: self._concatenate_predictions(name, policy_index)
                for label, (name, policy_index) in combinations.items()
            },
            folds=np.repeat(np.arange(len(fold_sizes), dtype=np.int32), fold_sizes) if len(fold_sizes) > 1 else None,
            fallback=fallback_predictions[self.policies[0].name],
            policy_fallbacks=fallback_predictions if len(fallback_predictions) > 1 else {},
            policies={label: self.policies[policy_index].name for label, (_, policy_index) in combinations.items()},
            user_counts=user_counts.astype(np.int32),
            item_counts=item_counts.astype(np.int32),
            references=frozenset(
                label for label, (name, _) in combinations.items() if name not in self.requested_names
            ),
        )

    def build_list_table(
        self, table: PredictionTable, folds: Folds, fold_indices: list[int], scale: tuple[float, float]
    ) -> ListTable:
        """The top-N lists that accompany `table`. `fold_indices` holds the evaluated folds, in order."""
        assert folds.list_users is not None
        model_items = {
            name: np.concatenate([result.top_items for result in results]) for name, results in self.models.items()
        }
        list_length = next(iter(model_items.values())).shape[1]
        references_by_fold = {
            fold_index: folds.build_fold_reference_lists(fold_index, list_length) for fold_index in set(fold_indices)
        }
        reference_items = {
            name: np.concatenate([references_by_fold[fold_index][name] for fold_index in fold_indices])
            for name in references_by_fold[0]
        }
        top_items = append_reference_lists(model_items, reference_items)
        users = [folds.list_users[fold_index] for fold_index in fold_indices]
        return ListTable(
            truth=table.truth,
            truth_folds=table.folds,
            scale=scale,
            users=np.concatenate(users),
            folds=np.repeat(np.arange(len(users)), list(map(len, users))),
            item_ids=folds.ratings.item_ids,
            items=top_items,
            references=frozenset(top_items.keys() - self.requested_names),
        )

    def _concatenate_predictions(self, name: str, policy_index: int) -> Array:
        """A model's predictions on all folds, with NaN where it abstained."""
        return np.concatenate(
            [
                np.where(result.is_model_prediction[policy_index], result.predictions[policy_index], np.nan)
                for result in self.models[name]
            ]
        )
