import bz2
import gzip
import io
import logging
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

CSV = "user,item,rating\nZoë,0120735,3.5\nNA,120735,0\nZoë,7,-2\n"
HEADERLESS_CSV = CSV.partition("\n")[2]
ROWS = [("Zoë", "0120735", 3.5), ("NA", "120735", 0), ("Zoë", "7", -2)]


def make_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"set/{name}.csv", content)
    return buffer.getvalue()


FILE_CONTENTS = {
    **{
        f"{delimiter!r} header": CSV.replace(",", delimiter)
        for delimiter in (",", "\t", ";", "|", "::", " ", "   ", ", ")
    },
    **{
        f"{delimiter!r} headerless": HEADERLESS_CSV.replace(",", delimiter)
        for delimiter in (",", "\t", ";", "|", "::", " ", " \t ", ", ")
    },
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no trailing newline": CSV.strip(),
    "blank rows": "\n" + CSV.replace("\n", "\n\n  \n,,\n"),
    "decimal commas": HEADERLESS_CSV.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": HEADERLESS_CSV.replace(",", " ").replace(".", ",").replace(" 0\n", " 0,0\n"),
    "a list in every row": HEADERLESS_CSV.replace("\n", ",A|B\n"),
    "quoted decimal commas": CSV.replace("3.5", '"3,5"'),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "title": "Ratings, all of them\nExported,2024\n\n" + CSV,
    "comment": "# user item rating\n" + HEADERLESS_CSV,
    "trailing separators": CSV.replace("\n", ",\n"),
    "unknown names": "kunde,artikel,punkte\n" + HEADERLESS_CSV,
    "combining accent": CSV.replace("ë", "e\u0308", 1),
    "index and extras": ',Stars,movie_id,text,userId\n0,3.5,0120735,"a,\n""b""",Zoë\n1,0,120735,,NA\n2,-2,7,c,Zoë\n',
    "r": '"user","item","rating"\n"1","Zoë","0120735",3.5\n"2","NA","120735",0\n"3","Zoë","7",-2\n',
    "json lines": '{"user": "Zoë", "item": "0120735", "rating": 3.5}\n\n{"rating": 0, "user": "NA", '
    '"item": 120735}\n{"user": "Zoë", "item": 7.0, "rating": "-2"}\n',
    "gz": gzip.compress(CSV.encode(), mtime=0),
    "bz2": bz2.compress(CSV.encode()),
    "zip": make_zip(ratings=CSV, movies="1,Up\n"),
}


@pytest.mark.parametrize("variant", FILE_CONTENTS)
def test_every_file_variant_gives_same_ratings(create_file, get_rows, variant):
    assert get_rows(read(create_file(FILE_CONTENTS[variant]))) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,item,rating\n", "no rows"),
        (CSV + "\na,b,good\n", "line 6: the rating 'good' is not a number"),
        ("u1,i1,good\nu2,i1,3\nu3,i2,4\n", "line 1: the rating 'good'"),
        (CSV + "a,b,inf\n", "line 5: .*infinite"),
        (CSV + "a,b\n", "line 5: expected 3 fields but found 2"),
        (CSV + "a,b,3,5\n", "line 5: expected 3 fields but found 4"),
        (CSV + ",b,3\n", "line 5: there is no user id"),
        (CSV + '"a,b,3\nc,d,4\n', "line 5: a quote is not closed"),
        ('user,item,rating,text\na,b,1,"x\ny"\nc,d,e,z\n', "line 4: the rating 'e'"),
        ('user,item,rating\na,b,"1,234"\n', "thousands separator"),
        (CSV + "Total,9,1.5\n", "row of totals"),
        ("0,7,8,3\n1,7,9,4\n", "columns="),
        ("7,8,881250949,3\n7,9,881250950,4\n", "columns="),
        ("user,item,rating,stars\na,b,1,2\n", "whether 'rating' or 'stars'"),
        ("user,item\na,b\n", "no ratings"),
        ('[{"user": 1, "item": 2, "rating": 3},', "not valid JSON"),
        ('[{"user": 1, "item": 2, "rating": 3}, 4]', "row 2: this entry is unlike"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "Cannot unpack"),
        (make_zip(train=CSV, test=CSV), "sheet="),
        (CSV.replace("ë", "e").encode("utf-16-le"), "encoding="),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_input_error_names_file_and_cause(create_file, content, message):
    with pytest.raises(HalfstarError, match=rf"ratings\.csv.*{message}|{message}.*ratings\.csv"):
        read(create_file(content))


@pytest.mark.parametrize("columns", ["c,a,b", "3,1,2", [3, 1, 2], "user=c,item=a", {"user": "c", "item": 1}])
def test_columns_are_selected_by_name_or_position(create_file, get_rows, columns):
    assert get_rows(read(create_file("a,b,c\n7,4,1\n8,5,1\n"), columns=columns)) == [("1", "7", 4), ("1", "8", 5)]


