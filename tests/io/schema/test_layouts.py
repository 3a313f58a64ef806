import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import io, sparse

from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Ratings
from halfstar.io import reading
from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read, read_pairs, read_test_set, stream_pairs
from halfstar.utils.errors import HalfstarError

COLUMNS = {"user": [42, 7, 42], "item": ["a", "b", "c"], "rating": [1.0, 2.5, 1 / 3]}
ROWS = [("42", "a", 1), ("7", "b", 2.5), ("42", "c", 1 / 3)]
MATRIX_CSV = "user,a,b,c\n42,1,,3\n7,,2.5,\n"
MATRIX_RATINGS = [("42", "a", 1), ("42", "c", 3), ("7", "b", 2.5)]

FRAME_FACTORIES = {
    "dict": lambda: COLUMNS,
    "arrays": lambda: {name: np.array(column) for name, column in COLUMNS.items()},
    "mixed ids": lambda: COLUMNS | {"user": [42, 7.0, "42"]},
    "rows": lambda: ROWS,
    "arrow": lambda: pa.table(COLUMNS),
    "polars": lambda: pl.DataFrame(COLUMNS).with_columns(pl.col("item").cast(pl.Categorical)),
    "pandas": lambda: pd.DataFrame(COLUMNS | {"details": [{}, 1, "x"]}, index=[9, 4, 5]),
    "pandas types": lambda: pd.DataFrame(COLUMNS).astype({"user": float, "item": "category"}),
    "pandas series": lambda: pd.DataFrame(COLUMNS).set_index(["user", "item"])["rating"],
    "pandas without names": lambda: pd.DataFrame(ROWS),
}


@pytest.mark.parametrize("frame_type", FRAME_FACTORIES)
def test_every_frame_type_gives_same_ratings(get_rows, frame_type):
    assert get_rows(read(FRAME_FACTORIES[frame_type]())) == ROWS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (COLUMNS | {"user": [1, None, 2]}, "row 2: there is no user id"),
        (COLUMNS | {"user": [1, 2]}, "one length"),
        (COLUMNS | {"user": np.float32([2**24, 1, 2])}, "too large"),
        (3, "Cannot read ratings from"),
    ],
)
def test_invalid_frame_is_rejected(source, message):
    with pytest.raises(HalfstarError, match=message):
        read(source)


def test_query_ids_are_encoded_like_training_ids():
    user_ids = read(COLUMNS).user_ids
    for query_ids in ([7, 42], [7.0, 42.0], [" 7", "42"], np.array([7, 42]), pl.Series(["7", "42"])):
        vocabulary, indices = encode_id_column(query_ids, "user")
        assert user_ids.get_indices(vocabulary)[indices].tolist() == [1, 0]


def test_parquet_keeps_timezone_aware_times(tmp_path, get_rows):
    times = pd.to_datetime([10, 20, 30], unit="s", utc=True).tz_convert("Asia/Tokyo")
    pd.DataFrame(COLUMNS | {"time": times}, index=[5, 3, 9]).to_parquet(tmp_path / "r.parquet")
    assert get_rows(read(tmp_path / "r.parquet")) == [(*row, 10 * index) for index, row in enumerate(ROWS, 1)]


def test_sparse_matrix_and_matrix_market_are_read(tmp_path, get_rows):
    matrix = sparse.coo_array(([4.0, 0.0], ([0, 1], [2, 0])))
    assert get_rows(read(matrix.tocsr())) == [("0", "2", 4), ("1", "0", 0)]
    io.mmwrite(path := tmp_path / "r.mtx", matrix)
    assert get_rows(read(path, matrix="items")) == [("3", "1", 4), ("1", "2", 0)]
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(HalfstarError, match="2 entries are announced, but 1"):
        read(path)


def test_workbook_sheet_is_detected_or_selected(tmp_path, get_rows):
    workbook = openpyxl.Workbook()
    path = tmp_path / "r.xlsx"
    workbook.active.append(["About this file"])
    for row in [[], ["Ratings"], list(COLUMNS), *zip(*COLUMNS.values(), strict=True), ["007", "a", 2]]:
        (workbook["Data"] if "Data" in workbook else workbook.create_sheet("Data")).append(row)
    workbook.save(path)
    assert get_rows(read(path)) == [*ROWS, ("007", "a", 2)]
    workbook.copy_worksheet(workbook["Data"])["C5"] = "good"
    workbook.save(path)
    with pytest.raises(HalfstarError, match=r"'Data', 'Data Copy'\. Choose with sheet="):
        read(path)
    with pytest.raises(HalfstarError, match="row 5: the rating 'good'"):
        read(path, sheet="data copy")


def test_workbook_error_cells_are_parsed_as_in_csv(tmp_path, get_rows):
    workbook = openpyxl.Workbook()
    path = tmp_path / "r.xlsx"
    for row in [[], [None, "user", "item", "rating"], [None, 1, 1, 4], [None, 1, 2, "#N/A"], [None, 2, 1, 3]]:
        workbook.active.append(row)
    workbook.save(path)
    assert get_rows(read(path)) == [("1", "1", 4), ("2", "1", 3)]
    workbook.active["D5"] = "#DIV/0!"
    workbook.save(path)
    with pytest.raises(HalfstarError, match="row 5: the rating '#DIV/0!' is not a number"):
        read(path)


