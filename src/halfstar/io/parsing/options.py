"""The options that control how a source is read, and their validation."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from halfstar.io.parsing.column_names import ROLES
from halfstar.io.parsing.scales import parse_scale_bounds
from halfstar.io.parsing.time_units import CONVERTERS
from halfstar.utils.errors import HalfstarError, format_option, make_unknown_name_error

_SELECTABLE_ROLES = (*ROLES, "prediction")


@dataclass(frozen=True)
class ReadOptions:
    """The keyword options of `read`, which documents them."""

    columns: str | Sequence[str | int] | Mapping[str, str | int | None] | None = None
    matrix: str | None = None
    unrated: float | str | None = None
    scale: str | Sequence[float] | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    day_first: bool | None = None
    times: bool | None = None
    column_numbers: str | None = None
    time_unit: str | None = None
    year_first: bool | None = None
    has_model_scale: bool = False  # internal: the caller validates the ratings against a model's scale

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the options from keyword arguments. An unknown keyword raises `HalfstarError`."""
        field_names = [field.name for field in fields(cls)]
        for name in keywords.keys() - field_names:
            raise make_unknown_name_error("option", name, field_names)
        return cls(**keywords)

    def __post_init__(self) -> None:
        _check_choice("matrix", self.matrix, ("users", "items"))
        _check_choice("column_numbers", self.column_numbers, ("header", "data"))
        _check_choice("time_unit", self.time_unit, tuple(CONVERTERS))
        if self.year_first and self.day_first is not None:
            raise HalfstarError(
                f"{format_option('year_first', True)} cannot be combined with "
                f"{format_option('day_first', bool(self.day_first))}. Give one of them."
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise HalfstarError(
                f"Unknown {format_option('encoding', self.encoding)}. Try utf-8, latin-1 or cp1251."
            ) from None

    @property
    def date_order(self) -> str | None:
        """The first field of a date ("day", "month" or "year"); None if it is to be inferred."""
        if self.day_first is None:
            return "year" if self.year_first else None
        return "day" if self.day_first else "month"

    @property
    def is_scale_known(self) -> bool:
        """Whether an explicit scale defines the valid ratings, which disables the outlier checks."""
        return self.scale is not None or self.has_model_scale

    @cached_property
    def scale_bounds(self) -> tuple[float, float] | None:
        """`scale` as the minimum and maximum rating."""
        return None if self.scale is None else parse_scale_bounds(self.scale)

    @cached_property
    def unrated_number(self) -> float:
        """`unrated` as a float. If it is unset or not numeric, NaN, which equals no rating."""
        try:
            return float(math.nan if self.unrated is None else self.unrated)
        except ValueError:
            return math.nan

    @cached_property
    def positional_columns(self) -> list[str]:
        """The entries of `columns` if it has the form `USER,ITEM,...`; empty if it is unset or names the roles."""
        entries = self._split_columns()
        return [] if all("=" in entry for entry in entries) else entries

    @cached_property
    def columns_by_role(self) -> dict[str, str]:
        """The name or 1-based position that `columns` gives for each role. An empty string disables the role."""
        if self.positional_columns:
            if not 2 <= len(self.positional_columns) <= len(ROLES):
                raise HalfstarError(
                    f"{format_option('columns')} takes the user, item, rating and optional time columns, by name or "
                    f"position, such as 2,1,3; or only some of them, such as rating=stars. Got {self.columns!r}."
                )
            return {"time": ""} | dict(zip(ROLES, self.positional_columns, strict=False))
        if isinstance(self.columns, Mapping):
            selection = {role: "" if name is None else str(name) for role, name in self.columns.items()}
        else:
            assignments = (entry.partition("=") for entry in self._split_columns())
            selection = {role.strip(): name.strip() for role, _, name in assignments}
        for role in selection.keys() - _SELECTABLE_ROLES:
            raise make_unknown_name_error(f"{format_option('columns')} role", str(role), _SELECTABLE_ROLES)
        return selection

    def _split_columns(self) -> list[str]:
        """The stripped entries of `columns`; empty if it is None or a mapping."""
        if self.columns is None or isinstance(self.columns, Mapping):
            return []
        entries = self.columns.split(",") if isinstance(self.columns, str) else self.columns
        return [str(entry).strip() for entry in entries]


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise unless the option `name` is None or one of `choices`."""
    if value is not None and value not in choices:
        close_matches = difflib.get_close_matches(str(value).lower(), choices, n=1)
        hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
        raise HalfstarError(f"Unknown {format_option(name, value)}.{hint} Choose from: {', '.join(choices)}.")
