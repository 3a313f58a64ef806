"""Run benchmark suites and print their tables as Markdown. HALFSTAR_DATA is the directory of the real data sets."""

import argparse
import importlib
import os
import platform
import traceback
from functools import partial

import psutil

from benchmarks.harness import THREAD_COUNT, measure_seconds

# Each is a module with `run_suite(row_pattern)`, which measures the rows whose label matches that regular expression.
SUITES = ["accuracy", "speed", "cores", "neighbours", "myfm", "curves"]
SUITES += ["serving", "replay", "lists", "corners", "netflix"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", default="", metavar="REGEX", help="only the rows whose label matches")
    args = parser.parse_args()
    if unknown_suites := set(args.suites) - set(SUITES):
        parser.error(f"SUITE must be one of {', '.join(SUITES)}; got {min(unknown_suites)!r}.")
    memory_gibibytes = psutil.virtual_memory().total / 2**30
    print(
        f"{THREAD_COUNT} threads of {os.cpu_count()} cores, {memory_gibibytes:.0f} GiB, "
        f"Python {platform.python_version()}"
    )
    failed_suites = []
    for suite in args.suites or SUITES:
        try:
            module = importlib.import_module(f"benchmarks.{suite}")
            seconds = measure_seconds(partial(module.run_suite, args.only))
            print(f"\nThe suite {suite} took {seconds / 60:.0f} min.", flush=True)
        except Exception:  # one suite's failure must not stop the others
            traceback.print_exc()
            failed_suites.append(suite)
    if failed_suites:
        raise SystemExit(f"Failed suites: {', '.join(failed_suites)}")


if __name__ == "__main__":
    main()
