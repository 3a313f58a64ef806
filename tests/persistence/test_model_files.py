"""Saving and loading: older formats, corrupt files, failed writes and write conflicts."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import get_fitted_model, simulate_ratings

import halfstar as hs
from halfstar.persistence import archive
from halfstar.training.registry import MODELS

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version-1"
VERSION_2 = VERSION_1.with_name("version-2")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "bias.halfstar"
    get_fitted_model("bias").save(path)
    return path


@pytest.mark.parametrize("name", MODELS)
def test_format_1_file_reproduces_recorded_outputs(name):
    model = hs.load(VERSION_1 / f"{name}.halfstar")
    expected = json.loads((VERSION_1 / "expected.json").read_text())
    predicted = model.predict_interval(expected["users"], expected["items"], expected["times"])
    np.testing.assert_allclose(
        [predicted.values, predicted.lower, predicted.upper], expected[name]["intervals"], atol=1e-5
    )
    for key, user_arguments in (("user", {"user": "2"}), ("newcomer", {"ratings": {1: 5, 2: 2}})):
        recommendations = model.recommend(n=3, rank="rating", **user_arguments)
        np.testing.assert_allclose([prediction for _, prediction in recommendations], expected[name][key], atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_format_1_file_supports_current_rankings_and_rejects_updates(name):
    model = hs.load(VERSION_1 / f"{name}.halfstar")
    with pytest.raises(hs.HalfstarError, match=r"format 1.*Fit it again"):
        model.update([("2", "1", 5)])
    model.save(file := io.BytesIO())
    reloaded = hs.load(io.BytesIO(file.getvalue()))
    for user_arguments in ({}, {"user": "2"}, {"ratings": {1: 5, 2: 2}}):
        liked, by_rating = (
            model.recommend(n=50, rank=rank, min_ratings=1, **user_arguments) for rank in ("liked", "rating")
        )
        assert (
            dict(liked) == pytest.approx(dict(by_rating))
            and reloaded.recommend(n=50, min_ratings=1, **user_arguments) == liked
        )
    assert model.explain("2", model.recommend("2")[0].item) and model.similar_users("2")
    with pytest.raises(hs.HalfstarError, match="Fit it again"):
        reloaded.update([("2", "1", 5)])


@pytest.mark.parametrize("path", sorted(VERSION_2.glob("*.halfstar")), ids=lambda path: path.stem)
def test_format_2_file_reproduces_recorded_outputs_and_accepts_updates(path):
    model = hs.load(path)
    expected = json.loads((VERSION_2 / "expected.json").read_text())
    pairs = expected["users"], expected["items"], expected["times"]
    model_outputs = expected[path.stem]
    predicted = model.predict_interval(*pairs)
    np.testing.assert_allclose(
        [predicted.values, predicted.lower, predicted.upper], model_outputs["intervals"], atol=1e-4
    )
    for key, user_arguments in (("user", {"user": "2"}), ("newcomer", {"ratings": {1: 5, 2: 2}}), ("visitor", {})):
        recommendations = model.recommend(n=3, rank="rating", **user_arguments)
        np.testing.assert_allclose([prediction for _, prediction in recommendations], model_outputs[key], atol=1e-4)
    assert [item for item, _ in model.recommend("2", 3)] == model_outputs["liked"]
    np.testing.assert_allclose(model.update(expected["update"]).predict(*pairs), model_outputs["updated"], atol=1e-4)


def test_every_model_has_format_2_fixture():
    assert set(MODELS) <= {path.stem for path in VERSION_2.glob("*.halfstar")}


@given(st.data())
def test_load_detects_truncated_changed_or_appended_bytes(model_path, data):
    contents = model_path.read_bytes()
    corrupt_path = model_path.with_name("corrupt")
    offset = data.draw(st.integers(0, len(contents) - 1) | st.integers(len(contents) - 600, len(contents) - 1))
    for corrupt_contents in (
        contents[:offset],
        contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :],
        contents + b"x",
    ):
        corrupt_path.write_bytes(corrupt_contents)
        with pytest.raises(hs.HalfstarError, match=r"truncated|not a halfstar model"):
            hs.load(corrupt_path)


def test_load_rejects_other_formats_newer_versions_and_missing_files(tmp_path, monkeypatch):
    (tmp_path / "pickle").write_bytes(pickle.dumps({"model": 1}))
    np.savez(tmp_path / "arrays.npz", np.zeros(3))
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        get_fitted_model("bias").save(tmp_path / "newer")
    for name, message in (
        ("pickle", "not a halfstar"),
        ("arrays.npz", "not a halfstar"),
        ("newer", "Upgrade"),
        ("none", "No such"),
    ):
        with pytest.raises(hs.HalfstarError, match=message):
            hs.load(tmp_path / name)


def test_model_file_contains_json_and_numeric_arrays(model_path):
    description = json.loads(zipfile.ZipFile(model_path).read("model.json"))
    assert (description["version"], description["scale"], description["users"][:2]) == (3, [1, 5], ["1", "2"])
    assert np.load(model_path, allow_pickle=False)["0"].dtype != object


def test_failed_write_preserves_existing_file(model_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    before = model_path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(hs.HalfstarError, match="No space"):
        get_fitted_model("sgd").save(model_path)
    assert model_path.read_bytes() == before and not list(model_path.parent.glob(".*"))


@pytest.mark.parametrize("is_open_file", [False, True])
def test_stale_model_without_updates_cannot_overwrite_updated_file(tmp_path, is_open_file):
    get_fitted_model("bias").save(path := tmp_path / "model")
    with path.open("rb") as file:
        stale = hs.load(file if is_open_file else path)
    stale.save(path)
    hs.load(path).update([("new-user", 1, 5)]).save(path)
    updated = path.read_bytes()
    with pytest.raises(hs.HalfstarError, match="has changed since"):
        stale.save(path)
    assert path.read_bytes() == updated
    stale.fit(simulate_ratings()).save(path)
    assert path.read_bytes() != updated
