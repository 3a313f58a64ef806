"""halfstar compared with the fastest peer for each job, on the same files in one run."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import halfstar as hs
from benchmarks.harness import (
    CACHE_DIRECTORY,
    THREAD_COUNT,
    MarkdownTable,
    ProcessResult,
    filter_labels,
    format_seconds,
    measure_min_seconds,
    measure_seconds,
    run_command,
    run_peer,
    time_call,
)
from benchmarks.inputs import (
    compute_rmse,
    get_data_path,
    load_split,
    write_cached_file,
    write_prediction_files,
    write_rating_file,
    write_split_files,
)
from halfstar.io.writers.ratings import iter_rating_tables


class ModelPair(NamedTuple):
    """A halfstar model and the equivalent model of a peer."""

    spec: str
    peer_name: str
    peer_settings: dict[str, Any]
    includes_prediction: bool = False  # whether the compared durations include predicting the test set


class Comparison(NamedTuple):
    seconds: float
    peer_name: str
    peer_seconds: float


def _create_funk_pair(factor_count: int) -> ModelPair:
    settings = {"model_name": "funk", "features": factor_count, "epochs": 120}
    return ModelPair(f"funk:features={factor_count},epochs=120,curves=off", "lenskit", settings)


def _create_sgd_pair(factor_count: int) -> ModelPair:
    settings = {"factor_count": factor_count, "epoch_count": 40}
    return ModelPair(f"sgd:features={factor_count},epochs=40", "cornac", settings)


def _create_als_pair(factor_count: int, epoch_count: int) -> ModelPair:
    settings = {"factor_count": factor_count, "epoch_count": epoch_count}
    return ModelPair(f"als:features={factor_count},epochs={epoch_count}", "cmfrec", settings)


SVDPP_SETTINGS = {"model_name": "SVDpp", "n_factors": 20, "n_epochs": 20, "cache_ratings": True}
FIT_CASES = [
    ("ml-1m", _create_funk_pair(40)),
    ("10M", _create_funk_pair(10)),
    ("10M", _create_sgd_pair(32)),
    ("10M", _create_sgd_pair(128)),
    ("10M by time", _create_sgd_pair(32)),
    ("u1", ModelPair("svd++:features=20,epochs=20", "surprise", SVDPP_SETTINGS)),
    ("ml-1m", _create_als_pair(50, epoch_count=15)),
    ("10M", _create_als_pair(128, epoch_count=5)),
    ("ml-1m", ModelPair("item-knn", "lenskit", {"model_name": "item-knn", "max_nbrs": 30}, includes_prediction=True)),
    ("ml-1m", ModelPair("user-knn", "lenskit", {"model_name": "user-knn", "max_nbrs": 60}, includes_prediction=True)),
    ("ml-1m", ModelPair("slope-one", "surprise", {"model_name": "SlopeOne"}, includes_prediction=True)),
    *(
        (dataset_name, pair)
        for dataset_name in ("100k", "sparse", "dense", "heavy")
        for pair in (_create_funk_pair(10), _create_sgd_pair(32), _create_als_pair(50, epoch_count=15))
    ),
]
SURPRISE_MODEL_NAMES = {"bias": "BaselineOnly", "sgd": "SVD", "bayes": "SVD"}
FIT_COMMAND_DATASETS = {
    "ml-100k": "ml-100k/u.data",
    "MovieTweetings": "movietweetings/ratings.dat",
    "ml-1m": "ml-1m/train.tsv",
}


def run_suite(row_pattern: str) -> None:
    _report_fits(row_pattern)
    _report_jobs(row_pattern)
    _report_prediction_latency(row_pattern)
    _report_fit_command(row_pattern)


def _report_fits(row_pattern: str) -> None:
    title = "Fitting, in seconds (RMSE)"
    table = MarkdownTable(title, "ratings", "model", "halfstar", "peer", "its time", "times faster")
    for dataset_name, pair in FIT_CASES:
        if not re.search(row_pattern, f"{dataset_name} {pair.spec} {pair.peer_name}"):
            continue
        train_set, test_set = load_split(dataset_name)
        model = hs.as_model(pair.spec)
        model.fit(train_set.take(slice(20_000))).predict_pairs(test_set.take(slice(100)))  # compiles the kernels
        peer_result = run_peer(pair.peer_name, *write_split_files(dataset_name), **pair.peer_settings)
        peer_seconds = peer_result["fit_seconds"]
        seconds = measure_seconds(partial(model.fit, train_set, threads=THREAD_COUNT))
        predict_seconds, predictions = time_call(partial(model.predict_pairs, test_set, threads=THREAD_COUNT))
        if pair.includes_prediction:
            seconds += predict_seconds
            peer_seconds += peer_result["predict_seconds"]
        table.print_row(
            dataset_name,
            f"`{pair.spec}`, with predicting" if pair.includes_prediction else f"`{pair.spec}`",
            _format_fit(seconds, compute_rmse(predictions.values, test_set)),
            pair.peer_name,
            _format_fit(peer_seconds, peer_result["rmse"]),
            f"{peer_seconds / seconds:.1f}",
        )


def _format_fit(seconds: float, rmse: float | None) -> str:
    return format_seconds(seconds) + ("" if rmse is None else f" ({rmse:.4f})")


def _report_jobs(row_pattern: str) -> None:
    jobs: dict[str, Callable[[], Comparison]] = {
        "5-fold bias, sgd and item-knn on ml-100k, whole process": _compare_cross_validation,
        "score two files of 10 million predictions, whole process": _compare_scoring,
        "the same score with --json": partial(_compare_scoring, "--json"),
        "read 10 million CSV rows": partial(_compare_reading, "10M"),
        "read 1 million CSV rows with 500,000 text ids": partial(_compare_reading, "sparse"),
        "predict 100,203 pairs from raw ids": _compare_batch_prediction,
    }
    table = MarkdownTable("Whole jobs, in seconds", "job", "halfstar", "peer", "its time", "times faster")
    for label in filter_labels(jobs, row_pattern):
        seconds, peer_name, peer_seconds = jobs[label]()
        speedup = peer_seconds / seconds
        table.print_row(label, format_seconds(seconds), peer_name, format_seconds(peer_seconds), f"{speedup:.1f}")


def _report_prediction_latency(row_pattern: str) -> None:
    table = MarkdownTable("One call of predict, in microseconds", "model", "halfstar", "Surprise", "ratio")
    for spec in filter_labels(SURPRISE_MODEL_NAMES, row_pattern, suffix=" predict"):
        seconds = _measure_prediction_latency(spec)
        peer_result = run_peer("surprise_latency", *write_split_files("u1"), model_name=SURPRISE_MODEL_NAMES[spec])
        peer_seconds = peer_result["seconds"]
        table.print_row(spec, f"{1e6 * seconds:.1f}", f"{1e6 * peer_seconds:.1f}", f"{seconds / peer_seconds:.1f}")


def _report_fit_command(row_pattern: str) -> None:
    table = MarkdownTable("The whole command halfstar fit", "ratings", "seconds", "peak GB")
    for dataset_name in filter_labels(FIT_COMMAND_DATASETS, row_pattern, suffix=" bayes"):
        path = get_data_path(FIT_COMMAND_DATASETS[dataset_name])
        result = _run_after_warmup("fit", path, "-o", CACHE_DIRECTORY / "bayes.halfstar")
        table.print_row(dataset_name, format_seconds(result.seconds), f"{result.peak_gigabytes:.2f}")


def _run_after_warmup(*arguments: object) -> ProcessResult:
    """Run a halfstar command twice, and return the second run's measurements."""
    run_command(*arguments)
    return run_command(*arguments, "--threads", THREAD_COUNT)


