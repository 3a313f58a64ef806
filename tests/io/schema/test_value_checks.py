"""Detection of values that are not ratings: attributes in a matrix, sentinel values and outliers."""

import re
from pathlib import Path

import numpy as np
import pytest

from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read, read_test_set
from halfstar.utils.errors import HalfstarError

CASES = Path(__file__).parents[2] / "cases"


def make_matrix(label, values):
    rows = zip(values, ["4,,3", ",2,5", "5,1,", "3,4,2"], strict=True)
    return f"user,{label},Alien,Up,Heat\n" + "".join(
        f"u{index},{value},{row}\n" for index, (value, row) in enumerate(rows)
    )


def make_table(values):
    return {"user": np.arange(len(values)), "item": np.arange(len(values)) % 7, "rating": values}


def sample_ratings(row_count, seed=0):
    return np.random.default_rng(seed).choice([1.0, 2, 3, 4, 5], row_count, p=[0.06, 0.11, 0.27, 0.35, 0.21])


def make_values_with_outliers(row_count, outliers_by_row):
    values = sample_ratings(row_count)
    values[list(outliers_by_row)] = list(outliers_by_row.values())
    return values


def make_csv(values, header="user,item,rating", row_suffix=""):
    return (
        header + "\n" + "".join(f"u{index},i{index % 7},{value:g}{row_suffix}\n" for index, value in enumerate(values))
    )


def test_age_column_is_rejected_without_explicit_scale(cli):
    result = cli("inspect", CASES / "matrix-attribute.csv")
    assert result.status == 2
    assert all(text in result.err for text in ("column 'Age'", "--user-features", "--scale 1,24"))
    assert cli("inspect", CASES / "matrix-attribute.csv", "--scale", "1,24").status == 0


@pytest.mark.parametrize(("label", "values"), [("Alter", [24, 19, 99, 17]), ("Gender", [1, 2, 2, 1])])
def test_attribute_column_is_detected_by_values_or_name(create_file, label, values):
    with pytest.raises(HalfstarError, match=f"column '{label}'.*attribute of each user"):
        read(create_file(make_matrix(label, values)), matrix="users")


def test_attribute_row_is_detected(create_file):
    with pytest.raises(HalfstarError, match=r"row 'Runtime'.*attribute of each item"):
        read(create_file("user,Alien,Up,Heat\nRuntime,117,96,170\nann,4,,3\nbob,1,2,5\n"))


@pytest.mark.parametrize(("label", "values"), [("Ice Age", [5, 5, 5, 5]), ("Sex", [4, "", "", 2])])
def test_item_column_is_not_detected_as_attribute(create_file, label, values):
    assert label in read(create_file(make_matrix(label, values))).item_ids.strings.to_pylist()


@pytest.mark.parametrize("sentinel", [-1, -2, -9])
@pytest.mark.parametrize("scale", [np.arange(1, 6), np.arange(1, 11) / 2, np.arange(11)])
def test_rare_negative_sentinel_requires_unrated_option(scale, sentinel):
    table = make_table(np.r_[np.resize(scale, 1000), [sentinel] * 3])
    with pytest.raises(HalfstarError, match=rf"under 1% of the values \(3\) are {sentinel}.*unrated={sentinel}"):
        read(table)
    assert len(read(table, unrated=sentinel)) == 1000
    assert len(read(table, unrated="none")) == 1003


@pytest.mark.parametrize("scale", [[-1, 1], [-1, 0, 1], range(-1, 4), range(-2, 3), range(-5, 6)])
def test_signed_scale_is_accepted(scale):
    assert len(read(make_table(np.resize(list(scale), 100)))) == 100


@pytest.mark.parametrize("row_count", [50, 40_000])
@pytest.mark.parametrize("outlier", [555, 55, 44, 22, 99, -30])
def test_outlier_error_names_row_and_valid_options(row_count, outlier):
    ratings = make_table(make_values_with_outliers(row_count, {31: outlier}))
    with pytest.raises(
        HalfstarError, match=f"row 32: the rating {outlier} is far off .* 1 to 5. Correct it"
    ) as error_info:
        read(ratings)
    unrated, scale = re.search(r"unrated=(\S+);.*scale=\((.+)\)\.$", str(error_info.value)).groups()
    assert len(read(ratings, unrated=unrated)) == row_count - 1
    assert len(read(read(ratings, scale=scale))) == row_count


@pytest.mark.parametrize("row_count", [50, 5000])
def test_multiple_outliers_are_all_detected(row_count):
    with pytest.raises(HalfstarError, match="one of 4 such values"):
        read(make_table(make_values_with_outliers(row_count, {3: 555, 9: 55, 20: 44, 40: -30})))


def test_mild_outlier_does_not_mask_extreme_outlier():
    with pytest.raises(HalfstarError, match="the rating 55 "):
        read(make_table(make_values_with_outliers(5000, {3: 15, 9: 55})))


def test_outlier_check_applies_to_ratings_but_not_predictions(create_file, small_chunks):
    values = make_values_with_outliers(60, {41: 55})
    for reader in (read, read_test_set):
        with pytest.raises(HalfstarError, match="line 43: the rating 55"):
            reader(create_file(make_csv(values)), unrated=0)
    with pytest.raises(HalfstarError, match="line 43: the rating 55"):
        read_predictions(create_file(make_csv(values, "user,item,rating,prediction", ",3")))
    assert read_predictions(create_file(make_csv(values))).columns["ratings"].max() == 55


def test_matrix_outlier_is_reported_with_line_and_column(create_file):
    matrix = make_values_with_outliers(60, {41: 55}).reshape(10, 6)
    path = create_file(
        "user,a,b,c,d,e,f\n"
        + "".join(f"u{index}," + ",".join(map(str, row)) + "\n" for index, row in enumerate(matrix))
    )
    with pytest.raises(HalfstarError, match="line 8, under 'f': the rating 55"):
        read(path)


def test_rare_low_rating_and_explicitly_allowed_sentinel_are_accepted():
    assert len(read(make_table(np.r_[np.tile([9, 9.5, 10], 30), 1]))) == 91
    assert len(read(make_table(make_values_with_outliers(100, {5: 99})), unrated="none")) == 100


HEAVY_TAILED_SAMPLERS = {
    "lognormal": lambda rng, row_count: np.exp(0.5 * sample_ratings(row_count) + 1.6 * rng.normal(size=row_count)),
    "plays": lambda rng, row_count: np.exp(0.5 * sample_ratings(row_count) + 1.6 * rng.normal(size=row_count)).round(),
    "pareto": lambda rng, row_count: np.floor(1 + rng.pareto(1.0, row_count)),
    "steep pareto": lambda rng, row_count: np.round(1 + rng.pareto(2.5, row_count)),
    "cauchy": lambda rng, row_count: rng.standard_cauchy(row_count),
}


@pytest.mark.parametrize("row_count", [500, 20_000])
@pytest.mark.parametrize("distribution", HEAVY_TAILED_SAMPLERS)
def test_heavy_tailed_values_are_accepted(distribution, row_count):
    for seed in range(30):
        assert (
            len(read(make_table(HEAVY_TAILED_SAMPLERS[distribution](np.random.default_rng(seed), row_count))))
            == row_count
        )
