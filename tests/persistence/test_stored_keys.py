"""A new model file has exactly the keys of the released ones, whatever the names in the code are."""

import io
import json
import zipfile
from pathlib import Path

import pytest
from samples import simulate_ratings

import halfstar as hs
from halfstar.training.registry import MODELS

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_3_DIRECTORY = FIXTURES / "recorded" / "format-3"
FORMAT_3_PATHS = sorted(FORMAT_3_DIRECTORY.glob("*.halfstar"))
# The keys that a format 3 file has beyond those of the model's format 2 fixture.
ADDED_STATE_KEYS = {
    "funk": {"/state/settings/epochs"},
    "item-knn": {"/state/settings/damping", "/state/settings/shrinkage"},
    "user-knn": {"/state/settings/damping", "/state/settings/shrinkage"},
    "blend": {"/state/children/settings/damping", "/state/children/settings/shrinkage"},
    # The number of time effects depends on the data, and the fixture's data support only four.
    "bayes": {"/state/children/arrays/time_effects_4", "/state/children/arrays/time_keys_4"},
}
# Only the fold-in of a format 1 model reads these, so a new fit does not write them.
FOLD_IN_KEYS = "/typical_count", "/squares", "/user_centre", "/item_centre"
parametrize_format_3_files = pytest.mark.parametrize("path", FORMAT_3_PATHS, ids=lambda path: path.stem)


def read_description(file):
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("model.json"))


def describe_model(model):
    model.save(file := io.BytesIO())
    return read_description(io.BytesIO(file.getvalue()))


def list_keys(value, prefix=""):
    """The path of every key in nested JSON, without list indices."""
    if isinstance(value, list):
        return {key for element in value for key in list_keys(element, prefix)}
    if isinstance(value, dict):
        return {path for key in value for path in {f"{prefix}/{key}", *list_keys(value[key], f"{prefix}/{key}")}}
    return set()


def list_required_keys(description):
    return {key for key in list_keys(description) if not key.endswith(FOLD_IN_KEYS)}


def fit_model(spec, **options):
    return hs.as_model(spec).fit(simulate_ratings(), intervals=True, **options)


@parametrize_format_3_files
def test_new_file_has_keys_of_format_3_fixture(path):
    expected = read_description(path)
    model = fit_model(expected["model"]["given"])
    for description in (describe_model(model), describe_model(model.update([("new user", "new item", 5)]))):
        assert description["version"] == expected["version"] == 3
        # The data decide whether this record is null. The next test compares its keys.
        description["expected_error"]["newcomers"] = expected["expected_error"]["newcomers"]
        assert list_keys(description) == list_required_keys(expected)


def test_new_user_error_has_keys_of_format_3_fixture():
    expected = read_description(FORMAT_3_DIRECTORY / "bias-from-format-2.halfstar")["expected_error"]
    model = hs.Bias().fit(simulate_ratings(30_000, 4000, 300), intervals=True)
    assert expected["newcomers"] is not None
    assert list_keys(describe_model(model)["expected_error"]) == list_keys(expected)


@parametrize_format_3_files
def test_loading_and_saving_preserves_keys(path):
    assert list_keys(describe_model(hs.load(path))) == list_keys(read_description(path))


def test_median_calibration_has_released_keys():
    assert describe_model(fit_model("bias", loss="mae"))["medians"].keys() == {"levels", "thresholds", "stepped"}


@pytest.mark.parametrize("name", MODELS)
def test_model_state_has_keys_of_format_2_fixture(name):
    """Unlike format 3, format 2 has a fixture for every model."""
    expected = read_description(FIXTURES / "version-2" / f"{name}.halfstar")["model"]
    keys = list_keys(describe_model(fit_model(expected["given"]))["model"])
    assert keys == list_required_keys(expected) | ADDED_STATE_KEYS.get(name, set())