def test_corner_cell_determines_matrix_orientation(create_file, get_rows):
    assert get_rows(read(create_file(MATRIX_CSV))) == MATRIX_RATINGS
    assert get_rows(read(create_file("Survey\n\n" + MATRIX_CSV + "Total,1,2.5,3\n"))) == MATRIX_RATINGS
    assert get_rows(read(create_file(MATRIX_CSV.replace("user", "Movie\\User")))) == [
        (item, user, rating) for user, item, rating in MATRIX_RATINGS
    ]
    assert sorted(get_rows(read(pd.DataFrame(COLUMNS).pivot(index="user", columns="item")))) == sorted(ROWS)


@pytest.mark.parametrize(
    ("content", "expected_first_row"),
    [
        (MATRIX_CSV.replace("user", ""), ("42", "a", 1)),
        (",10,20,30\n1,4,,3\n2,,5,1\n", ("1", "10", 4)),
        (",10,20,30,\n1,4,,3,\n2,,5,1,\n", ("1", "10", 4)),
        ("name,10,20,30\nann,4,2,3\nbob,1,5,1\n", ("ann", "10", 4)),
        ("4,2,3,1,5\n4,5,1,2,2\n", ("1", "1", 4)),
    ],
)
def test_ambiguous_corner_cell_requires_matrix_option(create_file, get_rows, content, expected_first_row):
    with pytest.raises(HalfstarError, match="matrix="):
        read(create_file(content))
    assert get_rows(read(create_file(content), matrix="users"))[0] == expected_first_row


def test_invalid_matrix_cell_is_reported_with_line_and_column(create_file):
    with pytest.raises(HalfstarError, match="line 3: under 'b', 'x' is not a number"):
        read(create_file(MATRIX_CSV.replace("2.5", "x") + "8,1,1,1\n"))


def test_inapplicable_options_are_ignored_for_predictions(create_file):
    path = create_file("user,item,prediction\n1,2,7.5\n")
    for options in ({"matrix": "items", "sheet": "A", "scale": "1,5"}, {"columns": "2,1,3"}, {"columns": "a,b,c"}):
        predictions = read_predictions(path, **options)
        assert predictions.pairs.user_ids.format_examples() == "'1'"
        assert predictions.columns["ratings"].tolist() == [7.5]


def test_netflix_layouts_are_read(create_file, get_rows, small_chunks):
    expected = [(str(user), str(item), 3, 86_400) for item in (1, 20) for user in range(20)]
    text = "".join(f"{item}:\r\n" + "".join(f"{user},3,1970-01-02\r\n" for user in range(20)) for item in (1, 20))
    assert get_rows(read_test_set(create_file(text))) == expected
    assert get_rows(read_test_set(create_file("5:\n1\n2\n\n6:\n7:\n1"))) == [("1", "5"), ("2", "5"), ("1", "7")]
    assert get_rows(read_pairs(create_file("5:\n1,1970-01-02\n"))) == [("1", "5", 86_400)]
    with pytest.raises(HalfstarError, match="line 43: expected 3 fields"):
        read(create_file(text + "4,3\n"))


def test_pairs_keep_duplicates_and_row_order(create_file, get_rows, small_chunks, monkeypatch):
    expected = [(str(index % 3), "x") for index in range(100)]
    path = create_file("item,user,rating\n" + "".join(f"x,{user},?\n" for user, _ in expected))
    assert get_rows(read_pairs(path)) == expected
    monkeypatch.setattr(reading, "STREAM_ROWS", 10)
    batches = list(stream_pairs(path))
    assert len(batches) > 2
    assert [row for batch in batches for row in get_rows(batch)] == expected
    assert not isinstance(read_test_set(create_file("user,item\n1,2\n")), Ratings)


@pytest.mark.parametrize(
    ("header", "row", "expected_columns", "expected_truth"),
    [
        ("rating", "4", {"new": 4}, None),
        ("prediction,source,lower,upper", "4,model,3,5", {"new": 4}, None),
        ("r_ui,est,details", "5,4,{}", {"new": 4}, 5),
        ("rating,score", "5,4", {"new": 4}, 5),
        ("rating,live,hybrid", "5,4,NA", {"live": 4, "hybrid": np.nan}, 5),
        ('rating,time,fold,fallback,"sgd:features=8,epochs=5"', "5,9,0,3,4", {"sgd:features=8,epochs=5": 4}, 5),
    ],
)
def test_prediction_columns_are_detected(create_file, header, row, expected_columns, expected_truth):
    predictions = read_predictions(create_file(f"user,item,{header}\n1,2,{row}\n1,2,{row}\n", "new.csv"))
    np.testing.assert_equal(predictions.columns, {name: [value] * 2 for name, value in expected_columns.items()})
    np.testing.assert_equal(predictions.truth, expected_truth and [expected_truth] * 2)
    assert (predictions.folds is not None) == ("fallback" in predictions.extras) == ("fold" in header)
