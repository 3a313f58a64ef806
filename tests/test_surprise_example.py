"""examples/surprise_model.py, with the real Surprise library."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import surprise

import halfstar as hs

EXAMPLE_PATH = str(Path(__file__).parents[1] / "examples" / "surprise_model.py")


@pytest.fixture(scope="module")
def adapter_class():
    return runpy.run_path(EXAMPLE_PATH)["SurpriseAdapter"]


def test_script_prints_evaluation(capsys):
    runpy.run_path(EXAMPLE_PATH, run_name="__main__")
    assert "Surprise SVD" in capsys.readouterr().out


def test_adapted_model_outperforms_global_mean(adapter_class):
    models = {"surprise": adapter_class(surprise.SVD(random_state=0)), "mean": "mean"}
    result = hs.evaluate(hs.simulate(5_000), models, "holdout:0.2")
    # Surprise predicts the global mean for unknown ids, so a mismatch of id types would fail here.
    assert result["surprise"]["rmse"] < 0.95 * result["mean"]["rmse"]


def test_adapter_returns_nan_for_impossible_prediction(adapter_class):
    ratings = hs.read({"user": ["a", "a", "b"], "item": ["x", "y", "x"], "rating": [5, 3, 1]})
    adapter = adapter_class(surprise.SVD(biased=False, random_state=0))
    adapter.fit(ratings)
    predictions = adapter.predict(np.array(["a", "unknown"]), np.array(["x", "x"]))
    assert np.isnan(predictions).tolist() == [False, True]
