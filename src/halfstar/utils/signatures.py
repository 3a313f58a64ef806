"""Validation of public calls: a wrong keyword or type raises a `HalfstarError` that names the argument.

Only each argument's outer type is checked; ranges and contents are the function's job.
"""

import inspect
import operator
import reprlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache, wraps
from numbers import Integral, Number, Real
from types import NoneType
from typing import IO, Any, TypeAliasType, Union, Unpack, cast, get_args, get_origin, is_protocol

import numpy as np

from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, make_unknown_name_error

# Labels, in error messages, for classes whose names are not part of the public interface.
_TYPE_LABELS = {
    "NoneType": "None",
    "Hashable": "an id",
    "IO": "an open file",
    "Shaped": "a table",
    "Pairs": "Ratings",
    "Predictor": "a model",
    "DaskClient": "a Dask client",
}


def validate_arguments[F: Callable[..., Any]](target: F) -> F:
    """Decorate a public function, or a class for all the public methods that it defines.

    Annotations are evaluated at the first call, so they should not name a lazy import that the call does not need.
    """
    if not isinstance(target, type):
        return cast(F, _wrap_function(target))
    for name, member in list(vars(target).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(target, name, _wrap_function(member))
    return cast(F, target)


def convert_to_floats(name: str, values: object, length: int) -> Array:
    """Convert the argument `name`, which must hold `length` numbers, to a flat float64 array."""
    with suppress(TypeError, ValueError):
        return np.asarray(values, np.float64).reshape(length)
    raise HalfstarError(f"{name} must be {length:,} numbers; got {reprlib.repr(values)}.")


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    valid_types: set[tuple[type, ...]] = set()  # of earlier positional calls, which need no new check

    @wraps(function)
    def validate_and_call(*args: Any, **keywords: Any) -> Any:
        types = tuple(map(type, args))
        if not keywords and types in valid_types:
            return function(*args)
        validator = _get_validator(function)
        converted_args, converted_keywords = validator.validate_call(args, keywords)
        if (
            not keywords
            and validator.depends_only_on_types
            and all(map(operator.is_, converted_args, args, strict=False))
        ):
            valid_types.add(types)
        return function(*converted_args, **converted_keywords)

    return validate_and_call


class _CallValidator:
    """The parameters of a function, which may end in `**keywords: Unpack[...]` but has no `*args`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        self._signature = inspect.signature(function, eval_str=True)
        self._accepts_any_keyword = False
        annotations = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is not parameter.VAR_KEYWORD:
                annotations[name] = parameter.annotation
            elif get_origin(parameter.annotation) is Unpack:
                annotations |= get_args(parameter.annotation)[0].__annotations__
            else:
                self._accepts_any_keyword = True
        self._types = {name: _list_types(annotation) for name, annotation in annotations.items()}
        parameters = self._signature.parameters.values()
        positional_names = [
            parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]
        # For a bool the value matters too: 1 is valid and 2 is not.
        self.depends_only_on_types = not any(bool in self._types[name] for name in positional_names)

    def validate_call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments, with integral floats converted where an `int` is expected."""
        for name in () if self._accepts_any_keyword else keywords.keys() - self._types.keys():
            if args and name in getattr(args[0], "_declared_params", ()):
                class_name = type(args[0]).__name__
                raise HalfstarError(
                    f"{name} is a parameter of the model, not of {self._name}. Write {class_name}({name}=...)."
                )
            raise make_unknown_name_error(
                f"{self._name} keyword", name, (keyword for keyword in self._types if keyword != "self")
            )
        try:
            self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise HalfstarError(f"Invalid call of {self._name}: {error}.") from None
        converted_args = [self._validate_argument(name, value) for name, value in zip(self._types, args, strict=False)]
        return converted_args, {name: self._validate_argument(name, value) for name, value in keywords.items()}

    def _validate_argument(self, name: str, value: object) -> Any:
        types = self._types.get(name, (object,))
        if type(value) in types or any(_matches_type(value, expected) for expected in types):
            return value
        if int in types and _matches_type(value, float) and cast(float, value) % 1 == 0:
            return int(cast(float, value))
        type_names = (expected.__name__ for expected in types)
        labels = (_TYPE_LABELS.get(type_name, type_name) for type_name in type_names if not type_name.startswith("_"))
        actual = f"the class {value.__name__}" if isinstance(value, type) else reprlib.repr(value)
        raise HalfstarError(f"{name} must be {' or '.join(dict.fromkeys(labels))}; got {actual}.")


_get_validator = cache(_CallValidator)


def _list_types(annotation: object) -> tuple[type, ...]:
    """Return the classes that an annotation allows, without their type arguments; `object` if it allows anything."""
    if isinstance(annotation, TypeAliasType):
        return _list_types(annotation.__value__)
    origin = get_origin(annotation)
    if origin is Union:
        return tuple(allowed for member in get_args(annotation) for allowed in _list_types(member))
    if origin is not None:
        return _list_types(origin)
    is_checkable = isinstance(annotation, type) and annotation not in (Any, inspect.Parameter.empty)
    return (cast(type, annotation),) if is_checkable else (object,)


def _matches_type(value: object, expected: type) -> bool:
    if expected is bool:
        return isinstance(value, np.bool_ | Integral) and value in (0, 1)
    if expected in (int, float, complex):  # `ArrayLike` names the last for any number
        return isinstance(value, Integral if expected is int else Real) and not isinstance(value, bool)
    if expected is Hashable:  # an id: a scalar such as a UUID, or a tuple as a composite key
        is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | tuple)
        return isinstance(value, Hashable) and not is_collection and not isinstance(value, NoneType | bool | type)
    if expected is IO:
        return not isinstance(value, type) and (hasattr(value, "read") or hasattr(value, "write"))
    if is_protocol(expected):  # tables and models are duck-typed
        return not isinstance(value, NoneType | Number | type)
    return isinstance(value, Iterable if expected is Sequence else expected)  # an array or a set is accepted as a list
