"""Conversion of a prediction log to one row per pair: it may have duplicates, be in long format, or lack ids."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from halfstar.data.arrow import to_numpy
from halfstar.data.duplicates import find_superseded_rows
from halfstar.data.ratings import Pairs, Ratings
from halfstar.evaluation.scoring.late_predictions import exclude_late_predictions, get_rating_times, is_after, is_late
from halfstar.evaluation.scoring.pairs import encode_groups, format_pair, has_duplicates
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.predictions import Predictions
from halfstar.io.reading import read_pairs
from halfstar.io.schema.predictions import SOURCE_COLUMN, get_source_column
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger

MAX_SYSTEMS = 50  # per file


def assign_truth_pairs(
    source: Predictions, truth: Ratings, truth_source: Source, read_keywords: ReadKeywords
) -> Predictions:
    """Give predictions without ids the pairs of `truth`, by position. `truth` was read from `truth_source`."""
    if not source.is_positional:
        return source
    ((name, column),) = source.columns.items()
    pairs = truth.to_pairs()
    if len(column) > len(truth) and not _is_stream(truth_source):
        pairs = read_pairs(truth_source, **read_keywords)  # includes the rows that `read` drops
    if np.isnan(column[len(pairs) :]).all():  # trailing blank lines
        column = column[: len(pairs)]
    if len(column) != len(pairs):
        raise HalfstarError(
            f"{source.name} has {len(column):,} predictions without ids, and {truth.name} has {len(pairs):,} rows. "
            "Give one for each row, in the same order and with NaN for none; or add columns of users and items."
        )
    note = f"{source.name} has no ids, so it is scored in the row order of {truth.name}."
    source = replace(
        source, pairs=replace(pairs, times=None), columns={name: column}, is_positional=False, notes=(note,)
    )
    if len(pairs) == len(truth):
        return source
    return source.take(np.delete(np.arange(len(pairs)), find_superseded_rows(pairs)))


def _is_stream(source: Source) -> bool:
    """Whether `source` can be read only once."""
    return isinstance(source, str | os.PathLike) and (source == "-" or Path(source).is_fifo())


def consolidate_log(source: Predictions, truth: Pairs | None, *, backtest: bool) -> Predictions:
    """One row per pair and fold, and one column per model. `truth` supplies the rating times.

    Predictions served after their ratings become abstentions, unless `backtest`.
    """
    keys = source.pairs.compute_pair_keys()
    if not has_duplicates(keys):
        return exclude_late_predictions(source, truth, backtest)
    if source.folds is not None:
        keys = encode_groups([keys, source.folds])
    rows_by_system = _group_rows_by_system(source, keys)
    if rows_by_system is None:
        return exclude_late_predictions(_deduplicate_rows(source, keys, truth), truth, backtest)
    return _pivot_systems(source, keys, rows_by_system, truth, backtest)


def _group_rows_by_system(source: Predictions, keys: Array) -> dict[str, Array] | None:
    """Each system's row indices if the log is in long format; None if systems alternate, as model versions do."""
    system_column = source.context.model_names
    if system_column is None or len(source.columns) != 1 or system_column.null_count:
        return None
    encoded = system_column.dictionary_encode()
    system_names = encoded.dictionary.to_pylist()
    system_indices = to_numpy(encoded.indices)

    def mark_mixed_groups(group_keys: Array) -> Array:
        """A mask of the rows whose group holds several systems."""
        _, first_rows, group_indices = np.unique(group_keys, return_index=True, return_inverse=True)
        differs_from_first = system_indices != system_indices[first_rows[group_indices]]
        return np.asarray(np.bincount(group_indices, differs_from_first)[group_indices] > 0)

    request_keys = keys if source.served_times is None else encode_groups([keys, source.served_times])
    if not mark_mixed_groups(request_keys).any() and mark_mixed_groups(keys).mean() <= 0.5:
        return None
    if len(system_names) > MAX_SYSTEMS:
        raise HalfstarError(
            f"{source.name} names {len(system_names):,} models, and the limit is {MAX_SYSTEMS}. Keep fewer."
        )
    return {name: np.flatnonzero(system_indices == index) for index, name in enumerate(system_names)}


