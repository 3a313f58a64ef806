import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pooch import os_cache

import halfstar as hs
from halfstar.cli.outputs import write_outputs

HALFSTAR = [sys.executable, "-m", "halfstar"]
EVALUATE = "evaluate ratings.csv --model user-mean --split holdout:0.5"
CURVES = "curves ratings.csv --model funk:features=2"
CALIBRATE = "calibrate ratings.csv predictions.csv --apply-to predictions.csv"

requires_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pairs = [(user, item) for user in range(20) for item in range(20)]
    Path("ratings.csv").write_text(
        "user,item,rating\n" + "".join(f"Łucja{user},i{item},{1 + (user * item + user) % 5}\n" for user, item in pairs),
        "utf-8",
    )
    Path("predictions.csv").write_text(
        "user,item,prediction\n" + "".join(f"Łucja{user},i{item},{2 + user / 10}\n" for user, item in pairs), "utf-8"
    )
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


def get_permission_bits(path):
    return Path(path).stat().st_mode & 0o777


def build_command(body):
    """Return the arguments of a process in which `halfstar simulate` runs the source lines `body`."""
    lines = [
        "import os, signal, sys",
        "from halfstar.cli import app",
        "from halfstar.cli.commands import simulate",
        "def run_command(args):",
        *(f"    {line}" for line in body),
        "simulate.run_command = run_command",
        "sys.argv = ['halfstar', 'simulate']",
        "sys.exit(app.start())",
    ]
    return [sys.executable, "-c", "\n".join(lines)]


WRITE_TABLE_SCRIPT = "import pyarrow as pa; from halfstar.io.writers.tables import write_table; "
WRITE_TABLE_SCRIPT += "write_table([pa.table({'n': range(200_000)})], None)"
WRITER_COMMANDS = {
    "text": build_command(["print('n', '\\n'.join(map(str, range(200_000))), sep='\\n')"]),
    "table": build_command([WRITE_TABLE_SCRIPT]),
    "library": [sys.executable, "-c", WRITE_TABLE_SCRIPT],
}


