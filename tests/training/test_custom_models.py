"""User-defined models. The `residual-svd` model from the examples is also covered by test_contract.py."""

import inspect
import pydoc
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import QUICK_SPECS, get_id_columns, simulate_ratings, split_train_test

import halfstar as hs
from halfstar.data.ratings import Attributes
from halfstar.training import registry

PLUGIN_SOURCE = """
import numpy as np
import halfstar as hs

class Constant(hs.Model):
    name = "constant"
    needs = ()
    rating: float = hs.param(float, default=3.0, search=(0, 5))

    def learn(self, training):
        return hs.State({}, {"rating": np.float32(self.rating)})

    def estimate(self, state, pairs):
        return np.full(len(pairs.users), state.numbers["rating"])
"""


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))


def simulate_sparse_ratings():
    return simulate_ratings(3000, 900, 100)


@pytest.mark.parametrize("name", registry.MODELS)
@pytest.mark.parametrize("loss", ["rmse", "mae"])
def test_subclass_predicts_same_as_parent(name, loss):
    parent = hs.as_model(QUICK_SPECS[name])

    class Custom(type(parent)):
        pass

    child = Custom(**parent._explicit_params)
    table = hs.evaluate(
        simulate_sparse_ratings(), [parent, child], "time:0.2", seed=3, loss=loss, fallback="mean"
    ).table
    assert child.spec.startswith("Custom")
    np.testing.assert_array_equal(table.predictions[child.spec], table.predictions[parent.spec])


def test_subclass_that_delegates_fit_and_predict_matches_parent():
    class Delegating(hs.Bayes):
        def fit(self, ratings, **options):
            return super().fit(ratings, **options)

        def predict(self, users, items, times=None):
            return super().predict(users, items, times)

    models = {model_class.__name__: model_class(epochs=8) for model_class in (hs.Bayes, Delegating)}
    table = hs.evaluate(simulate_sparse_ratings(), models, "holdout:0.2", seed=3, loss="mae").table
    assert np.isnan(table.predictions["Bayes"]).any()
    np.testing.assert_array_equal(table.predictions["Delegating"], table.predictions["Bayes"])
    assert type(hs.tune(simulate_sparse_ratings(), Delegating(epochs=2), trials=2).model) is Delegating


def test_registered_subclass_supports_specs_tuning_blending_and_saving(tmp_path):
    class Custom(hs.ALS):
        pass

    with pytest.raises(hs.HalfstarError, match=r"register\(Custom\)"):
        hs.Blend([Custom(), "bias"]).fit(simulate_ratings()).save(tmp_path / "model")
    assert (
        hs.register(Custom) is Custom and type(hs.tune(simulate_ratings(), "custom:epochs=2", trials=2).model) is Custom
    )
    model = hs.as_model("blend:members=Custom(features=3)+residual-svd").fit(
        simulate_ratings(), save_to=tmp_path / "model"
    )
    assert hs.load(tmp_path / "model").recommend(1) == model.recommend(1)
    del registry._registered["custom"]
    with pytest.raises(hs.HalfstarError, match=r"Unknown model 'custom'.*register"):
        hs.load(tmp_path / "model")


def test_entry_point_model_is_available_in_cli(cli, tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    entry_points = "[halfstar.models]\nconstant = plugin:Constant\nbroken = missing_module:Model\n"
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    cli("simulate", "--ratings", 1000, "-o", "ratings.csv")
    assert cli("fit", "ratings.csv", "--model", "constant:rating=4", "-o", "model").status == 0
    del registry._registered["constant"]
    assert hs.load("model").predict(1, 1) == 4
    assert "rating=3" in cli("models").out
    assert 3 < hs.tune("ratings.csv", "constant", trials=12).params["rating"] < 4.3
    assert "missing_module" in cli("evaluate", "ratings.csv", "--model", "broken").err


def test_invalid_custom_model_raises_descriptive_error():
    class InvalidState(hs.Model):
        def learn(self, training):
            return {}

    class WrongLength(hs.Mean):
        def estimate(self, state, pairs):
            return np.ones(1)

    class DuplicateName(hs.Mean):
        name = "Bayes"

    for call, message in (
        (lambda: InvalidState().fit(simulate_ratings()), "must return a halfstar.State"),
        (lambda: hs.evaluate(simulate_ratings(), WrongLength()), "one number for each pair"),
        (lambda: hs.register(DuplicateName), "another name"),
        (lambda: hs.register(WrongLength()), "subclass of halfstar.Model"),
        (lambda: hs.as_model("SVD"), "Did you mean 'sgd'"),
    ):
        with pytest.raises(hs.HalfstarError, match=message):
            call()


def test_external_estimator_receives_times_and_attributes():
    class TemporalEstimator:
        def fit(self, ratings):
            self.attribute_count = len(ratings.item_attributes.columns()) - 1

        def predict(self, users, items, times):
            return times + self.attribute_count

    train, test = split_train_test()
    attributes = Attributes(train.item_ids, np.ones((120, 2), np.float32), ("new", "long"))
    table = hs.evaluate(replace(train, item_attributes=attributes), TemporalEstimator(), test=test).table
    np.testing.assert_array_equal(table.predictions["TemporalEstimator"], test.times + 2)


def test_help_lists_parameters():
    assert "regularisation=auto" in pydoc.render_doc(hs.SGD) and hs.SVDpp.__doc__.count("Parameters") == 1
    assert inspect.signature(hs.SGD).parameters["features"].annotation == int | None
    assert list(inspect.signature(hs.Blend).parameters)[:1] == ["members"]


def test_custom_model_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_model.py"), run_name="__main__")
    assert "blend:members=residual-svd+als" in capsys.readouterr().out
    assert len(hs.as_model("residual-svd").fit(simulate_ratings()).predict(*get_id_columns(simulate_ratings()))) == 8000


def test_tags_are_not_inherited_and_combine_over_submodels():
    class Untagged(hs.Bias):
        pass

    class ThreadSafe(hs.Bias):
        tags = hs.Tags(thread_safe=True)

    assert hs.Bias.tags == hs.Tags(thread_safe=True, reproducible=True, direct_estimate=True)
    assert Untagged.tags == hs.Tags()
    assert hs.Calibrated(Untagged())._combined_tags == hs.Tags()
    assert hs.Calibrated(ThreadSafe())._combined_tags == hs.Tags(thread_safe=True)


@pytest.mark.parametrize("reproducible", [False, True])
def test_only_reproducible_model_is_checkpointed(reproducible, tmp_path):
    checkpoints = []

    class Recording(hs.ItemMean):
        tags = hs.Tags(reproducible=reproducible)

        def learn(self, training):
            checkpoints.append(training.context.checkpoint)
            return super().learn(training)

    Recording().fit(simulate_ratings(), checkpoint=tmp_path)
    assert [checkpoint is not None for checkpoint in checkpoints] == [reproducible]
