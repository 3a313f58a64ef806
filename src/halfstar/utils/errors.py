"""The error type, the logger, and functions that build messages.

`format_option` renders an option as a flag on the command line, and as a keyword in Python.
"""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real

_IRREGULAR_FLAGS = {("day_first", True): "--month-first", ("path", False): "-o"}  # by keyword and `value is False`
_flag_syntax_depth = 0  # of nested `use_flag_syntax` blocks; process-wide, since worker threads also build messages

# `info` reports what was inferred or selected; `warning` reports dropped input or a less reliable result.
logger = logging.getLogger("halfstar")


class HalfstarError(ValueError):
    """Invalid input or usage. The message names the cause and how to fix it."""


@contextmanager
def use_flag_syntax() -> Iterator[None]:
    """Within this context, messages name options as command-line flags."""
    global _flag_syntax_depth
    _flag_syntax_depth += 1
    try:
        yield
    finally:
        _flag_syntax_depth -= 1


def is_flag_syntax_active() -> bool:
    return _flag_syntax_depth > 0


def format_option(name: str, value: object = None) -> str:
    """Format an option as `--min-ratings 5` on the command line, and as `min_ratings=5` in Python.

    Without a `value`, the result only names the option. A true value stands for a switch, and a tuple for a list.
    """
    if not is_flag_syntax_active():
        return f"{name}={'' if value is None else repr(value)}"
    flag = _IRREGULAR_FLAGS.get((name, value is False), "--" + name.replace("_", "-"))
    if value is None or isinstance(value, bool):
        return flag
    return f"{flag} {','.join(map(str, value)) if isinstance(value, tuple) else value}"


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> HalfstarError:
    """Return the error for an unknown `name`, with the closest valid one. `category` is such as "model" or "split"."""
    names = list(valid_names)
    close_matches = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
    return HalfstarError(f"Unknown {category} {name!r}.{hint} {choices}")


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a terminal displays them and does not interpret them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def validate_integer(value: object, name: str, min_value: int, max_value: float = float("inf")) -> int:
    """Convert an integral number of any type to `int`. Raises `HalfstarError` unless it is within the closed range."""
    if (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and min_value <= float(value) <= max_value
        and value % 1 == 0
    ):
        return int(value)  # type: ignore[call-overload, no-any-return]
    constraint = f"from {min_value:,} to {max_value:,}" if max_value < float("inf") else f"of {min_value:,} or more"
    raise HalfstarError(f"{name} must be a whole number {constraint}, not {value!r}.")
