"""Model files with the outputs that their release recorded: those of format 3, and regression cases of older ones."""

from pathlib import Path

import pytest

import halfstar as hs
from compatibility.outputs import find_differences

MODEL_PATHS = sorted(Path(__file__).parents[1].glob("fixtures/recorded/*/*.halfstar"))


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_file_reproduces_recorded_outputs(path, tmp_path):
    assert find_differences(path) == []
    hs.load(path).save(tmp_path / "copy.halfstar")
    path.with_suffix(".json").copy(tmp_path / "copy.json")
    assert find_differences(tmp_path / "copy.halfstar") == []
