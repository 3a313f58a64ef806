"""The base class of objects that a name and parameters, and therefore a SPEC, describe completely."""

import inspect
from copy import copy
from typing import Any, ClassVar, Self, dataclass_transform

from halfstar.training.params import Param, format_param_help, param
from halfstar.utils.errors import make_unknown_name_error

_PARAMETERS_HEADING = "\n\nParameters (auto adapts to the data):\n"


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(param,))
class Configurable:
    """Subclasses declare parameters with `param`. The constructor takes them as keywords, and only stores them."""

    name: ClassVar[str]  # in SPECs and results; defaults to the class name
    _declared_params: ClassVar[dict[str, Param]]

    def __init_subclass__(cls) -> None:
        """Collect the declared parameters, and add them to the class's docstring and signature."""
        if "name" not in vars(cls):
            cls.name = cls.__name__
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        cls._declared_params = {name: member for name, member in members.items() if isinstance(member, Param)}
        if cls._declared_params:
            description = inspect.cleandoc(cls.__doc__ or cls.name).partition(_PARAMETERS_HEADING)[0]
            param_help = "\n".join(format_param_help(cls._declared_params, format_param_value))
            cls.__doc__ = description + _PARAMETERS_HEADING + param_help
        _, *parameters = (
            parameter
            for parameter in inspect.signature(cls.__init__).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        )
        constructor_names = {parameter.name for parameter in parameters}
        parameters += [
            declaration.to_signature_parameter()
            for name, declaration in cls._declared_params.items()
            if name not in constructor_names
        ]
        cls.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]

    def __init__(self, **values: Any) -> None:
        self._store_params(values)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._param_values.items())
        return f"{type(self).__name__}({arguments})"

    @property
    def spec(self) -> str:
        """The model in the command line's syntax, such as `sgd:features=32`."""
        return f"{self.name}:{self._format_arguments()}" if self._explicit_params else self.name

    def with_params(self, **values: Any) -> Self:
        """An unfitted copy with some parameters changed."""
        clone = self._copy_unfitted(values)
        clone._validate_params()
        return clone

    @property
    def _explicit_params(self) -> dict[str, Any]:
        """The parameters that the caller set, converted to their types. The first access validates them."""
        self._validate_params()
        return self._param_values

    @property
    def _full_spec(self) -> str:
        """The SPEC with every default made explicit, so that it has the same meaning in later releases."""
        return self._with_explicit_defaults().spec

    def _copy_unfitted(self, values: dict[str, Any]) -> Self:
        """`with_params` without validating the values."""
        clone = copy(self)
        clone._store_params(self._param_values | values)
        return clone

    def _store_params(self, values: dict[str, Any]) -> None:
        """Only names are validated here: scikit-learn requires that constructors and `set_params` accept any value."""
        for name in values.keys() - self._declared_params.keys():
            raise make_unknown_name_error(f"{self.name} parameter", name, self._declared_params)
        self._param_values = {name: value for name, value in values.items() if value is not None}
        self._is_validated = False

    def _validate_params(self) -> None:
        if not self._is_validated:
            self._param_values = self._convert_params(self._param_values)
            self._is_validated = True

    def _convert_params(self, values: dict[str, Any]) -> dict[str, Any]:
        """Validate `values` and convert them to their declared types, dropping those that are None."""
        return {
            name: self._declared_params[name].validate(value, self.name)
            for name, value in values.items()
            if value is not None
        }

    def _includes_params_of(self, other: Configurable) -> bool:
        """Whether `other` has the same name, and all its explicit parameters are set to the same values here."""

        def matches_value(actual: Any, expected: Any) -> bool:
            if isinstance(expected, tuple):
                return len(actual) == len(expected) and all(map(matches_value, actual, expected, strict=False))
            if isinstance(expected, Configurable):
                return bool(actual._includes_params_of(expected))
            return bool(actual == expected)

        if self.name != other.name or not self._explicit_params.keys() >= other._explicit_params.keys():
            return False
        return all(matches_value(self._explicit_params[name], value) for name, value in other._explicit_params.items())

    def _with_explicit_defaults(self) -> Self:
        def expand_defaults(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(expand_defaults, value))
            return value._with_explicit_defaults() if isinstance(value, Configurable) else value

        values = self._convert_params({name: getattr(self, name) for name in self._declared_params})
        cleared = self.with_params(**dict.fromkeys(values))  # so that the result is in declaration order
        return cleared.with_params(**{name: expand_defaults(value) for name, value in values.items()})

    def _format_arguments(self) -> str:
        return ",".join(f"{name}={format_param_value(value)}" for name, value in self._explicit_params.items())


def format_param_value(value: Any) -> str:
    """A parameter value in SPEC syntax."""
    if isinstance(value, tuple):
        return "+".join(map(format_param_value, value))
    if isinstance(value, Configurable):
        return f"{value.name}({value._format_arguments()})" if value._explicit_params else value.name
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else str(value).lower()
