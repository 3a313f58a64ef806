"""`calibrate` and its result: an error curve that corrects the predictions of any system."""

from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from halfstar.data.arrow import from_numpy
from halfstar.data.overlap import compute_overlap_mask
from halfstar.evaluation.analysis import check_missing_and_loss
from halfstar.evaluation.scoring.calibration import (
    CROSS_VALIDATION_FOLD_COUNT,
    CalibrationFit,
    fit_calibration,
    resolve_model_name,
)
from halfstar.evaluation.scoring.logs import consolidate_log
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.predictions import get_fallback_flags, read_predictions
from halfstar.io.readers.paths import PathName
from halfstar.io.schema.predictions import SOURCE_COLUMN, format_sources
from halfstar.io.writers.files import check_output
from halfstar.io.writers.inputs import get_input_mode
from halfstar.io.writers.tables import write_table
from halfstar.reporting.curve_tables import build_curve_table
from halfstar.reporting.layout import Section
from halfstar.reporting.serialization import serialize_calibration_gain
from halfstar.reporting.text import render_text
from halfstar.reporting.verdict import format_calibration_verdict
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, logger
from halfstar.utils.signatures import validate_arguments


@validate_arguments
class Calibration:
    """An error curve that corrects one system's predictions, with its cross-validated gain."""

    def __init__(self, fit: CalibrationFit, mode: int, threads: int | None, read_options: ReadKeywords) -> None:
        self.curve = fit.curve
        self._fit = fit
        self._mode = mode  # the permissions of the ratings and predictions on which the curve was fitted
        self._threads = threads
        self._read_options = read_options

    def apply(self, predictions: ArrayLike) -> Array:
        """Return an array of predictions, corrected and clipped to the scale. NaN stays NaN."""
        try:
            values = np.asarray(predictions, np.float64)
        except TypeError, ValueError:
            raise HalfstarError("predictions must be an array of numbers. For a file or frame, use save.") from None
        return self.curve.apply(values)

    def save(self, source: Source, path: PathName | None) -> None:
        """Correct a file or frame of predictions and write `user,item,prediction` in the same order."""
        check_output(path, [source])
        predictions = read_predictions(source, threads=self._threads, **self._read_options)
        if predictions.is_positional:
            raise HalfstarError(
                f"{predictions.name} has no ids to write with its predictions. Add user and item columns."
            )
        if predictions.context.model_names is not None:
            consolidated = consolidate_log(predictions, None, backtest=True)
            if len(consolidated.columns) > 1:
                predictions = consolidated
        model_name = resolve_model_name(predictions, self._fit.name if len(predictions.columns) > 1 else None)
        corrected_values = self.apply(predictions.columns[model_name])
        pairs = predictions.pairs
        if overlap_count := np.count_nonzero(compute_overlap_mask(self._fit.truth, pairs)):
            logger.warning(
                "The curve was fitted on %s of the pairs in %s; errors measured on those pairs would be "
                "optimistically biased.",
                f"{overlap_count:,}",
                predictions.name,
            )
        columns = {
            "user": pairs.user_ids.decode_to_arrow(pairs.users),
            "item": pairs.item_ids.decode_to_arrow(pairs.items),
            "prediction": from_numpy(corrected_values, ~np.isnan(corrected_values)),
        }
        if (fallback_flags := get_fallback_flags(predictions).get(model_name)) is not None:
            columns[SOURCE_COLUMN] = format_sources(fallback_flags == 1)
        if predictions.folds is not None:  # otherwise the output could be calibrated again as if it were one fold
            columns["fold"] = from_numpy(predictions.folds)
        write_table([pa.table(columns)], path, mode=self._mode & predictions.mode)

    @property
    def verdict(self) -> str:
        """One sentence on whether the curve reduces the error."""
        return format_calibration_verdict(self._fit.gain, self._fit.loss, (self.curve.low, self.curve.high))

    def to_dict(self) -> dict[str, Any]:
        """The `--json` object."""
        return {
            "name": self._fit.name,
            "ratings": len(self._fit.truth),
            "scale": [self.curve.low, self.curve.high],
            "loss": self._fit.loss,
            "verdict": self.verdict,
            "gain": serialize_calibration_gain(self._fit.gain),
            "curve": self.curve.to_records(),
            "notes": list(self._fit.notes),
        }

    def __repr__(self) -> str:
        title = f"Error curve of {self._fit.name}, on {len(self._fit.truth):,} ratings"
        explanation = (
            "Offsets are shrunk by their standard errors before they are applied. "
            f"The gain is measured by {CROSS_VALIDATION_FOLD_COUNT}-fold cross-validation."
        )
        section = Section(title, [build_curve_table(title, self.curve)], [explanation])
        return render_text([section, *self._fit.notes, self.verdict])


@validate_arguments
def calibrate(
    truth: Source,
    predictions: Source,
    *,
    model: str | None = None,
    fold: int | None = None,
    loss: str = "rmse",
    seed: int = 0,
    threads: int | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Calibration:
    """Fit an error curve on predictions of known ratings, to correct other predictions of the same system.

    `model` selects a column if `predictions` has several. If the predictions have folds, only one `fold` is used, by
    default the first. Other keywords are passed to `halfstar.read`.
    """
    check_missing_and_loss(None, loss)
    fit = fit_calibration(truth, predictions, model, fold, loss, seed, threads, read_options)
    return Calibration(fit, get_input_mode(fit.truth, predictions), threads, read_options)
