"""Exporting `Ratings`: as Arrow tables, and as a directory of fold files (train-0, test-0, ...)."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from halfstar.data.arrow import from_numpy
from halfstar.data.ratings import Ratings
from halfstar.io.parsing.formulas import escape_unsafe_formulas, find_unsafe_formulas
from halfstar.io.parsing.permissions import UNRESTRICTED_MODE, get_mode
from halfstar.io.readers.paths import expand_user_path
from halfstar.io.writers.files import check_output
from halfstar.io.writers.tables import write_table
from halfstar.kernels.sorting import argsort_keys
from halfstar.utils.errors import HalfstarError, format_option, logger

FOLD_FORMATS = ("csv", "parquet")

_FOLD_FILE_NAME = re.compile(rf"(train|test)-[0-9]+\.({'|'.join(FOLD_FORMATS)})")
_ROWS_PER_BATCH = 1 << 19


def iter_rating_tables(ratings: Ratings, by_item: bool = False) -> Iterator[pa.Table]:
    """Yield batches with the columns `user`, `item`, `rating` and, if present, `time`.

    The rows keep their order, or with `by_item` are sorted stably by item index.
    """
    order = argsort_keys(ratings.items) if by_item else None
    for start in range(0, len(ratings), _ROWS_PER_BATCH):
        rows = slice(start, start + _ROWS_PER_BATCH)
        batch = ratings.take(rows if order is None else order[rows])
        columns = {
            "user": batch.user_ids.decode_to_arrow(batch.users),
            "item": batch.item_ids.decode_to_arrow(batch.items),
            "rating": from_numpy(batch.values),
        }
        if (times := batch.exact_times) is not None:
            columns["time"] = from_numpy(times if ratings.time_fractions is None else times.astype(float))
        yield pa.Table.from_arrays(list(columns.values()), list(columns))


def validate_fold_directory(name: str, inputs: list[object]) -> Path:
    """Return the directory `name`, unless it is unwritable or its files would replace or extend one of `inputs`."""
    if name in ("", "-"):
        raise HalfstarError(f"The folds are several files, so {format_option('path')} needs the name of a directory.")
    directory = expand_user_path(name)
    if os.path.lexists(directory) and not directory.is_dir():
        raise HalfstarError(f"{name} is not a directory. Name a directory for the folds.")
    output_paths = [directory / "train-0.csv", *_list_fold_files(directory)] if directory.is_dir() else [directory]
    for path in output_paths:
        check_output(path, inputs)
    return directory


def choose_fold_format(ratings: Ratings) -> str:
    """Return "csv", or "parquet" if CSV would escape an id, which other tools would read with an apostrophe."""
    for vocabulary in (ratings.user_ids, ratings.item_ids):
        if len(escaped_ids := vocabulary.strings.filter(find_unsafe_formulas(vocabulary.strings))):
            logger.warning(
                "Writing Parquet, because CSV would put an apostrophe before ids such as %r to keep a spreadsheet "
                "from running them. For such CSV files, add %s.",
                escaped_ids[0].as_py(),
                format_option("format", "csv"),
            )
            return "parquet"
    return "csv"


def write_folds(folds: Sequence[tuple[Ratings, Ratings]], directory: Path, file_format: str) -> None:
    """Write each fold's training and test set. Old files are deleted first, so an interruption cannot mix splits."""
    ratings_by_path = {
        directory / f"{subset}-{fold_index}.{file_format}": ratings
        for fold_index, fold in enumerate(folds)
        for subset, ratings in zip(("train", "test"), fold, strict=True)
    }
    existing_modes = {
        path: get_mode(path.stat()) if path.exists() else UNRESTRICTED_MODE for path in _list_fold_files(directory)
    }
    if stale_paths := sorted(existing_modes.keys() - ratings_by_path.keys()):
        raise HalfstarError(
            f"{directory} holds fold files that this split would not replace, such as {stale_paths[0].name}, and they "
            "would be read as part of it. Remove them, or name another directory."
        )
    directory.mkdir(exist_ok=True)
    for path in existing_modes:
        path.unlink()
    for path, ratings in ratings_by_path.items():
        mode = ratings.mode & existing_modes.get(path, UNRESTRICTED_MODE)
        write_table(iter_rating_tables(ratings), path, mode=mode, formula_escaper=escape_unsafe_formulas)


def _list_fold_files(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*") if _FOLD_FILE_NAME.fullmatch(path.name)]
