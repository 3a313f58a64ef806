"""The neighborhood models' worst cases: one very long row of ratings, and top-10 lists for all users.

Durations are CPU seconds on one thread.
"""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import halfstar as hs
from benchmarks.harness import MarkdownTable, filter_labels, format_seconds
from benchmarks.inputs import load_split, simulate_ratings

SPECS = ["item-knn", "user-knn", "slope-one"]
LONG_ROW_SPECS = {"heavy user": "item-knn", "popular item": "user-knn"}
RANKINGS = ["rating", "liked"]


def run_suite(row_pattern: str) -> None:
    _report_long_rows(row_pattern)
    if re.search(row_pattern, "lists"):
        _report_list_times()


def _report_long_rows(row_pattern: str) -> None:
    table = MarkdownTable("Seconds to fit, by the ratings of the longest row", "case", "10,000", "100,000", "ratio")
    for label in filter_labels(LONG_ROW_SPECS, row_pattern):
        spec = LONG_ROW_SPECS[label]
        durations = []
        for row_length in (10_000, 100_000):
            ratings = _simulate_long_row(row_length, transpose=spec == "user-knn")
            durations.append(_measure_cpu_seconds(partial(_warm_up_model(spec).fit, ratings)))
        table.print_row(f"{label}, {spec}", *map(format_seconds, durations), f"{durations[1] / durations[0]:.1f}")


def _report_list_times() -> None:
    table = MarkdownTable("Seconds for all users' top ten on ml-1m (relative to sgd)", "model", *RANKINGS)
    train_set, _ = load_split("ml-1m")
    durations = {}
    for spec in ("sgd", *SPECS):
        model = _warm_up_model(spec).fit(train_set)
        model.recommend("1")  # fits the candidate model
        durations[spec] = [_measure_cpu_seconds(partial(model.recommend_all, 10, rank=rank)) for rank in RANKINGS]
        cells = (
            f"{format_seconds(seconds)} ({seconds / sgd_seconds:.0f})"
            for seconds, sgd_seconds in zip(durations[spec], durations["sgd"], strict=True)
        )
        table.print_row(spec, *cells)


def _simulate_long_row(row_length: int, transpose: bool) -> hs.Ratings:
    """The "heavy" data set with `row_length` ratings of user 0. `transpose` swaps users and items."""
    ratings = simulate_ratings("heavy")
    keep_mask = ratings.users != 0
    keep_mask[np.random.default_rng(0).choice(np.flatnonzero(~keep_mask), row_length, replace=False)] = True
    ratings = ratings.take(keep_mask)
    if not transpose:
        return ratings
    return replace(
        ratings, users=ratings.items, items=ratings.users, user_ids=ratings.item_ids, item_ids=ratings.user_ids
    )


def _warm_up_model(spec: str) -> hs.Model:
    """Return a model whose training and ranking kernels are compiled."""
    model = hs.as_model(spec).fit(simulate_ratings("100k"))
    for rank in RANKINGS:
        model.recommend_all(rank=rank)
    return model


def _measure_cpu_seconds(function: Callable[..., object]) -> float:
    start_time = time.process_time()
    function(threads=1)
    return time.process_time() - start_time
