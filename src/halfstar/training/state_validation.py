"""Validation of a state loaded from a model file. Kernels do no bounds checks, so every shape and index is checked."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from halfstar.kernels.sparse import CsrMatrix
from halfstar.training.state import State
from halfstar.utils.arrays import Array

ANY_LENGTH = -1  # a wildcard in an expected shape


class InvalidModelFileError(ValueError):
    """The contents of a model file are inconsistent. The message is a clause that names the invalid entry."""


def require(condition: object, message: str) -> None:
    """Raise `InvalidModelFileError` unless `condition` is true."""
    if not condition:
        raise InvalidModelFileError(message)


@dataclass(frozen=True)
class StateValidator:
    """The argument of `Algorithm.verify`. A method returns the validated value, or raises `InvalidModelFileError`."""

    state: State
    users: int  # the number of user ids
    items: int  # the number of item ids

    def array(self, name: str, dtype: DTypeLike, *shape: int, finite: bool = True) -> Array:
        """Validate an array's dtype and shape, in which -1 matches any length, and by default that it is finite."""
        require(name in self.state.arrays, f"array {name!r} is missing")
        array = self.state[name]
        has_shape = array.ndim == len(shape) and all(
            expected in (ANY_LENGTH, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
        if not has_shape or array.dtype != dtype:
            raise InvalidModelFileError(
                f"array {name!r} must have shape {shape} and dtype {np.dtype(dtype)}; "
                f"got {array.shape} and {array.dtype}"
            )
        require(not finite or np.isfinite(array).all(), f"array {name!r} must be finite")
        return array

    def number(self, name: str, least: float = -np.inf) -> float:
        """Validate that an entry of the state's `numbers` or `settings` is finite and not below `least`."""
        value: Any = (self.state.settings | self.state.numbers).get(name)
        if not (type(value) in (int, float) and least <= value and abs(value) < np.inf):
            constraint = f" of at least {least:g}" if least > -np.inf else ""
            raise InvalidModelFileError(f"{name!r} must be a finite number{constraint}; got {reprlib.repr(value)}")
        return float(value)

    def codes(self, name: str, dtype: DTypeLike, length: int, count: int) -> Array:
        """Validate an array of `length` indices, each in `range(count)`."""
        indices = self.array(name, dtype, length)
        require(((indices >= 0) & (indices < count)).all(), f"array {name!r} must hold indices from 0 to {count - 1}")
        return indices

    def starts(self, name: str, count: int) -> Array:
        """Validate the `indptr` array of a CSR matrix with `count` rows."""
        indptr = self.array(name, np.int64, count + 1)
        is_sorted = (indptr[1:] >= indptr[:-1]).all()
        require(indptr[0] == 0 and is_sorted, f"array {name!r} must start at 0 and be non-decreasing")
        return indptr

    def rows(self, name: str, count: int, others: int) -> CsrMatrix:
        """Validate a CSR matrix of shape (`count`, `others`), stored as three arrays with the prefix `name`."""
        indptr = self.starts(f"{name}_starts", count)
        entry_count = int(indptr[-1])
        indices = self.codes(f"{name}_others", np.uint32, entry_count, others)
        data = self.array(f"{name}_values", np.float32, entry_count)
        return CsrMatrix(indptr, indices, data)

    def baseline(self) -> None:
        """Validate the entries that `State.with_baseline` stores."""
        for name, id_count in (("user_offsets", self.users), ("item_offsets", self.items)):
            biases = self.array(name, np.float64, id_count + 1)
            require(biases[-1] == 0, f"array {name!r} must end in 0, the bias of unknown ids; got {biases[-1]}")
        self.number("mean")
        for name in ("user_damping", "item_damping", "noise"):
            self.number(name, least=0)

    def children(self, *counts: int) -> Iterator[StateValidator]:
        """A validator for each child state. The number of children must be one of `counts`."""
        child_count = len(self.state.children)
        expected = " or ".join(map(str, counts))
        require(child_count in counts, f"the SPEC requires {expected} submodels; got {child_count}")
        return (replace(self, state=child) for child in self.state.children)
