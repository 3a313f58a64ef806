"""Slices and weights for a prediction table, from the extra columns of its sources and from attributes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import from_strings, to_numpy, trim_whitespace
from halfstar.data.ratings import Pairs, Ratings
from halfstar.evaluation.scoring.pairs import find_pair_rows
from halfstar.evaluation.scoring.sources import MAX_SUGGESTED_COLUMNS
from halfstar.evaluation.table import PredictionTable, RunInfo
from halfstar.io.arguments import ReadKeywords
from halfstar.io.attributes import read_attribute_texts
from halfstar.io.parsing.cells import is_number, parse_number
from halfstar.io.parsing.column_names import find_column_index, get_name_role
from halfstar.io.schema.metadata import MetadataRequest, RowMetadata, normalize_labels
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option, make_unknown_name_error

MAX_SLICES = 50  # per column
MAX_SLICED_COLUMNS = 10

_QUANTILE_BIN_COUNT = 5
_MAX_UNCHECKED_SLICES = 10  # so few slices may each hold one user by chance
_MIN_SHARED_VALUE_FRACTION = 0.1  # below this fraction of values with several users, a column identifies users
_WEIGHT_RELATIVE_TOLERANCE = 1e-6
_BLANK_LABEL = "(blank)"
_OTHER_LABEL = "(other)"

type ContextSource = tuple[Pairs, RowMetadata]  # extra columns, with the pair of each row


def create_column_request(slices: str | Iterable[str] | None, weight: str | None = None) -> MetadataRequest:
    """Validate the arguments `slice` and `weight`."""
    names = [] if slices is None else [slices] if isinstance(slices, str) else list(slices)
    if not all(isinstance(name, str) and name for name in names):
        raise HalfstarError(f"{format_option('slice')} takes the name of a column, or several.")
    unique_names = tuple(dict.fromkeys(names))
    if len(unique_names) > MAX_SLICED_COLUMNS:
        raise HalfstarError(
            f"{format_option('slice')} takes up to {MAX_SLICED_COLUMNS} columns, not {len(unique_names):,}. Give fewer."
        )
    return MetadataRequest(unique_names, weight)


def read_attribute_contexts(
    column_request: MetadataRequest, pairs: Pairs, ratings: Ratings, read_keywords: ReadKeywords
) -> list[ContextSource]:
    """The requested user and item attributes per row of `pairs`, from the feature tables or else from `ratings`."""
    if not column_request.slices:
        return []
    contexts: list[ContextSource] = []
    for feature_source, attributes, ids, id_indices in (
        (read_keywords.get("user_features"), ratings.user_attributes, pairs.user_ids, pairs.users),
        (read_keywords.get("item_features"), ratings.item_attributes, pairs.item_ids, pairs.items),
    ):
        source = attributes if feature_source is None else feature_source
        if source is None:
            continue
        attribute_ids, columns = read_attribute_texts(source, read_keywords.get("encoding"))
        header = [name for name in columns if get_name_role(name) != "user"]
        labels = {
            name: normalize_labels(trim_whitespace(from_strings(columns[header[index]])))
            for name in column_request.slices
            if (index := find_column_index(header, name)) is not None
        }
        attribute_rows = attribute_ids.get_indices(ids)[id_indices]
        contexts.append((pairs, RowMetadata(labels, header=tuple(header)).take(attribute_rows)))
    return contexts


def check_requested_columns(column_request: MetadataRequest, contexts: Sequence[ContextSource]) -> None:
    """Raise if no source has a requested slice or weight column."""
    available_names = list(
        dict.fromkeys(name for _, context in contexts for name in context.header[:MAX_SUGGESTED_COLUMNS] if name)
    )
    for name in column_request.slices:
        if not any(name in context.labels for _, context in contexts):
            raise make_unknown_name_error(f"{format_option('slice')} column", name, available_names)
    if column_request.weight is not None and all(context.weights is None for _, context in contexts):
        raise make_unknown_name_error(f"{format_option('weight')} column", column_request.weight, available_names)


def add_slices_and_weights(
    table: PredictionTable, run: RunInfo, column_request: MetadataRequest, contexts: Sequence[ContextSource]
) -> tuple[PredictionTable, RunInfo]:
    """Add the requested slices and weights, and drop the rows of weight 0.

    A rating takes each value from the first of `contexts` that has one for its pair.
    """
    if not column_request.slices and column_request.weight is None:
        return table, run
    check_requested_columns(column_request, contexts)
    aligned_contexts = [
        context if pairs is table.truth else context.take(find_pair_rows(table.truth, pairs))
        for pairs, context in contexts
        if context.labels or context.weights is not None
    ]
    notes = list(run.notes)
    if column_request.weight is not None:
        weight_columns = [context.weights for context in aligned_contexts if context.weights is not None]
        weights = _merge_weights(column_request.weight, weight_columns, notes)
        table = replace(table, weights=weights)
        run = replace(run, weight=column_request.weight)
        if not (is_nonzero := weights != 0).all():
            table = table.select_rows(is_nonzero)
            aligned_contexts = [context.take(is_nonzero) for context in aligned_contexts]
    slicings = {}
    for name in column_request.slices:
        label_columns = [context.labels[name] for context in aligned_contexts if name in context.labels]
        slicings[name] = _build_slices(name, label_columns, table.truth, notes)
    return replace(table, slice_rows=slicings), replace(run, notes=tuple(notes))


def _merge_weights(name: str, columns: list[Array], notes: list[str]) -> Array:
    """The first non-NaN weight of each row, divided by the maximum weight. Appends to `notes`."""
    weights = columns[0]
    is_conflict = np.zeros(len(weights), bool)
    for column in columns[1:]:
        is_conflict |= np.abs(weights - column) > _WEIGHT_RELATIVE_TOLERANCE * weights
        weights = np.where(np.isnan(weights), column, weights)
    notes += _describe_conflicts(name, int(np.count_nonzero(is_conflict)))
    if not (weights > 0).any():
        raise HalfstarError(f"No rating has a weight above 0 in {name!r}. Give another {format_option('weight')}.")
    if zero_count := np.count_nonzero(weights == 0):
        notes.append(f"Ratings with a weight of 0 are left out ({zero_count:,}).")
    return np.asarray(weights / np.nanmax(weights))


def _describe_conflicts(name: str, conflict_count: int) -> list[str]:
    if not conflict_count:
        return []
    return [f"The files disagree on {name!r} for {conflict_count:,} of the ratings; the first that has it counts."]


def _build_slices(name: str, columns: list[pa.Array], truth: Pairs, notes: list[str]) -> dict[str, Array]:
    """Row indices by slice label. A cell such as `Action|Comedy` puts its row in several slices. Appends to `notes`."""
    cells = pc.coalesce(*columns)
    notes += _describe_conflicts(name, max(pc.sum(pc.not_equal(cells, column)).as_py() or 0 for column in columns))
    encoded = cells.dictionary_encode()
    distinct_values = encoded.dictionary.to_pylist()
    value_indices = to_numpy(encoded.indices, -1)  # -1 where blank
    values_by_label: dict[str, list[int]] = {}
    for value_index, label in _assign_labels(distinct_values, value_indices):
        values_by_label.setdefault(label, []).append(value_index)
    if (value_indices < 0).any():
        values_by_label.setdefault(_BLANK_LABEL, []).append(-1)
    if len(values_by_label) > _MAX_UNCHECKED_SLICES and _identifies_users(value_indices, truth):
        raise HalfstarError(
            f"{name!r} has {len(values_by_label):,} values, hardly any of which is shared by two users, so "
            f"{format_option('slice')} would single users out. Group them in a column of fewer values."
        )
    if len(values_by_label) > MAX_SLICES:
        # The count of blanks is rolled to the end, where the index -1 selects it.
        row_counts = np.roll(np.bincount(value_indices + 1, minlength=len(distinct_values) + 1), -1)
        labels_by_size = sorted(values_by_label, key=lambda label: -row_counts[values_by_label[label]].sum())
        rare_labels = labels_by_size[MAX_SLICES - 1 :]
        notes.append(f"The {len(rare_labels):,} rarest values of {name!r} make one slice, {_OTHER_LABEL}.")
        rare_values = [value_index for label in rare_labels for value_index in values_by_label.pop(label)]
        values_by_label[_OTHER_LABEL] = rare_values + values_by_label.get(_OTHER_LABEL, [])
    return {label: np.flatnonzero(np.isin(value_indices, members)) for label, members in values_by_label.items()}


def _identifies_users(value_indices: Array, truth: Pairs) -> bool:
    """Whether nearly every value of a column belongs to a single user, as addresses and session ids do."""
    user_count = len(truth.user_ids)
    value_user_keys = np.unique((value_indices.astype(np.int64) * user_count + truth.users)[value_indices >= 0])
    shared_fraction = np.mean(np.bincount(value_user_keys // user_count) > 1)
    return bool(shared_fraction < _MIN_SHARED_VALUE_FRACTION and truth.users.min() < truth.users.max())


def _assign_labels(distinct_values: list[str], value_indices: Array) -> Iterator[tuple[int, str]]:
    """Yield (value index, slice label) in display order. More than `MAX_SLICES` numbers are binned by quantile."""
    if not all(map(is_number, distinct_values)):
        memberships = {
            (token.strip() or _BLANK_LABEL, index)
            for index, value in enumerate(distinct_values)
            for token in value.split("|")
        }
        yield from ((index, label) for label, index in sorted(memberships))
        return
    numbers = np.array(list(map(parse_number, distinct_values)))
    labels = _label_quantile_bins(numbers, value_indices) if len(numbers) > MAX_SLICES else distinct_values
    yield from ((index, labels[index]) for index in np.argsort(numbers, kind="stable").tolist())


def _label_quantile_bins(numbers: Array, value_indices: Array) -> list[str]:
    """For each of the distinct `numbers`, the label "MIN to MAX" of its bin. Bins hold equally many rows."""
    quantiles = np.arange(_QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT
    bin_minimums = np.unique(np.quantile(numbers[value_indices[value_indices >= 0]], quantiles, method="lower"))
    bin_indices = np.searchsorted(bin_minimums, numbers, side="right") - 1
    bin_maximums = [numbers[bin_indices == index].max() for index in range(len(bin_minimums))]
    precision = next(  # the fewest significant digits that keep the labels distinct
        digits for digits in range(4, 18) if len({f"{low:.{digits}g}" for low in bin_minimums}) == len(bin_minimums)
    )
    bin_labels = [
        f"{_format_bound(low, precision)} to {_format_bound(high, precision)}"
        for low, high in zip(bin_minimums, bin_maximums, strict=True)
    ]
    return [bin_labels[index] for index in bin_indices.tolist()]


def _format_bound(number: float, precision: int) -> str:
    """`precision` significant digits, except that large integers are written in full."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 and number % 1 == 0 else f"{number:.{precision}g}"
