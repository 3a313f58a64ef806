import pytest

from halfstar.io.readers.text import chunking


@pytest.fixture
def create_file(tmp_path):
    """A function that writes `content` (str or bytes) to `tmp_path / name` and returns the path."""

    def write_content(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def small_chunks(monkeypatch):
    """Set `CHUNK_BYTES` to 128, so that a short file spans several chunks."""
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 128)


@pytest.fixture(scope="session")
def get_rows():
    """A function that converts `Ratings` or `Pairs` to a list of tuples with string ids."""

    def convert_to_rows(pairs):
        columns = [pairs.user_ids.decode(pairs.users).astype(str), pairs.item_ids.decode(pairs.items).astype(str)]
        columns += [column for column in (getattr(pairs, "values", None), pairs.times) if column is not None]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    return convert_to_rows
