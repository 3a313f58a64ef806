"""The scikit-learn estimator protocol, which works without scikit-learn installed."""

import sys
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from halfstar.data.ratings import Ratings
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.reading import read, read_pairs
from halfstar.training.algorithm import Algorithm
from halfstar.training.configurable import Configurable
from halfstar.utils.errors import HalfstarError, logger, make_unknown_name_error
from halfstar.utils.signatures import validate_arguments
lazy from halfstar.estimator.not_fitted import NotFittedError

_RATING_OPTIONS = "scale", "unrated", "user_features", "item_features"  # read options that do not apply to pairs


@validate_arguments
class Estimator(Algorithm):
    # Of the last fit, if it was `fit(X, y)`: the columns of `X`, and whether all but the first two were ignored.
    _input_column_count = cast(int | None, None)
    _ignores_extra_columns = False

    @property
    def n_features_in_(self) -> int:
        """The number of columns of `X` in `fit(X, y)`. Other models lack this attribute."""
        if self._input_column_count is None:
            raise AttributeError(f"{self!r} has no n_features_in_, which only fit(X, y) sets.")
        return self._input_column_count

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every parameter, as given or by default. With `deep`, a wrapped model's follow as `model__features`."""
        values = {name: getattr(self, name) for name in self._declared_params}
        if deep:
            for name, nested in self._get_nested_models().items():
                values |= {f"{name}__{key}": getattr(nested, key) for key in nested._declared_params}
        return values

    def set_params(self, **values: Any) -> Self:
        """Change parameters in place, which leaves the model unfitted."""
        nested_values = {key: value for key, value in values.items() if "__" in key}
        estimator = self._copy_unfitted({key: value for key, value in values.items() if key not in nested_values})
        for key, value in nested_values.items():
            name, _, parameter = key.partition("__")
            if (nested := estimator._get_nested_models().get(name)) is None:
                raise make_unknown_name_error(f"{self.name} parameter", key, self._declared_params)
            estimator = estimator._copy_unfitted({name: nested._copy_unfitted({parameter: value})})
        self.__dict__ = estimator.__dict__
        return self

    def _get_nested_models(self) -> dict[str, Configurable]:
        values = self._convert_params({name: getattr(self, name) for name in self._declared_params})
        return {name: value for name, value in values.items() if isinstance(value, Configurable)}

    def _copy_unfitted(self, values: dict[str, Any]) -> Self:
        estimator = super()._copy_unfitted(values)
        estimator._input_column_count = None
        estimator._ignores_extra_columns = False
        return estimator

    def _select_pair_columns(self, pairs: Any) -> Any:
        """The `X` of `predict(X)`, without the columns that the fit ignored."""
        if self._input_column_count is None or len(getattr(pairs, "shape", ())) != 2:
            return pairs
        if pairs.shape[1] < 2:
            raise HalfstarError(
                f"X has {pairs.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self._input_column_count} features as input, among them the user and the item."
            )
        return pairs[:, :2] if self._ignores_extra_columns and isinstance(pairs, np.ndarray) else pairs

    def _make_not_fitted_error(self) -> HalfstarError:
        """It is also scikit-learn's `NotFittedError` in any program that has imported that class."""
        message = f"{self!r} is not fitted yet. Call fit first."
        if "sklearn.exceptions" not in sys.modules:
            return HalfstarError(message)
        return NotFittedError(message)

    def __sklearn_clone__(self) -> Self:
        return self._copy_unfitted({})

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags  # only scikit-learn calls this

        return Tags("regressor", TargetTags(True), regressor_tags=RegressorTags(), input_tags=InputTags(string=True))


def count_columns(pairs: Any) -> int | None:
    """The number of columns of a table, an array or a list of rows; None for a file."""
    is_rows = isinstance(pairs, list | tuple) and pairs and isinstance(pairs[0], list | tuple)
    shape: tuple[int, ...] = (len(pairs), len(pairs[0])) if is_rows else getattr(pairs, "shape", ())
    return shape[1] if len(shape) == 2 else None


def has_extra_columns(pairs: Source, read_options: ReadKeywords) -> bool:
    """Whether `X` is an array of over three columns whose roles the reader cannot infer. If so, log a warning.

    scikit-learn requires an estimator to accept an array of any width. Its first two columns are the user and the item.
    """
    if not isinstance(pairs, np.ndarray) or pairs.ndim != 2 or pairs.shape[1] <= 3 or "columns" in read_options:
        return False
    try:
        read_pairs(pairs)
    except HalfstarError:
        logger.warning(
            "X has %d unnamed columns. The first two are taken as user and item, and the others are ignored. "
            "To choose others, or a time column, give a frame with column names.",
            pairs.shape[1],
        )
        return True
    return False


def read_labeled_pairs(pairs: Source, y: ArrayLike, read_options: ReadKeywords) -> Ratings:
    """Ratings from scikit-learn's `X` and `y`."""
    pair_options: dict[str, Any] = dict(read_options)
    rating_options = {name: pair_options.pop(name) for name in _RATING_OPTIONS if name in pair_options}
    parsed = read_pairs(pairs, **pair_options)
    if np.size(y) != len(parsed):
        raise HalfstarError(f"Got {len(parsed):,} pairs and {np.size(y):,} ratings. Give one rating for each pair.")
    columns = {
        "user": parsed.user_ids.decode_to_arrow(parsed.users),
        "item": parsed.item_ids.decode_to_arrow(parsed.items),
        "rating": np.ravel(y),
    }
    if (times := parsed.exact_times) is not None:
        columns["time"] = times
    return read(columns, time_unit="s" if parsed.has_dates else "order", **rating_options)
