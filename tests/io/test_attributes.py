import numpy as np
import pytest

from halfstar.io.attributes import MAX_ATTRIBUTES, read_attributes
from halfstar.io.reading import read
from halfstar.io.titles import read_titles
from halfstar.utils.errors import HalfstarError

MOVIES_CSV = 'title,movieId,genres\n"One, The (1990)",01,A|B\nTwo (2000),2,B\nThree,3,C\n'


def test_years_are_numeric_and_lists_are_multi_hot_encoded(create_file):
    attributes, _ = read_attributes(create_file(MOVIES_CSV))
    assert attributes.ids.strings.to_pylist() == ["01", "2", "3"]
    assert attributes.names == ("title: year", "genres=A", "genres=B", "genres=C")
    assert attributes.values.tolist() == [[-1, 1, 1, 0], [1, 0, 1, 0], [0, 0, 0, 1]]


def test_free_text_is_excluded_and_column_count_is_capped():
    ids = np.arange(4000)
    table = {
        "id": ids,
        "tag": [f"t{index % 400}" for index in ids],
        "blurb": [f"about {index}" for index in ids],
        "zip": ids + 10_000,
    }
    names = read_attributes(table)[0].names
    assert len(names) == MAX_ATTRIBUTES
    assert all(name.startswith("tag=") for name in names)


def test_attributes_without_matching_ids_are_rejected(create_file):
    assert read([("a", "2", 3)], item_features=create_file(MOVIES_CSV)).item_attributes.values.shape == (3, 4)
    with pytest.raises(HalfstarError, match="No user of ratings"):
        read([("a", "2", 3)], user_features=create_file(MOVIES_CSV))


def read_with_item_attributes(ids):
    """Read ratings of items 0 to 999, with attributes for `ids`. Items 0 to 19 have half of the ratings."""
    items = np.r_[np.arange(1000), np.arange(1000) % 20]
    ratings = {"user": np.arange(2000), "item": items, "rating": 1 + items % 5}
    return read(ratings, item_features={"id": list(ids), "size": np.arange(len(ids)) / 2})


@pytest.mark.parametrize(("ids", "match_count"), [(range(980, 3000), 20), (range(500, 503), 3)])
def test_attributes_with_few_matching_ids_are_rejected(ids, match_count):
    with pytest.raises(HalfstarError, match=f"Only {match_count} of the 1,000 items"):
        read_with_item_attributes(ids)


@pytest.mark.parametrize(
    ("ids", "match_count"), [(range(500, 530), 30), (range(900, 9000), 100), (range(-900, 20), 20)]
)
def test_attributes_for_minority_of_ids_log_match_count(caplog, ids, match_count):
    assert read_with_item_attributes(ids).item_attributes
    assert f"only {match_count} of the 1,000 items" in caplog.text


def test_attributes_for_majority_of_ids_log_no_warning(caplog):
    assert read_with_item_attributes(range(400, 1000)).item_attributes
    assert "only" not in caplog.text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (MOVIES_CSV, {"01": "One, The (1990)", "2": "Two (2000)", "3": "Three"}),
        ("1,2003,One, Two\n2,NULL,Three\n", {"1": "One, Two", "2": "Three"}),
        ('1::"A" Film: B::C|D\n2::E::F\n', {"1": '"A" Film: B', "2": "E"}),
    ],
)
def test_titles_are_read_by_id(create_file, content, expected):
    assert read_titles(create_file(content)) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["25,546.5", "980.25", "1,200"], [25546.5, 980.25, 1200]),
        (["25.546,5", "980,25", "1.200"], [25546.5, 980.25, 1200]),
        (["25\xa0546,5", "980,25", "1\xa0200"], [25546.5, 980.25, 1200]),
        (["25,546", "980", "1,200"], [25546, 980, 1200]),
        (["1.125", "2", "3.375"], [1.125, 2, 3.375]),
        (["1,125", "2,5", "3"], [1.125, 2.5, 3]),
    ],
)
def test_thousands_separators_are_inferred_from_the_column(cells, expected):
    actual, reference = (read_attributes({"id": [1, 2, 3], "income": column})[0] for column in (cells, expected))
    assert actual.names == ("income",)
    assert actual.values.tolist() == reference.values.tolist()


def test_spellings_of_one_category_are_merged():
    jobs = ["café", "café", "CAFÉ", "cafe\u0301", "café.", "\uff43af\xe9", "bar"]
    attributes, _ = read_attributes({"id": range(7), "job": jobs})
    assert attributes.names == ("job=bar", "job=café")
    assert attributes.values[:, 1].tolist() == [1] * 6 + [0]
