import numpy as np
import pytest
from samples import split_train_test

import halfstar as hs
from halfstar.model_selection.tuning import Trial, Tuning


def test_tuning_improves_error_and_keeps_explicit_params():
    train, test = split_train_test(40_000, 500, 200)
    tuning = hs.tune(train, "item-knn:shrinkage=5000", trials=16)
    result = hs.evaluate(train, {"tuned": tuning.spec, "untuned": tuning.given}, test=test)
    assert result["tuned"]["rmse"] < result["untuned"]["rmse"] - 0.01
    assert tuning.model.shrinkage == 5000 and len(tuning.trials) == 16 and tuning.trials[0].params == {}


def test_search_is_independent_of_thread_count():
    single_threaded, multithreaded = (
        hs.tune(split_train_test()[0], "sgd", trials=14, threads=threads).trials for threads in (1, 3)
    )
    assert single_threaded == multithreaded


def test_time_limit_stops_search():
    assert 1 <= len(hs.tune(split_train_test()[0], "bias", seconds=0.2).trials) < 10_000


def test_best_params_at_range_boundary_are_flagged():
    best = Trial({"features": 128, "rate": 0.003, "regularisation": 0.1}, 0.9, 0.9)
    assert Tuning(hs.SGD(), [Trial({}, 1, 1), best], "rmse").edges == {"features": "high", "rate": "low"}


def test_tuning_raises_without_free_params_or_successful_trial():
    with pytest.raises(hs.HalfstarError, match="no parameter left"):
        hs.tune(split_train_test()[0], "slope-one")
    with pytest.raises(hs.HalfstarError, match="diverged"):
        hs.tune(split_train_test()[0], "sgd:rate=9", trials=4)


def test_params_invalid_for_data_are_failed_trials():
    columns = split_train_test()[0].columns()
    columns["rating"] += np.random.default_rng(0).random(len(columns["rating"]))
    assert not hs.tune(columns, "bayes:epochs=5,features=4", trials=8).model.ordinal
