"""`score`: evaluate predictions from any system against the true ratings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from halfstar.evaluation.analysis import check_missing_and_loss
from halfstar.evaluation.gate import DEFAULT_MARGIN, check_margin
from halfstar.evaluation.scoring.lists import build_list_table
from halfstar.evaluation.scoring.slicing import create_column_request
from halfstar.evaluation.scoring.table_builder import build_prediction_table
from halfstar.evaluation.table import MAX_LIST_LENGTH
from halfstar.io.arguments import Predictor, ReadKeywords, Source
from halfstar.io.writers.inputs import get_input_mode
from halfstar.reporting.result import ListResult, Result
from halfstar.utils.errors import HalfstarError, format_option, validate_integer
from halfstar.utils.signatures import validate_arguments


@validate_arguments
def score(
    truth: Source,
    predictions: Source | None = None,
    *,
    train: Source | None = None,
    fallback: str | Predictor | type[Any] = "bias",
    missing: str | None = None,
    loss: str = "rmse",
    lists: int | None = None,
    slice: str | Iterable[str] | None = None,
    weight: str | None = None,
    gate: str | None = None,
    margin: float = DEFAULT_MARGIN,
    backtest: bool = False,
    seed: int = 0,
    threads: int | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Result | ListResult:
    """Compare predictions with the true ratings, joined on user and item.

    `predictions` is a file, a frame or an array in the order of `truth`, a list of them, or a dict of them by name.
    Omit it if `truth` has a column for each model.

    Blank, NaN and absent predictions are abstentions. With `train`, the `fallback` model is fitted on those ratings
    and replaces abstentions, and `bias` is added as a reference. Without it, models are ranked on the ratings that
    all of them predicted. `missing` ("fallback" or "common") selects between these evaluation sets, and `loss`
    ("rmse" or "mae") is the metric.

    A prediction whose `source` is "fallback" lowers the coverage, and is scored as served. One served after its
    rating is an abstention, unless `backtest` states that the model was trained without the true ratings.

    `slice` names columns or attributes by which to group the errors, and `weight` a column of sample weights.
    With `gate`, the result's `passed` is a non-inferiority test: whether that model's error is at most `margin` above
    every other model's. See `Result.gate`.

    With `lists`, the files are top-N lists of `user`, `item` and `rank` or `score`, evaluated at that length; `train`
    then adds the references `popular` and `trending`. Other keywords are passed to `halfstar.read`.
    """
    check_missing_and_loss(missing, loss)
    check_margin(margin)
    column_request = create_column_request(slice, weight)
    if lists is not None:
        if column_request.slices or weight is not None or gate is not None:
            option_names = "{}, {} and {}".format(*map(format_option, ("slice", "weight", "gate")))
            raise HalfstarError(
                f"{option_names} apply to predictions and cannot be combined with {format_option('lists')}."
            )
        list_length = validate_integer(lists, "lists", 1, MAX_LIST_LENGTH)
        return ListResult(*build_list_table(truth, predictions, train, list_length, seed, threads, read_options))
    table, run_info = build_prediction_table(
        truth, predictions, train, fallback, loss, seed, threads, read_options, column_request, backtest
    )
    attribute_sources = read_options.get("user_features"), read_options.get("item_features")
    mode = get_input_mode(table.truth, predictions, train, *attribute_sources)
    table = replace(table, truth=replace(table.truth, mode=mode))
    return Result(table, run_info, missing=missing, loss=loss, gate=gate, margin=margin, threads=threads)
