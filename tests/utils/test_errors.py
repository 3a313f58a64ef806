import ast
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import halfstar as hs
from halfstar.utils.errors import HalfstarError, format_option, logger, make_unknown_name_error, use_flag_syntax

# A quoted or backticked span that starts with the program's name or a flag, as in 'halfstar recommend --ratings'.
QUOTED_COMMAND_PATTERN = re.compile(r"(?<!\w)(['`])(halfstar |--).*?\1")
FLAG_PATTERN = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def find_unquoted_flags(source):
    """Return the flags that the string literals of Python `source` name outside quoted commands."""
    return [
        flag
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in FLAG_PATTERN.findall(QUOTED_COMMAND_PATTERN.sub("", node.value))
    ]


@pytest.mark.parametrize(
    ("name", "value", "expected_keyword", "expected_flag"),
    [
        ("columns", None, "columns=", "--columns"),
        ("min_ratings", None, "min_ratings=", "--min-ratings"),
        ("min_ratings", 5, "min_ratings=5", "--min-ratings 5"),
        ("unrated", 0, "unrated=0", "--unrated 0"),
        ("unrated", 1, "unrated=1", "--unrated 1"),
        ("unrated", -1.5, "unrated=-1.5", "--unrated -1.5"),
        ("unrated", "none", "unrated='none'", "--unrated none"),
        ("scale", (-0.5, 10), "scale=(-0.5, 10)", "--scale -0.5,10"),
        ("split", "loo:1000", "split='loo:1000'", "--split loo:1000"),
        (
            "columns",
            "USER,ITEM,RATING[,TIME]",
            "columns='USER,ITEM,RATING[,TIME]'",
            "--columns USER,ITEM,RATING[,TIME]",
        ),
        ("day_first", True, "day_first=True", "--day-first"),
        ("day_first", False, "day_first=False", "--month-first"),
        ("path", None, "path=", "-o"),
    ],
)
def test_format_option_in_both_syntaxes(name, value, expected_keyword, expected_flag):
    assert format_option(name, value) == expected_keyword
    with use_flag_syntax():
        assert format_option(name, value) == expected_flag


def test_flag_syntax_ends_with_outermost_context():
    with use_flag_syntax():
        with pytest.raises(HalfstarError), use_flag_syntax():
            raise HalfstarError
        assert format_option("scale") == "--scale"
    assert format_option("scale") == "scale="


def test_flag_syntax_applies_to_other_threads():
    with ThreadPoolExecutor(1) as executor, use_flag_syntax():
        assert executor.submit(format_option, "scale").result() == "--scale"


@pytest.mark.parametrize(
    "text",
    ["'--scale'", "'a --scale 5 b'", '"it\'s --scale"', "--scale.csv", "a/--scale", "a --scale b.csv", "a --old"],
)
def test_user_text_in_messages_is_not_rewritten(text, caplog):
    assert str(HalfstarError(f"In {text} see {format_option('scale')}.")) == f"In {text} see scale=."
    logger.warning("%s is 100%% empty; see %s.", text, format_option("min_ratings"))
    assert caplog.messages == [f"{text} is 100% empty; see min_ratings=."]


def test_unknown_name_error_preserves_valid_names():
    assert "Choose from: --scale, b." in str(make_unknown_name_error("model", "x", ["--scale", "b"]))


def test_notes_name_flags_in_cli_and_keywords_in_python(cli, tmp_path):
    path = tmp_path / "predictions.csv"
    path.write_text("user,item,rating,a,b\n1,1,5,4,\n1,2,3,3,2\n2,1,1,2,2\n2,2,4,3,3\n")
    assert "Give training ratings with --train to" in " ".join(cli("score", path).out.split())
    assert "Give training ratings with train= to" in " ".join(hs.score(path).to_dict()["notes"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('f"{path} is empty; lower --min-ratings."', ["--min-ratings"]),
        ("\"Pass the user's ratings (--ratings), not the item's.\"", ["--ratings"]),
        ("\"Run 'halfstar recommend --ratings', or add --titles.\"", ["--titles"]),
        ('"The `--json` object."', []),
    ],
)
def test_flag_search_skips_only_quoted_commands(source, expected):
    assert find_unquoted_flags(source) == expected


def test_library_messages_name_flags_only_through_format_option():
    package_directory = Path(hs.__file__).parent
    exempt_paths = {*package_directory.glob("cli/**/*.py"), package_directory / "utils" / "errors.py"}
    paths = set(package_directory.rglob("*.py")) - exempt_paths
    assert paths
    assert {path: flags for path in paths if (flags := find_unquoted_flags(path.read_text()))} == {}
