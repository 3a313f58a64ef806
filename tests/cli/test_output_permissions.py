"""No output grants anyone access that one of its inputs denies."""

import os
import pickle
import stat
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import simulate_ratings

import halfstar as hs
from halfstar.io.parsing.permissions import Mode

pytestmark = pytest.mark.skipif(os.name != "posix", reason="permission bits")

COMMAND_LINES = [
    "predict model pairs.csv -o out",
    "predict model test.csv pairs.csv -o out",
    "recommend model --ratings new-user.csv --among among.txt --exclude exclude.txt --titles titles.csv --why -o out",
    "fit train.csv --model funk:epochs=5 --probe test.csv -o out",
    "fit train.csv --model bias --probe pairs.csv -o out",
    "evaluate train.csv --test test.csv --model bias --predictions out",
    "evaluate train.csv --test pairs.csv --model bias --per-user out",
    "score test.csv predicted.csv --train train.csv --per-item out",
    "calibrate test.csv predicted.csv --apply-to later.csv -o out",
]
INPUTS = [
    (command_line, argument)
    for command_line in COMMAND_LINES
    for argument in command_line.split()
    if argument == "model" or "." in argument
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original_umask = os.umask(0o022)
    frame = pd.DataFrame(simulate_ratings(600, 40, 40).columns())
    train = frame[frame.index % 5 > 0]
    test = frame[frame.index % 5 == 0]
    predicted = test[["user", "item"]].assign(prediction=test.rating / 2 + 1.5)
    tables = {"train": train, "test": test, "pairs": train[["user", "item"]][::4], "predicted": predicted}
    for name, table in (tables | {"later": predicted}).items():
        table.to_csv(f"{name}.csv", index=False)
    Path("new-user.csv").write_text("item,rating\n1,5\n2,1\n")
    Path("among.txt").write_text("3\n4\n5\n")
    Path("exclude.txt").write_text("4\n")
    Path("titles.csv").write_text("item,title\n" + "".join(f"{item},Film {item}\n" for item in range(1, 41)))
    hs.Bias().fit("train.csv").save("model")
    yield
    os.umask(original_umask)


@pytest.fixture
def other_group():
    """A group id that the user may assign, other than the process's own."""
    candidates = {54321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    return min(candidates) if candidates else pytest.skip("the user has no second group")


def get_permission_bits(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def set_access(path, bits, group_id):
    os.chown(path, -1, group_id)
    Path(path).chmod(bits)


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_public_inputs_give_public_output(cli, command_line):
    assert cli(*command_line.split()).status == 0 and get_permission_bits("out") == 0o644


@pytest.mark.parametrize(("command_line", "private_input"), INPUTS)
def test_any_private_input_gives_private_output(cli, command_line, private_input):
    Path(private_input).chmod(0o600)
    assert cli(*command_line.split()).status == 0 and get_permission_bits("out") == 0o600


@pytest.mark.parametrize("source", ["parts", "parts/*.csv", "-"])
def test_output_inherits_mode_of_directory_glob_or_stdin(cli, monkeypatch, source):
    Path("parts").mkdir()
    (path := Path("pairs.csv").rename("parts/part-0.csv")).chmod(0o640)
    with path.open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert cli("predict", "model", source, "-o", "out").status == 0
    assert get_permission_bits("out") == 0o640


def test_data_in_memory_gives_private_files():
    frame = pd.read_csv("train.csv")
    hs.Bias().fit(frame).save("from-frame")
    hs.Bias().fit(frame[["user", "item"]], frame.rating).save("from-x-and-y")
    hs.load("model").update([(1, 2, 3)]).save("updated")
    hs.score("test.csv", pd.read_csv("predicted.csv")).save_predictions("scored")
    assert {get_permission_bits(name) for name in ("from-frame", "from-x-and-y", "updated", "scored")} == {0o600}


def test_saving_keeps_group_and_group_bits(cli, other_group):
    set_access("model", 0o640, other_group)
    assert cli("update", "model", "test.csv", "-o", "model").status == 0
    assert (get_permission_bits("model"), Path("model").stat().st_gid) == (0o640, other_group)


def test_group_bits_are_cleared_if_group_cannot_be_kept(monkeypatch, other_group):
    def raise_permission_error(*_):
        raise PermissionError

    set_access("model", 0o640, other_group)
    monkeypatch.setattr(os, "fchown", raise_permission_error)
    hs.Bias().fit("train.csv").save("model")
    assert (get_permission_bits("model"), Path("model").stat().st_gid) == (0o600, os.getegid())


def test_group_bits_do_not_pass_to_another_group(other_group):
    set_access("model", 0o640, other_group)
    hs.load("model").save("copy")
    set_access("train.csv", 0o640, os.getegid())
    hs.Bias().fit("train.csv").save("model")
    assert get_permission_bits("copy") == get_permission_bits("model") == 0o600


@pytest.mark.parametrize(("is_same_group", "expected"), [(True, 0o640), (False, 0o600)])
def test_setgid_directory_gets_only_its_own_groups_bits(other_group, is_same_group, expected):
    Path("team").mkdir()
    set_access("team", 0o2770, other_group)
    set_access("train.csv", 0o640, other_group if is_same_group else os.getegid())
    hs.Bias().fit("train.csv").save("team/model")
    assert (get_permission_bits("team/model"), Path("team/model").stat().st_gid) == (expected, other_group)


GRANTS = st.tuples(st.integers(0, 0o777), st.integers(1, 3))


@given(GRANTS, GRANTS, st.integers(1, 3), st.sets(st.integers(1, 3)))
def test_combined_mode_grants_no_user_more_than_any_source(first_grant, second_grant, output_group, user_groups):
    def get_access(bits, group_id):
        return (bits >> 3 if group_id in user_groups else bits) & 0o7

    mode = pickle.loads(pickle.dumps(0o666 & Mode([first_grant]) & Mode([second_grant])))
    assert not get_access(mode.get_bits(output_group), output_group) & ~(
        get_access(*first_grant) & get_access(*second_grant)
    )
