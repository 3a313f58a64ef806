import json

import pytest

from halfstar.io.attributes import read_attributes
from halfstar.io.titles import read_titles


def test_inspect_reports_summary_and_histogram(cli, create_file):
    path = create_file("a,x,-5,1000000000\na,y,2,1100000000\nb,x,2,1000000000\nb,x,2,1000000000\nc,x,-1,1000000000\n")
    summary = json.loads(cli("inspect", path, "--json", "--scale", "-10,10", "--unrated", "-1").out)
    assert (summary["ratings"], summary["scale"], summary["density"], summary["repeats"]) == (3, [-10, 10], 0.75, 1)
    assert summary["dates"] == ["2001-09-09", "2004-11-09"]
    assert [(row["low"], row["ratings"]) for row in summary["histogram"]] == [(-5, 1), (2, 2)]
    assert 20 < max(map(len, cli("inspect", path).out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("ml-100k/u.data", "", [100_000, 943, 1682, [1, 5]]),
        ("ml-1m/train.tsv", "", [900_000, 6040, 3699, [1, 5]]),
        ("movietweetings/ratings.dat", "", [100_000, 16_554, 10_506, [0, 10]]),
        ("filmtrust/ratings.txt", "", [35_494, 1508, 2071, [0.5, 4]]),
        ("amazon", "", [64_706, 5541, 3568, [1, 5]]),
        ("book-crossing", "--unrated none", [39_268, 4287, 29_248, [0, 10]]),
        ("coursera/capstone-ratings.csv", "", [1462, 100, 200, [1, 5]]),
        ("coursera/office-products.xlsx", "--sheet Ratings", [1462, 100, 200, [1, 5]]),
        ("jester", "--matrix users --unrated 99", [1_810_455, 24_983, 100, [-9.95, 10]]),
        ("netflix/combined_data_1.txt", "", [42_813, 38_152, 20, [1, 5]]),
        ("netflix/training_set", "", [20_352, 19_519, 10, [1, 5]]),
    ],
)
def test_real_datasets_have_expected_counts_and_require_flags(cli, data, name, flags, expected):
    arguments = flags.split()
    summary = json.loads(cli("inspect", data / name, "--json", *arguments).out)
    assert [summary[key] for key in ("ratings", "users", "items", "scale")] == expected
    for index in range(0, len(arguments), 2):
        result = cli("inspect", data / name, *arguments[:index])
        assert (result.status, arguments[index] in result.err) == (2, True)


def test_real_attributes_and_titles_have_expected_shapes(data):
    expected_shapes = {"ml-100k/u.user": (943, 23), "ml-100k/u.item": (1682, 21), "ml-1m/movies.dat": (3883, 19)}
    assert {name: read_attributes(data / name)[0].values.shape for name in expected_shapes} == expected_shapes
    titles = read_titles(data / "netflix/movie_titles.txt")
    assert (len(titles), titles["72"].count(",")) == (17_770, 1)
