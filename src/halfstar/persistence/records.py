"""A `State` as a JSON record that refers to arrays by entry name. Every format stores its arrays this way."""

from typing import Any, cast

import numpy as np

from halfstar.data.arrow import from_strings
from halfstar.data.vocabulary import Vocabulary, are_integer_strings
from halfstar.training.adapter import EstimatorAdapter
from halfstar.training.algorithm import Algorithm
from halfstar.training.fitted_algorithm import KNOWN_MASK_KEYS, FittedAlgorithm, validate_state
from halfstar.training.registry import is_registered
from halfstar.training.spec import as_algorithm
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator, require
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

type Record = dict[str, Any]  # parsed JSON


class RecordWriter:
    """Collects the arrays of the records that it writes. An array that several states share is stored once."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[str, Array]] = {}  # by the array's identity

    @property
    def arrays(self) -> dict[str, Array]:
        """By entry name."""
        return dict(self._entries.values())

    def write_state(self, state: State) -> Record:
        arrays = {name: self._add_array(np.asarray(array)) for name, array in state.arrays.items()}
        children = [self.write_state(child) for child in state.children]
        return {"arrays": arrays, "numbers": state.numbers, "settings": state.settings, "children": children}

    def write_algorithm(self, fitted: FittedAlgorithm) -> Record:
        algorithm = fitted.algorithm
        _check_registered(algorithm)
        return {"state": self.write_state(fitted.state), "spec": algorithm._full_spec, "given": algorithm.spec}

    def _add_array(self, array: Array) -> str:
        if array.dtype.hasobject:
            raise HalfstarError("A model file holds only arrays of numbers, and this model's state has Python objects.")
        return self._entries.setdefault(id(array), (f"{len(self._entries)}.npy", array))[0]


class RecordReader:
    """Reads the records of a file with these arrays and this description."""

    def __init__(self, description: Record, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self._user_count = len(description["users"])
        self._item_count = len(description["items"])

    def read_state(self, record: Record) -> StateValidator:
        """A validator of the state, which holds it."""
        arrays = {name: np.asarray(self._arrays[entry], order="C") for name, entry in record["arrays"].items()}
        children = tuple(self.read_state(child).state for child in record["children"])
        state = State(arrays, record["numbers"], record["settings"], children)
        validator = StateValidator(state, self._user_count, self._item_count)
        for name, count in zip(KNOWN_MASK_KEYS.values(), (self._user_count, self._item_count), strict=True):
            if name in arrays:  # a child may have masks of its own
                validator.array(name, bool, count + 1)
        return validator

    def read_algorithm(self, record: Record) -> FittedAlgorithm:
        algorithm = _parse_spec(record["spec"])
        validator = self.read_state(record["state"])
        require(algorithm._includes_params_of(_parse_spec(record["given"])), "its two SPECs differ")
        return self._validate_state(algorithm, validator)

    def _validate_state(self, algorithm: Algorithm, validator: StateValidator) -> FittedAlgorithm:
        return validate_state(algorithm, validator)


def read_ids(texts: Any, are_marked_integers: bool) -> Vocabulary:
    require(isinstance(texts, list) and len(set(texts)) == len(texts) > 0 and all(texts), "the ids are not distinct")
    ids = Vocabulary(from_strings(texts), are_marked_integers is True)
    require(not are_marked_integers or are_integer_strings(ids.strings), "the ids are not integers")
    return ids


def _check_registered(algorithm: Algorithm) -> None:
    """A file names its models, so each name must lead back to its class."""
    if isinstance(algorithm, EstimatorAdapter):
        raise HalfstarError(f"{algorithm!r} has code of your own, so it cannot be saved as arrays and JSON.")
    if not is_registered(algorithm):
        raise HalfstarError(
            f"{algorithm.name} cannot be saved until its name is known. "
            f"Call halfstar.register({type(algorithm).__name__}) first."
        )
    for member in algorithm._submodels:
        _check_registered(member)


def _parse_spec(spec: str) -> Algorithm:
    """The model whose `learn` made the state, even if it also overrides `fit` or `predict`."""
    algorithm = as_algorithm(spec)
    return cast(Algorithm, algorithm.wrapped) if isinstance(algorithm, EstimatorAdapter) else algorithm
