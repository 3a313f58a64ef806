"""Building a prediction table from true ratings and other systems' predictions."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from halfstar.data.ratings import Ratings
from halfstar.evaluation.scoring.alignment import AlignedPredictions, align_predictions
from halfstar.evaluation.scoring.fallbacks import add_fitted_fallback, separate_fallbacks
from halfstar.evaluation.scoring.late_predictions import check_served_times
from halfstar.evaluation.scoring.logs import assign_truth_pairs, consolidate_log
from halfstar.evaluation.scoring.pairs import PairIndex, encode_groups, format_pair
from halfstar.evaluation.scoring.slicing import (
    ContextSource,
    add_slices_and_weights,
    check_requested_columns,
    read_attribute_contexts,
)
from halfstar.evaluation.scoring.sources import check_prediction_column, is_leave_one_out, list_named_sources
from halfstar.evaluation.table import PredictionTable, RunInfo, make_unique_name
from halfstar.io.arguments import ReadKeywords, Source, drop_feature_keywords
from halfstar.io.parsing.column_names import REFERENCE_MODEL_NAME
from halfstar.io.predictions import Predictions, get_fallback_flags, read_predictions
from halfstar.io.reading import create_ratings, read, read_with_context
from halfstar.io.schema.metadata import MetadataRequest
from halfstar.io.schema.predictions import is_source_column
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option
from halfstar.utils.threads import ThreadPool
lazy from halfstar.training.spec import ModelLike

type _TableWithMetadata = tuple[PredictionTable, tuple[str, ...], list[ContextSource]]  # with notes and extra columns


def build_prediction_table(
    truth_source: Source,
    prediction_sources: Source | None,
    train_source: Source | None,
    fallback: ModelLike,
    loss: str,
    seed: int,
    threads: int | None,
    read_keywords: ReadKeywords,
    column_request: MetadataRequest,
    backtest: bool,
) -> tuple[PredictionTable, RunInfo]:
    """The table that `score` evaluates. If `prediction_sources` is None, `truth_source` holds the predictions too."""
    if train_source is None and not (isinstance(fallback, str) and fallback == REFERENCE_MODEL_NAME):
        raise HalfstarError(f"A fallback needs training ratings of its own. Give them with {format_option('train')}.")
    if prediction_sources is None:
        table, notes, contexts = _read_single_source(truth_source, threads, read_keywords, column_request, backtest)
    else:
        named_sources = list_named_sources(prediction_sources)
        table, notes, contexts = _join_sources(
            truth_source, named_sources, threads, read_keywords, column_request, backtest
        )
    contexts += read_attribute_contexts(column_request, table.truth, table.truth, read_keywords)
    check_requested_columns(column_request, contexts)
    unique_ratings = table.truth
    unique_ratings.check_nonconstant_ratings()
    if table.folds is not None:  # a pair may occur in several folds
        unique_ratings = unique_ratings.take(np.unique(unique_ratings.compute_pair_keys(), return_index=True)[1])
    run = RunInfo.from_ratings(unique_ratings, seed=seed, notes=notes)
    if train_source is not None:
        train_ratings = read(train_source, threads=threads, **read_keywords)
        table, run = add_fitted_fallback(table, run, train_ratings, fallback, loss, threads)
    return add_slices_and_weights(table, run, column_request, contexts)


def _read_single_source(
    source: Source, threads: int | None, read_keywords: ReadKeywords, column_request: MetadataRequest, backtest: bool
) -> _TableWithMetadata:
    """Read a source that holds both the true ratings and the predictions."""
    predictions = read_predictions(source, column_request, threads=threads, **drop_feature_keywords(read_keywords))
    check_prediction_column([predictions], read_keywords)
    check_served_times(predictions, predictions.pairs, backtest)
    if not predictions.is_positional:
        predictions = consolidate_log(predictions, None, backtest=backtest)
    table = _convert_to_table(predictions, read_keywords)
    table, fallback_notes = separate_fallbacks(table, get_fallback_flags(predictions))
    return table, predictions.notes + fallback_notes, [(table.truth, predictions.context)]


def _convert_to_table(source: Predictions, read_keywords: ReadKeywords) -> PredictionTable:
    if source.truth is None or not source.columns:
        raise HalfstarError(
            f"{source.name} does not hold both a rating column and a column of predictions. Give the "
            "predictions after the truth, as further files or frames."
        )
    for name, column in {"rating": source.truth, **source.extras}.items():
        if not is_source_column(name) and not np.isfinite(column).all():
            pair = format_pair(source.pairs, int(np.isfinite(column).argmin()))
            raise HalfstarError(f"{source.name} has no {name} for {pair}. Fill it in or remove the row.")
    truth = replace(create_ratings(source.pairs, source.truth, source.mode), name=source.name)
    fallbacks_by_policy = {
        name.partition("@")[2]: column for name, column in source.extras.items() if name.startswith("fallback@")
    }
    policies = {name: _parse_policy(name, fallbacks_by_policy) for name in source.columns}
    return PredictionTable(
        truth=read(truth, scale=read_keywords.get("scale")),
        predictions=source.columns,
        folds=_merge_folds([] if source.folds is None else [source.folds]),
        fallback=source.extras.get("fallback"),
        user_counts=source.extras.get("user_ratings"),
        item_counts=source.extras.get("item_ratings"),
        references=source.references if source.columns.keys() - source.references else frozenset(),
        policies=policies if fallbacks_by_policy else {},
        policy_fallbacks=fallbacks_by_policy,
        leave_one_out=is_leave_one_out(source),
        is_temporal_split=bool(fallbacks_by_policy),
    )


def _parse_policy(column_name: str, policies: Collection[str]) -> str:
    """The update policy of a replay column named MODEL@POLICY; "never" for any other column."""
    return next((policy for policy in policies if column_name.endswith(f"@{policy}")), "never")


def _join_sources(
    truth_source: Source,
    named_sources: list[tuple[str | None, Any]],
    threads: int | None,
    read_keywords: ReadKeywords,
    column_request: MetadataRequest,
    backtest: bool,
) -> _TableWithMetadata:
    """Read the true ratings, and join each of `named_sources` to them."""
    truth: Ratings
    truth, truth_context = read_with_context(truth_source, column_request, threads=threads, **read_keywords)
    workers = ThreadPool(threads)
    source_keywords = drop_feature_keywords(read_keywords)
    source_request = replace(column_request, has_external_truth=True)

    def prefetch_source(index: int) -> Predictions | None:
        if index < len(named_sources):
            return read_predictions(named_sources[index][1], source_request, threads=threads, **source_keywords)
        _ = truth.fingerprint  # no source is left, so the idle thread fills this cache
        return None

    # Sorting uses one core, so each source is read while the truth or the previous source is being sorted.
    source, truth_index = _run_concurrently(workers, partial(prefetch_source, 0), partial(PairIndex, truth, workers))
    builder = _TableBuilder(truth)
    contexts: list[ContextSource] = [(truth, truth_context)]
    for index, (explicit_name, _) in enumerate(named_sources):
        assert source is not None
        has_rating_column = source.truth is not None
        source = replace(source, name=explicit_name or source.name)
        source = assign_truth_pairs(source, truth, truth_source, source_keywords)
        source, aligned = _run_concurrently(
            workers,
            partial(prefetch_source, index + 1),
            partial(align_predictions, source, truth_index, backtest=backtest),
        )
        builder.add_source(aligned, explicit_name, has_rating_column)
        if column_request.slices or column_request.weight is not None:
            contexts.append((aligned.source.pairs, aligned.source.context))
        del aligned  # frees the source's rows before the next source is aligned
    check_prediction_column(builder.empty_sources, read_keywords)
    table, notes = builder.build_table()
    return table, notes, contexts


class _TableBuilder:
    """Accumulates aligned sources under unique model names."""

    def __init__(self, truth: Ratings) -> None:
        self.empty_sources: list[Predictions] = []  # the metadata of each source, without its rows
        self._truth = truth
        self._columns: dict[str, Array] = {}
        self._fallback_flags: dict[str, Array] = {}
        self._fold_columns: list[Array] = []
        self._is_leave_one_out = False
        self._unmatched_clauses: list[str] = []
        self._notes: list[str] = []

    def add_source(self, aligned: AlignedPredictions, explicit_name: str | None, has_rating_column: bool) -> None:
        source = aligned.source
        self._notes += source.notes
        columns = dict(aligned.columns)
        for name, column in aligned.columns.items():
            if not has_rating_column and len(columns) > 1 and _equals_truth(column, self._truth):
                del columns[name]
                self._notes.append(f"The column {name!r} of {source.name} equals the truth, so it is not a model.")
        for name, column in columns.items():
            if explicit_name is None:
                model_name = name
            else:
                model_name = explicit_name if len(columns) == 1 else f"{explicit_name}/{name}"
            model_name = make_unique_name(model_name, self._columns)
            self._columns[model_name] = column
            if name in aligned.fallback_flags:
                self._fallback_flags[model_name] = aligned.fallback_flags[name]
        if aligned.folds is not None:
            self._fold_columns.append(aligned.folds)
        if aligned.unmatched_count:
            self._unmatched_clauses.append(f"{source.name} has {aligned.unmatched_count:,}")
        self._is_leave_one_out |= is_leave_one_out(source)
        self.empty_sources.append(source.take(np.zeros(0, np.intp)))

    def build_table(self) -> tuple[PredictionTable, tuple[str, ...]]:
        """The table and its notes."""
        notes = list(self._notes)
        if self._unmatched_clauses:
            notes.append(f"Pairs that the truth lacks are ignored: {'; '.join(self._unmatched_clauses)}.")
        table = PredictionTable(
            truth=self._truth,
            predictions=self._columns,
            folds=_merge_folds(self._fold_columns),
            leave_one_out=self._is_leave_one_out,
        )
        table, fallback_notes = separate_fallbacks(table, self._fallback_flags)
        return table, (*notes, *fallback_notes)


def _equals_truth(column: Array, truth: Ratings) -> bool:
    """Whether `column` has predictions, and each equals its true rating."""
    has_prediction = ~np.isnan(column)
    return bool(has_prediction.any() and (column == truth.values)[has_prediction].all())


def _run_concurrently[A, B](
    workers: ThreadPool, first_job: Callable[[], A], second_job: Callable[[], B]
) -> tuple[A, B]:
    jobs: list[Callable[[], Any]] = [first_job, second_job]
    first_result, second_result = workers.map(lambda job: job(), jobs)
    return first_result, second_result


def _merge_folds(fold_columns: list[Array]) -> Array | None:
    """Int32 fold indices from 0, each within one fold of every column; None if that leaves a single fold."""
    if not fold_columns:
        return None
    folds = encode_groups(fold_columns).astype(np.int32)
    return folds if folds.any() else None
