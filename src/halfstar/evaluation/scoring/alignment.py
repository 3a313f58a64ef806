"""Alignment of a predictions file with the rows of the true ratings."""

from dataclasses import dataclass, replace

import numpy as np

from halfstar.data.ratings import Pairs
from halfstar.evaluation.scoring.late_predictions import check_served_times, is_after
from halfstar.evaluation.scoring.logs import consolidate_log
from halfstar.evaluation.scoring.pairs import PairIndex, format_pair, has_duplicates
from halfstar.io.predictions import Predictions, get_fallback_flags
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

_SWAP_SAMPLE_SIZE = 1000  # pairs
_MIN_SWAPPED_MATCH_RATE = 0.9


@dataclass(frozen=True, eq=False)
class AlignedPredictions:
    """A file's float64 columns with one entry per true rating; NaN where the file lacks the pair."""

    columns: dict[str, Array]
    fallback_flags: dict[str, Array]  # 1 where a model's fallback served the prediction
    folds: Array | None
    served_times: Array | None
    unmatched_count: int  # the file's pairs that are not in the true ratings
    source: Predictions  # the file, with one row per pair


def align_predictions(source: Predictions, truth_index: PairIndex, *, backtest: bool) -> AlignedPredictions:
    """Reorder the columns of `source` to the rows of `truth_index`. Late predictions count only if `backtest`."""
    truth = truth_index.pairs
    check_served_times(source, source.pairs if truth.times is None else truth, backtest)
    aligned, may_have_duplicates = _scatter_columns(source, truth_index)
    if not may_have_duplicates and not _may_have_late_rows(aligned, truth):
        return aligned
    source = replace(source, truth=None)  # the file's own rating column is ignored
    consolidated = consolidate_log(source, truth, backtest=backtest)
    if consolidated.folds is not None and has_duplicates(consolidated.pairs.compute_pair_keys()):
        raise HalfstarError(
            f"{source.name} predicts some pairs in several folds, as repeats of a split do. Score that "
            "file alone, with no other truth file, or keep one repeat."
        )
    return aligned if consolidated is source else _scatter_columns(consolidated, truth_index)[0]


def _may_have_late_rows(aligned: AlignedPredictions, truth: Pairs) -> bool:
    """A cheap test, without false negatives, that lets most files skip the join in `consolidate_log`."""
    if aligned.served_times is None or truth.times is None:
        return aligned.source.has_served_column
    return bool(is_after(aligned.served_times, truth.times).any())


def _scatter_columns(source: Predictions, truth_index: PairIndex) -> tuple[AlignedPredictions, bool]:
    """The aligned columns, and whether `source` may have duplicate pairs."""
    targets_and_columns: list[tuple[Array, Array]] = []

    def allocate_target(column: Array) -> Array:
        target = np.full(len(truth_index.pairs), np.nan)
        targets_and_columns.append((target, column))
        return target

    def copy_matches(truth_rows: Array, source_rows: Array) -> None:
        for target, column in targets_and_columns:
            target[truth_rows] = column.take(source_rows)

    columns = {name: allocate_target(column) for name, column in source.columns.items()}
    fallback_flags = {name: allocate_target(column) for name, column in get_fallback_flags(source).items()}
    folds = None if source.folds is None else allocate_target(source.folds)
    served_times = None if source.served_times is None else allocate_target(source.served_times)
    match_count, may_have_duplicates = truth_index.join_pairs(source.pairs, copy_matches)
    _check_match_count(source, truth_index, match_count)
    unmatched_count = len(source.pairs) - match_count
    aligned = AlignedPredictions(columns, fallback_flags, folds, served_times, unmatched_count, source)
    return aligned, may_have_duplicates


def _check_match_count(source: Predictions, truth_index: PairIndex, match_count: int) -> None:
    """Raise if no pair matches, or if the user and item columns appear to be swapped."""
    truth = truth_index.pairs
    if 0 < 2 * match_count < min(len(source.pairs), len(truth)) and _matches_when_swapped(source.pairs, truth_index):
        raise HalfstarError(
            f"{source.name} seems to have users and items the other way round: only {match_count:,} of its pairs "
            "are in the truth, but swapped they fit. Head its columns item, user and prediction."
        )
    if not match_count:
        first_pair = format_pair(source.pairs, 0) if len(source.pairs) else "nothing"
        raise HalfstarError(
            f"{source.name} shares no pair with the truth: it starts with {first_pair}, the truth with "
            f"{format_pair(truth, 0)}. Check that it predicts these ratings, spells ids alike and has its "
            "columns in the same order."
        )


def _matches_when_swapped(pairs: Pairs, truth_index: PairIndex) -> bool:
    """Whether nearly all of a strided sample of `pairs` is in the index once users and items are swapped."""
    sample = pairs.take(slice(None, None, len(pairs) // _SWAP_SAMPLE_SIZE + 1))
    swapped = Pairs(user_ids=sample.item_ids, item_ids=sample.user_ids, users=sample.items, items=sample.users)
    return bool((truth_index.find_rows(swapped) >= 0).mean() > _MIN_SWAPPED_MATCH_RATE)
