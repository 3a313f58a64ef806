"""Parameter declarations, from which SPECs, help, validation, tuning and model files are all derived."""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from halfstar.utils.errors import HalfstarError

_BOOLEAN_VALUES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HELP_WIDTH = 79
_HELP_INDENT = 26


class ReadOnlyParameterError(HalfstarError, AttributeError):
    """A model's parameter was assigned to."""


@dataclass
class Param:
    """The descriptor of one parameter. `param` documents the fields."""

    value_type: type
    default: Any
    help: str
    valid: tuple[Any, ...] = ()
    search: tuple[Any, ...] = ()
    parse: Callable[[Any], Any] | None = None
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.__doc__ = self.help

    def __get__(self, model: Any, owner: type) -> Any:
        return self if model is None else model._explicit_params.get(self.name, self.default)

    def __set__(self, model: Any, value: Any) -> None:
        raise ReadOnlyParameterError(
            f"To change a parameter, use with_params({self.name}=...) or set_params({self.name}=...)."
        )

    def to_signature_parameter(self) -> inspect.Parameter:
        """The entry in the constructor's signature."""
        annotation = self.value_type | None if self.default is None else self.value_type
        return inspect.Parameter(self.name, inspect.Parameter.KEYWORD_ONLY, default=self.default, annotation=annotation)

    def validate(self, value: Any, model_name: str) -> Any:
        """Convert a Python value or a SPEC's string to the declared type. Raises if it is invalid."""
        if self.parse is not None:
            return self.parse(value)
        converted = self._convert_value(value)
        if converted is None:
            raise HalfstarError(f"{model_name}: {self.name} must be {self._describe_constraint()}; got {value!r}.")
        return converted

    def _describe_constraint(self) -> str:
        if self.value_type is bool:
            return "true or false"
        if self.value_type is str:
            if not self.valid:
                return "a string without whitespace or any of ,()+="
            return " or ".join([", ".join(self.valid[:-1]), self.valid[-1]])
        type_label = "an integer" if self.value_type is int else "a number"
        if not self.valid:
            return type_label
        low, high = self.valid
        return f"{type_label} from {low:g} to {high:g}"

    def _convert_value(self, value: Any) -> Any:
        """`value` as the declared type; None if it is invalid."""
        text = str(value).strip().lower()
        if self.value_type is bool:
            return _BOOLEAN_VALUES.get(text)
        if self.value_type is str:
            if not self.valid:  # any string that SPEC syntax can represent
                return value if isinstance(value, str) and re.fullmatch(r"[^\s,()+=]+", value) else None
            return next((choice for choice in self.valid if choice.lower() == text), None)
        if isinstance(value, bool | np.bool_) or not isinstance(value, str | Real):
            return None
        try:
            number = int(value) if isinstance(value, Integral) else float(value)
        except ValueError:
            return None
        low, high = self.valid or (-sys.float_info.max, sys.float_info.max)
        if not low <= number <= high or (self.value_type is int and number != int(number)):
            return None
        return self.value_type(number)


def param(
    kind: type,
    *,
    default: Any,
    help: str = "",
    valid: tuple[Any, ...] = (),
    search: tuple[Any, ...] = (),
    parse: Callable[[Any], Any] | None = None,
) -> Any:
    """Declare a model's parameter. To type checkers, the attribute has its annotated type.

    Args:
        kind: int, float, bool or str, or any type if `parse` is set.
        default: None lets the model adapt the value to the data.
        help: The description in the class's docstring and on the command line.
        valid: The inclusive range of a number, or the choices of a string.
        search: The range or choices for tuning. If it is empty, the parameter is not tuned.
        parse: A function that validates and converts a value, replacing the built-in validation.
    """
    return Param(kind, default, help, valid, search, parse)


def format_param_help(params: dict[str, Param], format_value: Callable[[Any], str]) -> Iterator[str]:
    """Each parameter's name, default and description, wrapped to 79 columns."""
    for name, declaration in params.items():
        choices = f" ({', '.join(declaration.valid)})" if declaration.value_type is str and declaration.valid else ""
        default = "auto" if declaration.default is None else format_value(declaration.default)
        label = f"    {name}={default} ".ljust(_HELP_INDENT)
        description = declaration.help + choices
        yield (
            textwrap.fill(description, _HELP_WIDTH, initial_indent=label, subsequent_indent=" " * _HELP_INDENT) or label
        )


def declare_features_param() -> Any:
    """The parameter `features` of factor models: the number of latent factors."""
    return param(int, default=None, valid=(1, 1000), search=(4, 128), help="number of latent factors")


def declare_epochs_param(default: int | None, search: tuple[int, ...], help: str = "passes over the ratings") -> Any:
    """The parameter `epochs` of iterative models."""
    return param(int, default=default, valid=(1, 100_000), search=search, help=help)
