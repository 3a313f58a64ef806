import csv
import gzip
import io
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halfstar.io.attributes import read_attributes
from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read, read_pairs
from halfstar.io.titles import read_titles
from halfstar.io.writers.tables import write_table
from halfstar.utils.errors import HalfstarError

ID_STRATEGY = st.text("ab01 ,;|:\t\n\"'\\=-é中", min_size=1, max_size=6).filter(
    lambda text: text == unicodedata.normalize("NFC", text.strip())
)
TABLE_STRATEGY = st.dictionaries(
    st.tuples(ID_STRATEGY, ID_STRATEGY), st.floats(-1e6, 1e6), min_size=1, max_size=12
).map(lambda ratings: [(*pair, rating) for pair, rating in ratings.items()])
VALID_FILE_CONTENTS = [
    b"user,item,rating,date\na,1,3.5,2020-01-31\nb,2,4,31/01/2020 10:00\n",
    b"1::2::3::881250949\n4::5::1::881250950\n",
    b'"a";"b";"3,5"\r\n"c";"d";"1"\r\n',
    b"item,1,2,3\n7,4,,5\n8,,1,2\n",
    b"1:\n7,3,2005-09-06\n2:\n8,4,2005-05-13\n",
    b'{"user": 1, "item": "a", "rating": 3}\n{"user": 2, "item": "b", "rating": 4.5}\n',
    b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 3\n2 2 4\n",
    gzip.compress(b"1 2 3\n4 5 1\n", mtime=0),
]
EDIT_STRATEGY = st.tuples(
    st.integers(0, 80), st.integers(0, 12), st.binary(max_size=2) | st.text(',;:"\n -e9', max_size=3).map(str.encode)
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


@settings(max_examples=150)
@given(TABLE_STRATEGY, st.sampled_from(["csv", "tsv"]))
def test_written_table_round_trips(directory, get_rows, table, suffix):
    columns = dict(zip(("user", "item", "rating"), map(list, zip(*table, strict=True)), strict=True))
    write_table([pa.table(columns)], directory / f"r.{suffix}")
    assert get_rows(read(directory / f"r.{suffix}", unrated="none")) == table


@settings(max_examples=150)
@given(TABLE_STRATEGY, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-16"]), st.sampled_from([0, 1]))
def test_csv_module_output_round_trips(directory, get_rows, table, delimiter, encoding, quoting):
    table = [(f"u{user}", f"i{item}", rating) for user, item, rating in table]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [("user", "item", "rating"), *table]
    )
    (directory / "r.csv").write_bytes(buffer.getvalue().encode(encoding))
    assert get_rows(read(directory / "r.csv", unrated="none")) == table


@settings(max_examples=300)
@given(
    st.sampled_from(VALID_FILE_CONTENTS),
    st.lists(EDIT_STRATEGY, min_size=1, max_size=3),
    st.sampled_from([None, "users"]),
)
def test_corrupt_file_returns_result_or_raises_halfstar_error(directory, content, edits, matrix):
    for start, deleted_length, replacement in edits:
        content = content[:start] + replacement + content[start + deleted_length :]
    (path := directory / "damaged").write_bytes(content)
    for reader in (read, read_pairs, read_predictions, read_attributes, read_titles):
        try:
            assert reader(path, **({} if reader in (read_attributes, read_titles) else {"matrix": matrix})) is not None
        except HalfstarError as error:
            assert "damaged" in str(error) or "too large" in str(error)
