"""Simulated ratings with the shape and the text layout of the Netflix Prize data set."""

import json
import re
from functools import partial

import numpy as np

import halfstar as hs
from benchmarks.harness import (
    CACHE_DIRECTORY,
    THREAD_COUNT,
    MarkdownTable,
    format_seconds,
    measure_min_seconds,
    run_command,
)
from benchmarks.inputs import Shape, simulate_ratings

SHAPE = Shape(100_000_000, 480_189, 17_770)
PROBE_PAIR_COUNT = 1_400_000
FACTOR_COUNT = 10
EPOCH_COUNT = 120
FUNK_SPEC = f"funk:features={FACTOR_COUNT},epochs={EPOCH_COUNT},curves=off"
RATINGS_PATH = CACHE_DIRECTORY / "combined_data_1.txt"
PROBE_PATH = CACHE_DIRECTORY / "probe.txt"
MODEL_PATH = CACHE_DIRECTORY / "netflix.halfstar"
SUBMISSION_PATH = CACHE_DIRECTORY / "submission.txt"


def run_suite(row_pattern: str) -> None:
    if not PROBE_PATH.exists():
        _write_input_files()
    table = MarkdownTable("100 million ratings", "command", "seconds", "peak GB")

    def report_command(label: str, *arguments: object) -> str | None:
        """Return the command's standard output, or None if `row_pattern` excludes it."""
        if not re.search(row_pattern, label):
            return None
        result = run_command(*arguments, "--threads", THREAD_COUNT)
        table.print_row(f"`{label}`", format_seconds(result.seconds), f"{result.peak_gigabytes:.1f}")
        return result.stdout

    def report_evaluation(spec: str) -> str | None:
        label = f"evaluate --test probe.txt --model {spec}"
        return report_command(label, "evaluate", RATINGS_PATH, "--test", PROBE_PATH, "--model", spec, "--json")

    funk_json = report_evaluation(FUNK_SPEC)
    report_evaluation("sgd:features=96,epochs=10")
    report_command("fit --model funk:features=2", "fit", RATINGS_PATH, "--model", "funk:features=2", "-o", MODEL_PATH)
    report_command(
        "predict --layout netflix", "predict", MODEL_PATH, PROBE_PATH, "--layout", "netflix", "-o", SUBMISSION_PATH
    )
    reference_throughput = _measure_reference_throughput() if funk_json else None
    report_command("fit", "fit", RATINGS_PATH, "-o", MODEL_PATH)
    if funk_json and reference_throughput:
        _report_throughput(json.loads(funk_json)["models"][0]["seconds"], reference_throughput)


def _report_throughput(fit_seconds: float, reference_throughput: float) -> None:
    throughput = _count_sgd_updates(SHAPE.rating_count - PROBE_PAIR_COUNT) / fit_seconds
    title = f"Million updates a second over a fit of {FUNK_SPEC}"
    MarkdownTable(title, "100 million ratings", "10 million", "share").print_row(
        f"{throughput / 1e6:,.0f}", f"{reference_throughput / 1e6:,.0f}", f"{throughput / reference_throughput:.0%}"
    )


def _count_sgd_updates(rating_count: int) -> int:
    return FACTOR_COUNT * EPOCH_COUNT * rating_count


def _measure_reference_throughput() -> float:
    """Return the SGD updates per second of a fit on 10 million ratings."""
    ratings = simulate_ratings("10M")
    fit = partial(hs.as_model(FUNK_SPEC).fit, ratings, threads=THREAD_COUNT)
    return _count_sgd_updates(len(ratings)) / measure_min_seconds([fit], budget_seconds=8)[0]


def _write_input_files() -> None:
    run_command("simulate", *SHAPE.build_arguments(), "--layout", "netflix", "-o", RATINGS_PATH)
    ratings = hs.read(RATINGS_PATH)
    probe_rows = np.sort(np.random.default_rng(0).choice(len(ratings), PROBE_PAIR_COUNT, replace=False))
    pairs = ratings.take(probe_rows).columns()
    is_first_of_item = np.append(True, pairs["item"][1:] != pairs["item"][:-1])
    PROBE_PATH.write_text(
        "".join(
            f"{item}:\n{user}\n" if needs_header else f"{user}\n"
            for user, item, needs_header in zip(pairs["user"], pairs["item"], is_first_of_item.tolist(), strict=True)
        )
    )
