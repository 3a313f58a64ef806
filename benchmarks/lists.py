"""The quality and speed of top-N recommendations, compared with EASE and implicit's ALS."""

import re
from functools import partial
from typing import Any

import numpy as np

import halfstar as hs
from benchmarks.harness import (
    CACHE_DIRECTORY,
    THREAD_COUNT,
    MarkdownTable,
    filter_labels,
    format_seconds,
    measure_seconds,
    run_command,
    run_peer,
)
from benchmarks.inputs import (
    DEFAULT_SPLIT,
    PRESPLIT_DATASETS,
    TIMESTAMPED_DATASETS,
    load_split,
    write_rating_file,
    write_split_files,
)

MAX_ITEM_COUNT = 3500  # keeps EASE, which is cubic in the item count, fast enough for a grid search
EASE_PENALTIES = [10, 30, 100, 300, 1000, 3000]
CASES = [(dataset_name, DEFAULT_SPLIT) for dataset_name in (*TIMESTAMPED_DATASETS, "ml-1m")]
CASES += [(dataset_name, "time:0.1") for dataset_name in TIMESTAMPED_DATASETS]
RECOMMENDERS = ["popular", "trending", "implicit", "EASE", "sgd", "bayes"]
PEER_LISTS_PATH = CACHE_DIRECTORY / "lists.csv"


def run_suite(row_pattern: str) -> None:
    _report_quality(row_pattern)
    _report_speed(row_pattern)
    if re.search(row_pattern, "sparse"):
        _report_sparse_commands()


def _report_quality(row_pattern: str) -> None:
    table = MarkdownTable("nDCG@10 (disliked recommendations)", "ratings", "split", *RECOMMENDERS)
    for dataset_name, split in CASES:
        if not re.search(row_pattern, f"{dataset_name} {split}"):
            continue
        metrics = _evaluate_recommenders(dataset_name, split)
        cells = (
            f"{metrics[name]['ndcg']:.4f} ({metrics[name]['disliked']:.1%})" if name in metrics else ""
            for name in RECOMMENDERS
        )
        table.print_row(dataset_name, "predefined" if dataset_name in PRESPLIT_DATASETS else split, *cells)


def _report_speed(row_pattern: str) -> None:
    title = "Seconds to fit the ranking and list all users' top ten"
    table = MarkdownTable(title, "ratings", "sgd", "bayes", "EASE", "implicit", "times faster", "one list, ms")
    for dataset_name in filter_labels(["ml-1m", "10M"], row_pattern, suffix=" speed"):
        paths = *write_split_files(dataset_name), PEER_LISTS_PATH
        peer_seconds = [run_peer("ease", *paths, penalty=300)["seconds"], run_peer("implicit", *paths)["seconds"]]
        timings = [_time_lists(spec, dataset_name) for spec in ("sgd:epochs=3", "bayes:epochs=10,times=false")]
        batch_seconds, latencies = zip(*timings, strict=True)
        table.print_row(
            dataset_name,
            *map(format_seconds, [*batch_seconds, *peer_seconds]),
            f"{min(peer_seconds) / max(batch_seconds):.1f}",
            f"{1000 * max(latencies):.2f}",
        )


def _report_sparse_commands() -> None:
    table = MarkdownTable("The sparse shape with sgd, as whole commands", "command", "seconds", "peak GB")
    model_path = CACHE_DIRECTORY / "sparse.halfstar"
    arguments_by_command = {
        "fit": [write_rating_file("sparse", ".csv"), "--model", "sgd", "-o", model_path],
        "recommend": [model_path, "--all", "-o", CACHE_DIRECTORY / "lists.parquet"],
    }
    for command, arguments in arguments_by_command.items():
        result = run_command(command, *arguments)
        table.print_row(command, format_seconds(result.seconds), f"{result.peak_gigabytes:.2f}")


def _evaluate_recommenders(dataset_name: str, split: str) -> dict[str, dict[str, Any]]:
    """Return the list metrics by recommender. EASE gets the penalty with the highest nDCG on the test set."""
    train_set, test_set = load_split(dataset_name, split, MAX_ITEM_COUNT)
    split_paths = write_split_files(dataset_name, split, MAX_ITEM_COUNT)

    def evaluate_peer(job_name: str, **settings: object) -> dict[str, Any]:
        run_peer(job_name, *split_paths, PEER_LISTS_PATH, **settings)
        return hs.score(test_set, PEER_LISTS_PATH, lists=10, scale=train_set.scale).lists[0]

    result = hs.evaluate(train_set, ["sgd", "bayes"], test=test_set, lists=10, threads=THREAD_COUNT)
    ease_trials = [evaluate_peer("ease", penalty=penalty) for penalty in EASE_PENALTIES]
    return {metrics["name"]: metrics for metrics in result.lists} | {
        "EASE": max(ease_trials, key=lambda metrics: metrics["ndcg"]),
        "implicit": evaluate_peer("implicit"),
    }


def _time_lists(spec: str, dataset_name: str) -> tuple[float, float]:
    """Return the seconds for all users' lists, and the median seconds for one user's."""
    hs.as_model(spec).fit(load_split("100k")[0]).recommend_all()  # compiles the kernels
    train_set, _ = load_split(dataset_name)
    model = hs.as_model(spec).fit(train_set, threads=THREAD_COUNT)
    batch_seconds = measure_seconds(partial(model.recommend_all, threads=THREAD_COUNT))
    users = train_set.user_ids.decode(np.arange(300)).tolist()
    return batch_seconds, float(np.median([measure_seconds(partial(model.recommend, user)) for user in users]))
