"""A model's outputs as JSON, recorded by a release and compared by the checkout."""

import json
from pathlib import Path

import numpy as np

import halfstar as hs

TOLERANCE = 1e-4


def call_model(model: hs.Model, method: str, keywords: dict) -> dict[str, list]:
    """The result of one call as named columns."""
    result = getattr(model, method)(**keywords)
    if method == "recommend":
        return {"items": [item for item, _ in result], "predictions": [prediction for _, prediction in result]}
    if method == "predict_interval":
        return {name: column.tolist() for name, column in result._asdict().items()}
    return {"predictions": result.tolist()}


def record_outputs(model_path: Path, calls: list[tuple[str, dict]]) -> None:
    """Write the calls and their outputs beside the model file, with the suffix `.json`."""
    model = hs.load(model_path)
    records = [
        {"method": method, "keywords": keywords, "expected": call_model(model, method, keywords)}
        for method, keywords in calls
        if method != "predict_interval" or model.expected_error is not None
    ]
    temporary_path = model_path.with_suffix(".partial")
    temporary_path.write_text(json.dumps(records) + "\n")
    temporary_path.replace(model_path.with_suffix(".json"))


def find_differences(model_path: Path) -> list[str]:
    """Describe each output of the model file that differs from the recorded one."""
    model, differences = hs.load(model_path), []
    for index, record in enumerate(json.loads(model_path.with_suffix(".json").read_text())):
        actual = call_model(model, record["method"], record["keywords"])
        for name, expected in record["expected"].items():
            label = f"call {index} ({record['method']}), {name}"
            if name in ("items", "own") or len(actual[name]) != len(expected):
                if actual[name] != expected:
                    differences.append(f"{label}: expected {expected}, got {actual[name]}")
            elif not (error := np.abs(np.subtract(actual[name], expected)).max(initial=0)) <= TOLERANCE:
                differences.append(f"{label}: maximum absolute difference {error:.2g}")
    return differences
