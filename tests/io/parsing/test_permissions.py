import gzip
import os

import pytest

from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read

CSV = "user,item,rating,time\na,x,1,1\na,x,2,2\nb,y,3,1\n"


@pytest.fixture
def create_file_with_mode(create_file):
    def write_content(mode, content=CSV):
        path = create_file(content, f"{mode:o}.csv")
        path.chmod(mode)
        os.chown(path, -1, os.getegid())
        return path

    return write_content


@pytest.mark.parametrize(
    ("modes", "expected"), [([0o644], 0o644), ([0o400], 0o600), ([0o755], 0o644), ([0o664, 0o640, 0o666], 0o640)]
)
def test_mode_is_intersection_of_input_file_modes(create_file_with_mode, modes, expected):
    paths = [create_file_with_mode(mode) for mode in modes]
    ratings = read(paths)
    assert ratings.mode == ratings.previous_versions.mode == expected
    assert read_predictions(paths).mode == read_predictions(ratings).mode == expected


@pytest.mark.parametrize(("mode", "expected"), [(0o660, 0o600), (0o664, 0o644)])
def test_permissions_of_different_group_are_not_inherited(create_file_with_mode, monkeypatch, mode, expected):
    path = create_file_with_mode(mode)
    monkeypatch.setattr(os, "getegid", lambda: path.stat().st_gid + 1)
    assert read(path).mode == expected


def test_mode_is_inherited_from_compressed_stdin(create_file_with_mode, monkeypatch):
    with create_file_with_mode(0o640, gzip.compress(CSV.encode())).open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert read("-").mode == 0o640


def test_attribute_files_restrict_mode_and_in_memory_data_is_private(create_file_with_mode):
    ratings = read(create_file_with_mode(0o644))
    ratings_with_attributes = read(ratings, user_features=create_file_with_mode(0o640, "user,age\na,20\nb,30\n"))
    assert ratings_with_attributes.mode == 0o640
    assert (
        read([("a", "x", 3)]).mode == read(ratings, user_features=ratings_with_attributes.user_attributes).mode == 0o600
    )
