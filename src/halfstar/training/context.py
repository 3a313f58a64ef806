"""The options and resources of a fit."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from halfstar.data.splits import VALIDATION_METHODS
from halfstar.metrics.grouped_errors import LOSSES
from halfstar.training.checkpoint import Checkpoint
from halfstar.utils.arrays import Array
from halfstar.utils.errors import make_unknown_name_error, validate_integer
from halfstar.utils.progress import track_progress
from halfstar.utils.threads import ThreadPool


@dataclass(frozen=True)
class FitContext:
    """All the inputs of a fit except its ratings and the model's parameters."""

    seed: int = 0
    workers: ThreadPool = field(default_factory=ThreadPool)
    validation_strategy: str = "random"  # how the validation set is drawn; the public option `probe`
    loss: str = "rmse"
    checkpoint: Checkpoint | None = None
    queries_have_times: bool = False  # whether every pair to be predicted will have a timestamp
    is_error_estimation: bool = False  # whether the fit only estimates the expected error, and so may be approximate

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", validate_integer(self.seed, "seed", 0))
        if self.validation_strategy not in VALIDATION_METHODS:
            raise make_unknown_name_error("probe", str(self.validation_strategy), VALIDATION_METHODS)
        if self.loss not in LOSSES:
            raise make_unknown_name_error("loss", str(self.loss), LOSSES)

    def rng(self, purpose: str, step: int = 0) -> np.random.Generator:
        """A random generator that depends only on the seed, `purpose` and `step`."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), step])

    def steps(self, label: str, step_count: int, arrays: dict[str, Array]) -> Iterator[int]:
        """`range(step_count)` with a progress bar, cancellation and checkpoints.

        The loop must keep all its state in `arrays`, and update them in place.
        """
        completed_count = 0
        with track_progress(label, step_count) as advance:
            for step in self.checkpoint.iterate_steps(step_count, arrays) if self.checkpoint else range(step_count):
                self.workers.raise_if_cancelled()
                yield step
                advance(step + 1 - completed_count)
                completed_count = step + 1
