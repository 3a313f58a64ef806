"""Reading the predictions of other systems."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Self

import numpy as np

from halfstar.data.ratings import Pairs, Ratings
from halfstar.io.batch_reader import BatchReader
from halfstar.io.in_memory import warn_unused_options
from halfstar.io.parsing.column_names import EXTRA_COLUMNS, REFERENCE_MODEL_NAME, find_column_index
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.permissions import UNRESTRICTED_MODE
from halfstar.io.readers.paths import get_file_stem
from halfstar.io.schema.metadata import MetadataRequest, RowMetadata
from halfstar.io.schema.predictions import SOURCE_COLUMN, get_source_column, is_source_column
from halfstar.io.schema.single_column import SingleColumnLayout, is_one_dimensional
from halfstar.io.schema.tables import LongLayout
from halfstar.utils.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions:
    """The rows of a predictions file, including duplicate pairs. Every array has one entry per row."""

    pairs: Pairs
    columns: dict[str, Array]  # float64 by model name; NaN where the model abstained
    truth: Array | None  # float64 true ratings, if the file has them
    folds: Array | None  # int32
    references: frozenset[str]  # the reference models that `evaluate` added, if it wrote the file
    extras: dict[str, Array]  # float64: any of `user_ratings`, `item_ratings`, `fallback[@POLICY]`, `source[@MODEL]`
    name: str
    mode: int = UNRESTRICTED_MODE  # the permission bits of its files, as in `Ratings`
    served_times: Array | None = None  # when each prediction was made, in epoch seconds
    has_served_column: bool = False  # `served_times` has its own column, so `pairs.times` are rating times
    invalid_served_column: str | None = None  # the label of a serving time column that could not be parsed
    is_positional: bool = False  # the file has no ids, so `pairs` is a placeholder and rows match by position
    has_requested_column: bool = False  # the file has the prediction column that the option `columns` names
    context: RowMetadata = field(default_factory=RowMetadata)
    notes: tuple[str, ...] = ()  # on rows that were matched by position, deduplicated or excluded

    def take(self, rows: Array) -> Self:
        """The rows that an index array or a mask selects."""
        return replace(
            self,
            pairs=self.pairs.take(rows),
            columns={name: column[rows] for name, column in self.columns.items()},
            truth=None if self.truth is None else self.truth[rows],
            folds=None if self.folds is None else self.folds[rows],
            served_times=None if self.served_times is None else self.served_times[rows],
            extras={name: column[rows] for name, column in self.extras.items()},
            context=self.context.take(rows),
        )


def read_predictions(
    source: Any, column_request: MetadataRequest | None = None, *, threads: int | None = None, **options: Any
) -> Predictions:
    """Read the predictions of one or more models. A single column or a matrix is named after its file."""
    if isinstance(source, Ratings):
        warn_unused_options(ReadOptions.from_keywords(options), source.name)
        return _create_predictions(source, {"prediction": source.values.astype(np.float64)}, source.name, source.mode)
    if is_one_dimensional(source):
        source = {"prediction": source}
    reader = BatchReader(
        source, ReadOptions.from_keywords(options), "predictions", threads, column_request=column_request
    )
    pairs, values = reader.read_all()
    predictions = _create_predictions(pairs, values, reader.name, reader.mode)
    reader.log_summary(lambda: f"predictions for {reader.row_count:,} pairs")
    layout = reader.layout
    if (
        isinstance(layout, LongLayout)
        and layout.metadata_columns.serving_time is not None
        and reader.served_times is None
    ):
        predictions = replace(
            predictions, invalid_served_column=layout.raw_table.format_column(layout.metadata_columns.serving_time)
        )
    requested_name = reader.options.columns_by_role.get("prediction", "")
    has_requested_column = (
        requested_name.isdecimal() or find_column_index(reader.context.header, requested_name) is not None
    )
    return replace(
        predictions,
        served_times=pairs.exact_times if reader.served_times is None else reader.served_times,
        has_served_column=reader.served_times is not None,
        is_positional=isinstance(layout, SingleColumnLayout),
        has_requested_column=has_requested_column,
        context=reader.context,
    )


def get_fallback_flags(predictions: Predictions) -> dict[str, Array]:
    """For each model that used its fallback, a column that is 1 in the rows that the fallback served."""
    extras = predictions.extras
    flags = {name: extras.get(get_source_column(name), extras.get(SOURCE_COLUMN)) for name in predictions.columns}
    return {name: column for name, column in flags.items() if column is not None and (column == 1).any()}


def _create_predictions(pairs: Pairs, values: dict[str, Array], source_name: str, mode: int) -> Predictions:
    """Partition the columns `values` into ratings, folds, extras and models. Modifies `values`."""
    references: frozenset[str] = frozenset()
    if all(name in values for name in EXTRA_COLUMNS):  # `evaluate` wrote the file, with its reference models last
        references = frozenset(takewhile(lambda name: name.partition("@")[0] == REFERENCE_MODEL_NAME, reversed(values)))
    true_ratings = values.pop("rating", None)
    folds = values.pop("fold", None)
    extras = {name: values.pop(name) for name in list(values) if name in EXTRA_COLUMNS or name.startswith("fallback@")}
    extras |= {name: values.pop(name) for name in list(values) if is_source_column(name)}
    return Predictions(
        pairs=pairs,
        columns={get_file_stem(source_name): values["prediction"]} if list(values) == ["prediction"] else values,
        truth=true_ratings,
        folds=None if folds is None else folds.astype(np.int32),
        references=references,
        extras=extras,
        name=source_name,
        mode=mode,
    )