def _pivot_systems(
    source: Predictions, keys: Array, rows_by_system: dict[str, Array], truth: Pairs | None, backtest: bool
) -> Predictions:
    """Convert long format to wide format, with one row per key in order of first occurrence."""
    _, first_rows, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    wide = source.take(first_rows)
    columns: dict[str, Array] = {}
    extras = {name: column for name, column in wide.extras.items() if name != SOURCE_COLUMN}
    notes = source.notes
    for name, rows in rows_by_system.items():
        system_log = replace(source.take(rows), name=f"{name} in {source.name}", notes=())
        system_log = exclude_late_predictions(_deduplicate_rows(system_log, keys[rows], truth), truth, backtest)
        first_occurrences = np.sort(np.unique(keys[rows], return_index=True)[1])
        target_rows = key_indices[rows[first_occurrences]]
        (values,) = system_log.columns.values()
        columns[name] = np.full(len(first_rows), np.nan)
        columns[name][target_rows] = values
        if SOURCE_COLUMN in system_log.extras:
            fallback_flags = np.zeros(len(first_rows))
            fallback_flags[target_rows] = system_log.extras[SOURCE_COLUMN]
            extras[get_source_column(name)] = fallback_flags
        notes += system_log.notes
    if source.truth is not None and source.served_times is None:
        _check_agreement(source, "ratings", source.truth, first_rows[key_indices])
    wide = replace(wide, columns=columns, extras=extras, notes=notes, context=replace(wide.context, model_names=None))
    return wide.take(np.argsort(first_rows))


def _deduplicate_rows(source: Predictions, keys: Array, truth: Pairs | None) -> Predictions:
    """One row per key, in order of first occurrence. Without serving times, duplicates must be equal."""
    _, first_rows, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    if len(first_rows) == len(keys):
        return source
    labeled_columns = [("predictions", column) for column in source.columns.values()]
    if source.truth is not None:
        labeled_columns.append(("ratings", source.truth))
    differs_from_first = np.any(
        [_mark_differences(column, column[first_rows[key_indices]]) for _, column in labeled_columns], axis=0
    )
    rating_times = get_rating_times(source, truth)
    served_times = source.served_times
    selected_rows = first_rows if served_times is None else _select_latest_rows(key_indices, served_times, rating_times)
    result = source.take(selected_rows[np.argsort(first_rows)])
    if served_times is None or not differs_from_first.any():
        for label, column in labeled_columns:
            _check_agreement(source, label, column, first_rows[key_indices])
        logger.info("%s: copies of earlier rows count once (%s).", source.name, f"{len(keys) - len(first_rows):,}")
        return result

    varying_key_count = np.count_nonzero(np.bincount(key_indices, differs_from_first) > 0)
    # If most differing duplicates share a serving time, an unrecognized column distinguishes them, and not the time.
    is_simultaneous = served_times == served_times[selected_rows[key_indices]]
    reference_rows = np.where(is_simultaneous, selected_rows[key_indices], np.arange(len(keys)))
    for label, column in labeled_columns:
        conflicting_keys = np.unique(key_indices[_mark_differences(column, column[reference_rows])])
        if 2 * len(conflicting_keys) > varying_key_count:
            _check_agreement(source, label, column, reference_rows)
    rule = "last prediction" + (" before the rating, if any" if np.isfinite(rating_times).any() else "")
    note = f"Pairs that {source.name} served more than once ({varying_key_count:,}) keep their {rule}."
    return replace(result, notes=(*source.notes, note))


def _select_latest_rows(pair_indices: Array, served_times: Array, rating_times: Array) -> Array:
    """For each pair, its last row served before the rating; else its last that is not late; else its last."""
    order = np.lexsort(
        (served_times, ~is_after(served_times, rating_times), ~is_late(served_times, rating_times), pair_indices)
    )
    return np.asarray(order[np.append(np.diff(pair_indices[order]) != 0, True)])


def _mark_differences(left: Array, right: Array) -> Array:
    """`left != right`, with NaN equal to NaN."""
    return np.asarray((left != right) & ~(np.isnan(left) & np.isnan(right)))


def _check_agreement(source: Predictions, label: str, column: Array, reference_rows: Array) -> None:
    """Raise if `column` differs from `column[reference_rows]`. `label` names the values in the message."""
    if (is_conflict := _mark_differences(column[reference_rows], column)).any():
        row = int(is_conflict.argmax())
        raise HalfstarError(
            f"{source.name} has conflicting {label} for {format_pair(source.pairs, row)}: "
            f"{column[reference_rows[row]]} and {column[row]}. Keep one row for each pair, or tell the rows apart "
            "with a column named time or model."
        )
