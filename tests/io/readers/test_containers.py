"""Zstandard streams, transactional tables and padded sparse matrices."""

import struct
import zipfile
from compression import zstd

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

CSV = ("user,item,rating\n" + "".join(f"{index},{index % 7},{1 + index % 5}\n" for index in range(300))).encode()
METADATA_FILES = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/v1.metadata.json",
}


def test_zstandard_frames_may_follow_skippable_frames(create_file, get_rows):
    frames = map(zstd.compress, (CSV[:100], CSV[100:]))
    content = b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)
    assert get_rows(read(create_file(content))) == get_rows(read(create_file(CSV)))


def test_truncated_zstandard_stream_is_rejected(create_file):
    with pytest.raises(HalfstarError, match="Cannot unpack"):
        read(create_file(zstd.compress(CSV)[:-5]))


def test_corrupt_zstandard_zip_is_rejected(tmp_path, create_file):
    with zipfile.ZipFile(path := tmp_path / "ratings.zip", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("ratings.csv", CSV)
    assert len(read(path)) == 300
    with pytest.raises(HalfstarError, match="Cannot unpack"):
        read(create_file(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"\0" * 4)))


@pytest.fixture(params=METADATA_FILES)
def table_format(request, tmp_path):
    """Write a table in this format to `tmp_path / "table"`, and a sibling Parquet file."""
    for name in ("table/part-0.parquet", "table/data/day=1/part-1.parquet", "export.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table({"user": [1, 2], "item": [3, 4], "rating": [4, 5]}), tmp_path / name)
    metadata_path = tmp_path / "table" / METADATA_FILES[request.param]
    metadata_path.parent.mkdir()
    metadata_path.touch()
    return request.param


@pytest.mark.parametrize("source", ["", "*.parquet", "part-0.parquet", "data", "data/day=1", "data/*/*.parquet"])
def test_data_files_of_transactional_table_are_rejected(tmp_path, table_format, source):
    with pytest.raises(HalfstarError, match=f"{table_format} table, whose data files may hold deleted rows"):
        read(tmp_path / "table" / source)


def test_table_is_detected_from_inside_but_does_not_affect_its_siblings(tmp_path, table_format, monkeypatch):
    monkeypatch.chdir(tmp_path / "table/data/day=1")
    with pytest.raises(HalfstarError, match=f"{table_format} table"):
        read("part-1.parquet")
    assert len(read("../../../export.parquet")) == 2


def test_zipped_transactional_table_is_rejected(tmp_path, table_format):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        for path in (tmp_path / "table").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    with pytest.raises(HalfstarError, match=f"contains an? {table_format} table"):
        read(tmp_path / "table.zip")


@pytest.mark.parametrize("convert", [lambda matrix: matrix.tobsr((2, 2)), sparse.csr_array.todia])
def test_sparse_padding_is_not_read_as_ratings(get_rows, convert):
    matrix = sparse.csr_array(np.array([[4, 0, 1, 2], [3, 5, 2, 1], [0, 0, 0, 3], [0, 0, 4, 5]]))
    padded_matrix = convert(matrix)
    original_data = padded_matrix.data.copy()
    assert sorted(get_rows(read(padded_matrix))) == sorted(get_rows(read(matrix)))
    assert np.array_equal(padded_matrix.data, original_data)
