"""The public functions that train models: `evaluate`, `curves` and `tune`."""

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from halfstar.api.splitting import read_split_input
from halfstar.data.ratings import Ratings
from halfstar.data.splits import DEFAULT_SPLIT, Split
from halfstar.data.validation_splits import resolve_validation_method
from halfstar.evaluation.analysis import check_missing_and_loss
from halfstar.evaluation.scoring.slicing import (
    ContextSource,
    add_slices_and_weights,
    check_requested_columns,
    create_column_request,
    read_attribute_contexts,
)
from halfstar.evaluation.table import MAX_LIST_LENGTH, RunInfo
from halfstar.io.arguments import DaskClient, ReadKeywords, Source, drop_feature_keywords
from halfstar.io.readers.datasets import ensure_cache_directory
from halfstar.io.readers.paths import PathName
from halfstar.io.reading import read, read_test_set, read_with_context
from halfstar.io.writers.inputs import get_input_mode
from halfstar.model_selection.experiment import Experiment, remove_test_overlap, resolve_models, select_default_models
from halfstar.model_selection.folds import MAX_REPEATS
from halfstar.model_selection.replay import parse_policies
from halfstar.model_selection.tuning import DEFAULT_TRIAL_COUNT, HyperparameterSearch, Tuning
from halfstar.pipeline.fit import warn_of_unused_attributes
from halfstar.reporting.result import Result
from halfstar.training.checkpoint import Checkpoint
from halfstar.training.context import FitContext
from halfstar.training.spec import ModelLike, as_algorithm
from halfstar.training.training_set import Training
from halfstar.utils.errors import HalfstarError, format_option, logger, validate_integer
from halfstar.utils.signatures import validate_arguments
from halfstar.utils.threads import ThreadPool
lazy from halfstar.models.funk_svd.model import Funk, fit_history
lazy from halfstar.reporting.feature_curves import FeatureCurves

_OWNER_ONLY_MODE = 0o700


@validate_arguments
def evaluate(
    ratings: Source,
    models: ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike] | None = None,
    split: str | None = None,
    *,
    test: Source | None = None,
    core: int | None = None,
    repeats: int = 1,
    fallback: ModelLike = "bias",
    missing: str | None = None,
    loss: str = "rmse",
    tune: int = 0,
    update: str | Iterable[str] | None = None,
    lists: int | None = None,
    slice: str | Iterable[str] | None = None,
    seed: int = 0,
    threads: int | None = None,
    checkpoint: PathName | None = None,
    scheduler: str | DaskClient | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Result:
    """Train each model on the training set of each fold, and evaluate it on the held-out ratings.

    `models` is one model, a list, or a dict by name: SPECs, halfstar models, or any objects with `fit` and
    `predict`. The default is bias, funk, sgd, item-knn and, up to 2 million ratings, bayes.

    `split` defaults to "kfold:5". Alternatively, `test` is a set of held-out ratings, or of pairs to remove from
    `ratings`. `core` first applies a k-core filter: it drops users and items of `ratings` until each has at least
    that many ratings. `tune` is the number of tuning trials inside each fold.

    `update` replays the ratings after a temporal split under one or more policies: "never", "instant", a period such
    as "1d", or "refit:30d". `lists` also evaluates top-N lists of that length. `slice` names columns or attributes by
    which to group the errors. `scheduler` is a Dask address or client. Other keywords are passed to `halfstar.read`.
    """
    if test is not None and split is not None:
        raise HalfstarError(f"Specify either {format_option('test')} or {format_option('split')}, not both.")
    check_missing_and_loss(missing, loss)
    parsed_split = Split.parse(split or DEFAULT_SPLIT)
    column_request = create_column_request(slice)
    experiment = Experiment(
        models=resolve_models(models, parsed_split),
        fallback=as_algorithm(fallback),
        context=FitContext(seed, ThreadPool(threads), loss=loss),
        repeat_count=validate_integer(repeats, "repeats", 1, MAX_REPEATS),
        trial_count=validate_integer(tune, "tune", 0),
        policies=parse_policies(update),
        list_length=0 if lists is None else validate_integer(lists, "lists", 1, MAX_LIST_LENGTH),
        checkpoint_directory=checkpoint,
        scheduler=scheduler,
    )
    needs_times = experiment.is_replay or any(
        model.uses_times for model in [*experiment.models.values(), experiment.fallback]
    )
    dataset, metadata, parsed_split, notes = read_split_input(
        ratings, parsed_split, core, column_request, needs_times, threads, read_options
    )
    if models is None:  # bayes is added after reading, so it uses unambiguous times but does not require them
        default_models, selection_notes = select_default_models(parsed_split, len(dataset))
        experiment = replace(experiment, models=default_models)
        notes += selection_notes
    column_sources: list[ContextSource] = []
    if test is None:
        attribute_sources = read_attribute_contexts(column_request, dataset, dataset, read_options)
        column_sources = [(dataset, metadata), *attribute_sources]
        check_requested_columns(column_request, column_sources)
        table, run_info = experiment.run_on_split(dataset, parsed_split)
    else:
        test_pairs, test_metadata = read_with_context(
            test, column_request, "test", times=needs_times, threads=threads, **drop_feature_keywords(read_options)
        )
        if column_request.slices:
            attribute_sources = read_attribute_contexts(column_request, test_pairs, dataset, read_options)
            column_sources = [(test_pairs, test_metadata), (dataset, metadata), *attribute_sources]
        check_requested_columns(column_request, column_sources)
        # Rebinding `dataset` frees the unfiltered columns before any fit.
        dataset, truth, run_info = remove_test_overlap(dataset, test_pairs)
        truth = replace(truth, mode=get_input_mode(dataset, truth, test))
        table, run_info = experiment.run_on_test_set(dataset, truth, run_info)
    run_info = replace(run_info, notes=(*notes, *run_info.notes))
    table, run_info = add_slices_and_weights(table, run_info, column_request, column_sources)
    return Result(table, run_info, missing=missing, loss=loss, threads=threads)


