"""The released commits, and a virtual environment for each."""

import os
import subprocess
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[1]


class Release(NamedTuple):
    commit: str
    format_version: int


RELEASES = [
    Release("caa4a83", format_version=1),
    Release("b0b9859", format_version=2),
]  # fmt: skip


def install_release(release: Release, environment_directory: Path) -> Path:
    """Install `release` in `environment_directory`, unless it is there already, and return its interpreter."""
    interpreter = environment_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    marker = environment_directory / "ready"
    if not marker.exists():
        venv.create(environment_directory, clear=True, with_pip=True, symlinks=os.name != "nt")
        with tempfile.TemporaryDirectory() as directory:
            archive = Path(directory, "halfstar.tar.gz")
            export = ["git", "archive", "--prefix=halfstar/", f"--output={archive}", release.commit]
            subprocess.run(export, cwd=REPOSITORY, check=True)
            run_python(interpreter, "-m", "pip", "install", "--quiet", "--no-compile", archive)
        marker.touch()
    return interpreter


def run_python(interpreter: Path, *arguments: str | Path) -> None:
    """Run a release's interpreter. `-E` ignores PYTHONPATH, which could import the checkout instead."""
    subprocess.run([interpreter, "-E", *arguments], cwd=REPOSITORY, check=True)