def _compare_cross_validation() -> Comparison:
    path = get_data_path("ml-100k/u.data")
    seconds = _run_after_warmup("evaluate", path, "--model", "bias", "--model", "sgd", "--model", "item-knn").seconds
    csv_path = write_cached_file("ml-100k.csv", lambda: iter_rating_tables(hs.read(path)))
    return Comparison(seconds, "surprise", run_peer("surprise_cross_validation", csv_path)["process_seconds"])


def _compare_scoring(*flags: str) -> Comparison:
    paths = write_prediction_files("10M")
    seconds = _run_after_warmup("score", *paths, *flags).seconds
    return Comparison(seconds, "pandas", run_peer("pandas_score", *paths)["process_seconds"])


def _compare_reading(dataset_name: str) -> Comparison:
    path = write_rating_file(dataset_name, ".csv")
    seconds = measure_seconds(partial(hs.read, path, threads=THREAD_COUNT))
    return Comparison(seconds, "pandas", run_peer("pandas_read", path)["seconds"])


def _compare_batch_prediction() -> Comparison:
    train_set, test_set = load_split("ml-1m")
    model = hs.SGD(features=100, epochs=20).fit(train_set)
    users, items = _get_id_lists(test_set)
    model.predict(users[:9], items[:9])  # compiles the kernels
    seconds = measure_seconds(partial(model.predict, users, items, threads=THREAD_COUNT))
    peer_result = run_peer("surprise", *write_split_files("ml-1m"), model_name="SVD")
    return Comparison(seconds, "surprise", peer_result["predict_seconds"])


def _measure_prediction_latency(spec: str) -> float:
    """Return the mean seconds of `predict` for one pair."""
    train_set, test_set = load_split("u1")
    model = hs.as_model(spec).fit(train_set)
    users, items = _get_id_lists(test_set)
    [seconds] = measure_min_seconds([lambda: list(map(model.predict, users, items, strict=True))], budget_seconds=5)
    return seconds / len(test_set)


def _get_id_lists(ratings: hs.Ratings) -> tuple[list[Any], list[Any]]:
    columns = ratings.columns()
    return columns["user"].tolist(), columns["item"].tolist()
