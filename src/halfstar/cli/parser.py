"""The argument parser of a command."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from halfstar.utils.errors import HalfstarError

type AddArgument = Callable[..., argparse.Action]  # has the signature of `add_argument`


class CommandParser(argparse.ArgumentParser):
    """Raises `HalfstarError`, suggests the nearest flag, and accepts values that start with a hyphen.

    This requires a record of every flag, so create argument groups with `add_section`.
    """

    def __init__(self, prog: str, description: str | None) -> None:
        self.actions_by_flag: dict[str, argparse.Action] = {}
        super().__init__(
            prog, description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
        )

    def add_argument(self, *names: str, **keywords: Any) -> argparse.Action:
        return self._record_flags(super().add_argument(*names, **keywords))

    def add_section(self, title: str) -> AddArgument:
        """Add a titled group to the help, and return its `add_argument`."""
        group = self.add_argument_group(title)
        return lambda *names, **keywords: self._record_flags(group.add_argument(*names, **keywords))

    def parse_arguments(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse flags and positional arguments in any order."""
        args, unknown_arguments = self.parse_known_intermixed_args(self._attach_hyphenated_values(arguments))
        if unknown_arguments:
            unknown_argument = unknown_arguments[0]
            close_matches = difflib.get_close_matches(unknown_argument.partition("=")[0], self.actions_by_flag, n=1)
            hint = f"; the nearest is {close_matches[0]}" if close_matches else ""
            self.error(f"Unknown argument {unknown_argument!r}{hint}")
        return args

    def error(self, message: str) -> NoReturn:
        raise HalfstarError(f"{message}. See '{self.prog} --help'.")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse would ignore a failed write

    def _record_flags(self, action: argparse.Action) -> argparse.Action:
        self.actions_by_flag |= dict.fromkeys(action.option_strings, action)
        return action

    def _attach_hyphenated_values(self, arguments: Sequence[str]) -> list[str]:
        """Rewrite `--scale -10,10` as `--scale=-10,10`; otherwise argparse would parse the value as a flag."""
        separator_index = arguments.index("--") if "--" in arguments else len(arguments)
        rewritten: list[str] = []
        for argument in arguments[:separator_index]:
            previous_action = self.actions_by_flag.get(rewritten[-1]) if rewritten else None
            expects_value = previous_action is not None and previous_action.nargs is None
            if expects_value and argument.startswith("-") and argument.partition("=")[0] not in self.actions_by_flag:
                rewritten[-1] += f"={argument}"
            else:
                rewritten.append(argument)
        return [*rewritten, *arguments[separator_index:]]
