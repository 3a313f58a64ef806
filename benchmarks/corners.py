"""Every command and its Python call, at three sizes and on three extreme shapes.

Models have fixed factor and epoch counts, so that the work is proportional to the rating count.
"""

import logging
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import halfstar as hs
from benchmarks.harness import (
    CACHE_DIRECTORY,
    THREAD_COUNT,
    MarkdownTable,
    format_seconds,
    measure_seconds,
    run_command,
)
from benchmarks.inputs import (
    SIMULATED_SHAPES,
    get_times,
    simulate_ratings,
    write_cached_file,
    write_movielens_file,
    write_prediction_files,
    write_rating_file,
)
from halfstar.io.writers.ratings import iter_rating_tables

SGD_SPEC = "sgd:features=32,epochs=20"
FAST_SGD_SPEC = "sgd:features=32,epochs=3"
SPECS = [
    *("mean", "user-mean", "item-mean", "bias"),
    *("funk:features=5,epochs=60", SGD_SPEC, "svd++:features=32,epochs=10", "als:features=30,epochs=8"),
    *("item-knn", "user-knn", "slope-one"),
    *("bayes:features=14,epochs=10,implicit=16", "blend:members=bias+als(features=14,epochs=4)"),
]
SPLITS = ["kfold:5", "time:0.2", "last:1", "per-user:5", "users:0.2", "items:0.2", "loo", "loo:10"]
REQUEST_COUNT = 100
REQUESTS: dict[str, Callable[[hs.Model, Any, Any], object]] = {
    "predict": lambda model, user, item: model.predict(user, item),
    "recommend": lambda model, user, item: model.recommend(user),
    "recommend(ratings=)": lambda model, user, item: model.recommend(ratings={item: 5}),
    "explain": lambda model, user, item: model.explain(user, item),
    "similar_users": lambda model, user, item: model.similar_users(user),
    "similar_items": lambda model, user, item: model.similar_items(item),
    "update": lambda model, user, item: model.update([(user, item, 3)]),
}
OUTPUT_CSV_PATH = CACHE_DIRECTORY / "out.csv"
OUTPUT_HTML_PATH = CACHE_DIRECTORY / "out.html"
OUTPUT_MODEL_PATH = CACHE_DIRECTORY / "out.halfstar"
OUTPUT_FOLD_DIRECTORY = CACHE_DIRECTORY / "out-folds"

type Setup = Callable[[], Callable[[], object]]


class Job(NamedTuple):
    label: str
    arguments: list[object] | None  # of the halfstar command; None if there is no equivalent command
    setup: Setup  # untimed: loads the inputs, and returns the Python call to time


def run_suite(row_pattern: str) -> None:
    logging.getLogger("halfstar").setLevel(logging.ERROR)
    cells: dict[str, dict[str, str]] = {}  # by job label and data set
    for dataset_index, dataset_name in enumerate(SIMULATED_SHAPES):
        for job in _iter_jobs(dataset_name):
            if not re.search(row_pattern, f"{dataset_name} {job.label}"):
                continue
            if dataset_index == 0:
                job.setup()()  # compiles the kernels
            cell = _measure_job(job)
            cells.setdefault(job.label, {})[dataset_name] = cell
            print(dataset_name, job.label, cell, file=sys.stderr)
    table = MarkdownTable("Seconds (peak GB) of the command; seconds of the Python call", "job", *SIMULATED_SHAPES)
    for label, row in cells.items():
        table.print_row(label, *(row.get(dataset_name, "") for dataset_name in SIMULATED_SHAPES))


def _measure_job(job: Job) -> str:
    """Return the job's table cell."""
    call_duration = format_seconds(measure_seconds(job.setup()))
    if job.arguments is None:
        return call_duration
    shutil.rmtree(OUTPUT_FOLD_DIRECTORY, ignore_errors=True)
    result = run_command(*job.arguments, "--threads", THREAD_COUNT)
    return f"{format_seconds(result.seconds)} ({result.peak_gigabytes:.2f}); {call_duration}"


