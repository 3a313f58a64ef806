"""The accuracy and speed of online updates, compared with River."""

import io
from functools import partial
from typing import NamedTuple

import numpy as np

import halfstar as hs
from benchmarks.harness import THREAD_COUNT, MarkdownTable, filter_labels, format_seconds, measure_seconds, run_peer
from benchmarks.inputs import (
    TIMESTAMPED_DATASETS,
    compute_model_rmse,
    get_data_path,
    get_times,
    load_split,
    simulate_ratings,
    write_split_files,
)


class RevisionCase(NamedTuple):
    """The ratings that a model learns after its fit, and the fraction of them that then change."""

    rating_count: int
    user_count: int
    item_count: int
    changed_fraction: float


SPECS = ["bias", "funk", "sgd", "svd++", "als", "bayes"]
SPLIT = "time:0.2"
RIVER_GRID = [
    {"model_name": model_name, "learning_rate": learning_rate}
    for model_name in ("Baseline", "BiasedMF")
    for learning_rate in (0.01, 0.025, 0.05)
]
REVISION_CASES = {
    "100,000 by one account": RevisionCase(100_000, 1, 100_000, 1.0),
    "1,000,000": RevisionCase(1_000_000, 8000, 1700, 0.05),
}


def run_suite(row_pattern: str) -> None:
    _report_replay_accuracy(row_pattern)
    _report_update_versus_refit(row_pattern)
    _report_throughput(row_pattern)
    _report_revisions(row_pattern)


def _report_replay_accuracy(row_pattern: str) -> None:
    table = MarkdownTable("RMSE on the latest 20%", "ratings", "River", *SPECS, "bayes, 1d", "bayes, never")
    model_names = [*(f"{spec}@instant" for spec in SPECS), "bayes@1d", "bayes@never"]
    for dataset_name in filter_labels(TIMESTAMPED_DATASETS, row_pattern):
        split_paths = write_split_files(dataset_name, SPLIT)
        river_rmse = min(run_peer("river", *split_paths, **settings)["rmse"] for settings in RIVER_GRID)
        path = get_data_path(TIMESTAMPED_DATASETS[dataset_name])
        result = hs.evaluate(path, SPECS, SPLIT, update=["instant", "1d", "never"], threads=THREAD_COUNT)
        table.print_row(dataset_name, f"{river_rmse:.4f}", *(f"{result[name]['rmse']:.4f}" for name in model_names))


def _report_update_versus_refit(row_pattern: str) -> None:
    title = "RMSE on ml-1m, from 90% of its training ratings"
    table = MarkdownTable(title, "model", "90%", "updated", "refitted", "recovered")
    for spec in filter_labels(["sgd", "bayes"], row_pattern):
        train_set, test_set = load_split("ml-1m")
        is_update = np.random.default_rng(0).random(len(train_set)) < 0.1
        model = hs.as_model(spec).fit(train_set.take(~is_update), threads=THREAD_COUNT)
        initial_rmse = compute_model_rmse(model, test_set)
        model.update(train_set.take(is_update), threads=THREAD_COUNT)
        updated_rmse = compute_model_rmse(model, test_set)
        refitted_rmse = compute_model_rmse(hs.as_model(spec).fit(train_set, threads=THREAD_COUNT), test_set)
        recovered_fraction = (initial_rmse - updated_rmse) / (initial_rmse - refitted_rmse)
        rmse_cells = (f"{rmse:.4f}" for rmse in (initial_rmse, updated_rmse, refitted_rmse))
        table.print_row(spec, *rmse_cells, f"{recovered_fraction:.0%}")


def _report_throughput(row_pattern: str) -> None:
    title = "An instant replay with sgd"
    table = MarkdownTable(title, "ratings", "ratings a second", "River", "times faster", "one update, ms")
    spec = "sgd:epochs=3"
    for dataset_name in filter_labels(["1M", "10M"], row_pattern):
        train_set, test_set = load_split(dataset_name, SPLIT)
        river_seconds = run_peer("river", *write_split_files(dataset_name, SPLIT))["predict_seconds"]
        for _ in range(2):  # the first run compiles the kernels
            result = hs.evaluate(train_set, spec, test=test_set, update=["never", "instant"], threads=THREAD_COUNT)
        replay_seconds = result[f"{spec}@instant"]["seconds"] - result[f"{spec}@never"]["seconds"]
        table.print_row(
            dataset_name,
            f"{len(test_set) / replay_seconds:,.0f}",
            f"{len(test_set) / river_seconds:,.0f}",
            f"{river_seconds / replay_seconds:.1f}",
            f"{1000 * _measure_update_latency(train_set, test_set):.2f}",
        )


def _report_revisions(row_pattern: str) -> None:
    table = MarkdownTable("Changed ratings with sgd, in seconds", "since the fit", "changed", "update", "load")
    for label in filter_labels(REVISION_CASES, row_pattern):
        changed_count, update_seconds, load_seconds = _time_revisions(REVISION_CASES[label])
        table.print_row(label, f"{changed_count:,}", format_seconds(update_seconds), format_seconds(load_seconds))


def _time_revisions(case: RevisionCase) -> tuple[int, float, float]:
    """Learn new users' ratings, then change some. Return their count, and the seconds to update and to load."""
    rng = np.random.default_rng(0)
    train_set = simulate_ratings("100k")
    model = hs.SGD(epochs=3).fit(train_set, threads=THREAD_COUNT)
    pair_indices = rng.choice(case.user_count * case.item_count, case.rating_count, replace=False)
    users, items = np.divmod(pair_indices, case.item_count)
    start_time = int(get_times(train_set).max())
    batch = {"user": users + 10**6, "item": items, "rating": rng.integers(1, 6, case.rating_count)}
    model.update(batch | {"time": start_time + 30 * np.arange(case.rating_count)}, threads=THREAD_COUNT)

    changed_count = round(case.changed_fraction * case.rating_count)
    revisions = {name: column[:changed_count] for name, column in batch.items()}
    revisions["rating"] = revisions["rating"] % 5 + 1
    revisions["time"] = np.full(changed_count, start_time + 30 * case.rating_count)
    update_seconds = measure_seconds(partial(model.update, revisions, threads=THREAD_COUNT))

    model_file = io.BytesIO()
    model.save(model_file)
    load_seconds = measure_seconds(partial(hs.load, io.BytesIO(model_file.getvalue())))
    return changed_count, update_seconds, load_seconds


def _measure_update_latency(train_set: hs.Ratings, test_set: hs.Ratings) -> float:
    """Return the median seconds of an update with one rating."""
    model = hs.SGD(epochs=3).fit(train_set, threads=THREAD_COUNT)
    sample = test_set.take(slice(200))
    users = sample.user_ids.decode(sample.users).tolist()
    items = sample.item_ids.decode(sample.items).tolist()
    rows = zip(users, items, sample.values.tolist(), get_times(sample).tolist(), strict=True)
    return float(np.median([measure_seconds(partial(model.update, [row])) for row in rows]))
