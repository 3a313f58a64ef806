"""Funk SVD's error curves: the test RMSE of each correction schedule, and whether a corrected curve reappears."""

from typing import Any

import halfstar as hs
from benchmarks.harness import THREAD_COUNT, MarkdownTable, filter_labels
from benchmarks.inputs import PRESPLIT_DATASETS, compute_model_rmse, load_split

# The hyperparameters that Simon Funk published.
ORIGINAL_FUNK = hs.Funk(features=40, epochs=120, rate=0.001, regularisation=0.015, start=0.1, damping=25)
SCHEDULES: dict[str, dict[str, Any]] = {
    "off": {"curves": "off"},
    "first 20": {"schedule": 20},
    "20/20 (default)": {},
    "every feature": {"schedule": "all"},
    "20/20, curves=train": {"curves": "train"},
}
REPORTED_FACTORS = [1, 2, 5, 10, 20, 21, 30, 40, 41, 60]  # 1-based


def run_suite(row_pattern: str) -> None:
    dataset_names = filter_labels(PRESPLIT_DATASETS, row_pattern)
    _report_schedule_errors(dataset_names)
    _report_curve_strengths(dataset_names)


def _report_schedule_errors(dataset_names: list[str]) -> None:
    table = MarkdownTable("Test RMSE by schedule, with Funk's original settings", "ratings", "features", *SCHEDULES)
    for dataset_name in dataset_names:
        train_set, test_set = load_split(dataset_name)
        for factor_count in (40, 60):
            cells = []
            for params in SCHEDULES.values():
                model = ORIGINAL_FUNK.with_params(features=factor_count, **params).fit(train_set, threads=THREAD_COUNT)
                cells.append(f"{compute_model_rmse(model, test_set):.4f}")
            table.print_row(dataset_name, factor_count, *cells)


def _report_curve_strengths(dataset_names: list[str]) -> None:
    title = "The validation curve's strength after each feature, before any correction"
    table = MarkdownTable(title, "ratings", "schedule", *REPORTED_FACTORS)
    for dataset_name in dataset_names:
        train_set, _ = load_split(dataset_name)
        for schedule_name in ("off", "first 20", "20/20 (default)"):
            model = ORIGINAL_FUNK.with_params(features=max(REPORTED_FACTORS), **SCHEDULES[schedule_name])
            records = hs.curves(train_set, model, compare=False, threads=THREAD_COUNT).records
            strengths = {record.feature: record.probe.curve.strength for record in records if record.probe}
            table.print_row(dataset_name, schedule_name, *(f"{strengths[factor]:.3f}" for factor in REPORTED_FACTORS))
