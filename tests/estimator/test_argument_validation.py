import pytest

import halfstar as hs


@pytest.fixture(scope="module")
def ratings():
    return hs.simulate(1000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, ratings: hs.read(ratings, colums="1,2,3"), "Did you mean 'columns'"),
        (lambda model, ratings: hs.simulate("many"), "ratings must be int"),
        (lambda model, ratings: hs.simulate(sed=1), "Did you mean 'seed'"),
        (lambda model, ratings: hs.SGD(10), "too many positional arguments"),
        (lambda model, ratings: hs.SGD.fit(ratings), "missing a required argument"),
        (lambda model, ratings: hs.SGD().fit(ratings, epochs=3), r"Write SGD\(epochs=\.\.\.\)"),
        (lambda model, ratings: model.predict_interval(1, 1, level="0.9"), "level must be float"),
        (lambda model, ratings: model.recommend(1, min_ratings="x"), "min_ratings must be int"),
        (lambda model, ratings: model.recommend([1, 2]), "user must be"),
        (lambda model, ratings: model.predict_newcomer({1: {}}, 1), "ratings must be numbers"),
        (lambda model, ratings: model.score(ratings, [1, 2]), "y must be 1,000 numbers"),
        (lambda model, ratings: model.stream_predictions(ratings, levle=0.9), "Did you mean 'level'"),
        (lambda model, ratings: model.save(None), "target must be"),
    ],
)
def test_invalid_call_raises_error_naming_argument(ratings, call, message):
    with pytest.raises(hs.HalfstarError, match=message):
        call(hs.Mean().fit(ratings), ratings)


def test_custom_model_exception_propagates_unchanged(ratings):
    class FailingEstimator:
        def fit(self, ratings):
            raise TypeError("raised by the estimator")

        def predict(self, users, items): ...

    with pytest.raises(TypeError, match="raised by the estimator"):
        hs.as_model(FailingEstimator()).fit(ratings)


@pytest.mark.parametrize("rows", [None, "a", 3, [0.5], [[0, 1]]])
def test_take_rejects_invalid_rows(rows):
    with pytest.raises(hs.HalfstarError, match="row numbers, a mask or a slice"):
        hs.simulate(100).take(rows)