@pytest.mark.parametrize("unbuffered", ["1", ""])
@pytest.mark.parametrize("writer_name", WRITER_COMMANDS)
def test_non_blocking_pipe_receives_every_line(monkeypatch, writer_name, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    with (
        subprocess.Popen(WRITER_COMMANDS[writer_name], stdout=write_descriptor) as process,
        os.fdopen(read_descriptor, "rb") as pipe,
    ):
        while select.select([], [write_descriptor], [], 0)[1] and process.poll() is None:
            pass  # until the pipe is full
        os.close(write_descriptor)
        lines = pipe.read().split()
    assert (process.returncode, len(lines), lines[-1]) == (0, 200_001, b"199999")


@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_stdout_size_limit_gives_status_2(monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    body = ["import resource", "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))", "sys.stdout.write('x' * 99)"]
    with Path("out").open("wb") as output_file:
        result = subprocess.run(build_command(body), stdout=output_file, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 2 and b"too large" in result.stderr


@requires_full_device
def test_failed_help_write_gives_status_2():
    with Path("/dev/full").open("wb") as full_device:
        assert subprocess.run([*HALFSTAR, "simulate", "--help"], stdout=full_device, check=False).returncode == 2


def test_text_escapes_unencodable_characters_and_csv_stays_utf8(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert b"\\u0141ucja" in subprocess.check_output([*HALFSTAR, *EVALUATE.split(), "--details"])
    assert "\nŁucja0,i0,".encode() in subprocess.check_output([*HALFSTAR, *CALIBRATE.split(), "-o", "-"])


def build_signal_script(name):
    return [
        "from halfstar.io.writers.files import atomic_write",
        "with atomic_write('out/table.csv') as file:",
        "    try:",
        f"        signal.raise_signal(signal.{name})",
        "    finally:",
        f"        signal.raise_signal(signal.{name})",
        "        print('cleaned up')",
    ]


@pytest.mark.parametrize("termination_signal", [signal.SIGTERM, signal.SIGHUP])
def test_termination_signal_leaves_no_partial_file(termination_signal):
    Path("out").mkdir()
    result = subprocess.run(
        build_command(build_signal_script(termination_signal.name)), capture_output=True, check=False
    )
    assert (result.returncode, result.stdout, result.stderr) == (
        128 + termination_signal,
        b"cleaned up\n",
        b"halfstar: Interrupted.\n",
    )
    assert not list(Path("out").iterdir())


def test_sighup_stays_ignored_under_nohup():
    Path("out").mkdir()
    subprocess.run(["nohup", *build_command(build_signal_script("SIGHUP"))], capture_output=True, check=True)
    assert Path("out/table.csv").exists()


@pytest.mark.parametrize(
    "command_line",
    [
        "evaluate absent --predictions",
        "evaluate absent --per-user",
        "evaluate absent --per-item",
        "evaluate absent --report",
        "score absent --per-user",
        "score absent --report",
        "demo --seed -1 --per-item",
        "curves absent --plot",
        "curves absent --report",
        "calibrate absent absent --apply-to absent -o",
        "predict absent absent -o",
        "recommend absent --all -o",
        "simulate --ratings -1 -o",
    ],
)
@pytest.mark.parametrize(
    ("name", "message"), [("out.xlsx", ".xlsx"), ("loop", "symbolic links"), ("loop/out", "symbolic links")]
)
def test_invalid_output_path_is_rejected_before_reading_input(cli, command_line, name, message):
    Path("loop").symlink_to("loop")
    result = cli(*command_line.split(), name)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("curves absent --feature 0", "an integer of 1 or more"),
        ("curves absent --report -", "Name a file"),
        ("predict absent absent --layout netflix -o out.parquet", "is text"),
        ("predict absent absent --output=", "is a directory"),
        ("predict absent absent -o /dev/fd/999", "Cannot write"),
        ("predict absent absent -o ~unknown-user/out.csv", "no directory"),
    ],
)
def test_invalid_option_is_rejected_before_reading_input(cli, command_line, message):
    result = cli(*command_line.split())
    assert result.status == 2 and message in result.err


@requires_full_device
@pytest.mark.parametrize(
    "command_line",
    [
        f"{EVALUATE} --predictions full.csv --report kept",
        f"{EVALUATE} --report full.html --per-item kept",
        "score ratings.csv predictions.csv --per-user full.csv --per-item kept",
        f"{CURVES} --plot full.svg --report kept",
        f"{CALIBRATE} -o full.csv",
    ],
)
def test_failed_write_does_not_prevent_other_outputs(cli, command_line):
    name = next(argument for argument in command_line.split() if argument.startswith("full"))
    Path(name).symlink_to("/dev/full")
    result = cli(*command_line.split(), "--json")
    assert result.status == 2 and json.loads(result.out) and Path("kept").exists() == ("kept" in command_line)
    assert result.err.endswith(f"halfstar: Cannot write {name}: No space left on device.\n")


def test_broken_pipe_neither_hides_errors_nor_skips_writers():
    def make_failing_writer(error):
        def write(path):
            raise error

        return write

    written = []
    writers = {
        "a": make_failing_writer(BrokenPipeError()),
        "b": make_failing_writer(MemoryError()),
        "c": written.append,
        None: make_failing_writer(OSError()),
    }
    with pytest.raises(hs.HalfstarError, match=r"^Cannot write b: MemoryError\(\)\.$"), write_outputs(writers):
        raise BrokenPipeError
    assert written == ["c"]


@requires_full_device
def test_fit_prints_summary_if_saving_fails(cli):
    result = cli("fit", "ratings.csv", "--model", "bias", "-o", "/dev/full")
    assert result.status == 2 and result.out.startswith("Trained bias.\n") and "Cannot write" in result.err


def test_curves_clamps_feature_to_fitted_count(cli):
    result = cli(*CURVES.split(), "--feature", 9, "--report", "curves.html")
    assert result.status == 0 and "Feature 2, train" in result.out and "--feature 9 exceeds" in result.err
    assert "The bins of feature 2" in Path("curves.html").read_text()


def test_tables_inherit_input_mode_and_report_does_not(cli):
    Path("ratings.csv").chmod(0o600)
    private_ratings = hs.read("ratings.csv")
    Path("old.csv").touch(0o644)
    cli(*EVALUATE.split(), "--predictions", "old.csv", "--per-user", "users", "--per-item", "items", "--report", "page")
    hs.calibrate(private_ratings, "predictions.csv").save("predictions.csv", "fixed")
    assert [get_permission_bits(name) for name in ("old.csv", "users", "items", "fixed", "page")] == [0o600] * 4 + [
        0o644
    ]


@pytest.mark.parametrize("command_line", ["predict model ratings.csv", "recommend model --all"])
def test_predictions_and_lists_inherit_model_file_mode(cli, command_line):
    hs.as_model("bias").fit(hs.read("ratings.csv").take(slice(0, None, 3))).save("model")
    Path("model").chmod(0o640)
    assert cli(*command_line.split(), "-o", "out.feather").status == 0
    assert get_permission_bits("out.feather") == 0o640 and len(pa.ipc.open_file("out.feather").read_all())


@pytest.mark.parametrize("directory_exists", [False, True])
def test_tuning_cache_is_owner_only(cli, directory_exists):
    cache_directory = Path(os_cache("halfstar")) / "tuning"
    if directory_exists:
        cache_directory.mkdir(parents=True)
    assert cli("tune", "ratings.csv", "--model", "bias", "--trials", 2).status == 0
    assert (get_permission_bits(cache_directory.parent), get_permission_bits(cache_directory)) == (0o700, 0o700)


def test_only_html_report_omits_user_ids(cli):
    assert "ucja" in cli(*EVALUATE.split(), "--details", "--report", "evaluate.html").out
    assert "ucja" in cli("score", "ratings.csv", "predictions.csv", "--json", "--report", "score.html").out
    cli(*CURVES.split(), "--report", "curves.html")
    assert not any("ucja" in Path(f"{name}.html").read_text("utf-8") for name in ("evaluate", "score", "curves"))
