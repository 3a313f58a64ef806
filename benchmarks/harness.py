"""Timing, child processes, the peers' virtual environment and Markdown tables."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

THREAD_COUNT = 2
_BENCHMARK_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = _BENCHMARK_DIRECTORY.parent / ".cache" / "benchmarks"

_PEER_ENVIRONMENT_DIRECTORY = _BENCHMARK_DIRECTORY.parent / ".venv-peers"
_PEER_REQUIREMENTS_PATH = _BENCHMARK_DIRECTORY / "peers.txt"
_DEFAULT_PEER_PYTHON = "python3.14"  # implicit has no wheel for Python 3.15
_MAX_ROUND_COUNT = 5
_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "LK_NUM_THREADS"
# Without these, OpenBLAS selects its kernels for the processor, and Python caches bytecode.
_EXCLUDED_VARIABLES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"
_CHILD_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES}
_CHILD_ENVIRONMENT |= dict.fromkeys(_THREAD_VARIABLES, str(THREAD_COUNT))


class ProcessResult(NamedTuple):
    seconds: float
    peak_gigabytes: float
    stdout: str


@cache
def install_peers() -> Path:
    """Install peers.txt in a virtual environment, unless that is up to date, and return its interpreter.

    The environment variable PEER_PYTHON overrides the base interpreter. halfstar is not installed there.
    """
    interpreter = _PEER_ENVIRONMENT_DIRECTORY / "bin" / "python"
    marker_path = _PEER_ENVIRONMENT_DIRECTORY / "ready"
    base_python = os.environ.get("PEER_PYTHON", _DEFAULT_PEER_PYTHON)
    configuration = f"{base_python}\n{_PEER_REQUIREMENTS_PATH.read_text()}"
    if marker_path.exists() and marker_path.read_text() == configuration:
        return interpreter
    if shutil.which(base_python) is None:
        raise SystemExit(f"The peers' interpreter {base_python!r} was not found. Install it, or set PEER_PYTHON.")
    subprocess.run([base_python, "-m", "venv", "--clear", _PEER_ENVIRONMENT_DIRECTORY], check=True)
    subprocess.run([interpreter, "-m", "pip", "install", "--quiet", "-r", _PEER_REQUIREMENTS_PATH], check=True)
    marker_path.write_text(configuration)
    return interpreter


def run_python(*arguments: object, interpreter: str | Path = sys.executable) -> ProcessResult:
    """Run `interpreter` with `arguments` and measure it. Raises `RuntimeError` if the exit status is not 0."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    # A child's peak memory starts at its parent's, so a small launcher process is the parent.
    command = [sys.executable, "-S", _BENCHMARK_DIRECTORY / "launcher.py", interpreter, *arguments]
    with (CACHE_DIRECTORY / "stdout.txt").open("w+") as stdout, (CACHE_DIRECTORY / "stderr.txt").open("w+") as stderr:
        process = subprocess.run(list(map(str, command)), stdout=stdout, stderr=stderr, env=_CHILD_ENVIRONMENT)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{arguments} exited with status {process.returncode}:\n{stderr.read()[-2000:]}")
        return ProcessResult(**json.loads(stderr.read().splitlines()[-1]), stdout=stdout.read())


def run_command(*arguments: object) -> ProcessResult:
    """Run a halfstar command in a child process."""
    return run_python("-m", "halfstar", *arguments)


def run_peer(job_name: str, *paths: Path, **settings: object) -> dict[str, Any]:
    """Run a job of peers.py. Return its measurements, and the whole process's duration as `process_seconds`."""
    interpreter = sys.executable if job_name.startswith("pandas") else install_peers()
    # -P keeps the script's directory off sys.path, where myfm.py would shadow the peer.
    script = "-P", _BENCHMARK_DIRECTORY / "peers.py"
    result = run_python(*script, job_name, json.dumps(settings), *paths, interpreter=interpreter)
    return {"process_seconds": result.seconds, **json.loads(result.stdout.splitlines()[-1])}


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the duration of `function()` in seconds, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the duration of `function()` in seconds."""
    return time_call(function)[0]


def measure_min_seconds(functions: Sequence[Callable[[], object]], budget_seconds: float) -> list[float]:
    """Return each function's minimum duration in up to five rounds. No round starts after `budget_seconds`."""
    rounds: list[list[float]] = []
    while len(rounds) < _MAX_ROUND_COUNT and sum(map(sum, rounds)) < budget_seconds:
        rounds.append([measure_seconds(function) for function in functions])
    return [min(durations) for durations in zip(*rounds, strict=True)]


class MarkdownTable:
    """A table that prints its header on creation, and each row immediately."""

    def __init__(self, title: str, *column_names: object) -> None:
        print(f"\n### {title}\n")
        self.print_row(*column_names)
        self.print_row(*["---"] * len(column_names))

    def print_row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_seconds(seconds: float) -> str:
    """Format a duration with fewer decimal places the longer it is."""
    for min_seconds, decimal_places in ((99.5, 0), (9.95, 1), (0.095, 2)):
        if seconds >= min_seconds:
            return f"{seconds:.{decimal_places}f}"
    return f"{seconds:.3f}"


def filter_labels(labels: Iterable[str], row_pattern: str, suffix: str = "") -> list[str]:
    """Return the labels in which, with `suffix` appended, the regular expression `row_pattern` has a match."""
    return [label for label in labels if re.search(row_pattern, label + suffix)]
