import importlib
import re

import pytest

from halfstar.cli.app import COMMANDS
from halfstar.cli.options import get_read_options
from halfstar.cli.parser import CommandParser


def build_parser(command):
    parser = CommandParser(command, None)
    importlib.import_module(f"halfstar.cli.commands.{command}").configure_parser(parser)
    return parser


def test_value_may_start_with_hyphen():
    arguments = "model --user -Xy3q --scale -10,10 -o -out.csv --sheet --old --titles - -n -1"
    args = build_parser("recommend").parse_arguments(arguments.split())
    values = args.user, args.scale, args.output, args.sheet, args.titles, args.n
    assert values == ("-Xy3q", "-10,10", "-out.csv", "--old", "-", -1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--user --json", "--user: expected one argument"),
        ("--user --scale=1,5", "--user: expected one argument"),
        ("--all --day-frist", "the nearest is --day-first"),
    ],
)
def test_flag_is_not_parsed_as_value(cli, arguments, message):
    assert message in cli("recommend", "model", *arguments.split()).err


@pytest.mark.parametrize("command", COMMANDS)
def test_parser_records_every_flag_in_help(command):
    parser = build_parser(command)
    assert set(re.findall(r"(?m)^  (-[\w-]+)", parser.format_help())) <= parser.actions_by_flag.keys()


def test_read_options_exclude_threads():
    assert get_read_options(build_parser("inspect").parse_arguments(["a.csv", "--threads", "2", "--unrated", "0"])) == {
        "unrated": "0"
    }
