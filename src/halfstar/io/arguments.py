"""Argument types of the public functions."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypedDict, cast

from numpy.typing import ArrayLike

from halfstar.data.ratings import Attributes, Pairs


class Shaped(Protocol):
    """A pandas, Polars or Arrow table, a NumPy array or a SciPy sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Predictor(Protocol):
    """A third-party model.

    `predict` receives arrays of user and item ids, and `times` if it accepts that keyword. NaN is an abstention.
    """

    def fit(self, ratings: Any, /) -> object: ...

    def predict(self, users: Any, items: Any, /) -> Any: ...


class DaskClient(Protocol):
    """The interface of `distributed.Client`, declared without importing Dask."""

    def submit(self, func: Any, *args: Any, **keywords: Any) -> Any: ...


# A path; a list of paths, frames or rows; a dict of columns; a table; or `Pairs` or `Ratings`.
type Source = str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any] | Shaped | Pairs
type Id = Hashable
type IdColumn = Id | Sequence[Id] | ArrayLike


class ReadKeywords(TypedDict, total=False):
    """The keywords that override schema inference or add attribute tables. `halfstar.read` documents them."""

    columns: str | Sequence[str | int] | Mapping[str, str | int | None] | None
    matrix: str | None
    unrated: float | str | None
    scale: str | Sequence[float] | None
    sheet: str | int | None
    encoding: str | None
    day_first: bool | None
    year_first: bool | None
    time_unit: str | None
    column_numbers: str | None
    user_features: Source | Attributes | None
    item_features: Source | Attributes | None


FEATURE_KEYWORDS = ("user_features", "item_features")


def drop_feature_keywords(keywords: ReadKeywords) -> ReadKeywords:
    """A copy of `keywords` for a source that takes no attribute tables."""
    return cast(ReadKeywords, {name: value for name, value in keywords.items() if name not in FEATURE_KEYWORDS})
