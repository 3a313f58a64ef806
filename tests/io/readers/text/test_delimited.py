"""Spaces inside ids, and unbalanced quotes."""

import io
from pathlib import Path

import pandas as pd
import pytest

import halfstar as hs
from halfstar.io.attributes import read_attributes
from halfstar.io.filters import read_filter
from halfstar.io.new_user import read_single_user_ratings
from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read, read_pairs
from halfstar.io.titles import read_titles
from halfstar.utils.errors import HalfstarError

CASES = Path(__file__).parents[3] / "cases"


@pytest.fixture
def model_path(tmp_path):
    hs.Bias().fit(CASES / "spaced-ids-train.csv").save(tmp_path / "model")
    return tmp_path / "model"


def test_predict_splits_spaced_ids_on_commas(cli, model_path):
    table = pd.read_csv(io.StringIO(cli("predict", model_path, CASES / "spaced-ids-pairs.csv").out))
    users, items = ["User 4", "User 14", "User 4"], ["Product 104", "Product 105", "Product 117"]
    assert (table.user.tolist(), table.item.tolist()) == (users, items)
    assert table.prediction.tolist() == pytest.approx(hs.load(model_path).predict(users, items))


def test_recommend_reads_spaced_ids_in_every_file(cli, model_path, create_file):
    among_path = create_file("Product 104\nProduct 105\nProduct 117\n", "among.txt")
    exclude_path = create_file("Product 105\n", "exclude.txt")
    titles_path = create_file("Product 104,Apollo 13\nProduct 117,Rocky 2\n", "titles.csv")
    result = cli(
        "recommend",
        model_path,
        "--among",
        among_path,
        "--exclude",
        exclude_path,
        "--titles",
        titles_path,
        "--min-ratings",
        1,
    )
    table = pd.read_csv(io.StringIO(result.out))
    assert dict(zip(table.item, table.title, strict=True)) == {"Product 104": "Apollo 13", "Product 117": "Rocky 2"}


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize("pair", [("User 4", "Product 104"), ("4", "Rocky 2 1979"), ("Test User 4", "104")])
def test_spaces_inside_ids_do_not_separate_fields(create_file, get_rows, pair, delimiter):
    assert get_rows(read_pairs(create_file(f"{delimiter.join(pair)}\n" * 3))) == [pair] * 3


def test_single_user_ratings_keep_titles_with_trailing_number(create_file, get_rows):
    ratings = read_single_user_ratings(create_file("Toy Story 2,4\nIron Man 3,5\nDie Hard 2,3\n"))
    assert [row[1:] for row in get_rows(ratings)] == [("Toy Story 2", 4), ("Iron Man 3", 5), ("Die Hard 2", 3)]


@pytest.mark.parametrize("line", ["1 2 3,5", "ann up 3,5", "1 2\t3.5", "u1\ti2 3.5"])
def test_spaces_separate_user_item_and_rating(create_file, line):
    assert read(create_file(line + "\n")).values.tolist() == [3.5]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Toy Story\nDie Hard\nUp\n", ["Toy Story", "Die Hard", "Up"]),
        ("Toy Story\nDie Hard\n1917\n", ["Toy Story", "Die Hard", "1917"]),
        ("12 Angry Men\n", ["12 Angry Men"]),
        ("Alien\nMatrix, The\nUp\nHeat\n", ["Alien", "Matrix, The", "Up", "Heat"]),
        ("5 6 B007\n", ["5", "6", "B007"]),
        ("Alien, Up, Heat\n", ["Alien", "Up", "Heat"]),
        ("item genre\n5 Drama\n6 Comedy\n", ["5", "6"]),
    ],
)
def test_item_list_is_split_only_between_ids(create_file, content, expected):
    assert read_filter(create_file(content)).strings.to_pylist() == expected


def test_update_rejects_unclosed_quote(cli, model_path, tmp_path):
    result = cli("update", model_path, CASES / "unclosed-quote.csv", "-o", tmp_path / "updated")
    assert result.status == 2
    assert "line 2: a quote is not closed" in result.err
    assert not (tmp_path / "updated").exists()


@pytest.mark.parametrize("reader", [read, read_pairs, read_predictions, read_filter, read_titles, read_attributes])
@pytest.mark.parametrize("column_index", range(3))
@pytest.mark.parametrize("line_number", [1, 2, 3])
def test_unclosed_quote_is_reported_with_line_number(create_file, reader, line_number, column_index):
    table = [["user", "item", "rating"], *([f"u{index}", f"i{index}", "3"] for index in range(5))]
    table[line_number - 1][column_index] = '"' + table[line_number - 1][column_index]
    with pytest.raises(HalfstarError, match=f"line {line_number}: a quote is not closed"):
        reader(create_file("".join(",".join(row) + "\n" for row in table)))


def test_literal_quote_in_first_row_is_kept_in_id(create_file, get_rows):
    assert get_rows(read(create_file('user,item,rating\nann,12" vinyl,4\nbob,cd,2\n'))) == [
        ("ann", '12" vinyl', 4),
        ("bob", "cd", 2),
    ]
