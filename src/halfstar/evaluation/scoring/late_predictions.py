"""Predictions served after their ratings, which the model may already have been trained on."""

from dataclasses import replace

import numpy as np

from halfstar.data.ratings import Pairs
from halfstar.data.times import SECONDS_PER_DAY
from halfstar.evaluation.scoring.pairs import find_pair_rows
from halfstar.io.predictions import Predictions
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option


class AllLateError(HalfstarError):
    """Every prediction of a source was served after its rating."""


def get_rating_times(source: Predictions, truth: Pairs | None) -> Array:
    """The rating time of each row of `source`, from `truth` or else its own time column; NaN where unknown."""
    if truth is not None and truth.times is not None:
        return np.append(truth.times, np.nan)[find_pair_rows(source.pairs, truth)]
    if source.pairs.times is None or not source.has_served_column:
        return np.full(len(source.pairs), np.nan)
    return source.pairs.times


def is_after(served_times: Array, rating_times: Array) -> Array:
    """Whether each serving time is in a later second than its rating time. False where either is NaN."""
    return np.asarray(np.floor(served_times) > np.floor(rating_times))


def is_late(served_times: Array, rating_times: Array) -> Array:
    """`is_after`, except that if no rating has a time of day, each counts as made in the last second of its day."""
    has_time_of_day = (rating_times % SECONDS_PER_DAY > 0).any()
    return is_after(served_times, rating_times if has_time_of_day else rating_times + (SECONDS_PER_DAY - 1.0))


def check_served_times(source: Predictions, truth: Pairs, backtest: bool) -> None:
    """Raise if the ratings have times but the serving times to compare with them could not be parsed."""
    if source.invalid_served_column and truth.times is not None and not backtest:
        raise HalfstarError(
            f"Column {source.invalid_served_column} of {source.name} has a blank or invalid time, so predictions "
            "served after their ratings cannot be detected. Correct or remove those rows, or count every prediction "
            f"with {format_option('backtest', True)}."
        )


def exclude_late_predictions(source: Predictions, truth: Pairs | None, backtest: bool) -> Predictions:
    """Replace late predictions with NaN, unless `backtest`. `source` must have one row per pair."""
    if source.served_times is None or not source.columns:
        return source
    rating_times = get_rating_times(source, truth)
    has_prediction = np.any([~np.isnan(column) for column in source.columns.values()], axis=0)
    is_scored = has_prediction & ~np.isnan(rating_times)
    late_mask = is_late(source.served_times, rating_times) & is_scored
    if not (late_count := np.count_nonzero(late_mask)):
        return source
    scored_count = np.count_nonzero(is_scored)
    summary = f"{source.name} served {late_count:,} of its {scored_count:,} predictions after their ratings"
    if backtest:
        return replace(source, notes=(*source.notes, f"{summary}; they count, as a back-test."))
    if late_count == scored_count:
        raise AllLateError(
            f"{source.name} served all {late_count:,} of its predictions after their ratings, so the model may have "
            "seen them. Is this a back-test of a model trained without these ratings? If so, give "
            f"{format_option('backtest', True)}."
        )
    columns = {name: np.where(late_mask, np.nan, column) for name, column in source.columns.items()}
    return replace(source, columns=columns, notes=(*source.notes, f"{summary}; they are abstentions."))
