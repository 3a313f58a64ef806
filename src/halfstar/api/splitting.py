"""`split`, writing folds as files, and reading ratings for a split, which `evaluate` also does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack, overload

from halfstar.data.k_core import filter_k_core
from halfstar.data.predefined_folds import MAX_FOLDS, parse_fold_labels
from halfstar.data.ratings import Ratings
from halfstar.data.splits import DEFAULT_SPLIT, Split
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.reading import read_with_context
from halfstar.io.schema.metadata import MetadataRequest, RowMetadata
from halfstar.io.writers.ratings import choose_fold_format, validate_fold_directory, write_folds
from halfstar.model_selection.folds import MAX_REPEATS, Folds, generate_test_rows
from halfstar.reporting.formatting import format_count
from halfstar.training.context import FitContext
from halfstar.utils.errors import HalfstarError, format_option, logger, make_unknown_name_error, validate_integer
from halfstar.utils.signatures import validate_arguments

type Fold = tuple[Ratings, Ratings]


class SplitInput(NamedTuple):
    """Ratings that are ready to be split."""

    ratings: Ratings
    metadata: RowMetadata
    split: Split  # with its fold indices, if a column defines them
    notes: list[str]


def read_split_input(
    source: Source,
    split: Split,
    core: int | None,
    metadata_request: MetadataRequest,
    needs_times: bool,
    threads: int | None,
    read_options: ReadKeywords,
) -> SplitInput:
    """Read the ratings, apply the k-core filter `core`, and parse any predefined folds."""
    min_rating_count = None if core is None else validate_integer(core, "core", 1)
    if split.column and isinstance(source, Ratings):
        raise HalfstarError(
            f"{format_option('split', str(split))} needs a file or frame, because Ratings have no extra columns."
        )
    metadata_request = replace(metadata_request, fold_column=split.column or None)
    ratings, metadata = read_with_context(
        source, metadata_request, times=needs_times or split.is_temporal, threads=threads, **read_options
    )
    if split.column and split.column not in metadata.labels:
        if not metadata.header:
            raise HalfstarError(
                f"{ratings.name} has no named columns for {format_option('split', str(split))}. "
                "Specify the column by its position from 1."
            )
        raise make_unknown_name_error("column of folds", split.column, filter(None, metadata.header[:100]))
    notes = []
    if min_rating_count is not None:
        ratings, kept_rows, k_core_note = filter_k_core(ratings, min_rating_count)
        metadata = metadata.take(kept_rows)
        notes.append(k_core_note)
    if split.column:
        fold_indices, fold_notes = parse_fold_labels(metadata.labels[split.column], split.column)
        split = replace(split, fold_indices=fold_indices)
        notes += fold_notes
        if ratings.duplicate_count:
            notes.append("A pair that was rated more than once counts only in the fold of its latest rating.")
    return SplitInput(ratings, metadata, split, notes)


class FoldRatings(Sequence[Fold]):
    """Each fold's training and test ratings, which are copied only on access."""

    def __init__(self, folds: Folds, fold_count: int) -> None:
        self._folds = folds
        self._fold_indices = range(fold_count)

    def __len__(self) -> int:
        return len(self._fold_indices)

    @overload
    def __getitem__(self, index: int) -> Fold: ...
    @overload
    def __getitem__(self, index: slice) -> list[Fold]: ...
    def __getitem__(self, index: int | slice) -> Fold | list[Fold]:
        if isinstance(index, slice):
            return [self[fold_index] for fold_index in self._fold_indices[index]]
        return self._folds.get_fold_ratings(self._fold_indices[index])

    def __repr__(self) -> str:
        return f"<training and test ratings of {format_count(len(self), 'fold')}>"


@validate_arguments
def split(
    ratings: Source,
    split: str | None = None,
    *,
    core: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    threads: int | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Sequence[Fold]:
    """Return the training and test ratings of each fold, exactly as `evaluate` uses them with the same arguments.

    `split` defaults to "kfold:5". `core` first applies a k-core filter: it drops users and items until each has at
    least that many ratings. Other keywords are passed to `halfstar.read`.
    """
    parsed_split = Split.parse(split or DEFAULT_SPLIT)
    context = FitContext(seed)
    repeat_count = validate_integer(repeats, "repeats", 1, MAX_REPEATS)
    if parsed_split == Split("loo", 0):
        raise HalfstarError(
            f"{format_option('split', 'loo')} would copy the data set once for each rating. "
            f"Sample the folds, as with {format_option('split', 'loo:100')}."
        )
    dataset, _, parsed_split, notes = read_split_input(
        ratings, parsed_split, core, MetadataRequest(), needs_times=False, threads=threads, read_options=read_options
    )
    test_rows = generate_test_rows(parsed_split, dataset, context, repeat_count)
    for note in filter(None, [*notes, parsed_split.describe_tied_times(dataset, test_rows[0])]):
        logger.warning("%s", note)
    folds = Folds(dataset, test_rows, parsed_split.validation_method, parsed_split.method)
    return FoldRatings(folds, len(test_rows))


def write_fold_files(
    rating_paths: Sequence[str],
    output_directory: str,
    *,
    split_spec: str | None,
    file_format: str | None,
    core: int | None,
    repeats: int,
    seed: int,
    threads: int | None,
    **read_options: Unpack[ReadKeywords],
) -> None:
    """Write the folds of `split` as train-0, test-0 and so on. A `file_format` of None is inferred from the ids."""
    directory = validate_fold_directory(output_directory, [rating_paths])
    folds = split(rating_paths, split_spec, core=core, repeats=repeats, seed=seed, threads=threads, **read_options)
    if len(folds) > MAX_FOLDS:
        raise HalfstarError(
            f"{format_option('split')} and {format_option('repeats')} must produce at most {MAX_FOLDS:,} folds; "
            f"got {len(folds):,} folds."
        )
    suffix = file_format or choose_fold_format(folds[0][0])  # every fold has the whole vocabulary
    write_folds(folds, directory, suffix)
    last_index = len(folds) - 1
    range_clause = f", up to train-{last_index}.{suffix} and test-{last_index}.{suffix}," if last_index else ""
    logger.info("Wrote train-0.%s and test-0.%s%s in %s.", suffix, suffix, range_clause, directory)
