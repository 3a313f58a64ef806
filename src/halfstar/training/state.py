"""The learned parameters of a model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from halfstar.training.baseline import Baseline
from halfstar.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class State:
    """All that a fit learned, as named arrays and numbers. The names are the keys in a model file.

    `state["name"]` is short for `state.arrays["name"]`.
    """

    arrays: dict[str, Array]
    numbers: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # the values used for hyperparameters that adapt to the data
    children: tuple[State, ...] = ()  # the states of the submodels
    objects: tuple[Any, ...] = ()  # the Python objects of an `EstimatorAdapter`, which cannot be saved

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def with_arrays(self, **arrays: Array) -> State:
        """A copy with `arrays` added or replaced."""
        return replace(self, arrays=self.arrays | arrays)

    def with_baseline(self, baseline: Baseline) -> State:
        """A copy that also stores `baseline`."""
        arrays = {"user_offsets": baseline.user_biases, "item_offsets": baseline.item_biases}
        numbers = {
            "mean": baseline.mean,
            "user_damping": baseline.user_damping,
            "item_damping": baseline.item_damping,
            "noise": baseline.residual_std,
        }
        return replace(self, arrays=self.arrays | arrays, numbers=self.numbers | numbers)

    @cached_property
    def baseline(self) -> Baseline:
        """The baseline that `with_baseline` stored."""
        return Baseline(
            mean=self.numbers["mean"],
            user_biases=self["user_offsets"],
            item_biases=self["item_offsets"],
            user_damping=self.numbers["user_damping"],
            item_damping=self.numbers["item_damping"],
            residual_std=self.numbers["noise"],
        )
