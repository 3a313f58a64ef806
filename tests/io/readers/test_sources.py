import gzip
import io
import json
import pickle
import shutil
import sqlite3
import tarfile
import uuid
from contextlib import closing
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import io as scipy_io
from scipy import sparse

from halfstar.io.parsing import limits
from halfstar.io.reading import read
from halfstar.io.writers.tables import write_table
from halfstar.utils.errors import HalfstarError

ROWS = [("1", "a b", 4), ("1", "c/d", 2), ("2", "a b", 5)]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"]).astype({"user": int})

WRITERS = {
    "r.csv.zst": lambda path: write_table([pa.table(FRAME)], path),
    "r.feather": lambda path: FRAME.set_index("user").to_feather(path, compression="zstd"),
    "polars.arrow": pl.from_pandas(FRAME).cast({"item": pl.Categorical}).write_ipc,
    "stream.arrow": pl.from_pandas(FRAME).write_ipc_stream,
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "values.json.gz": lambda path: FRAME.to_json(path, orient="values"),
    "utf16.json": lambda path: path.write_text(FRAME.to_json(orient="records"), "utf-16"),
    "unnamed.parquet": lambda path: pd.DataFrame(ROWS, index=[5, 3, 4]).to_parquet(path),
    "blank rows.csv": lambda path: path.write_text(FRAME.to_csv(index=False).replace("\n", "\n,,\n" * 300, 1)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_file_format_gives_same_ratings(tmp_path, get_rows, name):
    WRITERS[name](tmp_path / name)
    assert get_rows(read(tmp_path / name)) == ROWS


def test_blank_rows_below_workbook_header_are_skipped(tmp_path, get_rows):
    workbook = openpyxl.Workbook()
    for row in [list(FRAME), *[[]] * 300, *ROWS]:
        workbook.active.append(row)
    workbook.save(tmp_path / "r.xlsx")
    assert get_rows(read(tmp_path / "r.xlsx")) == ROWS


@pytest.mark.parametrize("name", ["r.csv.zst", "r.feather", "values.json.gz"])
def test_decompression_limit_is_enforced(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits.DecompressionLimit, "max_size", 10)
    WRITERS[name](tmp_path / name)
    with pytest.raises(HalfstarError, match="unpacks to more"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["r.csv.zst", "r.feather", "stream.arrow"])
def test_truncated_file_is_rejected(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(HalfstarError, match="again"):
        read(path)


def test_field_length_limit_applies_to_json_array(create_file):
    with pytest.raises(HalfstarError, match="row 2: a field is longer"):
        read(create_file(json.dumps([[1, "a", 3], [1, "b" * (limits.MAX_FIELD_LENGTH + 1), 3]])))


def test_part_files_including_empty_ones_are_read_as_one_dataset(tmp_path, get_rows):
    for index, frame in enumerate([FRAME[:0], FRAME[:2], FRAME[2:]]):
        frame.to_parquet(tmp_path / f"part-{index:05}-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}-c000.parquet")
    (tmp_path / "_SUCCESS").write_text("{}")
    assert get_rows(read(tmp_path)) == get_rows(read(tmp_path / "*")) == ROWS
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(HalfstarError, match="Delta table"):
        read(tmp_path)


def test_dataset_of_only_empty_files_is_rejected(create_file):
    with pytest.raises(HalfstarError, match="no rows"):
        read([create_file("user,item,rating\n", "1.csv"), create_file("", "2.csv")])


@pytest.mark.parametrize("partition_columns", [["item"], ["rating"], ["user", "item"]])
def test_partition_columns_are_restored(tmp_path, get_rows, partition_columns):
    FRAME.to_parquet(directory := tmp_path / "set", partition_cols=partition_columns, index=False)
    for source in (directory, directory / "*", shutil.make_archive(directory, "zip", directory)):
        ratings = read(source)
        assert sorted(get_rows(ratings)) == ROWS
        assert ratings.user_ids.has_integer_ids


def test_polars_string_columns_support_row_filtering(get_rows):
    frame = pl.DataFrame({"user": [*"abc"], "item": [*"xyz"], "rating": [1, None, 9]})
    item_features = pl.DataFrame({"item": ["x", "y", None], "kind": [*"pqr"], "tags": [["s"], ["t"], []]})
    for source in (frame, frame.cast({"user": pl.Categorical}), frame.cast({"rating": pl.String})):
        assert get_rows(read(source, unrated=9, item_features=item_features)) == [("a", "x", 1)]
    with pytest.raises(HalfstarError, match="collect"):
        read(frame.lazy())


@pytest.mark.parametrize("index_name", ["user", None])
def test_range_index_provides_matrix_ids(tmp_path, get_rows, index_name):
    frame = pd.DataFrame({"a": [1, 2], "b": [1, 2], "c": [3, None]}, pd.RangeIndex(10, 14, 2, name=index_name))
    frame.to_parquet(tmp_path / "m.parquet")
    frame.to_feather(tmp_path / "m.feather")
    expected = [("10", "a", 1), ("10", "b", 1), ("10", "c", 3), ("12", "a", 2), ("12", "b", 2)]
    for source in (frame, pa.table(frame), tmp_path / "m.parquet", tmp_path / "m.feather"):
        assert get_rows(read(source, matrix="users")) == expected


def test_decimal_ids_drop_trailing_zeros(tmp_path):
    users, items = (pa.array(map(Decimal, texts), pa.decimal128(38, 9)) for texts in (["50", "0"], ["1.5", "0"]))
    parquet.write_table(pa.table({"user": users, "item": items, "rating": items}), tmp_path / "r.parquet")
    assert [column.tolist() for column in read(tmp_path / "r.parquet").columns().values()] == [
        [50, 0],
        ["1.5", "0"],
        [1.5, 0],
    ]


def test_sparse_masked_and_dense_arrays_give_same_ids(get_rows):
    matrix = np.array([[4, 0, 2], [0, 5, 0]], np.uint8)
    for source in (sparse.coo_array(matrix), np.ma.masked_equal(matrix, 0), np.where(matrix, matrix, np.nan)):
        assert get_rows(read(source, matrix="users")) == [("0", "0", 4), ("0", "2", 2), ("1", "1", 5)]


def test_unsigned_matrix_market_is_read(tmp_path, get_rows):
    scipy_io.mmwrite(tmp_path / "r.mtx", sparse.coo_array(np.array([[0, 4]], np.uint64)))
    assert get_rows(read(tmp_path / "r.mtx")) == [("1", "2", 4)]


def test_unsupported_format_error_names_format(tmp_path, create_file):
    with closing(sqlite3.connect(tmp_path / "r.db")) as database:
        database.execute("create table ratings (user, item, rating)")
    with tarfile.open(tmp_path / "r.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("ratings.csv"), io.BytesIO())
    sparse.save_npz(tmp_path / "r.npz", sparse.coo_array(np.eye(2)))
    format_names = {tmp_path / "r.db": "SQLite", tmp_path / "r.tgz": "tar archive", tmp_path / "r.npz": "NumPy file"}
    format_names |= {
        create_file(gzip.compress(pickle.dumps(FRAME, protocol)), f"r{protocol}"): "pickle" for protocol in (2, 5)
    }
    format_names[create_file("\n<!DOCTYPE html>\n<html>")] = "web page"
    for path, format_name in format_names.items():
        with pytest.raises(HalfstarError, match=f"is an? .*{format_name}"):
            read(path)
