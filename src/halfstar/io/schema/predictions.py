"""The columns of a prediction table: the models' predictions, their sources, and log metadata."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import cast_to_strings, from_numpy, from_strings, to_numpy
from halfstar.io.parsing.cells import are_mostly_numeric
from halfstar.io.parsing.column_names import (
    EXTRA_COLUMNS,
    MODEL_COLUMN_NAMES,
    SERVING_TIME_NAMES,
    WEIGHT_NAMES,
    get_name_role,
    is_id_name,
    is_r_index_name,
    is_reserved_name,
    normalize_column_name,
)
from halfstar.io.parsing.raw_table import RawTable
from halfstar.io.schema.guesses import RoleColumns, make_schema_error
from halfstar.io.schema.metadata import MetadataColumns
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

SOURCE_COLUMN = "source"  # `predict` writes "model" or "fallback" in it
EXPORT_ROLES = ("fold", *EXTRA_COLUMNS)  # numeric columns of an exported table that are not models
_SURPRISE_ABSTENTION_KEY = "was_impossible"  # Surprise then reports the mean rating as its estimate
_SURPRISE_HEADER = ["uid", "iid", "r_ui", "est", "details"]


def get_source_column(model_name: str) -> str:
    """The name of one model's source column in a table of several models."""
    return f"{SOURCE_COLUMN}@{model_name}"


def is_source_column(name: str) -> bool:
    return name.partition("@")[0] == SOURCE_COLUMN


def parse_fallback_flags(column: pa.Array) -> Array:
    """A source column as float64: 1 where it is "fallback", NaN where it is null, else 0."""
    is_fallback = pc.match_substring_regex(cast_to_strings(column), r"(?i)^\s*fallback\s*$")
    return to_numpy(is_fallback.cast(pa.float64()))


def format_sources(is_fallback: Array) -> pa.Array:
    """A source column from a boolean mask."""
    return from_strings(["model", "fallback"]).take(from_numpy(is_fallback.view(np.int8)))


def parse_abstention_flags(details: pa.Array) -> Array:
    """A boolean mask of the rows that Surprise's `details` column marks as abstentions."""
    return to_numpy(pc.match_substring_regex(cast_to_strings(details), _SURPRISE_ABSTENTION_KEY + r"\W+([Tt]rue|1)"))


def add_surprise_header(table: RawTable) -> RawTable:
    """Name the columns of Surprise's prediction tuples, whose third column is the true rating, not the prediction."""
    is_surprise_output = (
        not table.header
        and table.column_count == len(_SURPRISE_HEADER)
        and _SURPRISE_ABSTENTION_KEY in table.sample[0][-1]
    )
    return replace(table, header=_SURPRISE_HEADER) if is_surprise_output else table


def add_log_columns(table: RawTable, roles: RoleColumns, metadata_columns: MetadataColumns) -> MetadataColumns:
    """`metadata_columns` with the model name, the serving time and Surprise's details, where the table has them."""

    def index_names(excluded_columns: set[int]) -> dict[str, int]:
        names = enumerate(table.header or [])
        return {normalize_column_name(name): index for index, name in names if index not in excluded_columns}

    unused_columns = index_names({*roles.values(), *metadata_columns.indices})
    # A numeric column named `model` holds predictions, not model names.
    model_name_columns = (
        index
        for name in MODEL_COLUMN_NAMES
        if (index := unused_columns.get(name)) is not None
        and not are_mostly_numeric(table.get_sample_column(index), default=True)
    )
    details_column = unused_columns.get("details")
    if details_column is not None and _SURPRISE_ABSTENTION_KEY not in "".join(table.get_sample_column(details_column)):
        details_column = None
    unassigned_columns = index_names(set(roles.values()))  # the serving time may also be a slice column
    serving_time_columns = (unassigned_columns[name] for name in SERVING_TIME_NAMES if name in unassigned_columns)
    return replace(
        metadata_columns,
        model_name=next(model_name_columns, None),
        serving_time=next(serving_time_columns, None),
        details=details_column,
    )


def add_model_columns(table: RawTable, roles: RoleColumns, excluded_columns: set[int]) -> tuple[RoleColumns, list[str]]:
    """Extend `roles` with each model's column under its name, or under "prediction" if there is only one model.

    Returns the roles in column order, and the names of the candidate columns that are not read as models.
    """
    roles = dict(roles)
    header = table.header or []
    candidates = []
    for index, name in enumerate(header):
        if index in roles.values():
            continue
        if name.lower() in EXPORT_ROLES:
            roles[name.lower()] = index
        elif is_source_column(name):
            roles[name] = index
        elif normalize_column_name(name) == SOURCE_COLUMN:
            roles[SOURCE_COLUMN] = index
        elif index not in excluded_columns:
            is_row_index = index < roles["user"] and is_r_index_name(name)
            if not is_row_index and _could_be_model(table, name, index):
                candidates.append(index)

    if "prediction" in roles:
        selected_columns = []
    elif roles.keys() >= set(EXTRA_COLUMNS):  # exported by halfstar, so a model may have any name
        selected_columns = candidates
    else:
        selected_columns = [index for index in candidates if get_name_role(header[index]) == "prediction"] or candidates

    model_columns: RoleColumns = {}
    for index in selected_columns:
        if model_columns.setdefault(header[index], index) != index:
            raise HalfstarError(f"{table.name} has two columns named {header[index]!r}. Rename one.")
    if not model_columns and "prediction" not in roles:
        if "rating" not in roles:
            raise make_schema_error(table, "which column holds the prediction")
        roles["prediction"] = roles.pop("rating")
    elif len(model_columns) == 1:
        ((name, index),) = model_columns.items()
        # The name of a single column identifies its model only in a table exported by halfstar.
        if get_name_role(name) or roles.keys().isdisjoint(EXPORT_ROLES):
            model_columns = {"prediction": index}

    ignored_names = [header[index] for index in candidates if index not in selected_columns]
    return dict(sorted((roles | model_columns).items(), key=lambda entry: entry[1])), ignored_names


def _could_be_model(table: RawTable, name: str, column: int) -> bool:
    if is_reserved_name(name):
        return get_name_role(name) in ("prediction", "value")
    if is_id_name(name) or name in table.partition_columns or normalize_column_name(name) in WEIGHT_NAMES:
        return False
    return are_mostly_numeric(table.get_sample_column(column), default=True)
