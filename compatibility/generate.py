"""Run by a release's interpreter: `python -m compatibility.generate CASES.json OUTPUT_DIRECTORY`."""

import json
import logging
import sys
from pathlib import Path

import halfstar as hs
from compatibility.outputs import record_outputs


def build_model(case: dict, output_directory: Path) -> hs.Model:
    """Fit the model of `case`, or load its base and apply its updates."""
    if "base" not in case:
        options = dict(case["options"])
        ratings = hs.read(case["ratings"], item_features=options.pop("item_features", None))
        return hs.as_model(case["spec"]).fit(ratings, intervals=True, **options)
    model = hs.load(output_directory / f"{case['base']}.halfstar")
    for keywords in case["updates"]:
        model.update(**keywords)
    return model


def generate_files(cases_path: Path, output_directory: Path) -> None:
    """Write each case's model file and outputs."""
    logging.disable(logging.WARNING)
    for case in json.loads(cases_path.read_text()):
        model_path = output_directory / f"{case['name']}.halfstar"
        build_model(case, output_directory).save(model_path)
        record_outputs(model_path, case["calls"])


if __name__ == "__main__":
    generate_files(*map(Path, sys.argv[1:]))
