"""The accuracy and speed of prediction intervals, fold-ins and recommendations."""

import logging
from functools import partial

import numpy as np

import halfstar as hs
from benchmarks.harness import THREAD_COUNT, MarkdownTable, filter_labels, format_seconds, measure_seconds, time_call
from benchmarks.inputs import compute_model_rmse, compute_rmse, load_split

SPECS = ["bias", "funk", "sgd", "svd++", "als", "item-knn", "user-knn", "slope-one", "bayes"]
INTERVAL_DATASETS = ["u1", "ml-1m", "MovieTweetings"]
USER_BATCH_SIZE = 512


def run_suite(row_pattern: str) -> None:
    logging.getLogger("halfstar").setLevel(logging.ERROR)  # a fold-in warns of each unknown item
    models = _report_interval_coverage(filter_labels(SPECS, row_pattern))
    _report_fold_ins_and_lists(models)
    _report_top_n_versus_numpy()


def _report_interval_coverage(specs: list[str]) -> dict[str, hs.Model]:
    """Return the models fitted on ml-1m, by SPEC."""
    title = "Held-out ratings within the 90% interval (the least active fifth)"
    table = MarkdownTable(title, "model", *INTERVAL_DATASETS)
    models = {}
    for spec in specs:
        cells = []
        for dataset_name in INTERVAL_DATASETS:
            train_set, test_set = load_split(dataset_name)
            model = hs.as_model(spec).fit(train_set, intervals=True, probe="random", threads=THREAD_COUNT)
            coverage, low_activity_coverage = _compute_coverage(model, train_set, test_set)
            cells.append(f"{coverage:.1%} ({low_activity_coverage:.1%})")
            if dataset_name == "ml-1m":
                models[spec] = model
        table.print_row(spec, *cells)
    return models


def _report_fold_ins_and_lists(models: dict[str, hs.Model]) -> None:
    table = MarkdownTable(
        "On ml-1m", "model", "refit RMSE", "fold-in RMSE", "fold-in, ms", "one user's top ten, ms", "all users', s"
    )
    for spec, model in models.items():
        model.recommend("1")  # fits the candidate model
        list_seconds = measure_seconds(partial(model.recommend, "2"))
        batch_seconds = measure_seconds(partial(model.recommend_all, threads=THREAD_COUNT))
        refit_rmse, fold_in_rmse, fold_in_seconds = _evaluate_fold_in(model)
        table.print_row(
            spec,
            f"{refit_rmse:.4f}",
            f"{fold_in_rmse:.4f}",
            f"{1000 * fold_in_seconds:.1f}",
            f"{1000 * list_seconds:.1f}",
            format_seconds(batch_seconds),
        )


def _report_top_n_versus_numpy() -> None:
    title = "All users' top ten by rating from sgd, in seconds"
    table = MarkdownTable(title, "ratings", "halfstar", "blocked NumPy product with argpartition")
    for dataset_name in ("ml-1m", "10M"):
        train_set, _ = load_split(dataset_name)
        model = hs.SGD(features=64, epochs=3).fit(train_set)
        model.recommend("1", rank="rating")  # compiles the kernels
        seconds = measure_seconds(partial(model.recommend_all, rank="rating", min_ratings=1, threads=THREAD_COUNT))
        state = model._state
        numpy_seconds = measure_seconds(partial(_select_top_ten, state["user_features"], state["item_features"]))
        table.print_row(dataset_name, format_seconds(seconds), format_seconds(numpy_seconds))


def _compute_coverage(model: hs.Model, train_set: hs.Ratings, test_set: hs.Ratings) -> tuple[float, float]:
    """Return the coverage of the 90% interval on all test ratings, and on the fifth with the least active users."""
    predictions = model.predict_pairs(test_set, level=0.9)
    assert predictions.lower is not None and predictions.upper is not None
    is_covered = (predictions.lower <= test_set.values) & (test_set.values <= predictions.upper)
    user_indices = test_set.reindex(train_set.user_ids, train_set.item_ids).users
    user_counts = np.append(train_set.user_counts, 0)[user_indices]  # an unknown user's index is -1
    return is_covered.mean(), is_covered[user_counts <= np.quantile(user_counts, 0.2)].mean()


def _evaluate_fold_in(full_model: hs.Model) -> tuple[float, float, float]:
    """Refit without every tenth user of ml-1m, and fold those users in.

    Returns the RMSE of `full_model` and of the fold-ins on their test ratings, and the median seconds per fold-in.
    """
    train_set, test_set = load_split("ml-1m")
    held_out_users = np.arange(0, len(train_set.user_ids), 10)
    test_users = test_set.reindex(train_set.user_ids, train_set.item_ids).users
    reduced_train_set = train_set.take(~np.isin(train_set.users, held_out_users))
    model = full_model.with_params().fit(reduced_train_set, threads=THREAD_COUNT)
    predictions = np.full(len(test_set), np.nan)
    durations = []
    for user in np.intersect1d(held_out_users, test_users):
        user_ratings = train_set.take(train_set.users == user)
        items = test_set.item_ids.decode(test_set.items[test_users == user])
        seconds, predictions[test_users == user] = time_call(partial(model.predict_newcomer, user_ratings, items))
        durations.append(seconds)
    is_predicted = ~np.isnan(predictions)
    held_out_test_set = test_set.take(is_predicted)
    refit_rmse = compute_model_rmse(full_model, held_out_test_set)
    fold_in_rmse = compute_rmse(predictions[is_predicted], held_out_test_set)
    return refit_rmse, fold_in_rmse, float(np.median(durations))


def _select_top_ten(user_factors: np.ndarray, item_factors: np.ndarray) -> list[np.ndarray]:
    return [
        np.argpartition(user_factors[start : start + USER_BATCH_SIZE] @ item_factors.T, -10, axis=1)[:, -10:].copy()
        for start in range(0, len(user_factors), USER_BATCH_SIZE)
    ]
