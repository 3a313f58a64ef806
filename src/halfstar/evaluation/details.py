"""The detailed analysis: error distributions over users, items and folds, slices, top predictions and error curves."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from halfstar.data.vocabulary import Vocabulary
from halfstar.evaluation.analysis import Analysis
from halfstar.evaluation.results import (
    BuiltInSlices,
    Entity,
    EntityError,
    ErrorDistribution,
    FoldErrors,
    Timeline,
    TopPredictions,
)
from halfstar.evaluation.slices import compute_built_in_slices, compute_timeline
from halfstar.metrics.grouped_errors import LOSSES, GroupedErrors
from halfstar.utils.errors import HalfstarError, validate_integer
lazy from halfstar.calibration.error_curve import ErrorCurve, fit_error_curve
lazy from halfstar.evaluation.top_predictions import evaluate_top_predictions

DEFAULT_TOP_COUNT = 5
_PERCENTILES = (5, 25, 50, 75, 95)
_WORST_ENTITY_COUNT = 5
_MIN_WORST_ENTITY_RATINGS = 5  # so that a single large error does not make a user or item one of the worst


class DetailedAnalysis:
    """The results that need further passes over the ratings, each computed on first access."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self._table = analysis.table
        self._evaluation_set = analysis.evaluation_set
        self._top_predictions: dict[int, TopPredictions | None] = {}  # by list length

    def precompute(self, top_count: int) -> None:
        """Compute the slowest results concurrently, as each has a serial step."""
        if not self._table.leave_one_out:
            _ = fit_error_curve, evaluate_top_predictions  # resolve the lazy imports before any worker thread imports
        tasks: list[Callable[[], object]] = [
            lambda: self.get_top_predictions(top_count),
            lambda: (self.curves, self.slices, self.analysis.models),
        ]
        self._evaluation_set.workers.map(lambda task: task(), tasks)

    @cached_property
    def distributions(self) -> dict[Entity, dict[str, ErrorDistribution]]:
        """The distribution of the per-user and per-item errors, by entity and model name."""
        truth = self._table.truth
        vocabularies: dict[Entity, Vocabulary] = {"user": truth.user_ids, "item": truth.item_ids}
        return {
            entity: {
                name: _summarize_distribution(errors, self.analysis.loss, ids)
                for name, errors in self._evaluation_set.get_entity_errors(entity).items()
            }
            for entity, ids in vocabularies.items()
        }

    @cached_property
    def fold_errors(self) -> FoldErrors | None:
        """None with a single fold, and under leave-one-out."""
        folds = self._table.folds
        if folds is None or self._table.leave_one_out:
            return None
        errors_by_model = self._evaluation_set.aggregate_errors(folds, int(folds.max()) + 1)
        counts = errors_by_model[self.analysis.best_model].counts
        if np.count_nonzero(counts) < 2:
            return None
        return FoldErrors(
            fold_indices=np.flatnonzero(counts).tolist(),
            rating_counts=counts[counts > 0].tolist(),
            errors={
                name: {loss: errors.compute_per_group(loss)[counts > 0].tolist() for loss in LOSSES}
                for name, errors in errors_by_model.items()
            },
        )

    @cached_property
    def slices(self) -> BuiltInSlices:
        return compute_built_in_slices(self._evaluation_set, self.analysis.scale)

    @cached_property
    def timeline(self) -> Timeline | None:
        return compute_timeline(self._evaluation_set)

    def get_top_predictions(self, top_count: int) -> TopPredictions | None:
        """Metrics on each user's `top_count` highest predictions; None if no held-out items can be ranked."""
        top_count = validate_integer(top_count, "top", 1)
        if self._table.leave_one_out:
            return None
        if top_count not in self._top_predictions:
            scale = self.analysis.scale
            self._top_predictions[top_count] = evaluate_top_predictions(self._evaluation_set, scale, top_count)
        return self._top_predictions[top_count]

    def compute_curve(self, name: str) -> ErrorCurve:
        """The error curve of a model's predictions, excluding the fallback's."""
        if self._table.leave_one_out:
            raise HalfstarError(
                "Leave-one-out predictions carry each other's ratings, so their curve would mislead. "
                "Use another split, such as holdout:0.2."
            )
        return fit_error_curve(
            self._table.predictions[name],
            self._table.truth.values,
            self.analysis.scale,
            loss=self.analysis.loss,
            workers=self._evaluation_set.workers,
        )

    @cached_property
    def curves(self) -> dict[str, ErrorCurve]:
        """Every model's error curve; empty under leave-one-out."""
        if self._table.leave_one_out:
            return {}
        return {name: self.compute_curve(name) for name in self._table.predictions}


def _summarize_distribution(grouped_errors: GroupedErrors, loss: str, ids: Vocabulary) -> ErrorDistribution:
    errors = grouped_errors.compute_per_group(loss)
    counts = grouped_errors.counts
    percentiles = np.percentile(errors[counts > 0], _PERCENTILES)
    candidates = np.flatnonzero(counts >= min(_MIN_WORST_ENTITY_RATINGS, counts.max()))
    worst_indices = candidates[np.argsort(-errors[candidates], kind="stable")[:_WORST_ENTITY_COUNT]]
    return ErrorDistribution(
        percentiles=dict(zip(_PERCENTILES, percentiles.tolist(), strict=True)),
        worst_entities=[
            EntityError(id=entity_id, rating_count=int(counts[index]), error=float(errors[index]))
            for index, entity_id in zip(worst_indices, ids.decode_to_arrow(worst_indices).to_pylist(), strict=True)
        ],
    )
