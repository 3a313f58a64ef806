"""Check that the checkout loads the model files of every release and reproduces their outputs.

Each release's files and outputs are cached, so a rerun only checks them. HALFSTAR_DATA adds real data sets.
"""

import argparse
import json
import logging
import re
from pathlib import Path

from compatibility.cases import list_cases
from compatibility.datasets import list_datasets
from compatibility.outputs import find_differences
from compatibility.releases import RELEASES, REPOSITORY, Release, install_release, run_python


def generate_missing_files(release: Release, cases: list[dict], release_directory: Path) -> list[Path]:
    """Have `release` build the cases that are not cached, and return every case's model file."""
    output_directory = release_directory / "models"
    output_directory.mkdir(parents=True, exist_ok=True)
    if missing_cases := [case for case in cases if not (output_directory / f"{case['name']}.json").exists()]:
        print(f"{release.commit}: building {len(missing_cases)} model files", flush=True)
        interpreter = install_release(release, release_directory / "environment")
        cases_path = release_directory / "cases.json"
        cases_path.write_text(json.dumps(missing_cases))
        run_python(interpreter, "-m", "compatibility.generate", cases_path, output_directory)
    return [output_directory / f"{case['name']}.halfstar" for case in cases]


def check_model_file(model_path: Path) -> bool:
    """Print what differs or is raised, and return whether the file passes."""
    try:
        differences = find_differences(model_path)
    except Exception as error:  # one file's failure must not hide the others'
        differences = [repr(error)]
    if differences:
        print(f"FAILED {model_path}", *differences, sep="\n  ", flush=True)
    return not differences


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m compatibility", description=__doc__)
    parser.add_argument("--cache-directory", type=Path, default=REPOSITORY / ".cache" / "compatibility")
    parser.add_argument("--only", default="", metavar="REGEX", help="only where COMMIT/DATASET matches")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    cache_directory = args.cache_directory.absolute()
    cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # model files hold the ratings
    datasets, failure_count = list(list_datasets(cache_directory)), 0
    for release in RELEASES:
        selected = [dataset for dataset in datasets if re.search(args.only, f"{release.commit}/{dataset.name}")]
        cases = [case for dataset in selected for case in list_cases(release, dataset)]
        model_paths = generate_missing_files(release, cases, cache_directory / release.commit)
        pass_count = sum(map(check_model_file, model_paths))
        print(f"{release.commit} (format {release.format_version}): {pass_count} of {len(cases)} files pass")
        failure_count += len(cases) - pass_count
    return int(failure_count > 0)


if __name__ == "__main__":
    raise SystemExit(main())
