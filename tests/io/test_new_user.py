import datetime

import numpy as np
import pandas as pd
import pytest

import halfstar as hs
from halfstar.data.id_encoding import encode_id_column
from halfstar.io.new_user import read_new_user_ratings, read_single_user_ratings
from halfstar.io.reading import parse_query_times
from halfstar.io.site_exports import NEW_USER_ID
from halfstar.utils.errors import HalfstarError


@pytest.mark.parametrize(
    "content",
    [
        "07,4\n8,2\n",
        "id,mine\n07,4\n8,2\n",
        "rating,id\n4,07\n2,8\n",
        "rating,name\n4,07\n2,8\n",
        "id,title,rating\n07,Up,4\n8,Heat,2\n",
        "stars,title,movieId\n4,Up,07\n2,Heat,8\n",
        f"{NEW_USER_ID},07,4\n{NEW_USER_ID},8,2\n",
    ],
)
def test_single_user_ratings_do_not_require_user_column(create_file, get_rows, content):
    assert get_rows(read_single_user_ratings(create_file(content))) == [(NEW_USER_ID, "07", 4), (NEW_USER_ID, "8", 2)]


def test_query_times_accept_numbers_strings_and_dates():
    iso_date = "1970-01-02"
    representations = [
        86_400,
        [86_400.0],
        iso_date,
        np.datetime64(iso_date),
        datetime.date(1970, 1, 2),
        pd.Timestamp(iso_date),
    ]
    for times in [*representations, pd.Series(pd.to_datetime([iso_date]))]:
        assert parse_query_times(times).tolist() == [86_400]
    with pytest.raises(HalfstarError, match="Entry 2 of times: 'soon'"):
        parse_query_times([iso_date, "soon"])


TITLES = {
    1: "Big Lake, The (1999)",
    2: "Harbour (1972)",
    3: "Harbour (1995)",
    4: "Lost Town, The (Cité perdue, La) (1995)",
    5: "Salt & Ice (2001)",
    6: "2 (1980)",
}


def match_ratings(source, ids=tuple(TITLES), titles=TITLES, **options):
    table = {"id": list(titles), "title": list(titles.values())} if isinstance(titles, dict) else titles
    columns = read_new_user_ratings(source, encode_id_column(ids, "item")[0], (1, 5), titles=table, **options).columns()
    return dict(zip(columns["item"].tolist(), columns["rating"].tolist(), strict=True))


def test_titles_match_after_normalization_and_unmatched_are_logged(create_file, caplog):
    title_rows = ["The Big Lake,1999", "harbour,1996", "La cite perdue,1995", "Salt and Ice,", "2,1980"]
    title_rows += ["Harbour,", "Harbour,2020"]
    path = create_file(
        "Name,Year,Rating\n" + "".join(f"{title_row},{1 + index / 2}\n" for index, title_row in enumerate(title_rows))
    )
    assert match_ratings(path) == {1: 1, 3: 1.5, 4: 2, 5: 2.5, 6: 3}
    assert "2 of the 7 rated items" in caplog.text
    assert "'Harbour', 'Harbour (2020)'" in caplog.text
    with pytest.raises(HalfstarError, match="knows none of the rated items"):
        match_ratings(path, titles=None)


@pytest.mark.parametrize(
    "titles_csv", ["2,1972,Harbour\n3,1995,Harbour\n", "id,title,year\n2,Harbour,1972\n3,Harbour,1995\n"]
)
def test_title_year_is_read_from_separate_column(create_file, titles_csv):
    assert match_ratings({"title": ["Harbour (1995)"], "rating": [4]}, titles=create_file(titles_csv)) == {3: 4}


@pytest.mark.parametrize("item", ["tt0000077", "0000077"])
def test_imdb_export_is_matched_by_id_and_rescaled(create_file, item):
    export_template = (
        "Const,Your Rating,Date Rated,Title,Title Type,IMDb Rating,Year\ntt0000077,{},2021-01-02,Up,Movie,8.5,1979\n"
    )
    assert match_ratings(create_file(export_template.format(4)), ["77", item], None) == {
        item: pytest.approx(1 + 4 * 3 / 9)
    }
    assert match_ratings(create_file(export_template.format(10)), [item], None) == {item: 5}
    assert match_ratings(create_file(export_template.format(4)), [item], None, scale="1,5") == {item: 4}
    with pytest.raises(HalfstarError, match="off the site's scale, 1 to 10"):
        match_ratings(create_file(export_template.format(11)), [item], None)


def test_predict_newcomer_rescales_site_export(create_file):
    items = ["tt0000001", "tt0000002", "tt0000003"]
    model = hs.Bias().fit(
        [(user, item, 1 + (user + len(item) * index) % 5) for user in range(9) for index, item in enumerate(items)]
    )
    export_path = create_file("Const,Your Rating,Title\ntt0000001,1,Up\ntt0000002,5.5,Heat\n")
    expected = model.predict_newcomer({"tt0000001": 1, "tt0000002": 3}, items)
    assert model.predict_newcomer(export_path, items).tolist() == expected.tolist()


def test_rating_outside_model_scale_is_rejected_if_source_scale_is_unknown():
    with pytest.raises(HalfstarError, match="off the model's scale, 1 to 5"):
        match_ratings({"item": [1, 2], "rating": [8, 3]})


GOODREADS_CSV = '''Book Id,Title,Author,ISBN,ISBN13,My Rating,Average Rating,Original Publication Year,Exclusive Shelf
2,"The Big Lake (Waters, #1)",A,"=""000000001X""","=""9780000000019""",5,4.1,1999,read
3,Unknown,B,"=""""","=""""",3,3.9,2005,read
9,Salt & Ice,C,"=""0000000028""","=""""",0,3.2,2001,to-read
'''


def test_goodreads_export_matches_any_id_column_and_skips_zero_ratings(create_file):
    assert match_ratings(create_file(GOODREADS_CSV), [2, 3, 9], None) == {2: 5, 3: 3}
    assert match_ratings(create_file(GOODREADS_CSV), ["000000001X", "0000000028"], None) == {"000000001X": 5}


def test_titles_take_precedence_over_site_ids(create_file):
    assert match_ratings(create_file(GOODREADS_CSV)) == {1: 5}


@pytest.mark.parametrize("columns", ["seen,fun", "3,1", "item=seen,rating=fun"])
def test_columns_option_does_not_require_user(create_file, columns):
    assert match_ratings(create_file("fun,length,seen\n4,90,Salt & Ice\n2,95,The Big Lake\n"), columns=columns) == {
        5: 4,
        1: 2,
    }


def test_user_column_must_contain_single_user():
    assert match_ratings([("ann", "Salt & Ice", 4), ("ann", "2", 1)]) == {5: 4, 2: 1}
    with pytest.raises(HalfstarError, match="more than one user"):
        match_ratings({"user": [1, 2], "item": [1, 2], "rating": [3, 4]})
