"""Compatibility with the conventions of pandas and scikit-learn."""

import io
import logging
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import optuna
import pandas as pd
import pytest
from samples import QUICK_SPECS, get_fitted_model, get_id_columns, simulate_ratings
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import halfstar as hs
from halfstar.training.registry import MODELS

FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture
def frame():
    return pd.DataFrame(simulate_ratings().columns()).astype({"user": int, "item": int})


def test_fit_accepts_x_and_y_or_read_options(frame):
    expected = hs.Bias().fit(frame).predict(frame.user, frame["item"])
    pairs = frame[["user", "item"]]
    renamed_frame = frame.rename(columns={"user": "who", "item": "what", "rating": "taste"})
    for model in (
        hs.Bias().fit(pairs, frame.rating),
        hs.Bias().fit(pairs.to_numpy(), list(frame.rating), scale=(1, 5)),
        hs.Bias().fit(renamed_frame, columns=["who", "what", "taste"]),
    ):
        for predictions in (model.predict(pairs), model.predict(pairs.to_numpy()), model.predict_pairs(frame).values):
            np.testing.assert_array_equal(predictions, expected)
    with pytest.raises(hs.HalfstarError, match="one rating for each pair"):
        hs.Bias().fit(pairs, frame.rating[1:])
    with pytest.raises(hs.HalfstarError, match="users and items"):
        model.predict(frame.user)


def test_cross_validation_and_grid_search(frame):
    pairs = frame[["user", "item", "time"]]
    ratings = frame.rating
    train_rows, test_rows = next(FOLDS.split(pairs))
    errors = hs.ALS().fit(frame.iloc[train_rows]).predict(pairs.iloc[test_rows]) - ratings.iloc[test_rows]
    scores = cross_val_score(hs.ALS(), pairs, ratings, cv=FOLDS, scoring="neg_mean_squared_error")
    assert -scores[0] == pytest.approx(np.mean(errors**2))
    search = GridSearchCV(hs.Calibrated(hs.Bias()), {"model__damping": [3, 10_000]}, cv=FOLDS).fit(pairs, ratings)
    assert search.best_estimator_.spec == "calibrated:model=bias(damping=3)" and 0 < search.best_score_ < 1


def test_get_params_set_params_and_clone():
    model = hs.SGD(features=3).fit(simulate_ratings())
    assert (
        model.get_params()["features"] == 3
        and clone(model).spec == model.spec
        and not clone(model).__sklearn_is_fitted__()
    )
    assert model.set_params(features=None, epochs=2) is model
    assert model.spec == "sgd:epochs=2"
    assert model.__sklearn_is_fitted__() is False
    with pytest.raises(hs.HalfstarError, match="Did you mean 'epochs'"):
        model.set_params(epoch=1)
    with pytest.raises(hs.HalfstarError, match="Unknown get_params keyword 'depth'"):
        model.get_params(depth=1)


def test_save_and_load_accept_file_objects():
    file = io.BytesIO()
    get_fitted_model("sgd").save(file)
    file.seek(0)
    np.testing.assert_array_equal(
        hs.load(file).predict(*get_id_columns(simulate_ratings())),
        get_fitted_model("sgd").predict(*get_id_columns(simulate_ratings())),
    )
    with pytest.raises(hs.HalfstarError, match="binary mode"):
        get_fitted_model("sgd").save(io.StringIO())


def test_tune_preserves_optuna_verbosity(capfd):
    optuna.logging.set_verbosity(logging.DEBUG)
    try:
        hs.tune(simulate_ratings(), "item-mean", trials=2)
        assert optuna.logging.get_verbosity() == logging.DEBUG and "study" not in capfd.readouterr().err
    finally:
        optuna.logging.set_verbosity(logging.INFO)


def test_score_rejects_constant_ratings():
    with pytest.raises(hs.HalfstarError, match="ratings that differ"):
        hs.Bias().fit(hs.simulate(500)).score({"user": [1, 2], "item": [1, 2]}, [3, 3])


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit from")
@pytest.mark.parametrize("name", MODELS)
def test_scikit_learn_api_checks_pass(name):
    check_estimator(hs.as_model(QUICK_SPECS[name]), legacy=False)


def test_unfitted_model_raises_both_error_types():
    with pytest.raises(NotFittedError, match="not fitted yet") as exception_info:
        hs.Bias().recommend(1)
    assert isinstance(pickle.loads(pickle.dumps(exception_info.value)), hs.HalfstarError)


def test_scikit_learn_is_not_imported():
    code = (
        "import sys, halfstar\ntry: halfstar.Bias().predict(1, 1)\nexcept halfstar.HalfstarError: print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "halfstar" in modules and "sklearn" not in modules


def test_n_features_in_follows_last_fit(frame):
    model = hs.Bias().fit(frame[["user", "item", "time"]], frame.rating)
    assert model.n_features_in_ == 3 and len(model.predict(frame[["user", "item"]])) == len(frame)
    assert not hasattr(clone(model), "n_features_in_") and not hasattr(model.fit(frame), "n_features_in_")


def test_extra_array_columns_are_ignored_with_warning(frame, caplog):
    pairs = frame[["user", "item"]].to_numpy()
    wide_array = np.hstack([pairs, np.random.default_rng(0).normal(size=(len(frame), 3))])
    expected = hs.Bias().fit(pairs, frame.rating).predict(pairs)
    np.testing.assert_array_equal(hs.Bias().fit(wide_array, frame.rating).predict(wide_array), expected)
    assert "others are ignored" in caplog.text


def test_invalid_parameter_is_rejected_before_ratings_are_read():
    for model in (hs.SGD(features=-1), hs.SGD().set_params(features=-1)):
        for call in (model.fit, partial(hs.evaluate, models=model)):
            with pytest.raises(hs.HalfstarError, match="features must be"):
                call("absent.csv")
