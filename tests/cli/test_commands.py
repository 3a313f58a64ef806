import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import halfstar as hs
from halfstar.cli.app import COMMANDS
from halfstar.training.registry import MODELS


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cli("simulate", "--ratings", 4000, "--users", 100, "--items", 80, "-o", "ratings.csv")


@pytest.fixture
def model(cli):
    assert "Expect RMSE" in cli("fit", "ratings.csv", "--model", "sgd", "-o", "model").out
    return hs.load("model")


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    result = cli(command, "--help")
    assert result.status == 0 and f"\n  halfstar {command}" in result.out


def test_top_level_help_does_not_import_numpy(cli):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "halfstar", "--help"], capture_output=True, text=True, check=True
    )
    assert "evaluate" in result.stdout and "numpy" not in result.stderr


@pytest.mark.parametrize(
    "command_line", ["score --help", "score ratings.csv predictions.csv", "inspect --help", "inspect ratings.csv"]
)
def test_commands_without_models_do_not_import_numba(command_line):
    Path("predictions.csv").write_text(Path("ratings.csv").read_text().replace("rating", "prediction", 1))
    script = "import sys, atexit; atexit.register(lambda: print('numba' in sys.modules)); import halfstar.__main__"
    output = subprocess.check_output([sys.executable, "-c", script, *command_line.split()], text=True)
    assert output.splitlines()[-1] == "False"


def test_models_lists_every_model_with_parameters(cli):
    output = cli("models").out
    assert "curves=auto" in output and all(f"\n{name}: " in f"\n{output}" for name in MODELS)


def test_models_lists_only_named_models(cli):
    output = cli("models", "sgd").out
    assert output.startswith("sgd: ") and "features=" in output and "curves=auto" not in output


@pytest.mark.parametrize("command", ["evaluate", "curves", "tune", "fit"])
def test_command_help_refers_to_model_list(cli, command):
    help_text = " ".join(cli(command, "--help").out.split())
    assert "'halfstar models'" in help_text and "curves=auto" not in help_text


@pytest.mark.parametrize("flags", [[], ["--details"]])
def test_evaluate_prints_verdict_once(cli, flags):
    arguments = "evaluate", "ratings.csv", "--model", "user-mean", *flags
    verdict = json.loads(cli(*arguments, "--json").out)["verdict"]
    result = cli(*arguments)
    assert " ".join((result.out + result.err).split()).count(verdict) == 1


def test_evaluate_prints_documented_json_keys(cli):
    output = json.loads(cli("evaluate", "ratings.csv", "--model", "funk", "--model", "user-mean", "--json").out)
    assert output["data"] | {"mean": 0} == {"ratings": 4000, "users": 100, "items": 80, "scale": [1, 5], "mean": 0}
    assert [model["name"] for model in output["models"]] == ["funk", "user-mean", "bias"]
    assert output["models"][0].keys() >= {
        "ratings",
        "coverage",
        "mae",
        "mse",
        "rmse",
        "rmse_interval",
        "per_user",
        "per_item",
        "common",
    }


def test_score_reproduces_rmse_of_exported_predictions(cli):
    evaluated = json.loads(cli("evaluate", "ratings.csv", "--predictions", "out.csv", "--json").out)["models"]
    scored = json.loads(cli("score", "out.csv", "--json").out)["models"]
    assert [model["rmse"] for model in scored] == pytest.approx([model["rmse"] for model in evaluated], abs=1e-12)


def test_demo_reports_simulation_and_keeps_existing_report(cli):
    Path("halfstar-demo.html").write_text("existing")
    result = cli("demo")
    assert (
        "simulated" in result.out
        and "\x1b" not in result.out + result.err
        and max(map(len, result.out.splitlines())) <= 80
    )
    assert Path("halfstar-demo.html").read_text() == "existing" and "<svg" in Path("halfstar-demo-2.html").read_text()


def test_curves_prints_table_and_writes_plot(cli):
    result = cli(
        "curves", "ratings.csv", "--model", "funk:features=3", "--plot", "curves.png", "--report", "curves.html"
    )
    assert result.status == 0 and "probe" in result.out and Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_tune_prints_valid_spec(cli):
    spec = cli("tune", "ratings.csv", "--model", "item-knn:damping=5", "--trials", 8).out.strip()
    assert hs.as_model(spec).damping == 5 and spec.count("=") > 1


def test_predict_preserves_input_order_and_reports_source(cli, model):
    Path("pairs.csv").write_text("user,item\n7,3\n=1+1,3\n7,3\n2,[bold]\n")
    result = cli("predict", "model", "pairs.csv", "--interval", 0.9, "-o", "out.csv")
    output = parse_csv_rows(Path("out.csv").read_text())
    assert result.status == 0 and list(output[0]) == ["user", "item", "prediction", "source", "lower", "upper"]
    assert [row["source"] for row in output] == ["model", "fallback", "model", "fallback"]
    assert [float(row["prediction"]) for row in output] == model.predict(
        [7, "=1+1", 7, 2], [3, 3, 3, "[bold]"]
    ).tolist()
    assert (
        not output[1]["user"].startswith("=")
        and "=1+1" in hs.read("out.csv", columns="user,item,prediction").columns()["user"]
    )


