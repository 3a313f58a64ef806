"""An evaluation set: the rows of a prediction table on which all models are compared, and their errors there."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import Any, cast

import numpy as np

from halfstar.evaluation.results import Entity, ErrorMetrics
from halfstar.evaluation.table import PredictionTable
from halfstar.metrics.grouped_errors import GroupedErrors, sum_errors
from halfstar.metrics.intervals import MeanEstimate, estimate_clustered_mean, estimate_weighted_mean
from halfstar.metrics.paired import BlockSummary, Clusters, merge_blocks, summarize_block, summarize_clusters
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.threads import ThreadPool

type RowBlock = slice | Array
type _CellKey = tuple[str, str | None]  # a model, and the model whose losses are subtracted

_BLOCK_SIZE = 1 << 16  # rows; a block fits in the CPU cache, and no column is copied whole


def _take_block(column: Array, block: RowBlock) -> Array:
    return column[block] if isinstance(block, slice) else column.take(block)  # faster than fancy indexing


class EvaluationSet:
    """The `rows` of a table (None for all), with abstentions replaced by the fallback's predictions."""

    def __init__(self, table: PredictionTable, rows: Array | None, threads: int | None) -> None:
        self.table = table
        self.rows = rows
        self.model_names = list(table.predictions)
        self._thread_count = ThreadPool(threads).threads
        self._cells_by_loss: dict[str, dict[_CellKey, Clusters]] = {}

    def __len__(self) -> int:
        return len(self.table.truth if self.rows is None else self.rows)

    @property
    def workers(self) -> ThreadPool:
        """A new pool on each access, because a pool stays cancelled after Ctrl-C while the result remains in use."""
        return ThreadPool(self._thread_count)

    @property
    def user_count(self) -> int:
        return int(np.count_nonzero(self.errors_by_user[self.model_names[0]].counts))

    @property
    def item_count(self) -> int:
        return int(np.count_nonzero(self.errors_by_item[self.model_names[0]].counts))

    @property
    def distinct_rating_count(self) -> int:
        """The number of user-item pairs. It is below `len` if repeats of a split held out a pair more than once."""
        if self._errors_by_pair is None:
            return len(self)
        return int(np.count_nonzero(self._errors_by_pair[self.model_names[0]].counts))

    def intersect(self, rows: Array) -> EvaluationSet:
        """The subset that lies in `rows`, which are unique row indices of the table."""
        shared_rows = rows if self.rows is None else np.intersect1d(rows, self.rows, assume_unique=True)
        return EvaluationSet(self.table, shared_rows, self._thread_count)

    def split_into_blocks(self, block_size: int = _BLOCK_SIZE) -> list[RowBlock]:
        ranges = [slice(start, start + block_size) for start in range(0, len(self), block_size)]
        return [row_range if self.rows is None else self.rows[row_range] for row_range in ranges]

    def select_values(self, column: Array) -> Array:
        """The values of a column of the table in the rows of this set."""
        return column if self.rows is None else column.take(self.rows)

    def get_predictions(self, name: str, block: RowBlock, take: Callable[[Array, Any], Array] = _take_block) -> Array:
        predictions = take(self.table.predictions[name], block)
        fallback = self.table.get_fallback(name)
        return predictions if fallback is None else fill_nan(predictions, take(fallback, block))

    def get_weights(self, block: RowBlock) -> Array | None:
        return None if self.table.weights is None else _take_block(self.table.weights, block)

    def get_fallback_share(self, name: str) -> float:
        """The share of the rows in which a fallback replaces the model."""
        return float(np.isnan(self.select_values(self.table.predictions[name])).mean())

    def compute_errors(self, name: str, block: RowBlock) -> Array:
        """Prediction minus rating, as float64."""
        ratings = _take_block(self.table.truth.values, block)
        return np.subtract(self.get_predictions(name, block), ratings, dtype=np.float64)

    def compute_metrics(self, name: str) -> ErrorMetrics:
        """A model's micro-averaged errors. The set must not be empty."""
        return ErrorMetrics(**self.errors_by_user[name].compute_micro_average())

    def map_models[R](self, function: Callable[[str], R]) -> dict[str, R]:
        """Call `function` with each model's name, in parallel."""
        return dict(zip(self.model_names, self.workers.map(function, self.model_names), strict=True))

    def aggregate_errors(self, group_indices: Array, group_count: int) -> dict[str, GroupedErrors]:
        """Each model's errors summed by group. `group_indices` has an entry for each row of the table."""
        blocks = self.split_into_blocks(max(_BLOCK_SIZE, 2 * group_count))
        counts = np.zeros(group_count, int)
        for block in blocks:
            counts += np.bincount(_take_block(group_indices, block), minlength=group_count)
        weights: Array = counts
        if self.table.weights is not None:
            row_weights = self.select_values(self.table.weights)
            weights = np.bincount(self.select_values(group_indices), row_weights, group_count)

        def aggregate_model(name: str) -> GroupedErrors:
            chunks = (
                (_take_block(group_indices, block), self.compute_errors(name, block), self.get_weights(block))
                for block in blocks
            )
            return sum_errors(chunks, counts, weights)

        return self.map_models(aggregate_model)

    @cached_property
    def errors_by_user(self) -> dict[str, GroupedErrors]:
        return self.aggregate_errors(self.table.truth.users, len(self.table.truth.user_ids))

    @cached_property
    def errors_by_item(self) -> dict[str, GroupedErrors]:
        return self.aggregate_errors(self.table.truth.items, len(self.table.truth.item_ids))

    def get_entity_errors(self, entity: Entity) -> dict[str, GroupedErrors]:
        return self.errors_by_user if entity == "user" else self.errors_by_item

    def estimate_mean_loss(self, loss: str, name: str) -> MeanEstimate | None:
        """A model's mean absolute (`loss="mae"`) or squared error, with a two-way cluster-robust standard error."""

        def get_weights_and_sums(grouped_errors: dict[str, GroupedErrors]) -> tuple[Array, Array]:
            return grouped_errors[name].weights, grouped_errors[name].get_loss_sums(loss)

        clusterings = [get_weights_and_sums(self.errors_by_user), get_weights_and_sums(self.errors_by_item)]
        if self.table.weights is not None and self._errors_by_pair is not None:
            return estimate_weighted_mean(clusterings, *get_weights_and_sums(self._errors_by_pair))
        sum_of_squares = self.summarize_cells(loss, name).sum_squared_residuals()
        return estimate_clustered_mean(clusterings, sum_of_squares, self.distinct_rating_count)

    def summarize_cells(self, loss: str, name: str, subtracted_model: str | None = None) -> Clusters:
        """A model's losses, minus those of any `subtracted_model`, with a cluster for each user-item pair (cell)."""
        if (by_pair := self._errors_by_pair) is not None:
            subtracted_sums = 0 if subtracted_model is None else by_pair[subtracted_model].get_loss_sums(loss)
            return summarize_clusters(by_pair[name].weights, by_pair[name].get_loss_sums(loss) - subtracted_sums)
        if loss not in self._cells_by_loss:
            self._cells_by_loss[loss] = self._summarize_rows(loss)
        cells = self._cells_by_loss[loss]
        if (name, subtracted_model) in cells:
            return cells[name, subtracted_model]
        return cells[cast(str, subtracted_model), name].negate()

    @cached_property
    def _errors_by_pair(self) -> dict[str, GroupedErrors] | None:
        """Errors summed by user-item pair; None if the ratings are unweighted and no pair is repeated."""
        if self.table.weights is None:
            if self.table.folds is None:
                return None
            keys = self._compute_pair_keys()
            keys.sort()
            if (keys[1:] != keys[:-1]).all():
                return None
        unique_keys, inverse = np.unique(self._compute_pair_keys(), return_inverse=True)
        pair_indices = np.zeros(len(self.table.truth), np.intp)
        pair_indices[slice(None) if self.rows is None else self.rows] = inverse
        return self.aggregate_errors(pair_indices, len(unique_keys))

    def _compute_pair_keys(self) -> Array:
        truth = self.table.truth
        ratings = truth if self.rows is None else truth.select_rows(self.rows)
        return ratings.compute_pair_keys()

    def _summarize_rows(self, loss: str) -> dict[_CellKey, Clusters]:
        """`summarize_cells` of every model and every two models in one pass, where each row is a distinct pair."""
        keys: list[_CellKey] = [*combinations(self.model_names, 2), *((name, None) for name in self.model_names)]
        loss_function = np.abs if loss == "mae" else np.square

        def summarize_keys(block: RowBlock) -> list[BlockSummary]:
            losses = {name: loss_function(self.compute_errors(name, block)) for name in self.model_names}
            return [
                summarize_block(losses[name] if subtracted is None else losses[name] - losses[subtracted])
                for name, subtracted in keys
            ]

        summaries_by_key = zip(*self.workers.map(summarize_keys, self.split_into_blocks()), strict=True)
        return dict(zip(keys, map(merge_blocks, summaries_by_key), strict=True))
