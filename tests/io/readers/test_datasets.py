import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from halfstar.io.readers import datasets
from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError


@pytest.fixture
def served_archive(tmp_path, monkeypatch):
    """The path of a ZIP archive that a loopback HTTP server serves as ml-100k."""
    with zipfile.ZipFile(path := tmp_path / "ml-100k.zip", "w") as archive:
        archive.writestr("ml-100k/u.data", "1\t2\t3\n")
        archive.writestr("ml-100k/u.item", "2|Up\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(datasets, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("HALFSTAR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield path
        server.shutdown()


def test_dataset_is_downloaded_once_and_license_is_logged(served_archive, monkeypatch, caplog):
    monkeypatch.setitem(
        datasets.DATASET_CHECKSUMS, "ml-100k", "md5:" + hashlib.md5(served_archive.read_bytes()).hexdigest()
    )
    assert len(read("ml-100k")) == 1
    served_archive.unlink()
    assert len(read("ml-100k")) == 1
    assert caplog.text.count("commercial use") == 1


@pytest.mark.parametrize(("name", "reason"), [("ml-100k", "MD5"), ("ml-1m", "404")])
def test_failed_download_leaves_cache_empty(served_archive, tmp_path, name, reason):
    with pytest.raises(HalfstarError, match=f"Cannot download {name} .*{reason}"):
        read(name)
    assert not list(tmp_path.glob("cache/*"))


@pytest.mark.parametrize("default_cache_exists", [False, True])
def test_default_cache_is_private_and_explicit_cache_keeps_mode(
    served_archive, tmp_path, monkeypatch, default_cache_exists
):
    monkeypatch.setitem(datasets.DATASET_CHECKSUMS, "ml-100k", None)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    for directory in ["cache", "halfstar"] if default_cache_exists else ["cache"]:
        (tmp_path / directory).mkdir()
        (tmp_path / directory).chmod(0o755)
    read("ml-100k")
    monkeypatch.delenv("HALFSTAR_CACHE")
    read("ml-100k")
    assert [(tmp_path / directory).stat().st_mode & 0o777 for directory in ("cache", "halfstar")] == [0o755, 0o700]
