"""The RMSE of every model with default parameters on every real data set."""

import halfstar as hs
from benchmarks.harness import THREAD_COUNT, MarkdownTable, filter_labels
from benchmarks.inputs import PRESPLIT_DATASETS, READ_OPTIONS, UNSPLIT_DATASETS, get_data_path, load_split

SPECS = ["bias", "funk", "sgd", "svd++", "als", "item-knn", "user-knn", "slope-one", "bayes", "bayes:times=false"]
MIN_HOLDOUT_RATING_COUNT = 50_000  # smaller data sets are cross-validated, as one test set would be too noisy


def run_suite(row_pattern: str) -> None:
    table = MarkdownTable("RMSE with defaults", "ratings", *SPECS)
    for dataset_name in filter_labels([*PRESPLIT_DATASETS, *UNSPLIT_DATASETS], row_pattern):
        train_set, test_set = load_split(dataset_name)
        if len(train_set) + len(test_set) < MIN_HOLDOUT_RATING_COUNT:
            label = f"{dataset_name}, 5-fold"
            path = get_data_path(UNSPLIT_DATASETS[dataset_name])
            result = hs.evaluate(path, SPECS, threads=THREAD_COUNT, **READ_OPTIONS.get(dataset_name, {}))
        else:
            label = dataset_name
            result = hs.evaluate(train_set, SPECS, test=test_set, threads=THREAD_COUNT)
        table.print_row(label, *(f"{result[spec]['rmse']:.4f}" for spec in SPECS))
