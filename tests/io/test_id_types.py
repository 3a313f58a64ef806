"""Ids that are not plain text or integers, and ids that an export has altered."""

import datetime
import decimal
import uuid
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import halfstar as hs
from halfstar.data.id_encoding import encode_id_column
from halfstar.io.filters import read_filter
from halfstar.io.reading import read, read_pairs
from halfstar.utils.errors import HalfstarError

CASES = Path(__file__).parents[1] / "cases"
ID_FACTORIES = {
    "uuid": lambda index: uuid.UUID(int=index << 8),
    "bytes": lambda index: b"\0" * index + b"a",
    "decimal": decimal.Decimal,
    "date": lambda index: datetime.date(2020, 1, 1 + index),
    "path": lambda index: PurePosixPath(f"a/{index}"),
    "tuple": lambda index: (7, index),
}


def make_columns(make_id):
    """Five users who each rate five of six items. Equal ids are separate objects."""
    pairs = [(user, item) for user in range(5) for item in range(6) if user != item]
    return {
        "user": [make_id(user) for user, _ in pairs],
        "item": [make_id(item) for _, item in pairs],
        "rating": [1 + (user * item + item) % 5 for user, item in pairs],
    }


def make_csv(users):
    return "user;item;rating\n" + "".join(f"{user};{index};3\n" for index, user in enumerate(users))


@pytest.mark.parametrize("make_table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_uuids_are_read_as_their_canonical_text(make_table):
    ratings = read(make_table(make_columns(ID_FACTORIES["uuid"])))
    assert ratings.user_ids.strings.to_pylist() == [str(uuid.UUID(int=index << 8)) for index in range(5)]


@pytest.mark.parametrize("id_type", ["uuid", "bytes"])
def test_parquet_ids_match_python_ids(tmp_path, get_rows, id_type):
    columns = make_columns(ID_FACTORIES[id_type])
    parquet.write_table(pa.table(columns), tmp_path / "ratings.parquet")
    assert get_rows(read(tmp_path / "ratings.parquet")) == get_rows(read(columns))
    assert len(read(columns).user_ids) == 5


@pytest.mark.parametrize("ids", [[uuid.UUID(int=1), uuid.UUID(int=2)], [2**70, 1]])
def test_polars_series_is_read_by_value(ids):
    assert encode_id_column(pl.Series(ids), "user")[0].strings.to_pylist() == list(map(str, ids))


@given(
    st.lists(
        st.binary(min_size=1, max_size=3) | st.text("\0 a1b'", min_size=1).map(str.encode), min_size=1, unique=True
    )
)
def test_binary_ids_stay_distinct_and_do_not_depend_on_other_rows(ids):
    texts = encode_id_column(ids, "user")[0].strings.to_pylist()
    assert texts == [encode_id_column(value, "user")[0].strings[0].as_py() for value in ids]


def test_fixed_width_binary_ids_keep_their_nuls():
    ids = [b"a\0b", b"a\0c", b"\0ab", b"abc"]
    expected = [r"b'a\x00b'", r"b'a\x00c'", r"b'\x00ab'", "abc"]
    for column in (np.array(ids), pa.array(ids, pa.binary(3)), pl.Series(ids)):
        assert encode_id_column(column, "user")[0].strings.to_pylist() == expected


def test_objects_without_a_text_form_are_rejected():
    with pytest.raises(HalfstarError, match="memory address"):
        read(make_columns(lambda _: object()))


@pytest.mark.parametrize("id_type", ID_FACTORIES)
def test_every_call_accepts_the_ids_that_fit_accepts(id_type):
    make_id = ID_FACTORIES[id_type]
    model, reference = (hs.Bias().fit(make_columns(factory)) for factory in (make_id, int))
    user = make_id(2)
    item = make_id(2)
    expected = reference.predict(2, 2).item()
    assert model.predict([user], [item]).item() == expected
    (recommendation,) = model.recommend(user, among={"item": [item]}, min_ratings=1)
    assert recommendation.prediction == pytest.approx(expected)
    assert len(next(model.stream_recommendations(user=user, min_ratings=1))) == 1
    assert len(model.explain(user, item)) == len(reference.explain(2, 2))
    assert len(model.similar_items(item, min_ratings=1)) == len(reference.similar_items(2, min_ratings=1))
    assert len(model.similar_users(user)) == len(reference.similar_users(2))
    assert model.predict_newcomer({make_id(1): 5}, [item]) == reference.predict_newcomer({1: 5}, [2])


def test_mysql_null_user_is_missing_id(cli):
    result = cli("inspect", CASES / "null-user.csv")
    assert result.status == 2
    assert "line 2: there is no user id" in result.err


@pytest.mark.parametrize("marker", ["NULL", "NA", "nan", "None"])
def test_null_marker_is_missing_among_numeric_ids_but_valid_among_names(create_file, marker):
    with pytest.raises(HalfstarError, match="line 7: there is no user id"):
        read(create_file(make_csv(["1", "2", "u3", "u4", "5", marker])))
    assert len(read(create_file(make_csv(["1", "2", "ann", "bob", "5", marker]))).user_ids) == 6


def test_null_marker_in_matrix_header_is_an_empty_id(create_file):
    with pytest.raises(HalfstarError, match="has no id"):
        read(create_file("user,Alien,Up,\\N\nann,1,2,3\nbob,4,5,1\n"))


def test_ids_rounded_by_a_spreadsheet_are_rejected(cli):
    result = cli("inspect", CASES / "exponent-ids.csv")
    assert result.status == 2
    assert "item id '9.78010E+12' was rounded" in result.err
    assert "--columns" in result.err


@pytest.mark.parametrize("reader", [read, read_pairs])
@pytest.mark.parametrize("user", ["9,78E+12", "1E+12", "1.23457e+06"])
def test_rounded_id_is_rejected_in_every_notation(create_file, reader, user):
    with pytest.raises(HalfstarError, match="was rounded"):
        reader(create_file(make_csv(["7", user])))


def test_exact_exponent_notation_is_expanded(create_file):
    ratings = read(create_file(make_csv(["99999", "1e+05", "1.2e+07", "1.234567E+06", "100000", "1E5"])))
    assert ratings.user_ids.strings.to_pylist() == ["99999", "100000", "12000000", "1234567", "1E5"]


def test_item_list_gets_the_same_exponent_handling(create_file):
    np.savetxt(path := create_file(""), [405, 7])
    assert read_filter(path).strings.to_pylist() == ["405", "7"]
    with pytest.raises(HalfstarError, match="was rounded"):
        read_filter(create_file("9.78010E+12\n9.78011E+12\n"))


@pytest.mark.parametrize("marker", ["#REF!", "#VALUE!"])
def test_spreadsheet_error_is_a_missing_id(create_file, marker):
    with pytest.raises(HalfstarError, match="line 3"):
        read(create_file(f"user,item,rating\nann,1,4\n{marker},2,5\n"))
