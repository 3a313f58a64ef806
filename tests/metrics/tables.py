"""Results for tests, built directly from arrays."""

import numpy as np

from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Ratings
from halfstar.evaluation.table import PredictionTable, RunInfo
from halfstar.reporting.result import Result


def build_result(users, items, ratings, predictions, *, missing=None, loss="rmse", threads=1, run=None, **columns):
    """A `Result` for one row per rating. `run` overrides `RunInfo` fields; `columns` go to `PredictionTable`."""
    user_ids, user_indices = encode_id_column(users, "user")
    item_ids, item_indices = encode_id_column(items, "item")
    truth = Ratings(
        user_ids=user_ids, item_ids=item_ids, users=user_indices, items=item_indices, values=np.asarray(ratings, float)
    )
    predictions = {name: np.asarray(column, float) for name, column in predictions.items()}
    run_fields = {"data_summary": truth.summary(), "name": "ratings.csv", "fingerprint": truth.fingerprint} | (
        run or {}
    )
    table = PredictionTable(truth=truth, predictions=predictions, **columns)
    return Result(table, RunInfo(**run_fields), missing=missing, loss=loss, threads=threads)


def simulate_columns(names, row_count=3000, user_count=120, item_count=90, seed=0, abstention_rate=0.1):
    """Keywords for `build_result`: integer ratings in three folds.

    Each model is noisier than the previous one. All but the first abstain with probability `abstention_rate`.
    """
    rng = np.random.default_rng(seed)
    users, items = np.divmod(rng.choice(user_count * item_count, row_count, replace=False), item_count)
    signal = 3.4 + rng.normal(0, 0.5, user_count)[users] + rng.normal(0, 0.5, item_count)[items]
    predictions = {}
    for model_index, name in enumerate(names):
        column = np.clip(signal + rng.normal(0, 0.1 + 0.3 * model_index, row_count), 1, 5)
        predictions[name] = np.where(rng.random(row_count) < abstention_rate * bool(model_index), np.nan, column)
    return {
        "users": users,
        "items": items,
        "ratings": np.clip(np.round(signal + rng.normal(0, 0.7, row_count)), 1, 5),
        "predictions": predictions,
        "folds": rng.integers(0, 3, row_count, np.int32),
        "fallback": rng.normal(3.4, 0.1, row_count),
        "user_counts": rng.choice([0, 1, 4, 5, 30, 499, 500], row_count),
        "item_counts": rng.choice([0, 3, 19, 20, 100], row_count),
    }