def _iter_jobs(dataset_name: str) -> Iterator[Job]:
    """Yield the jobs in dependency order: the serving jobs load the model file that the job "fit" writes."""
    parquet_path = write_rating_file(dataset_name, ".parquet")
    model_path = CACHE_DIRECTORY / f"{dataset_name}.halfstar"
    yield from _iter_input_jobs(dataset_name)
    yield from _iter_evaluation_jobs(parquet_path)
    yield from _iter_scoring_jobs(dataset_name)
    yield from _iter_training_jobs(parquet_path, model_path)
    yield from _iter_serving_jobs(dataset_name, parquet_path, model_path)


def _iter_input_jobs(dataset_name: str) -> Iterator[Job]:
    shape = SIMULATED_SHAPES[dataset_name]
    arguments = ["simulate", *shape.build_arguments(), "-o", OUTPUT_CSV_PATH]
    yield Job("simulate", arguments, _bind_arguments(hs.simulate, *shape, threads=THREAD_COUNT))
    paths = {
        "csv": write_rating_file(dataset_name, ".csv"),
        "csv.gz": write_rating_file(dataset_name, ".csv.gz"),
        "::": write_movielens_file(dataset_name),
        "parquet": write_rating_file(dataset_name, ".parquet"),
    }
    if dataset_name != "sparse":  # the Netflix layout requires integer ids
        paths["netflix"] = write_rating_file(dataset_name, ".txt", "netflix")
    for file_format, path in paths.items():
        yield Job(f"read {file_format}", ["inspect", path], _bind_arguments(hs.read, path, threads=THREAD_COUNT))


def _iter_evaluation_jobs(path: Path) -> Iterator[Job]:
    def create_job(label: str, spec: str, split: str, **options: Any) -> Job:
        arguments: list[object] = ["evaluate", path, "--model", spec, "--split", split]
        for name, value in options.items():
            arguments += [f"--{name}", value]
        return Job(label, arguments, _bind_ratings(_evaluate_to_text, path, spec, split, **options))

    for split in SPLITS:
        yield create_job(f"split {split}", "bias", split)
    for spec in SPECS:
        yield create_job(f"model {spec.partition(':')[0]}", spec, "holdout:0.2")
    for name, value in (("update", "instant"), ("update", "1d"), ("lists", 10), ("core", 3)):
        yield create_job(f"evaluate --{name} {value}", FAST_SGD_SPEC, "time:0.2", **{name: value})
    arguments = ["split", path, "--split", "holdout:0.2", "-o", OUTPUT_FOLD_DIRECTORY]
    yield Job("split", arguments, _bind_ratings(_list_folds, path, "holdout:0.2"))


def _iter_scoring_jobs(dataset_name: str) -> Iterator[Job]:
    truth_path, baseline_path, candidate_path = write_prediction_files(dataset_name)
    score = partial(hs.score, truth_path, [baseline_path, candidate_path], threads=THREAD_COUNT)
    score_arguments = ["score", truth_path, baseline_path, candidate_path]
    yield Job("score", score_arguments, _bind_arguments(lambda: score().text()))
    yield Job("score, every metric", [*score_arguments, "--json"], _bind_arguments(lambda: score().to_dict()))

    def calibrate_file() -> None:
        hs.calibrate(truth_path, baseline_path, threads=THREAD_COUNT).save(candidate_path, OUTPUT_CSV_PATH)

    arguments = ["calibrate", truth_path, baseline_path, "--apply-to", candidate_path, "-o", OUTPUT_CSV_PATH]
    yield Job("calibrate", arguments, _bind_arguments(calibrate_file))


