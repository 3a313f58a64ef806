"""The training history of Funk SVD: the error curves and RMSE after each factor."""

from dataclasses import dataclass

import numpy as np

from halfstar.calibration.error_curve import ErrorCurve
from halfstar.training.training_set import RatingScale
from halfstar.utils.arrays import Array

TRAIN_SPLIT = 0
VALIDATION_SPLIT = 1


@dataclass(frozen=True)
class SplitRecord:
    """The errors on the training set or the validation set after one factor, on the original rating scale."""

    curve: ErrorCurve  # measured before any correction
    rmse_before: float  # after adding the factor
    rmse_after: float  # after also subtracting the curve, if it was applied


@dataclass(frozen=True)
class FeatureRecord:
    """The error curves and RMSE after one factor."""

    feature: int  # 1-based
    applied: bool
    train: SplitRecord
    probe: SplitRecord | None  # None if there was no validation set


def allocate_history(factor_count: int, bin_count: int) -> dict[str, Array]:
    """Return the history's state arrays, indexed by factor and then by split. Values are on the normalized scale."""
    return {
        "history_curves": np.zeros((factor_count, 2, 3, bin_count)),  # counts, offsets and standard errors
        "history_rmse": np.full((factor_count, 2, 2), np.nan),  # before and after the curve
        "history_applied": np.zeros(factor_count, bool),
    }


def write_history_entry(
    history: dict[str, Array], factor_index: int, split: int, curve: ErrorCurve, rmse_before: float, rmse_after: float
) -> None:
    history["history_curves"][factor_index, split] = curve.counts, curve.offsets, curve.standard_errors
    history["history_rmse"][factor_index, split] = rmse_before, rmse_after


def read_history(history: dict[str, Array], scale: RatingScale) -> list[FeatureRecord]:
    """Convert the history's state arrays to records on the original rating scale."""

    def read_split(factor_index: int, split: int) -> SplitRecord:
        counts, offsets, standard_errors = history["history_curves"][factor_index, split]
        curve = ErrorCurve(
            scale.low, scale.high, counts.astype(np.int64), offsets * scale.unit, standard_errors * scale.unit
        )
        rmse_before, rmse_after = (history["history_rmse"][factor_index, split] * scale.unit).tolist()
        return SplitRecord(curve, rmse_before, rmse_after)

    has_validation = ~np.isnan(history["history_rmse"][:, VALIDATION_SPLIT, 0])
    return [
        FeatureRecord(
            feature=factor_index + 1,
            applied=applied,
            train=read_split(factor_index, TRAIN_SPLIT),
            probe=read_split(factor_index, VALIDATION_SPLIT) if has_validation[factor_index] else None,
        )
        for factor_index, applied in enumerate(history["history_applied"].tolist())
    ]
