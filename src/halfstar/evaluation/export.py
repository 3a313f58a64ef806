"""Arrow tables of a result's rows: the prediction table, and the per-user and per-item errors."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import from_numpy
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.results import Entity
from halfstar.evaluation.table import PredictionTable, append_policy
from halfstar.io.parsing.column_names import REFERENCE_MODEL_NAME
from halfstar.io.schema.predictions import format_sources, get_source_column
from halfstar.utils.arrays import Array, fill_nan
from halfstar.utils.errors import HalfstarError

_BATCH_SIZE = 1 << 19  # rows


def iter_prediction_batches(table: PredictionTable) -> Iterator[pa.Table]:
    """The file that `score` reads back: ids, sources, the true ratings, their context and a column for each model."""
    truth = table.truth
    served_fallbacks = table.served_fallbacks
    numeric_columns = _collect_numeric_columns(table)
    column_names = ["user", "item", *map(get_source_column, served_fallbacks), *numeric_columns]
    for start in range(0, len(truth), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        ids = [truth.user_ids.decode_to_arrow(truth.users[rows]), truth.item_ids.decode_to_arrow(truth.items[rows])]
        sources = [format_sources(~np.isnan(column[rows])) for column in served_fallbacks.values()]
        values = [from_numpy(column[rows], ~np.isnan(column[rows])) for column in numeric_columns.values()]
        yield pa.table(ids + sources + values, names=column_names)


def _collect_numeric_columns(table: PredictionTable) -> dict[str, Array]:
    truth = table.truth
    # A file marks leave-one-out by a separate fold for each row.
    folds = np.arange(len(truth), dtype=np.int32) if table.leave_one_out else table.folds
    context_columns = {
        "rating": truth.values,
        "time": truth.exact_times,
        "fold": np.zeros(len(truth), np.int32) if folds is None else folds,
        "user_ratings": table.user_counts,
        "item_ratings": table.item_counts,
        "fallback": table.fallback,
    } | {append_policy("fallback", policy): column for policy, column in table.policy_fallbacks.items()}
    columns = {name: column for name, column in context_columns.items() if column is not None}
    for name, predictions in table.predictions.items():
        if name in ("user", "item", *context_columns):
            raise HalfstarError(f"The model name {name!r} is a reserved column name. Give the model another name.")
        served_fallback = table.served_fallbacks.get(name)
        columns[name] = predictions if served_fallback is None else fill_nan(predictions, served_fallback)
    # `score` reads a final baseline column as the reference, so one that the user requested must not be last.
    if not table.references and table.strip_policy(next(reversed(columns))) == REFERENCE_MODEL_NAME:
        return dict(sorted(columns.items(), key=lambda entry: entry[0] == "fallback"))
    return columns


def build_entity_error_table(evaluation_set: EvaluationSet, entity: Entity) -> pa.Table:
    """A row for each model and each user or item that has ratings in `evaluation_set`."""
    truth = evaluation_set.table.truth
    ids = truth.user_ids if entity == "user" else truth.item_ids
    tables = []
    for name, errors in evaluation_set.get_entity_errors(entity).items():
        indices = np.flatnonzero(errors.counts)
        columns: dict[str, object] = {
            entity: ids.decode_to_arrow(indices),
            "model": pa.repeat(name, len(indices)),
            "ratings": errors.counts[indices],
        }
        columns |= {
            metric: errors.compute_per_group(metric)[indices] for metric in ("mae", "mse", "rmse", "mean_error")
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)
