"""Downloading and caching the MovieLens datasets."""

import os
import zipfile
from pathlib import Path

lazy import pooch

from halfstar.utils.errors import HalfstarError, logger

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
# The two "latest" datasets are replaced periodically, so they have no fixed checksum.
DATASET_CHECKSUMS = {
    "ml-100k": "md5:0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "md5:c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "md5:ce571fd55effeba0271552578f2648bd",
    "ml-20m": "md5:cd245b17a1ae2cc31bb14903e1204af3",
    "ml-25m": "md5:6b51fb2759a8657d3bfcbfc42b592ada",
    "ml-32m": "md5:d472be332d4daa821edc399621853b57",
    "ml-latest-small": None,
    "ml-latest": None,
}
_OWNER_ONLY_MODE = 0o700
_LICENSE_NOTICE = (
    "MovieLens is by GroupLens Research at the University of Minnesota. You may use it for research if you "
    "cite it; commercial use needs their permission. The README in the download has the full terms, which "
    "also limit passing it on."
)


def ensure_cache_directory() -> Path:
    """Return halfstar's directory in the user's cache, after creating it and restricting it to its owner."""
    directory = Path(pooch.os_cache("halfstar"))
    try:
        directory.mkdir(_OWNER_ONLY_MODE, parents=True, exist_ok=True)
        directory.chmod(_OWNER_ONLY_MODE)
    except OSError as error:
        raise HalfstarError(
            f"Cannot use {directory} as a private cache: {error.strerror}. Name another directory in HALFSTAR_CACHE."
        ) from None
    return directory


def fetch_dataset(name: str) -> Path:
    """Return the dataset's zip archive in `HALFSTAR_CACHE` or the default cache, downloading it if it is missing."""
    configured_directory = os.environ.get("HALFSTAR_CACHE")
    directory = Path(configured_directory).expanduser() if configured_directory else ensure_cache_directory()
    path = directory / f"{name}.zip"
    if path.exists():
        return path
    url = BASE_URL + path.name
    logger.warning("Downloading %s to %s. %s", url, path, _LICENSE_NOTICE)
    pooch_logger = pooch.get_logger()
    previous_level = pooch_logger.level
    pooch_logger.setLevel("WARNING")
    try:
        pooch.retrieve(url, DATASET_CHECKSUMS[name], path.name, path.parent)
        if not zipfile.is_zipfile(path):  # such as the page of a captive portal
            path.unlink()
            raise ValueError("the response is not a zip file")
    except (OSError, ValueError) as error:
        raise HalfstarError(
            f"Cannot download {name} ({str(error)[:160]}). Try again, or fetch {url} and give its path."
        ) from None
    finally:
        pooch_logger.setLevel(previous_level)
    return path
