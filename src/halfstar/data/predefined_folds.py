"""Folds that a column of the ratings defines, by numbers, names, or labels such as train and test."""

import math
import re

import numpy as np
import pyarrow as pa

from halfstar.data.arrow import to_numpy
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger

MAX_FOLDS = 1000
TRAIN_ONLY_FOLD = -1  # the fold index of a rating that is never held out, as in scikit-learn's PredefinedSplit

_MISSING_LABELS = ("", "na", "nan", "null", "none", "n/a")
_TRAIN_LABELS = ("train", "training", str(TRAIN_ONLY_FOLD))
_TEST_LABELS = ("test", "testing", "holdout")
_VALIDATION_LABELS = ("valid", "validation", "val", "dev", "probe")
_MAX_LOGGED_LABELS = 10


def parse_fold_labels(column: pa.Array, column_name: str) -> tuple[Array, list[str]]:
    """Return each row's int16 fold index, and notes on the rows that are never tested.

    Folds are numbered from 0 in the natural sort order of their labels. Other rows get `TRAIN_ONLY_FOLD`.
    """
    encoded = column.dictionary_encode()
    label_indices = to_numpy(encoded.indices, -1)
    labels = [*map(_normalize_label, encoded.dictionary.to_pylist()), ""]  # a null has index -1, which selects ""
    fold_by_label = _assign_folds(set(labels) - {*_MISSING_LABELS, *_TRAIN_LABELS}, column_name)
    if len(set(fold_by_label.values())) > 1:
        listing = ", ".join(repr(label[:40]) for label in list(fold_by_label)[:_MAX_LOGGED_LABELS])
        if len(fold_by_label) > _MAX_LOGGED_LABELS:
            listing += ", ..."
        logger.info("Folds 0 to %d are these values of %r: %s.", len(fold_by_label) - 1, column_name, listing)
    notes = []
    for description, untested_labels in (("no value", _MISSING_LABELS), ("a label of validation", _VALIDATION_LABELS)):
        is_untested = np.array([label in untested_labels and label not in fold_by_label for label in labels])
        if row_count := np.count_nonzero(is_untested[label_indices]):
            notes.append(
                f"Ratings with {description} in {column_name!r} are trained on and never tested ({row_count:,})."
            )
    fold_indices = np.array([fold_by_label.get(label, TRAIN_ONLY_FOLD) for label in labels], np.int16)
    return fold_indices[label_indices], notes


def _assign_folds(labels: set[str], column_name: str) -> dict[str, int]:
    """Return the fold index of each label that is held out."""
    if not labels:
        raise HalfstarError(
            f"The column {column_name!r} marks no rating for testing. Give fold numbers, or train and test."
        )
    if len(labels) > MAX_FOLDS:
        raise HalfstarError(
            f"The column {column_name!r} has {len(labels):,} different values, and a split has at most "
            f"{MAX_FOLDS:,} folds. Name a column of fold numbers, or of train and test."
        )
    if labels <= {"true", "false"}:
        raise HalfstarError(
            f"The column {column_name!r} does not say whether true means train or test. Write those words."
        )
    held_out_labels = {*_TEST_LABELS, *_VALIDATION_LABELS}
    if not labels & held_out_labels:
        return {label: fold_index for fold_index, label in enumerate(sorted(labels, key=_get_natural_sort_key))}
    if unexpected_labels := sorted(labels - held_out_labels):
        raise HalfstarError(
            f"The column {column_name!r} mixes words such as test with {unexpected_labels[0][:40]!r}. Give each "
            "rating either a fold number, or one of train, validation and test."
        )
    return dict.fromkeys(labels & {*_TEST_LABELS} or labels, 0)


def _normalize_label(label: str) -> str:
    """Map `Test` to `test`, and `01` and `1.0` to `1`."""
    match = re.fullmatch(r"(-?[0-9]{1,18})(\.0*)?", label)
    return str(int(match[1])) if match else label.casefold()


def _get_natural_sort_key(label: str) -> tuple[str, float, str]:
    """Return a key that sorts `fold2` before `fold10`."""
    match = re.fullmatch(r"([^0-9]*)([0-9]+)", label)
    return (match[1], float(match[2]), label) if match else (label, -math.inf, label)
