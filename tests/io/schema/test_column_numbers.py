import pandas as pd
import pytest

from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

INTEGER_ROWS = [(str(200 + index % 3), str(index), index % 5 + 1) for index in range(8)]
DECIMAL_ROWS = [(user, item, rating / 2) for user, item, rating in INTEGER_ROWS]
STRING_ID_ROWS = [(f"u{user}", item, rating) for user, item, rating in INTEGER_ROWS]
TIMESTAMPED_ROWS = [(*row, 881_250_949) for row in INTEGER_ROWS]


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("table", [DECIMAL_ROWS, STRING_ID_ROWS, TIMESTAMPED_ROWS])
def test_column_numbers_that_differ_from_data_types_are_header(create_file, get_rows, table, has_index):
    assert get_rows(read(create_file(pd.DataFrame(table).to_csv(index=has_index)))) == table


def test_column_numbers_resembling_data_row_require_option(create_file, get_rows):
    path = create_file(pd.DataFrame(INTEGER_ROWS).to_csv(index=False))
    with pytest.raises(HalfstarError, match=r"line 1: cannot tell whether '0,1,2'.*column_numbers=.header"):
        read(path)
    assert get_rows(read(path, column_numbers="header")) == INTEGER_ROWS
    assert get_rows(read(path, column_numbers="data")) == [("0", "1", 2), *INTEGER_ROWS]


def test_column_numbers_resembling_matrix_header_require_option(create_file, get_rows):
    path = create_file(",0,1,2\n0,1,2,3\n1,4,5,1\n")
    with pytest.raises(HalfstarError, match="matrix="):
        read(path)
    assert len(read(path, matrix="users")) == 6
    assert get_rows(read(path, column_numbers="header")) == [("1", "2", 3), ("4", "5", 1)]
    assert get_rows(read(path, columns="3,2,4")) == [("2", "1", 3), ("5", "4", 1)]


def test_column_numbers_are_dropped_from_prediction_workbook(tmp_path):
    pd.DataFrame(DECIMAL_ROWS).to_excel(tmp_path / "new.xlsx")
    assert read_predictions(tmp_path / "new.xlsx").columns["new"].tolist() == [row[2] for row in DECIMAL_ROWS]
