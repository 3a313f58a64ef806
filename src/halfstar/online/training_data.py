"""What online updates need from a fit's training set. It is derived on first use, as most fits are never updated."""

from typing import Any, NamedTuple

from halfstar.data.ratings import Ratings
from halfstar.kernels.blas import limit_blas_threads
from halfstar.kernels.online.state import TrainingHistory
from halfstar.online.history import build_training_history
from halfstar.online.prior_estimation import PriorEstimator
from halfstar.online.priors import OnlinePriors
from halfstar.training.context import FitContext
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.training_set import RatingScale, Training
from halfstar.utils.arrays import Array
from halfstar.utils.locks import ReadWriteLock
from halfstar.utils.threads import ThreadPool


class _Source(NamedTuple):
    """A training set without its cached layouts."""

    ratings: Ratings
    row_mask: Array | None
    scale: RatingScale
    seed: int


class TrainingData:
    """The training history and the filters' priors. The ratings are released once both exist."""

    def __init__(self, history: TrainingHistory | None, priors: list[OnlinePriors] | None) -> None:
        self.thread_count: int | None = None
        self._history = history
        self._priors = priors
        self._source: _Source | None = None
        self._lock = ReadWriteLock()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock.acquire_read():
            return dict(self.__dict__)

    @classmethod
    def from_training_set(cls, training: Training) -> TrainingData:
        data = cls(None, None)
        data.thread_count = training.workers.threads
        data._source = _Source(training.ratings, training.mask, training.scale, training.context.seed)
        return data

    @property
    def history(self) -> TrainingHistory:
        if self._history is None:
            with self._lock.acquire_write():
                self._history = self._history or build_training_history(self._create_training_set())
        return self._history

    def get_priors(self, algorithms: list[FittedAlgorithm]) -> list[OnlinePriors]:
        """The priors of each of the fit's algorithms, as they were before any update."""
        with self._lock.acquire_write():
            if self._priors is None:
                training = self._create_training_set()
                with limit_blas_threads():
                    priors = list(map(PriorEstimator(training).estimate_priors, algorithms))
                self._history = self._history or build_training_history(training)
                self._priors = priors
                self._source = None
            return self._priors

    def _create_training_set(self) -> Training:
        assert self._source is not None
        ratings, row_mask, scale, seed = self._source
        return Training(ratings, FitContext(seed, ThreadPool(self.thread_count)), row_mask, scale)
