"""Files of top-N lists: one row per user and item, with a rank or a score, and optionally the system's name."""

from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from halfstar.data.ratings import Pairs
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.batch_reader import BatchReader
from halfstar.io.parsing.column_names import (
    MODEL_COLUMN_NAMES,
    NAMES_BY_ROLE,
    find_column_index,
    get_name_role,
    normalize_column_name,
)
from halfstar.io.parsing.name_heuristics import suggest_role
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import RawTable, format_cells
from halfstar.io.schema.metadata import MetadataRequest
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

_RANK_NAMES = ("rank", "ranking", "position", "ranks", "pos", "rnk", "itemrank", "recrank", "recommendationrank")
_SCORE_NAMES = ("score", "scores", "probability", "similarity", *NAMES_BY_ROLE["prediction"])
_SYSTEM_COLUMN = "system"
_TREC_HEADER = ["user", "iteration", "item", "rank", "score", _SYSTEM_COLUMN]


@dataclass(frozen=True)
class ListRows:
    """The rows of a file of top-N lists."""

    name: str
    pairs: Pairs
    values: Array  # ranks if `has_ranks`, else scores
    has_ranks: bool
    system_names: pa.Array | None  # one per row; null where blank


def read_lists(source: Source, threads: int | None, read_keywords: ReadKeywords) -> ListRows:
    """Read top-N lists. Of `read_keywords`, the encoding, sheet, and user, item and prediction columns apply."""
    explicit_columns = ReadOptions(columns=read_keywords.get("columns")).columns_by_role
    id_columns = {role: explicit_columns[role] for role in ("user", "item") if role in explicit_columns}
    options = ReadOptions(
        columns=id_columns | {"rating": "rank", "time": ""},
        sheet=read_keywords.get("sheet"),
        encoding=read_keywords.get("encoding"),
        times=False,
    )
    value_names: set[str] = set()
    adapt_table = partial(_normalize_header, score_name=explicit_columns.get("prediction"), value_names=value_names)
    # In the mode "test", a file without the column `rank` gets its values from the column `score`.
    reader = BatchReader(source, options, "test", threads, adapt_table, MetadataRequest(slices=(_SYSTEM_COLUMN,)))
    ((pairs, values),) = reader.iter_batches()  # `read_all` would add checks that apply only to ratings
    if len(value_names) > 1:
        raise HalfstarError(f"Some files of {reader.name} have ranks and others only scores. Score them separately.")
    reader.log_summary(lambda: f"{reader.row_count:,} entries in the lists of {len(pairs.user_ids):,} users")
    system_names = reader.context.labels.get(_SYSTEM_COLUMN)
    return ListRows(reader.name, pairs, values["rating"], "rank" in value_names, system_names)


def _normalize_header(table: RawTable, score_name: str | None, value_names: set[str]) -> RawTable:
    """Rename the ordering column to `rank` or `score`, and the system column to `system`.

    Adds the ordering column's new name to `value_names`.
    """
    header = table.header or _get_trec_header(table)
    value_index, value_name = _find_value_column(table, header, score_name)
    new_header = ["" if _is_value_name(name) else name for name in header]
    if (system_index := _find_named_column(header, MODEL_COLUMN_NAMES)) is not None:
        new_header = ["" if normalize_column_name(name) == _SYSTEM_COLUMN else name for name in new_header]
        new_header[system_index] = _SYSTEM_COLUMN
    new_header[value_index] = value_name
    value_names.add(value_name)
    return replace(table, header=new_header, value_name=value_name)


def _get_trec_header(table: RawTable) -> list[str]:
    """The header for a TREC run, `query Q0 document rank score tag`; empty for any other table."""
    if table.column_count != len(_TREC_HEADER) or not {cell.upper() for cell in table.get_sample_column(1)} <= {
        "Q0",
        "0",
    }:
        return []
    # Evaluation tools order a run by score, so some writers leave the rank constant.
    is_constant_rank = len(set(table.get_sample_column(_TREC_HEADER.index("rank")))) == 1
    has_repeated_user = len(set(table.get_sample_column(0))) < len(table.sample)
    return ["" if name == "rank" and is_constant_rank and has_repeated_user else name for name in _TREC_HEADER]


def _find_value_column(table: RawTable, header: list[str], score_name: str | None) -> tuple[int, str]:
    """The index of the column that orders the lists, and whether it is a "rank" or a "score"."""
    if score_name and (index := find_column_index(header, score_name)) is not None:
        return index, "rank" if normalize_column_name(score_name) in _RANK_NAMES else "score"
    if (index := _find_named_column(header, _RANK_NAMES)) is not None:
        return index, "rank"
    indices = [index for index, name in enumerate(header) if normalize_column_name(name) in _SCORE_NAMES]
    indices = indices or [
        index for index, name in enumerate(header) if normalize_column_name(name) == "rating"
    ]  # as Spark writes
    if len(indices) == 1:
        return indices[0], "score"
    option = format_option("columns", "prediction=NAME")
    if indices:
        raise HalfstarError(
            f"{table.name} has no ranks and several scores ({format_cells([header[index] for index in indices])}). "
            f"Choose the one that orders the lists with {option}."
        )
    description = f"its columns are {format_cells(header)}" if header else "it has no header"
    raise HalfstarError(
        f"Cannot find ranks or scores in {table.name}: {description}. Top lists need a row for each entry, under "
        f"columns named user, rank and item, in any order. A column named score, or given as {option}, may replace "
        "rank."
    )


def _find_named_column(header: list[str], names: tuple[str, ...]) -> int | None:
    """The index of the column that has the earliest of the normalized `names`."""
    normalized_header = list(map(normalize_column_name, header))
    return next((normalized_header.index(name) for name in names if name in normalized_header), None)


def _is_value_name(name: str) -> bool:
    """Whether role inference could take this column for the ranks or scores."""
    return (
        normalize_column_name(name) == "rank"
        or get_name_role(name) in ("rating", "value", "prediction")
        or suggest_role(name) == "rating"
    )
