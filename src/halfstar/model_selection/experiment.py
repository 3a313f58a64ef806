"""Experiments, which fill a prediction table by running every model on every fold under every update policy."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from halfstar.data.overlap import compute_overlap_mask, exclude_test_pairs, infer_validation_method
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.splits import Split
from halfstar.data.times import check_period_unit
from halfstar.data.validation_splits import resolve_validation_method
from halfstar.evaluation.table import PredictionTable, RunInfo
from halfstar.io.parsing.column_names import REFERENCE_MODEL_NAME
from halfstar.metrics.relevance import find_users_with_likes, merge_scales
from halfstar.model_selection.folds import Folds, FoldTask, ResultsByModel, generate_test_rows
from halfstar.model_selection.leave_one_out import run_exact_leave_one_out
from halfstar.model_selection.replay import NEVER, UpdatePolicy, build_rating_stream
from halfstar.model_selection.results import ExperimentResults
from halfstar.model_selection.scheduling import FitPlan, run_tasks
from halfstar.model_selection.tuning import get_searchable_params
from halfstar.pipeline.fit import warn_of_unused_attributes
from halfstar.training.algorithm import Algorithm
from halfstar.training.checkpoint import Checkpoint
from halfstar.training.context import FitContext
from halfstar.training.spec import as_algorithm
from halfstar.utils.errors import HalfstarError, format_option, logger

DEFAULT_MODELS = ("bias", "funk", "sgd", "item-knn")
DEFAULT_LEAVE_ONE_OUT_MODELS = ("mean", "user-mean", "item-mean", "bias", "slope-one")
MAX_RATINGS_FOR_BAYES = 2_000_000  # bayes is a default model up to this size, at which five folds take minutes

type Schedule = list[tuple[int, int]]  # the fold index and the repeat index of each evaluation


def resolve_models(models: Any, split: Split | None) -> dict[str, Algorithm]:
    """Algorithms by display name: a mapping's key, a SPEC as typed, or else the model's SPEC.

    `models=None` gives the default models that suit a dataset of any size.
    """
    if models is None:
        models = DEFAULT_LEAVE_ONE_OUT_MODELS if split == Split("loo", 0) else DEFAULT_MODELS
    if isinstance(models, Mapping):
        algorithms = {str(name): as_algorithm(model) for name, model in models.items()}
    else:
        algorithms = {}
        for model in models if isinstance(models, Iterable) and not isinstance(models, str) else [models]:
            algorithm = as_algorithm(model)
            name = base_name = model.strip() if isinstance(model, str) else algorithm.spec
            occurrence = 1
            while name in algorithms:
                occurrence += 1
                name = f"{base_name} ({occurrence})"
            algorithms[name] = algorithm
    if not algorithms:
        raise HalfstarError("Give at least one model to evaluate.")
    return algorithms


def select_default_models(split: Split, rating_count: int) -> tuple[dict[str, Algorithm], list[str]]:
    """The default models for a dataset of this size, and a note if it is too large for bayes."""
    models = resolve_models(None, split)
    if split.method == "loo":
        return models, []
    if rating_count <= MAX_RATINGS_FOR_BAYES:
        return models | resolve_models("bayes", split), []
    return models, [
        f"bayes is often the best model, but is left out above {MAX_RATINGS_FOR_BAYES:,} ratings to save time. "
        "To add it, name it among the models to compare, as in '--model bayes --model sgd'."
    ]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The models to evaluate, and the options for running them."""

    models: dict[str, Algorithm]
    fallback: Algorithm
    context: FitContext
    repeat_count: int = 1
    trial_count: int = 0  # of tuning within each fold
    policies: tuple[UpdatePolicy, ...] = (NEVER,)
    list_length: int = 0  # of top-N lists; 0 for none
    checkpoint_directory: str | os.PathLike[str] | None = None
    scheduler: Any = None

    @property
    def is_replay(self) -> bool:
        return self.policies != (NEVER,)

    def run_on_split(self, ratings: Ratings, split: Split) -> tuple[PredictionTable, RunInfo]:
        """Evaluate on the folds that `split` defines."""
        ratings.check_nonconstant_ratings()
        time_split_option = format_option("split", "time:0.2")
        if self.is_replay and split.method != "time":
            raise HalfstarError(
                f"{format_option('update')} replays the ratings after a cutoff time. "
                f"Add {time_split_option}, or give {format_option('test')}."
            )
        if self.list_length and split.method == "loo":
            raise HalfstarError(
                f"{format_option('lists')} needs several held-out ratings from one fit. Use another split."
            )
        run = RunInfo.from_ratings(ratings, split=str(split))
        if split == Split("loo", 0):
            table, run = self._run_leave_one_out(ratings, run)
        else:
            table, run = self._run_cross_validation(ratings, split, run)
        if ratings.times is not None and not split.is_temporal:
            update_option = format_option("update", "instant")
            run = _add_notes(run, f"For the error on future ratings, use {time_split_option} and {update_option}.")
        return replace(table, leave_one_out=split.method == "loo", is_temporal_split=split.method == "time"), run

    def run_on_test_set(self, ratings: Ratings, test_set: Ratings, run: RunInfo) -> tuple[PredictionTable, RunInfo]:
        """Evaluate on a separate test set. The arguments are the results of `remove_test_overlap`."""
        if self.is_replay:
            run = _add_notes(run, _check_temporal_leakage(ratings, test_set))
        strategy = infer_validation_method(ratings, test_set)
        folds = Folds(ratings, test_set.to_pairs(), resolve_validation_method(strategy, ratings))
        split_key = test_set.fingerprint
        if self.repeat_count > 1:
            test_set = test_set.select_rows(np.tile(np.arange(len(test_set)), self.repeat_count))
        schedule = [(0, repeat_index) for repeat_index in range(self.repeat_count)]
        table, run = self._evaluate_folds(folds, schedule, test_set, run, split_key)
        return replace(table, is_temporal_split=self.is_replay or strategy == "time"), run

    def _run_cross_validation(self, ratings: Ratings, split: Split, run: RunInfo) -> tuple[PredictionTable, RunInfo]:
        test_rows = generate_test_rows(split, ratings, self.context, self.repeat_count)
        strategy = split.validation_method
        if strategy == "time":
            strategy = resolve_validation_method(
                strategy, ratings.take(np.delete(np.arange(len(ratings)), test_rows[0]))
            )
        fold_count = len(test_rows)
        schedule = [(fold_index, fold_index * self.repeat_count // fold_count) for fold_index in range(fold_count)]
        truth = ratings.select_rows(np.concatenate(test_rows))
        folds = Folds(ratings, test_rows, strategy, split.method)
        table, run = self._evaluate_folds(folds, schedule, truth, run, split.cache_key)
        return table, _add_notes(run, split.describe_tied_times(ratings, test_rows[0]))

    def _run_leave_one_out(self, ratings: Ratings, run: RunInfo) -> tuple[PredictionTable, RunInfo]:
        if self.repeat_count > 1 or self.trial_count:
            raise HalfstarError("The split loo has nothing to repeat and no probe to tune on. Use loo:N for these.")
        models = self._get_models_to_fit()
        fold_results, notes = run_exact_leave_one_out(ratings, models, self.context)
        notes += warn_of_unused_attributes(ratings, models.values())
        user_counts = ratings.user_counts[ratings.users] - 1
        item_counts = ratings.item_counts[ratings.items] - 1
        results = self._collect_results(fold_results)
        return results.build_prediction_table(ratings, user_counts, item_counts), self._record_run(run, results, notes)

    def _evaluate_folds(
        self, folds: Folds, schedule: Schedule, truth: Ratings, run: RunInfo, split_key: str
    ) -> tuple[PredictionTable, RunInfo]:
        """Run `schedule`. `truth` concatenates its test sets, and `split_key` identifies the folds in checkpoints."""
        fold_indices = [fold_index for fold_index, _ in schedule]
        user_counts, item_counts = zip(*map(folds.count_training_ratings, fold_indices), strict=True)
        boundaries = np.cumsum([0, *map(len, user_counts)]).tolist()
        test_sets = [truth.take(slice(start, stop)) for start, stop in pairwise(boundaries)]
        scale = merge_scales(folds.ratings, truth)
        if self.is_replay:
            for policy in self.policies:
                if policy.interval_seconds:
                    check_period_unit(format_option("update", policy.name), truth.has_dates, truth.name)
            folds = replace(folds, rating_stream=build_rating_stream(test_sets[0]))
        if self.list_length:
            folds = replace(folds, list_users=[find_users_with_likes(test_set, scale) for test_set in test_sets])

        checkpoint = None
        if self.checkpoint_directory is not None:
            checkpoint = Checkpoint(self.checkpoint_directory, run.fingerprint, split_key, self.context.seed)
        notes = warn_of_unused_attributes(folds.ratings, self._get_models_to_fit().values())
        plan = FitPlan(self.policies, test_sets[0].times)
        fold_results, failure_notes = self._run_models(folds, schedule, plan, checkpoint)
        notes += failure_notes
        results = self._collect_results(fold_results)

        table = results.build_prediction_table(truth, np.concatenate(user_counts), np.concatenate(item_counts))
        if self.list_length:
            table = replace(table, lists=results.build_list_table(table, folds, fold_indices, scale))
            if self.is_replay:
                notes.append("The top lists are those at the cut, whatever the policy.")
        return table, self._record_run(run, results, notes)

    def _get_reported_models(self) -> dict[str, Algorithm]:
        """The requested models, followed by the reference model unless it is among them."""
        has_reference = REFERENCE_MODEL_NAME in self.models or any(
            model.spec == REFERENCE_MODEL_NAME for model in self.models.values()
        )
        return (
            self.models if has_reference else self.models | {REFERENCE_MODEL_NAME: as_algorithm(REFERENCE_MODEL_NAME)}
        )

    def _get_models_to_fit(self) -> dict[str | None, Algorithm]:
        """The reported models, and under the key None the fallback, unless one of them is identical to it."""
        models: dict[Any, Algorithm] = self._get_reported_models()
        return models if self._find_fallback_name() in models else models | {None: self.fallback}

    def _find_fallback_name(self) -> str | None:
        """The name of a reported model whose predictions equal the fallback's, if there is one."""
        for name, model in self._get_reported_models().items():
            if (
                model.spec == self.fallback.spec
                and model._combined_tags.reproducible
                and not self._get_trial_count(name)
            ):
                return name
        return None

    def _get_trial_count(self, name: str | None) -> int:
        return self.trial_count if name in self.models and get_searchable_params(self.models[name]) else 0

    def _run_models(
        self, folds: Folds, schedule: Schedule, plan: FitPlan, checkpoint: Checkpoint | None
    ) -> tuple[ResultsByModel, list[str]]:
        """Each model's result for each entry of `schedule`, and a note for each model that failed."""
        if self.trial_count and (untunable := [name for name in self.models if not self._get_trial_count(name)]):
            logger.warning("Nothing to tune in: %s.", ", ".join(untunable))

        def create_model_tasks(name: str | None, model: Algorithm) -> Iterator[FoldTask]:
            list_length = 0 if name is None else self.list_length
            for fold_index, repeat_index in schedule:
                context = replace(self.context, seed=self.context.seed + repeat_index)
                task = FoldTask(model, fold_index, context, self._get_trial_count(name), list_length=list_length)
                yield from plan.expand_task(task)

        models = self._get_models_to_fit()
        task_groups = [list(create_model_tasks(name, model)) for name, model in models.items()]
        result_groups = run_tasks(folds, task_groups, self.context.workers, self.scheduler, checkpoint)
        task_results, notes = self._drop_failed_models(dict(zip(models, result_groups, strict=True)))
        return {name: plan.merge_results(results) for name, results in task_results.items()}, notes

    def _drop_failed_models(self, task_results: dict[str | None, list[Any]]) -> tuple[ResultsByModel, list[str]]:
        """Drop each model that raised, with a note. Re-raises if the fallback or every requested model failed."""
        errors = {
            name: result
            for name, results in task_results.items()
            for result in results
            if isinstance(result, Exception)
        }
        if (fallback_name := self._find_fallback_name()) in errors:
            raise errors[fallback_name]
        if self.models.keys() <= errors.keys():
            raise next(iter(errors.values()))
        notes = []
        for name, error in errors.items():
            # Notes go into the report, and the messages of other exception types may contain user ids.
            cause = f": {error}" if isinstance(error, HalfstarError) else f" ({type(error).__name__})."
            notes.append(f"{name} failed and is left out{cause}")
            logger.warning("%s failed and is left out: %s", name, error)
        return {name: results for name, results in task_results.items() if name not in errors}, notes

    def _collect_results(self, fold_results: ResultsByModel) -> ExperimentResults:
        return ExperimentResults(
            models={name: results for name, results in fold_results.items() if name is not None},
            fallback=fold_results[self._find_fallback_name()],
            policies=self.policies,
            requested_names=self.models.keys(),
        )

    def _record_run(self, run: RunInfo, results: ExperimentResults, notes: Iterable[str]) -> RunInfo:
        return replace(
            _add_notes(run, *notes),
            repeats=self.repeat_count,
            seed=self.context.seed,
            fallback=self.fallback.spec,
            seconds=results.elapsed_seconds,
            selected_settings=results.selected_params,
        )


def remove_test_overlap(ratings: Ratings, test_set: Pairs) -> tuple[Ratings, Ratings, RunInfo]:
    """Disjoint training and test ratings. If `test_set` has only pairs, its ratings are moved out of `ratings`."""
    ratings.check_nonconstant_ratings()
    run = RunInfo.from_ratings(ratings, split="test")
    if not isinstance(test_set, Ratings):
        return *_split_by_pairs(ratings, test_set), run
    train_set, dropped_count = exclude_test_pairs(ratings, test_set)
    if dropped_count:
        note = f"{dropped_count:,} test pairs were also training ratings, and were kept out of training."
        run = _add_notes(run, note)
    return train_set, test_set, run


def _split_by_pairs(ratings: Ratings, test_pairs: Pairs) -> tuple[Ratings, Ratings]:
    is_test = compute_overlap_mask(ratings, test_pairs)
    match_count = int(is_test.sum())
    pair_count = len(np.unique(test_pairs.compute_pair_keys()))
    if match_count in (0, len(ratings)):
        raise HalfstarError(
            f"The test file has pairs but no ratings, and {'all' if match_count else 'none'} of the ratings in "
            f"{ratings.name} match them. Give pairs that pick out some of the ratings, or a file with ratings."
        )
    if match_count < pair_count:
        unmatched_count = pair_count - match_count
        logger.warning(
            "%s of the %s test pairs have no rating in %s.", f"{unmatched_count:,}", f"{pair_count:,}", ratings.name
        )
    return ratings.take(~is_test), ratings.take(is_test)


def _check_temporal_leakage(train_set: Ratings, test_set: Ratings) -> str | None:
    """A note if any test rating is no later than the last training rating. Raises if either set has no times."""
    train_times = train_set.exact_times
    test_times = test_set.exact_times
    if train_times is None or test_times is None:
        raise HalfstarError(f"{format_option('update')} replays ratings in order of time, so both files need times.")
    early_count = np.count_nonzero(test_times <= train_times.max())
    if not early_count:
        return None
    return (
        f"{early_count:,} of the {len(test_set):,} test ratings are no later than the last training rating, so for "
        "those every policy has seen the future."
    )


def _add_notes(run: RunInfo, *notes: str | None) -> RunInfo:
    return replace(run, notes=(*run.notes, *filter(None, notes)))
