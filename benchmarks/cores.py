"""The parallel speedup of a fit, and the overhead of more threads than cores."""

from functools import partial

import halfstar as hs
from benchmarks.harness import THREAD_COUNT, MarkdownTable, filter_labels, format_seconds, measure_min_seconds
from benchmarks.inputs import load_split

SPECS = ["bias", "funk", "sgd", "svd++", "als", "item-knn", "user-knn", "slope-one", "bayes"]
SGD_SPECS = ["funk:features=3,epochs=120,curves=off", "sgd:features=32,epochs=40"]
LARGE_THREAD_COUNT = 16


def run_suite(row_pattern: str) -> None:
    _report_speedup(row_pattern)
    _report_oversubscription(row_pattern)


def _report_speedup(row_pattern: str) -> None:
    table = MarkdownTable(
        "Seconds for a whole default fit on ml-1m",
        *("model", "1 thread", f"{THREAD_COUNT} threads", "ratio"),
        *("serial share", f"implied for {LARGE_THREAD_COUNT} cores"),
    )
    for spec in filter_labels(SPECS, row_pattern):
        serial_seconds, parallel_seconds = _measure_fits(spec, "ml-1m", [1, THREAD_COUNT])
        speedup = serial_seconds / parallel_seconds
        serial_fraction = max((THREAD_COUNT / speedup - 1) / (THREAD_COUNT - 1), 0)  # Amdahl's law
        projected_speedup = 1 / (serial_fraction + (1 - serial_fraction) / LARGE_THREAD_COUNT)
        table.print_row(
            spec,
            format_seconds(serial_seconds),
            format_seconds(parallel_seconds),
            f"{speedup:.2f}",
            f"{serial_fraction:.0%}",
            f"{projected_speedup:.1f}",
        )


def _report_oversubscription(row_pattern: str) -> None:
    thread_counts = [THREAD_COUNT, LARGE_THREAD_COUNT]
    table = MarkdownTable("Seconds to fit 10M", "model", *(f"{count} threads" for count in thread_counts), "ratio")
    for spec in filter_labels(SGD_SPECS, row_pattern):
        baseline_seconds, oversubscribed_seconds = _measure_fits(spec, "10M", thread_counts)
        table.print_row(
            f"`{spec}`",
            format_seconds(baseline_seconds),
            format_seconds(oversubscribed_seconds),
            f"{oversubscribed_seconds / baseline_seconds:.2f}",
        )


def _measure_fits(spec: str, dataset_name: str, thread_counts: list[int]) -> list[float]:
    """Return the seconds of a fit with each of `thread_counts`."""
    train_set, _ = load_split(dataset_name)
    model = hs.as_model(spec).fit(train_set.take(slice(20_000)))  # compiles the kernels
    fits = [partial(model.fit, train_set, threads=thread_count) for thread_count in thread_counts]
    return measure_min_seconds(fits, budget_seconds=10)
