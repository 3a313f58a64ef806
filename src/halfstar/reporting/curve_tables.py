"""Tables of error curves, and of the curves that Funk SVD records for each feature."""

from collections.abc import Sequence

from halfstar.calibration.error_curve import ErrorCurve
from halfstar.models.funk_svd.history import FeatureRecord, SplitRecord
from halfstar.reporting.formatting import MISSING_VALUE, NumberFormatter
from halfstar.reporting.layout import Table


def get_stages(record: FeatureRecord) -> dict[str, SplitRecord]:
    """A feature's results on the training set ("train") and on any validation set ("probe")."""
    return {"train": record.train} | ({"probe": record.probe} if record.probe else {})


def get_common_stage_name(*fits: Sequence[FeatureRecord]) -> str:
    """The set on which `fits` can be compared: "probe" if each has a validation set, else "train"."""
    return "probe" if all(record.probe for records in fits for record in records) else "train"


def create_curve_formatter(curve: ErrorCurve) -> NumberFormatter:
    return NumberFormatter.from_scale((curve.low, curve.high))


def build_curve_table(title: str, curve: ErrorCurve) -> Table:
    """A row for each nonempty bin, with its offset and its adjusted rating."""
    formatter = create_curve_formatter(curve)
    rows = [
        [
            f"{row['predicted']:zg}",
            f"{row['ratings']:,}",
            formatter.format_value(row["offset"], signed=True),
            formatter.format_value(row["standard_error"]),
            formatter.format_value(row["adjusted"]),
        ]
        for row in curve.to_records()
    ]
    return Table(title, ["predicted", "ratings", "offset", "standard error", "adjusted"], rows)


def build_feature_table(records: Sequence[FeatureRecord]) -> Table:
    formatter = create_curve_formatter(records[0].train.curve)
    stage_names = ["train", "probe"] if any(record.probe for record in records) else ["train"]

    def format_row(record: FeatureRecord) -> list[str]:
        cells = [str(record.feature), "yes" if record.applied else "no"]
        for stage in map(get_stages(record).get, stage_names):
            if stage is None:
                cells += [MISSING_VALUE] * 3
            else:
                cells += map(formatter.format_value, (stage.curve.strength, stage.rmse_before, stage.rmse_after))
        return cells

    headings = [f"{name}\n{metric}" for name in stage_names for metric in ("strength", "before", "after")]
    title = "Each feature's curve, and the RMSE before and after it"
    return Table(title, ["feature", "curve\napplied", *headings], [format_row(record) for record in records])
