import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from halfstar.cli.app import main

settings.register_profile("halfstar", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("halfstar")


@pytest.fixture(scope="session")
def data():
    """The directory of real rating data."""
    if not os.environ.get("HALFSTAR_DATA"):
        pytest.skip("HALFSTAR_DATA does not name a directory of real ratings")
    return Path(os.environ["HALFSTAR_DATA"])


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process and returns its status, out and err."""

    def run_command(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            status = system_exit.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command
