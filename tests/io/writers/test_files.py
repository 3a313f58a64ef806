import os

import pytest

from halfstar.io.writers.files import atomic_write, check_output
from halfstar.utils.errors import HalfstarError


def test_failed_write_preserves_existing_file(create_file, tmp_path):
    path = create_file("old")
    with pytest.raises(HalfstarError, match="No space"), atomic_write(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_write_preserves_symlinks_modes_and_devices(create_file, tmp_path):
    (path := create_file("old")).chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    for target in (link, os.devnull):
        with atomic_write(target) as file:
            file.write(b"new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_output_of_read_only_input_is_owner_writable(tmp_path):
    with atomic_write(path := tmp_path / "out", 0o500):
        pass
    assert path.stat().st_mode & 0o777 == 0o600


def test_symlink_loop_is_rejected(tmp_path):
    (link := tmp_path / "loop").symlink_to(link)
    with pytest.raises(HalfstarError, match="symbolic links"), atomic_write(link):
        pass


def test_output_path_must_not_be_input_or_in_missing_directory(create_file, tmp_path):
    path = create_file("1,2,3", "in/r.csv")
    (hard_link := tmp_path / "alias").hardlink_to(path)
    for inputs in ([path], [None, [str(hard_link)]], [path.parent], [str(path.parent / "*.csv")]):
        with pytest.raises(HalfstarError, match="input"):
            check_output(path, inputs)
        check_output(tmp_path / "out.csv", [*inputs, 3])
    with pytest.raises(HalfstarError, match="no directory"):
        check_output(tmp_path / "nowhere/out.csv", [])
