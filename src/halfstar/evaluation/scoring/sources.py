"""Naming and checking the sources of predictions."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from halfstar.evaluation.scoring.pairs import has_duplicates
from halfstar.io.arguments import ReadKeywords
from halfstar.io.parsing.headers import has_user_and_item_names
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.predictions import Predictions
from halfstar.io.readers.paths import get_file_stem
from halfstar.io.schema.single_column import is_one_dimensional
from halfstar.utils.errors import HalfstarError, make_unknown_name_error

MAX_SUGGESTED_COLUMNS = 100  # per source, in an error for an unknown column name


def list_named_sources(predictions: Any) -> list[tuple[str | None, Any]]:
    """The argument `predictions` as a list of (name, source).

    The name is a dict's key, or the path of a file whose stem is not unique, or else None for the default name.
    """
    named_sources: list[tuple[str | None, Any]]
    if isinstance(predictions, Mapping) and not has_user_and_item_names(list(map(str, predictions))):
        named_sources = [(str(name), source) for name, source in predictions.items()]
    else:
        sources = list(predictions) if _is_source_list(predictions) else [predictions]
        file_stems = [
            get_file_stem(os.fspath(source)) if isinstance(source, str | os.PathLike) else None for source in sources
        ]
        named_sources = [
            (str(source) if file_stem and file_stems.count(file_stem) > 1 else None, source)
            for file_stem, source in zip(file_stems, sources, strict=True)
        ]
    if not named_sources:
        raise HalfstarError("There are no predictions to score. Give at least one file or frame.")
    return named_sources


def _is_source_list(value: Any) -> bool:
    """Whether `value` is a list of files or frames, and not the rows or numbers of a single source."""
    if not isinstance(value, list | tuple) or is_one_dimensional(value):
        return False
    first_element = value[0] if value else None
    if isinstance(first_element, Mapping):
        return not any(map(np.isscalar, first_element.values()))
    return not (isinstance(first_element, tuple) and any(isinstance(cell, Real) for cell in first_element[:4]))


def check_prediction_column(sources: list[Predictions], read_keywords: ReadKeywords) -> None:
    """Raise if the option `columns` names a prediction column that none of `sources` has."""
    requested_name = ReadOptions(columns=read_keywords.get("columns")).columns_by_role.get("prediction")
    if requested_name and not any(source.has_requested_column for source in sources):
        names = dict.fromkeys(name for source in sources for name in source.context.header[:MAX_SUGGESTED_COLUMNS])
        raise make_unknown_name_error("prediction column", requested_name, names)


def is_leave_one_out(source: Predictions) -> bool:
    """Whether every row is in a separate fold."""
    return source.folds is not None and len(source.folds) > 1 and not has_duplicates(source.folds)