def _iter_training_jobs(path: Path, model_path: Path) -> Iterator[Job]:
    def set_up_report() -> Callable[[], object]:
        return partial(hs.evaluate(path, "bias", threads=THREAD_COUNT).report, OUTPUT_HTML_PATH)

    funk_spec = "funk:features=3"
    yield Job("report", ["evaluate", path, "--model", "bias", "--report", OUTPUT_HTML_PATH], set_up_report)
    yield Job("curves", ["curves", path, "--model", funk_spec], _bind_ratings(hs.curves, path, funk_spec))
    yield Job("tune", ["tune", path, "--model", "bias", "--trials", 8], _bind_ratings(hs.tune, path, "bias", 8))
    fit_setup = _bind_ratings(hs.as_model(SGD_SPEC).fit, path, intervals=True, save_to=model_path)
    yield Job("fit", ["fit", path, "--model", SGD_SPEC, "-o", model_path], fit_setup)


def _iter_serving_jobs(dataset_name: str, parquet_path: Path, model_path: Path) -> Iterator[Job]:
    csv_path = write_rating_file(dataset_name, ".csv")
    update_path = write_cached_file(
        f"{dataset_name}-updates.csv", lambda: iter_rating_tables(_sample_revisions(simulate_ratings(dataset_name)))
    )

    def bind_model(function: Callable[..., object], *args: object, **keywords: object) -> Setup:
        return lambda: partial(function, hs.load(model_path), *args, **keywords)

    def set_up_prediction() -> Callable[[], object]:
        pairs = hs.read(parquet_path).columns()
        return partial(hs.load(model_path).predict, pairs["user"], pairs["item"], threads=THREAD_COUNT)

    def set_up_requests(request: Callable[..., object]) -> Callable[[], object]:
        model = hs.load(model_path)
        pairs = hs.read(update_path).take(slice(REQUEST_COUNT)).columns()
        return lambda: list(map(partial(request, model), pairs["user"].tolist(), pairs["item"].tolist(), strict=True))

    yield Job("save", None, bind_model(hs.Model.save, OUTPUT_MODEL_PATH))
    yield Job("load", None, _bind_arguments(hs.load, model_path))
    yield Job("predict", ["predict", model_path, csv_path, "--interval", 0.9, "-o", OUTPUT_CSV_PATH], set_up_prediction)
    yield Job(
        "recommend",
        ["recommend", model_path, "--all", "-o", OUTPUT_CSV_PATH],
        bind_model(hs.Model.recommend_all, threads=THREAD_COUNT),
    )
    yield Job(
        "recommend --rank rating",
        ["recommend", model_path, "--all", "--rank", "rating", "-o", OUTPUT_CSV_PATH],
        bind_model(hs.Model.recommend_all, rank="rating", threads=THREAD_COUNT),
    )
    yield Job(
        "update",
        ["update", model_path, update_path, "-o", OUTPUT_MODEL_PATH],
        bind_model(hs.Model.update, update_path, threads=THREAD_COUNT),
    )
    yield Job("vectors", None, bind_model(lambda model: (model.user_vectors(), model.item_vectors())))
    for label, request in REQUESTS.items():
        yield Job(f"{REQUEST_COUNT} calls of {label}", None, partial(set_up_requests, request))


def _bind_arguments(function: Callable[..., object], *args: object, **keywords: object) -> Setup:
    """A setup that loads nothing."""
    return lambda: partial(function, *args, **keywords)


def _bind_ratings(function: Callable[..., object], path: Path, *args: object, **keywords: object) -> Setup:
    """A setup that reads `path` as the first argument of `function`."""
    return lambda: partial(function, hs.read(path), *args, threads=THREAD_COUNT, **keywords)


def _evaluate_to_text(ratings: hs.Ratings, spec: str, split: str, **options: Any) -> str:
    return hs.evaluate(ratings, spec, split, **options).text()


def _list_folds(ratings: hs.Ratings, split: str, **options: Any) -> list[object]:
    return list(hs.split(ratings, split, **options))


def _sample_revisions(ratings: hs.Ratings) -> hs.Ratings:
    """Return a random tenth of the pairs, with permuted values and with times after those of `ratings`."""
    sample = ratings.take(np.random.default_rng(0).permutation(len(ratings))[: len(ratings) // 10])
    return replace(sample, values=sample.values[::-1], times=get_times(sample) + np.ptp(get_times(ratings)))