def test_recommend_lists_for_one_user_all_users_and_new_user(cli, model):
    Path("movies.csv").write_text("movieId,title\n" + "".join(f"{item},Film {item}\n" for item in range(1, 81)))
    Path("new-user.csv").write_text("item,rating\n1,5\n2,1\nunknown-item,3\n")
    user_rows = parse_csv_rows(cli("recommend", "model", "--user", 7, "-n", 3, "--titles", "movies.csv").out)
    assert [(row["rank"], row["item"], row["title"]) for row in user_rows] == [
        (str(rank), item, f"Film {item}") for rank, (item, _) in enumerate(model.recommend(7, 3), start=1)
    ]
    assert len(parse_csv_rows(cli("recommend", "model", "--all", "-n", 2).out)) == len(model.recommend_all(2))
    result = cli("recommend", "model", "--ratings", "new-user.csv", "--json")
    assert [row["item"] for row in json.loads(result.out)] == list(dict(model.recommend(ratings={1: 5, 2: 1})))
    assert "unknown-item" in result.err


def test_netflix_layout_works_from_simulate_to_predict(cli):
    cli(
        "simulate", "--ratings", 4000, "--users", 100, "--items", 80, "--layout", "netflix", "-o", "combined_data_1.txt"
    )
    columns = hs.read("combined_data_1.txt").take(np.arange(0, 4000, 40)).columns()
    Path("probe.txt").write_text(
        "".join(f"{item}:\n{user}\n" for user, item in zip(columns["user"], columns["item"], strict=True))
    )
    output = json.loads(cli("evaluate", "combined_data_1.txt", "--test", "probe.txt", "--model", "funk", "--json").out)
    assert output["models"][0]["ratings"] == 100
    cli("fit", "combined_data_1.txt", "--model", "funk", "-o", "model")
    lines = cli("predict", "model", "probe.txt", "--layout", "netflix").out.split()
    assert lines[0] == f"{columns['item'][0]}:" and sum(not line.endswith(":") for line in lines) == 100


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("evalute ratings.csv", "Did you mean 'evaluate'"),
        ("evaluate ratings.csv --modle sgd", "--model"),
        ("evaluate ratings.csv --model fnuk", "Did you mean 'funk'"),
        ("evaluate ratings.csv --model funk:featurs=2", "Did you mean 'features'"),
        ("evaluate ratings.csv --threads 0", "threads"),
        ("evaluate ratings.csv --seed -1", "seed"),
        ("evaluate ratings.csv --repeats 0", "repeats"),
        ("evaluate ratings.csv --split kfold --test ratings.csv", "not both"),
        ("evaluate ratings.csv --test ratings.csv", "none is left"),
        ("evaluate ratings.csv --predictions ./ratings.csv", "overwrite"),
        ("evaluate ratings.csv --predictions a.csv --per-user a.csv", "Two outputs"),
        ("evaluate empty.csv", "empty"),
        ("evaluate non-numeric.csv", "line 3"),
        ("evaluate missing.csv", "missing.csv"),
        ("models fnuk", "Did you mean 'funk'"),
        ("fit ratings.csv --probe ratings.csv --split holdout -o out", "--probe and --split"),
        ("predict model ratings.csv --layout netflix --interval 0.9", "--layout netflix and --interval"),
        ("tune ratings.csv --model sgd --seconds 0", "got --seconds 0"),
        ("curves ratings.csv --model sgd", "Only funk"),
        ("fit ratings.csv -o ratings.csv", "overwrite"),
        ("predict ratings.csv ratings.csv", "not a halfstar model"),
        ("predict model unknown-ids.csv", "knows none"),
        ("predict model ratings.csv -o model", "overwrite"),
        ("predict model ratings.csv --interval 90", "between 0 and 1"),
        ("recommend model --user 1 --all", "--all"),
        ("recommend model --all -n 0", "1 or more"),
    ],
)
def test_invalid_input_gives_one_message_and_status_2(cli, model, command_line, message):
    Path("empty.csv").touch()
    Path("non-numeric.csv").write_text("user,item,rating\n1,1,4\n1,2,good\n2,1,3\n")
    Path("unknown-ids.csv").write_text("user,item\n" + "".join(f"u{index},i{index}\n" for index in range(30)))
    original_bytes = Path("ratings.csv").read_bytes()
    result = cli(*command_line.split())
    assert (result.status, result.out, result.err.count("halfstar: ")) == (2, "", 1)
    assert message in result.err.splitlines()[-1] and Path("ratings.csv").read_bytes() == original_bytes
