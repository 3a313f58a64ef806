"""Hyperparameter search over the ranges that a model declares, scored on a validation set."""

import json
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
lazy import optuna

from halfstar.data.validation_splits import MIN_RATINGS_FOR_VALIDATION
from halfstar.estimator.model import Model
from halfstar.kernels.blas import limit_blas_threads
from halfstar.model_selection.executor import open_executor
from halfstar.training.adapter import EstimatorAdapter
from halfstar.training.algorithm import Algorithm, DivergenceError
from halfstar.training.context import FitContext
from halfstar.training.fitted_algorithm import select_and_refit
from halfstar.training.params import Param
from halfstar.training.training_set import Sample, Training
from halfstar.utils.errors import HalfstarError, logger
from halfstar.utils.progress import track_progress
from halfstar.utils.threads import ThreadPool

DEFAULT_TRIAL_COUNT = 40
_BATCH_SIZE = 4  # trials suggested at a time; fixed, so that the result does not depend on the thread count
_EDGE_FRACTION = 0.04  # of a search range, on a log scale if the range is positive


class Trial(NamedTuple):
    """One set of parameters and its errors, which are infinite if the fit failed."""

    params: dict[str, Any]
    probe: float  # the error on the validation set
    check: float  # the error on other held-out ratings, which do not affect the search


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. `given` is the untuned model, which the first trial evaluates."""

    given: Algorithm
    trials: list[Trial]
    loss: str

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.probe)

    @property
    def params(self) -> dict[str, Any]:
        return self.best.params

    @property
    def model(self) -> Model:
        """The best model, unfitted."""
        best_model = self.given.with_params(**self.params)
        return cast(Model, best_model.wrapped if isinstance(best_model, EstimatorAdapter) else best_model)

    @property
    def spec(self) -> str:
        return self.model.spec

    @property
    def edges(self) -> dict[str, str]:
        """The parameters whose best value is at the "low" or "high" end of its range; the optimum may be outside it."""
        edges = {}
        for name, value in self.params.items():
            declaration = self.given._declared_params[name]
            if declaration.value_type in (int, float):
                low, high = declaration.search
                fraction = math.log(value / low) / math.log(high / low) if low > 0 else (value - low) / (high - low)
                if not _EDGE_FRACTION < fraction < 1 - _EDGE_FRACTION:
                    edges[name] = "low" if fraction < 0.5 else "high"
        return edges

    def to_dict(self) -> dict[str, Any]:
        def serialize_errors(trial: Trial) -> dict[str, Any]:
            errors = {"probe": trial.probe, "check": trial.check}
            return {key: error if math.isfinite(error) else None for key, error in errors.items()}

        return {
            "spec": self.spec,
            "params": self.params,
            "loss": self.loss,
            "best": serialize_errors(self.best),
            "untuned": serialize_errors(self.trials[0]),
            "edges": self.edges,
            "trials": [{"params": trial.params} | serialize_errors(trial) for trial in self.trials],
        }

    def __repr__(self) -> str:
        return f"<Tuning: {self.spec}, the best of {len(self.trials)} trials>"


def get_searchable_params(model: Algorithm) -> dict[str, Param]:
    """The parameters that have a search range and are not set explicitly."""
    return {
        name: declaration
        for name, declaration in model._declared_params.items()
        if declaration.search and name not in model._explicit_params
    }


@dataclass(frozen=True, eq=False)
class _TrialTask:
    model: Algorithm
    params: dict[str, Any]
    context: FitContext

    @property
    def thread_safe(self) -> bool:
        return self.model._combined_tags.thread_safe

    def run(self, training: Training, workers: ThreadPool) -> Trial:
        model = self.model.with_params(**self.params)
        context = replace(self.context, workers=workers.create_child_pool(workers.threads))
        split = training.with_context(context).split_validation()
        assert split is not None and split.calibration_set is not None
        try:
            with limit_blas_threads():
                fitted = select_and_refit(model, split.train_set)
        except HalfstarError as error:
            if not self.params and not isinstance(error, DivergenceError):  # the user's own parameters are invalid
                raise
            return Trial(self.params, math.inf, math.inf)

        def compute_error(sample: Sample) -> float:
            """The RMSE or MAE on the original rating scale."""
            mean_loss = float(fitted.compute_losses(split.train_set, sample).mean())
            return training.scale.unit * (math.sqrt(mean_loss) if context.loss == "rmse" else mean_loss)

        return Trial(self.params, compute_error(split.validation_set), compute_error(split.calibration_set))


class HyperparameterSearch:
    """Optuna's TPE sampler, run in batches. A batch depends only on the seed and the earlier trials."""

    def __init__(self, training: Training, model: Algorithm, scheduler: Any = None) -> None:
        if not get_searchable_params(model):
            raise HalfstarError(f"{model.spec} has no parameter left to tune. Leave some unset, or pick another model.")
        if training.rating_count < MIN_RATINGS_FOR_VALIDATION:
            raise HalfstarError(
                f"Tuning needs {MIN_RATINGS_FOR_VALIDATION} training ratings for a probe; there are "
                f"{training.rating_count}."
            )
        self._model = model
        self._context = training.context
        self._scheduler = scheduler
        has_times = training.ratings.times is not None
        self._training = training.with_context(replace(training.context, checkpoint=None, queries_have_times=has_times))

    def run(self, max_trials: int | None, max_seconds: float | None = None) -> Tuning:
        """Search until either limit is reached."""
        context = self._context
        checkpoint = context.checkpoint
        completed = self._load_trials()  # in order of completion
        history: list[Trial] = []  # in order of suggestion
        trial_limit = max_trials or math.inf
        time_limit = max_seconds or math.inf
        deadline = time.monotonic() + time_limit
        batch_size = _BATCH_SIZE
        if max_seconds and self._scheduler is None:  # queued trials would overrun the deadline
            batch_size = min(_BATCH_SIZE, context.workers.threads)

        def record_trial(_: _TrialTask, trial: Trial) -> None:
            completed.append(trial)
            if checkpoint:
                with checkpoint.lock:
                    checkpoint.save("trials", {"json": np.array(json.dumps(completed))})

        with (
            track_progress("tuning", 1) as advance,
            open_executor(self._training, self._training.rating_count, context.workers, self._scheduler) as executor,
        ):
            while len(history) < trial_limit and (not history or time.monotonic() < deadline):
                start_time = time.monotonic()
                remaining_count = None if max_trials is None else max_trials - len(history)
                batch = self._suggest_params(history, batch_size)[:remaining_count]
                tasks = [
                    _TrialTask(self._model, params, self._training.context)
                    for params in batch
                    if all(params != trial.params for trial in completed)
                ]
                executor.run([tasks], record_trial)
                history += [next(trial for trial in completed if trial.params == params) for params in batch]
                advance(max(len(batch) / trial_limit, (time.monotonic() - start_time) / time_limit))
        if all(math.isinf(trial.probe) for trial in history):
            raise HalfstarError(f"Every trial of {self._model.spec} diverged. Lower the rate that you set.")
        return Tuning(self._model, history, context.loss)

    def _load_trials(self) -> list[Trial]:
        checkpoint = self._context.checkpoint
        arrays = checkpoint and checkpoint.load("trials")
        trials = [Trial(*fields) for fields in json.loads(str(arrays["json"]))] if arrays else []
        if trials:
            logger.info("Resuming after %d finished trials.", len(trials))
        return trials

    def _suggest_params(self, history: list[Trial], batch_size: int) -> list[dict[str, Any]]:
        """The next batch, with floats rounded to 3 significant digits. The first batch starts with the defaults."""
        search_space = {
            name: _make_distribution(declaration) for name, declaration in get_searchable_params(self._model).items()
        }
        seed = int(self._context.rng("tuning", len(history)).integers(1 << 31))
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * _BATCH_SIZE - 1)
        with _suppress_study_log():
            study = optuna.create_study(sampler=sampler)
        for trial in history[1:]:
            study.add_trial(
                optuna.trial.create_trial(params=trial.params, distributions=search_space, value=trial.probe)
            )
        batch = [_round_floats(study.ask(search_space).params) for _ in range(batch_size)]
        return batch if history else [{}, *batch[1:]]


def _round_floats(params: dict[str, Any]) -> dict[str, Any]:
    return {name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in params.items()}


@contextmanager
def _suppress_study_log() -> Iterator[None]:
    """Filter out this thread's message about a new study, without changing the caller's Optuna logging."""
    optuna_logger = logging.getLogger("optuna.storages._in_memory")
    thread_id = threading.get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    optuna_logger.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        optuna_logger.removeFilter(is_from_other_thread)


def _make_distribution(declaration: Param) -> Any:
    low, high = declaration.search[0], declaration.search[-1]
    if declaration.value_type is int:
        return optuna.distributions.IntDistribution(low, high, log=low > 0)
    if declaration.value_type is float:
        return optuna.distributions.FloatDistribution(low, high, log=low > 0)
    return optuna.distributions.CategoricalDistribution(declaration.search)
