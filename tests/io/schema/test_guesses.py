import logging

import numpy as np
import pandas as pd
import pytest

from halfstar.io.reading import read, read_pairs
from halfstar.utils.errors import HalfstarError

USERS, ITEMS = np.divmod(np.arange(24), 4)
COLUMNS = {
    "U": [f"u{user}" for user in USERS],
    "I": [f"i{item}" for item in ITEMS],
    "R": 1 + (USERS * 3 + ITEMS * ITEMS) % 5,
    "row": np.arange(24),
    "year": 1990 + ITEMS,
    "mean": 3.17 + ITEMS / 10,
    "user attribute": [f"a{user % 2}" for user in USERS],
    "item attribute": [f"b{item % 2}" for item in ITEMS],
    "unique": [f"x{row}" for row in range(24)],
}
ROWS = list(zip(COLUMNS["U"], COLUMNS["I"], COLUMNS["R"].tolist(), strict=True))


def make_csv(header, column_keys):
    frame = pd.DataFrame({index: COLUMNS[key] for index, key in enumerate(column_keys.split(","))})
    return frame.to_csv(index=False, header=header.split(",") if header else False)


@pytest.mark.parametrize(
    ("header", "column_keys", "expects_warning"),
    [
        ("user,title,score", "U,I,R", False),
        ("id,user,title,rating", "row,U,I,R", False),
        ("user,item,rating,critic_score", "U,I,R,mean", False),
        ("user_id,asin,parent_asin,title,rating", "U,unique,I,unique,R", False),
        ("wine,taster,points", "I,U,R", True),
        ("id_película,id_usuario,Nota (1-5)", "I,U,R", True),
        ("hotelName,hotelId,guest_age,guestKey,overall_rating,avg_rating", "item attribute,I,row,U,R,mean", True),
        ("user,title,hotel_id,rating", "U,unique,I,R", True),
        ("gadget,user,year,rating", "I,U,year,R", True),
        ("item_enc,userIdInt,rating", "I,U,R", True),
        ("name,movie,rating", "U,I,R", True),
        ("user,gadget,fun", "U,I,R", True),
        ("user,item,year,fun", "U,I,year,R", True),
        ("V1,V2,V3", "U,I,R", True),
        (",_c0,_c1,_c2", "row,U,I,R", True),
        ("", "U,I,R", True),
    ],
)
def test_roles_are_inferred_from_consistent_names_and_values(
    create_file, get_rows, caplog, header, column_keys, expects_warning
):
    assert get_rows(read(create_file(make_csv(header, column_keys)))) == ROWS
    assert any(record.levelno == logging.WARNING for record in caplog.records) == expects_warning


@pytest.mark.parametrize(
    ("header", "column_keys", "cause"),
    [
        ("foo,bar,baz", "I,U,R", "where the user and the item ids are"),
        ("title,year,rating", "unique,year,R", "no column is named for users"),
        ("title,author,rating", "unique,user attribute,R", "no item would have two ratings"),
        ("id,movie,rating", "row,I,R", "no user would have two ratings"),
        ("user_group,item,rating", "user attribute,I,R", "would repeat a pair"),
        ("user,device,rating", "U,user attribute,R", "18 of the 24 rows would repeat a pair"),
        ("user,title,edition,rating", "U,item attribute,I,R", "12 of the 24 rows would repeat a pair"),
        ("user,artist,album,rating", "U,item attribute,I,R", "whether 'artist' or 'album'"),
        ("Id,title,user,rating", "unique,unique,U,R", "whether 'Id' or 'title'"),
        ("user,item,verdict,shelf", "U,I,user attribute,R", "which column holds the rating"),
        ("user,item,made", "U,I,year", "like years or ids"),
        ("user,item,score", "U,I,mean", "one value for each item"),
        ("user,item,rating,own_score", "U,I,mean,R", "one value for each item"),
        ("user,item,score,own_score", "U,I,mean,R", "whether 'score' or 'own_score'"),
        ("", "U,I,year", "like years or ids"),
        ("", "row,U,row,year", "may number the rows"),
        ("", "U,user attribute,R", "would repeat a pair"),
    ],
)
def test_ambiguous_roles_require_columns_option(create_file, cli, header, column_keys, cause):
    result = cli("inspect", create_file(make_csv(header, column_keys)))
    assert result.status == 2
    assert cause in result.err
    assert "--columns" in result.err


def test_explicit_columns_are_not_validated_as_guesses(create_file, caplog):
    assert read(create_file(make_csv("foo,bar,baz", "U,I,year")), columns="1,2,3").scale == (1990, 1993)
    assert not caplog.records


@pytest.mark.parametrize("first_line", ["u1,tt01", "7,B00X", "A1,9"])
def test_atypical_first_pair_is_not_header(create_file, first_line):
    assert len(read_pairs(create_file(f"{first_line}\n10,20\n11,21\n"))) == 3


def test_non_english_header_is_not_read_as_pair(create_file, get_rows):
    assert get_rows(read_pairs(create_file("Artikel,Kunde\nx,ann\n"))) == [("ann", "x")]


def test_duplicate_matrix_row_is_rejected(create_file, small_chunks):
    body = "".join(f"u{index},1,2,3,4\n" for index in range(30))
    with pytest.raises(HalfstarError, match="line 32: two rows are for the user 'u3'"):
        read(create_file(f"user,a,b,c,d\n{body}u3,5,,,\n"), matrix="users")


def test_first_matrix_column_of_ratings_is_not_read_as_ids(create_file):
    assert len(read(create_file("Up,Heat,Jaws\n5,4,2\n3,2,2\n1,1,4\n"), matrix="users")) == 9
    assert len(read(np.array([[np.nan, 4, 5], [3, 5, 1], [2, 2, 2]]), matrix="users")) == 8
    assert len(read(create_file("id,Heat,Jaws\n1,4,2\n2,2,2\n3,1,4\n"), matrix="users")) == 6
    with pytest.raises(HalfstarError, match="whether 'Up' numbers the rows"):
        read(create_file("Up,Heat,Jaws\n1,4,2\n2,2,2\n3,1,4\n"), matrix="users")


def test_zeros_are_accepted_only_if_adjacent_to_scale():
    def make_columns(values):
        return {"user": range(60), "item": [1] * 60, "rating": np.resize(values, 60)}

    assert len(read(make_columns([0, 1, 2, 3, 4, 5]))) == len(read(make_columns([0, 50, 100]))) == 60
    with pytest.raises(HalfstarError, match="are 0"):
        read(make_columns([0, 2, 3, 4, 5]))


@pytest.mark.parametrize(("training_id", "query_id"), [("1.0", "1"), ("1", "1.0"), ("1", f"{1:.18e}")])
def test_integer_id_matches_in_every_notation(create_file, training_id, query_id):
    item_ids = read(create_file(f"user,item,rating\na,x,1\na,{training_id},2\n")).item_ids
    pairs = read_pairs(create_file(f"user,item\na,{query_id}\na,y\n"))
    assert item_ids.get_indices(pairs.item_ids).tolist() == [1, -1]
    assert len(item_ids.union(pairs.item_ids)) == 3