def test_columns_option_labels_headerless_file(create_file, get_rows):
    assert get_rows(read(create_file("0,7,1,4\n"), columns="-,item,user,rating")) == [("1", "7", 4)]


def test_misspelled_column_error_suggests_name(create_file):
    with pytest.raises(HalfstarError, match="Did you mean 'rating'"):
        read(create_file(CSV), columns="user,item,ratng")


def test_duplicate_pair_keeps_latest_rating(create_file, get_rows, caplog):
    ratings = read(create_file("user,item,rating,time\na,x,1,30\nb,x,2,5\na,x,3,20\nb,x,4,5\nc,x,,1\n"))
    assert (get_rows(ratings), ratings.duplicate_count) == ([("a", "x", 1, 30), ("b", "x", 4, 5)], 2)
    ((_, level, message),) = caplog.record_tuples
    assert level == logging.WARNING
    assert "skipped 1 with an empty rating" in message
    assert "dropping 2" in message


@pytest.mark.parametrize(("sentinel", "stride"), [(99, 10), (0, 2), (-1, 4)])
def test_probable_sentinel_requires_unrated_option(create_file, sentinel, stride):
    path = create_file("".join(f"{index},7,{1 + index % 5 if index % stride else sentinel}\n" for index in range(100)))
    with pytest.raises(HalfstarError, match=f"unrated={sentinel}"):
        read(path)
    assert len(read(path, unrated=sentinel)) == 100 - 100 // stride
    assert len(read(path, unrated="none")) == 100


def test_explicit_scale_is_stored_and_enforced(create_file):
    assert read(create_file(CSV), scale="-10,10").scale == (-10, 10)
    with pytest.raises(HalfstarError, match="line 3: the rating 0 is outside the scale 1 to 5"):
        read(create_file(CSV), scale=(1, 5))


def test_dtypes_widen_and_ids_stay_consistent_across_chunks(create_file, get_rows, small_chunks):
    expected = [(str(index % 7), str(index), 3.0, 100 + index) for index in range(90)]
    expected += [("Zoë", "007", 0.1, 2**33), ("3", "7", 1.0, 5), ("x\ny", "1", 2.0, 6)]
    lines = [",".join(f'"{cell}"' for cell in row) for row in expected]
    path = create_file("\r\n".join(lines).encode("cp1252"))
    assert all(get_rows(read(path, threads=threads, time_unit="order")) == expected for threads in (1, 3))
    narrow_ratings = read(create_file("\n".join(lines[:90])))
    assert (narrow_ratings.values.dtype, narrow_ratings.times.dtype) == (np.float32, np.int32)
    with pytest.raises(HalfstarError, match="line 91:"):
        read(create_file("\r\n".join([*lines[:90], "a,b,c,4"])))


def test_empty_id_among_numeric_ids_is_rejected():
    with pytest.raises(HalfstarError, match="row 2: there is no user id"):
        read({"user": ["1", "", "3"], "item": ["1", "2", "3"], "rating": [1, 2, 3]})


def test_no_break_space_in_id_is_normalized(create_file):
    assert len(read(create_file("user,item,rating\na,Up 2,3\nb,Up\xa02,4\n")).item_ids) == 1


def test_float_formatted_ids_are_restored_to_integers(create_file, get_rows):
    assert get_rows(read(create_file("1.0,1.0,3\n2.0,1.10,4\n"))) == [("1", "1.0", 3), ("2", "1.10", 4)]
    assert get_rows(read(create_file("10.0,1,3\n10,2,4\n"))) == [("10", "1", 3), ("10", "2", 4)]
    np.savetxt(path := create_file(""), [[405, 10, 3.5], [7, 1, 2]])
    assert get_rows(read(path)) == [("405", "10", 3.5), ("7", "1", 2)]


def test_glob_list_and_directory_are_read_as_one_dataset(create_file, tmp_path):
    paths = [create_file(f"{index},1,{index}\n", f"parts/day{index}.csv") for index in (1, 2)]
    for source in (paths, tmp_path / "parts", str(tmp_path / "parts/*.csv")):
        assert read(source).values.tolist() == [1, 2]
    assert len(read(create_file(CSV, "r[1].csv"))) == 3
    with pytest.raises(HalfstarError, match=r"Did you mean .*day[12]\.csv"):
        read(tmp_path / "parts/day.csv")


def test_reading_stdin_does_not_import_pandas_numba_or_scipy():
    script = (
        "import sys; from halfstar.io.reading import read; "
        "print(len(read('-')), {'pandas', 'numba', 'scipy'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], input=FILE_CONTENTS["gz"], capture_output=True, check=True)
    assert process.stdout.split() == [b"3", b"set()"]
