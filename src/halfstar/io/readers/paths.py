"""Resolving a path, glob pattern, directory or dataset name to data files."""

import difflib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from halfstar.io.parsing.raw_table import format_cells
from halfstar.io.readers.data_lakes import check_paths_outside_tables, is_partition
from halfstar.io.readers.datasets import DATASET_CHECKSUMS, fetch_dataset
from halfstar.utils.errors import HalfstarError

type PathName = str | os.PathLike[str]

_NON_DATA_FILE = re.compile(r"[._~]|readme|licen[cs]e|.*\.(md|pdf|html|sh|pl|py|crc)$")
_SHARD_ID = re.compile(r"[0-9a-f-]{32,}|\d+")  # the UUID of the job that wrote a shard, or the shard's number


def expand_user_path(name: PathName) -> Path:
    """Return the path with a leading `~` or `~user` expanded, if that user exists."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib raises for an unknown user


def expand_glob(name: PathName) -> list[Path]:
    """Return the path itself if it exists, so that `r[1].csv` is literal; otherwise its sorted glob matches."""
    path = expand_user_path(name)
    if not name or "\0" in str(path):
        return []
    if os.path.lexists(path):
        return [path]
    return [Path(match) for match in sorted(glob.glob(str(path)))]  # noqa: PTH207 - accepts absolute patterns


def get_file_stem(name: str) -> str:
    """Return the file name without its directory and its format and compression suffixes."""
    return PurePath(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", name)).stem


def resolve_data_files(name: PathName, file_patterns: Sequence[str]) -> list[Path]:
    """Return the files to read for `name`. `file_patterns` selects within a directory, as in `select_data_files`."""
    paths = expand_glob(name)
    if not paths and name in DATASET_CHECKSUMS:
        return [fetch_dataset(str(name))]
    if not paths:
        raise _make_not_found_error(os.fspath(name))
    if len(paths) > 1:  # a pattern also matches Spark's marker files, such as _SUCCESS
        paths = [path for path in paths if not path.name.startswith("_")] or paths
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            check_paths_outside_tables([path])
            entries = list(map(str, _iter_directory_files(path)))
            files += map(Path, select_data_files(str(path), entries, file_patterns, "Name the one to read."))
        else:
            files.append(path)
    check_paths_outside_tables(files)
    return files


def select_data_files(container_name: str, entries: list[str], file_patterns: Sequence[str], hint: str) -> list[str]:
    """Return the `entries` of a directory or zip archive that form one dataset.

    They are the matches of the first of `file_patterns` that has any, or else all data files. Their paths must differ
    only in shard ids and partitions; otherwise the error ends with `hint`.
    """
    file_names = {entry: PurePath(entry).name.lower() for entry in sorted(entries) if "__MACOSX" not in entry}
    file_names = {entry: name for entry, name in file_names.items() if not _NON_DATA_FILE.match(name)}
    if not file_names:
        raise HalfstarError(f"{container_name} holds no data files. Check the path.")
    matches_by_pattern = (
        [entry for entry, name in file_names.items() if fnmatchcase(name, pattern)] for pattern in file_patterns
    )
    selected_entries = next(filter(None, matches_by_pattern), list(file_names))
    if len(set(map(_get_dataset_key, selected_entries))) > 1:
        choices = format_cells([PurePath(entry).name for entry in selected_entries])
        raise HalfstarError(f"{container_name} holds several files that could be meant: {choices}. {hint}")
    return selected_entries


def _iter_directory_files(directory: Path) -> Iterator[Path]:
    """Yield the files of `directory`, descending into partitions and Netflix's `training_set`."""
    for entry in directory.glob("*"):
        if entry.is_file() or not entry.exists():  # a dangling symlink may be a shard, so it must fail when opened
            yield entry
        elif is_partition(entry.name) or entry.name == "training_set":
            yield from _iter_directory_files(entry)


def _get_dataset_key(entry: str) -> str:
    """Return the path without partitions and shard ids, which is equal for all shards of one dataset."""
    *directories, file_name = PurePath(entry).parts
    directories = [directory for directory in directories if not is_partition(directory)]
    return _SHARD_ID.sub("0", "/".join([*directories, file_name]))


def _make_not_found_error(name: str) -> HalfstarError:
    if re.match(r"\w+://", name):
        return HalfstarError(f"{name} is a URL. Download the file and give its path.")
    directory = Path(name).parent
    siblings = [str(path) for path in directory.glob("*")] if os.path.isdir(directory) else []  # noqa: PTH112
    suggestions = difflib.get_close_matches(name[:300], [*siblings[:2000], *DATASET_CHECKSUMS], n=1, cutoff=0.85)
    hint = f"Did you mean {suggestions[0]}?" if suggestions else "Check the path."
    return HalfstarError(f"There is no file {name[:300] or repr(name)}. {hint}")