@validate_arguments
def curves(
    ratings: Source,
    model: ModelLike = "funk",
    *,
    compare: bool = True,
    probe: Source | None = None,
    loss: str = "rmse",
    seed: int = 0,
    threads: int | None = None,
    **read_options: Unpack[ReadKeywords],
) -> FeatureCurves:
    """Return Funk SVD's error curves on the training and validation sets, for each feature.

    `compare` also fits without curves, to measure their gain. `probe` is the validation set: ratings, or pairs to
    remove from `ratings`, like Netflix's probe.txt. Other keywords are passed to `halfstar.read`.
    """
    funk = as_algorithm(model)
    if not isinstance(funk, Funk):
        raise HalfstarError(
            f"Only funk has an error curve for each feature; got {format_option('model', funk.spec)}. "
            "The report of evaluate shows the final error curve of any model."
        )
    context = FitContext(seed, ThreadPool(threads), loss=loss)
    dataset = _read_training_ratings(ratings, needs_times=False, threads=threads, read_options=read_options)
    training = Training(dataset, context)
    if probe is not None:
        validation_set = read_test_set(probe, times=False, threads=threads, **drop_feature_keywords(read_options))
        training = training.with_validation_set(validation_set)
    records = fit_history(funk, training)
    records_without_curves = None
    if compare and records and funk.curves != "off":
        records_without_curves = fit_history(funk.with_params(curves="off", features=len(records)), training)
    run_info = RunInfo.from_ratings(dataset, seed=context.seed)
    return FeatureCurves(records, run_info, spec=funk.spec, records_without_curves=records_without_curves)


@validate_arguments
def tune(
    ratings: Source,
    model: ModelLike,
    trials: int | None = None,
    seconds: float | None = None,
    *,
    split: str = DEFAULT_SPLIT,
    loss: str = "rmse",
    seed: int = 0,
    threads: int | None = None,
    checkpoint: PathName | None = None,
    scheduler: str | DaskClient | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Tuning:
    """Search the hyperparameters that `model` leaves unset, for a number of `trials` (default 40) or `seconds`.

    Trials are scored on a validation set that is drawn like the test set of `split`. With a `checkpoint` directory,
    the same call resumes after an interruption. Other keywords are passed to `halfstar.read`.
    """
    trial_count = None if trials is None else validate_integer(trials, "trials", 1)
    if seconds is not None and not 0 < seconds < math.inf:
        raise HalfstarError(f"The time limit must be finite and more than 0; got {format_option('seconds', seconds)}.")
    if trial_count is None and seconds is None:
        trial_count = DEFAULT_TRIAL_COUNT
    parsed_split = Split.parse(split)
    algorithm = as_algorithm(model)
    dataset = _read_training_ratings(ratings, parsed_split.is_temporal or algorithm.uses_times, threads, read_options)
    parsed_split.check_has_times(dataset)
    warn_of_unused_attributes(dataset, [algorithm])
    search_checkpoint = None
    if checkpoint is not None and algorithm._combined_tags.reproducible:
        job_key = "tune", algorithm.spec, parsed_split.validation_method, loss, seed
        search_checkpoint = Checkpoint(checkpoint, dataset.fingerprint, *job_key)
    thread_pool = ThreadPool(threads)
    validation_method = resolve_validation_method(parsed_split.validation_method, dataset)
    context = FitContext(seed, thread_pool, validation_method, loss, search_checkpoint)
    tuning = HyperparameterSearch(Training(dataset, context), algorithm, scheduler).run(trial_count, seconds)
    if search_checkpoint:
        search_checkpoint.clear()
    return tuning


def ensure_tuning_cache_directory() -> Path | None:
    """Create and return the default checkpoint directory of `halfstar tune`, or None if it is not writable.

    Trials disclose information about the ratings, so only the owner has access.
    """
    with suppress(OSError, HalfstarError):
        directory = ensure_cache_directory() / "tuning"
        directory.mkdir(_OWNER_ONLY_MODE, exist_ok=True)
        directory.chmod(_OWNER_ONLY_MODE)
        if os.access(directory, os.W_OK):
            return directory
    logger.warning(
        "The cache directory is not writable, so this search cannot resume. Specify another directory with %s.",
        format_option("checkpoint"),
    )
    return None


def _read_training_ratings(
    source: Source, needs_times: bool, threads: int | None, read_options: ReadKeywords
) -> Ratings:
    """Read ratings, and raise `HalfstarError` if they are all equal."""
    ratings = read(source, times=needs_times, threads=threads, **read_options)
    ratings.check_nonconstant_ratings()
    return ratings
