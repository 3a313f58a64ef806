import lzma
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read
from halfstar.io.writers.tables import write_table
from halfstar.utils.errors import HalfstarError

IDS = ["=1+1", "'=1+1", "'til", "-5", "+1", "@x", 'a,"b"', "x\ny", "007", "[bold]", 'a\\"b', "c\\"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "tsv.bz2", "csv.xz", "parquet"])
def test_ids_and_floats_round_trip(tmp_path, suffix):
    values = np.append(np.random.default_rng(0).random(len(IDS) - 1), np.nan)
    table = pa.table({"user": IDS, "item": IDS[::-1], "=a": values, "b": values})
    write_table([table[:3], table[3:]], path := tmp_path / f"out.{suffix}")
    predictions = read_predictions(path)
    assert predictions.pairs.user_ids.decode(predictions.pairs.users).tolist() == IDS
    np.testing.assert_equal(predictions.columns, {"=a": values, "b": values})


@pytest.mark.parametrize("name", ["out", "out.txt", "u1.test", "out.2024", "out.tsv.csv", "out.json.dat"])
def test_unrecognized_suffix_defaults_to_csv(tmp_path, name):
    write_table([pa.table({"a": [1], "b": [2]})], tmp_path / name)
    assert (tmp_path / name).read_text() == "a,b\n1,2\n"


def test_suffix_selects_format_and_compression(tmp_path):
    table = pa.table({"a": [1, 3], "b": [2, 4]})
    for name in ("out.csv.XZ", "out.tsv.zst", "out.feather", "out.arrow"):
        write_table([table[:1], table[1:]], tmp_path / name)
    assert lzma.decompress((tmp_path / "out.csv.XZ").read_bytes()) == b"a,b\n1,2\n3,4\n"
    assert pa.input_stream(tmp_path / "out.tsv.zst", "zstd").read() == b"a\tb\n1\t2\n3\t4\n"
    assert all(pa.ipc.open_file(tmp_path / name).read_all() == table for name in ("out.feather", "out.arrow"))


@pytest.mark.parametrize("suffix", [".parquet.gz", ".feather.zst", ".json.gz", ".tar.xz", ".gz.gz", ".npy", ".lz4"])
def test_unsupported_output_format_is_rejected(tmp_path, suffix):
    with pytest.raises(HalfstarError, match=f"as a {suffix} file"):
        write_table([pa.table({"a": [1]})], tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
@pytest.mark.parametrize("row_count", [1, 100_000])
@pytest.mark.parametrize("suffix", ["csv", "gz", "bz2", "xz", "zst", "parquet", "feather"])
def test_every_format_reports_full_disk(tmp_path, suffix, row_count):
    (path := tmp_path / f"out.{suffix}").symlink_to("/dev/full")
    with pytest.raises(HalfstarError, match="No space"):
        write_table([pa.table({"a": np.arange(row_count)})], path)


def test_csv_uses_minimal_quoting_and_escapes_formulas(capsys):
    write_table([pa.table({"user": ["a", "=1+1", "b,c"], "prediction": [1.5, np.nan, 2.0]})], None)
    assert capsys.readouterr().out == 'user,prediction\na,1.5\n\'=1+1,\n"b,c",2\n'


def test_control_characters_are_escaped_on_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    write_table([pa.table({"item": ["\x1b[2J"]})], "-")
    assert capsys.readouterr().out == "item\n\\x1b[2J\n"


def test_netflix_layouts_are_written(tmp_path, get_rows):
    table = pa.table({"item": ["1", "1", "2"], "prediction": [3.5, 4.25, 1.5]})
    write_table([table[:1], table[1:]], path := tmp_path / "out.txt", "netflix")
    assert path.read_text() == "1:\n3.5\n4.25\n2:\n1.5\n"
    write_table([pa.table({"user": [7], "item": [1], "rating": [4.0], "time": [90_000]})], path, "netflix")
    assert get_rows(read(path)) == [("7", "1", 4, 86_400)]


@pytest.mark.parametrize("text", ["-2+3", "-SUM(A1)", "+cmd|x!A0", "@ann", "=A1", "-a\n=1", "\t-a", "'-Kx20"])
def test_formula_is_escaped(capsys, text):
    write_table([pa.table({"user": [text, "-Kx20"]})], None)
    assert capsys.readouterr().out.replace('"', "") == f"user\n'{text}\n'-Kx20\n"


def test_ids_escaped_by_earlier_release_read_back(create_file, get_rows):
    assert [row[0] for row in get_rows(read(create_file("user,item,rating\n'-Kx20,a,1\n''-Kx20,a,2\n")))] == [
        "-Kx20",
        "'-Kx20",
    ]
