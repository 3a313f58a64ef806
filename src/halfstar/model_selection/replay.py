"""Replay of the ratings after a cutoff time. Each is predicted from the earlier ratings that its policy has applied."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from halfstar.data.duplicates import concatenate_ratings, drop_superseded_ratings, include_previous_versions
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.times import PERIOD_SYNTAX_HINT, SECONDS_PER_DAY, parse_period_seconds
from halfstar.online.predictor import OnlinePredictor
from halfstar.training.adapter import EstimatorAdapter
from halfstar.training.state import State
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError
from halfstar.utils.threads import ThreadPool

MAX_REFITS = 1000


@dataclass(frozen=True)
class UpdatePolicy:
    """When a model gets new ratings: `never`, `instant`, periodically as in `1d`, or by refits as in `refit:30d`."""

    name: str
    interval_seconds: int = 0  # between updates or refits; 0 for `never` and `instant`

    def __repr__(self) -> str:
        """Hashed into the names of checkpoint files, so it must not follow the class's and the fields' names."""
        return f"Policy(name={self.name!r}, seconds={self.interval_seconds!r})"

    @classmethod
    def parse(cls, text: str) -> Self:
        name = str(text).strip().lower()
        if name in ("never", "instant"):
            return cls(name)
        if (interval_seconds := parse_period_seconds(name.removeprefix("refit:"))) is None:
            raise HalfstarError(
                f"Unknown policy {text!r}. Give never, instant, a period such as 1d, or refit:30d; "
                f"{PERIOD_SYNTAX_HINT}."
            )
        return cls(name, interval_seconds)

    @property
    def is_refit(self) -> bool:
        return self.name.startswith("refit:")

    def compute_cutoff_times(self, test_times: Array) -> Array:
        """For each test rating, the time before which all ratings have been applied to the model.

        Periods start at the first test time rounded down to a multiple of the interval, or for intervals of a day or
        more, to midnight.
        """
        if not self.interval_seconds:
            return test_times if self.name == "instant" else np.full(len(test_times), test_times.min())
        integer_times = np.floor(test_times).astype(np.int64)
        min_time = int(integer_times.min())
        origin = min_time - min_time % min(self.interval_seconds, SECONDS_PER_DAY)
        return np.asarray(integer_times - (integer_times - origin) % self.interval_seconds)

    def list_refit_times(self, test_times: Array) -> list[int]:
        """The start of each period, after the first, that contains a test rating."""
        refit_times = np.unique(self.compute_cutoff_times(test_times))[1:].tolist() if self.is_refit else []
        if len(refit_times) > MAX_REFITS:
            raise HalfstarError(
                f"{self.name} would refit {len(refit_times):,} times, and the limit is {MAX_REFITS:,}. "
                "Lengthen the period."
            )
        return refit_times


NEVER = UpdatePolicy("never")


def parse_policies(names: str | Iterable[str] | None) -> tuple[UpdatePolicy, ...]:
    """The distinct policies in the order of `names`; `never` if there are none."""
    if names is None:
        return (NEVER,)
    return tuple(dict.fromkeys(map(UpdatePolicy.parse, [names] if isinstance(names, str) else names))) or (NEVER,)


def build_rating_stream(test_set: Ratings) -> Ratings:
    """The test ratings and their earlier versions since the cutoff, in time order."""
    versions = include_previous_versions(test_set)
    times = versions.exact_times
    test_times = test_set.exact_times
    assert times is not None and test_times is not None
    order = np.argsort(times, kind="stable")
    return replace(versions.take(order[times[order] >= test_times.min()]), previous_versions=None)


def extend_training_ratings(train_set: Ratings, rating_stream: Ratings, cutoff_time: int) -> Ratings:
    """Add the stream's ratings before `cutoff_time` to `train_set`, keeping the latest version of each pair."""
    assert rating_stream.times is not None
    user_ids = train_set.user_ids.union(rating_stream.user_ids)
    item_ids = train_set.item_ids.union(rating_stream.item_ids)
    new_count = int(np.searchsorted(rating_stream.times, cutoff_time))
    new_ratings = rating_stream.take(slice(new_count)).reindex(user_ids, item_ids)
    return drop_superseded_ratings(
        concatenate_ratings(replace(train_set, user_ids=user_ids, item_ids=item_ids), new_ratings)
    )


def replay_online_model(
    predictor: OnlinePredictor, rating_stream: Ratings, pairs: Pairs, policy: UpdatePolicy, workers: ThreadPool
) -> tuple[Array, Array]:
    """The scores that a loop of `predict` and `update` would give, and a mask that is false for the fallback's."""
    order, applied_counts = _schedule_queries(rating_stream, pairs, policy)
    batch = predictor.history.encode_ratings(rating_stream)
    queries = predictor.history.encode_pairs(pairs).take(order)
    scores = np.empty(len(pairs))
    is_model_prediction = np.empty(len(pairs), bool)
    scores[order], is_model_prediction[order] = predictor.replay_batch(
        batch.select_rows(slice(applied_counts[-1])), queries, applied_counts, workers
    )
    return scores, is_model_prediction


def replay_wrapped_estimator(
    adapter: EstimatorAdapter, state: State, rating_stream: Ratings, pairs: Pairs, policy: UpdatePolicy
) -> Array:
    """The predictions of a copy of the wrapped object, which receives the stream through its `update` method."""
    order, applied_counts = _schedule_queries(rating_stream, pairs, policy)
    state = adapter.copy_state(state)
    predictions = np.empty(len(pairs))
    row_groups = np.split(order, np.flatnonzero(np.diff(applied_counts)) + 1)
    start = 0
    for rows, stop in zip(row_groups, np.unique(applied_counts), strict=True):
        if stop > start:
            adapter.update_wrapped(state, drop_superseded_ratings(rating_stream.take(slice(start, stop))))
        predictions[rows] = adapter.predict_wrapped(state, pairs.select_rows(rows))
        start = stop
    return predictions


def _schedule_queries(rating_stream: Ratings, pairs: Pairs, policy: UpdatePolicy) -> tuple[Array, Array]:
    """The rows of `pairs` in time order, and for each the number of the stream's ratings applied before it."""
    stream_times = rating_stream.exact_times
    pair_times = pairs.exact_times
    assert stream_times is not None and pair_times is not None
    order = np.argsort(pair_times, kind="stable")
    return order, np.searchsorted(stream_times, policy.compute_cutoff_times(pair_times[order]))
