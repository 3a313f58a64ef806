import inspect
from typing import Any

import numpy as np
import pytest

import halfstar as hs
from halfstar.utils.signatures import validate_arguments

type Count = int
type Counts[T] = list[T] | Count


@pytest.fixture(scope="module")
def ratings():
    return hs.simulate(1000)


@pytest.fixture(scope="module")
def result(ratings):
    return hs.evaluate(ratings, "mean", "holdout:0.2")


@pytest.mark.parametrize("name", ["evaluate", "curves", "tune", "score", "calibrate"])
def test_public_functions_have_no_any_annotations(name):
    assert Any not in [parameter.annotation for parameter in inspect.signature(getattr(hs, name)).parameters.values()]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ratings: hs.evaluate(ratings, modles="sgd"), "'modles'. Did you mean 'models'"),
        (lambda ratings: hs.evaluate(ratings, colums="1,2,3"), "Did you mean 'columns'"),
        (lambda ratings: hs.evaluate(), "missing a required argument: 'ratings'"),
        (lambda ratings: hs.evaluate(None), "ratings must be str or PathLike .* or Ratings; got None"),
        (lambda ratings: hs.evaluate(ratings, "sgd", 5), "split must be str or None; got 5"),
        (lambda ratings: hs.evaluate(ratings, "sgd", "loo", ratings), "too many positional arguments"),
        (lambda ratings: hs.evaluate(ratings, "sgd", models="als"), "multiple values for argument 'models'"),
        (lambda ratings: hs.evaluate(ratings, fallback=3), "fallback must be str or .* a model"),
        (lambda ratings: hs.evaluate("sgd", ratings), "A model is a SPEC"),
        (lambda ratings: hs.tune(ratings, "sgd", seconds="5"), "seconds must be float or None; got '5'"),
        (lambda ratings: hs.curves(ratings, compare="no"), "compare must be bool"),
        (lambda ratings: hs.score(ratings, ratings, train=ratings, fallback=3), "fallback must be"),
        (lambda ratings: hs.score(ratings, ratings, columns=len), "columns must be"),
        (lambda ratings: hs.calibrate(ratings, ratings, seed=2.5), "seed must be int"),
        (lambda ratings: hs.calibrate(ratings, ratings).save(ratings, 3), "path must be"),
        (lambda ratings: hs.load(hs.SGD), "source must be str or PathLike or an open file; got the class SGD"),
    ],
)
def test_invalid_call_raises_error_naming_argument(ratings, call, message):
    with pytest.raises(hs.HalfstarError, match=message):
        call(ratings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.report(3), "path must be str or PathLike"),
        (lambda result: result.text(top=[3]), "top must be int"),
        (lambda result: result[["mean"]], "Unknown model"),
        (lambda result: result.plot_curve("mean", "left"), "ax must be Axes"),
        (lambda result: hs.Result.to_dict(), "missing a required argument"),
    ],
)
def test_result_methods_validate_arguments(result, call, message):
    with pytest.raises(hs.HalfstarError, match=message):
        call(result)


def test_equivalent_numeric_types_are_accepted(result):
    assert result.text(np.True_, 3.0) == result.text(1, np.int64(3)) == result.text(True, 3)


def test_type_aliases_and_quoted_annotations_are_checked():
    @validate_arguments
    def add_counts(first: Counts[int], second: "Count") -> int:  # noqa: UP037
        return first + second

    assert add_counts(1, 2.0) == 3
    for arguments in (("1", 2), (1, "2")):
        with pytest.raises(hs.HalfstarError, match=r"must be .*int; got '\d'"):
            add_counts(*arguments)
