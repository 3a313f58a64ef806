"""Model files with a valid checksum and invalid contents."""

import hashlib
import io
import json
import os
import stat
import zipfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import simulate_ratings

import halfstar as hs

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Version 1 covers each model's own arrays. These three cover everything that version 2 adds.
MODEL_PATHS = sorted(FIXTURES.glob("version-1/*.halfstar"))
MODEL_PATHS += [FIXTURES / "version-2" / f"{name}.halfstar" for name in ("bias", "as-fitted", "described")]
parametrize_files = pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def read_model_file(path):
    with zipfile.ZipFile(path) as archive:
        arrays = {name: np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")}
        return json.loads(archive.read("model.json")), arrays


def write_model_file(path, description, arrays):
    """Write a model file with a valid checksum, and return its path."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = b"0" * 64
        archive.writestr("model.json", json.dumps(description))
        for name, array in arrays.items():
            with archive.open(name, "w") as entry:
                np.save(entry, array)
    body = buffer.getvalue()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())
    return path


def generate_invalid_arrays(array, has_bounded_values):
    """Variants with another shape or dtype and, if `has_bounded_values`, with integers out of range."""
    yield array[None]
    yield array.astype(np.complex64)
    if array.ndim and array.size:
        yield array[:-1]
        yield np.concatenate([array, array[-1:]])
    if array.ndim > 1 and array.size:
        yield array[..., :-1]
    if has_bounded_values and array.dtype.kind in "iu" and array.size > 1:
        yield np.full_like(array, 2**31 - 1)
        yield np.full_like(array, -1 if array.dtype.kind == "i" else 2**32 - 1)


@parametrize_files
def test_load_rejects_array_with_invalid_shape_dtype_or_range(path, tmp_path):
    description, arrays = read_model_file(path)
    hs.load(write_model_file(tmp_path / "valid", description, arrays))
    times_entry = description["shared"]["arrays"].get("rated_times")  # its values are unbounded
    for name, array in arrays.items():
        for invalid_array in generate_invalid_arrays(array, has_bounded_values=name != times_entry):
            with pytest.raises(hs.HalfstarError, match="not a consistent model"):
                hs.load(write_model_file(tmp_path / "invalid", description, arrays | {name: invalid_array}))


@parametrize_files
def test_load_rejects_description_inconsistent_with_arrays(path, tmp_path):
    description, arrays = read_model_file(path)
    users = description["users"]
    model = description["model"]
    changes = [{"users": users[:-1]}, {"users": [*users, "more"]}, {"users": [users[1], *users[1:]]}, {"items": []}]
    changes += [{"scale": [5, 1]}, {"scale": [1, float("nan")]}, {"version": 0}]
    changes += [{"model": model | {"given": "mean" if model["given"] != "mean" else "bias"}}]
    changes += [{"uncertainty": description["uncertainty"] | {key: []}} for key in ("weights", "scores")]
    unread_keys = {"usual_regularisation"} | ({"typical_count"} if description["version"] > 1 else set())
    for key in model["state"]["numbers"].keys() - unread_keys:
        changes.append({"model": deepcopy(model)})
        changes[-1]["model"]["state"]["numbers"][key] = float("nan")
    for change in changes:
        with pytest.raises(hs.HalfstarError, match="Restore it"):
            hs.load(write_model_file(tmp_path / "invalid", description | change, arrays))


def test_load_rejects_updates_inconsistent_with_model(tmp_path):
    description, arrays = read_model_file(FIXTURES / "version-2" / "described.halfstar")
    updates = description["updates"]
    log_entries = updates["ratings"]["arrays"]
    users, items = updates["ids"]
    priors = updates["priors"]
    changes = [{"ids": [users[:-1], items]}, {"ids": [users, [*items, "1"]]}, {"ids": [users * 2, items]}]
    changes += [{"ids": [users]}, {"ids": [[7], items]}, {"priors": priors[:1]}, {"priors": priors[::-1]}]
    changes += [{"described": [[], indices]} for indices in ([], [-1], [1000], ["1"], None)]
    for key in priors[0]["numbers"]:
        for value in (-1, float("nan"), "1"):
            changes.append({"priors": [priors[0] | {"numbers": priors[0]["numbers"] | {key: value}}, *priors[1:]]})
    invalid_contents = [(description | {"updates": updates | change}, arrays) for change in changes]
    invalid_contents += [(description | {key: None}, arrays) for key in ("picks", "integer_ids")]
    for key, value in (("stars", 9), ("stars", np.nan), ("times", np.inf)):
        invalid_contents.append(
            (description, arrays | {log_entries[key]: np.full_like(arrays[log_entries[key]], value)})
        )
    for contents in invalid_contents:
        with pytest.raises(hs.HalfstarError, match="Restore it"):
            hs.load(write_model_file(tmp_path / "invalid", *contents))


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_model_file_permissions_do_not_exceed_those_of_ratings(cli, tmp_path):
    pd.DataFrame(simulate_ratings().columns()).to_csv(tmp_path / "ratings.csv")
    for mode in (0o644, 0o600):  # the second fit overwrites a world-readable file
        (tmp_path / "ratings.csv").chmod(mode)
        cli("fit", tmp_path / "ratings.csv", "--model", "bias", "-o", tmp_path / "model")
        assert not stat.S_IMODE((tmp_path / "model").stat().st_mode) & ~mode
    hs.load(tmp_path / "model").save(tmp_path / "copy")
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o600
