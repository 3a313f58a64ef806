import json
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from halfstar.calibration.error_curve import fit_error_curve
from halfstar.evaluation.table import RunInfo
from halfstar.models.funk_svd.history import FeatureRecord, SplitRecord
from halfstar.reporting.feature_curves import FeatureCurves
from halfstar.utils.errors import HalfstarError

DATA_SUMMARY = {"ratings": 2000, "users": 50, "items": 60, "scale": [1, 5], "mean": 3.0}
RUN_INFO = RunInfo(data_summary=DATA_SUMMARY, name=r"<b>$\cost{$ 評価.csv", fingerprint="f00d")


def make_records(feature_count, has_validation=True, uses_curves=True):
    rng = np.random.default_rng(0)

    def make_split_record(feature_number):
        predictions = rng.uniform(1.5, 5, 2000)
        curve = fit_error_curve(predictions, predictions + rng.normal(0.3 / feature_number, 0.5, 2000), (1, 5))
        return SplitRecord(curve, 0.9 + 0.1 / feature_number, 0.9 + (0.09 if uses_curves else 0.1) / feature_number)

    return [
        FeatureRecord(
            feature_number,
            uses_curves and (feature_number <= 20 or feature_number % 20 == 0),
            make_split_record(feature_number),
            make_split_record(feature_number) if has_validation else None,
        )
        for feature_number in range(1, feature_count + 1)
    ]


def test_text_and_json_contain_offsets_and_adjusted_values():
    curves = FeatureCurves(
        make_records(3), RUN_INFO, spec="funk", records_without_curves=make_records(3, uses_curves=False)
    )
    row = curves.records[1].probe.curve.to_records()[0]
    assert json.loads(json.dumps(curves.to_dict(), allow_nan=False))["features"][1]["probe"]["curve"][0] == row
    text = curves.text(2)
    assert f"{row['offset']:+.4f}" in text and f"{row['adjusted']:.4f}" in text
    assert max(map(len, text.splitlines())) <= 80
    assert curves.verdict.endswith("probe RMSE ends at 0.9300, against 0.9333 with curves off.")
    assert str(curves) == curves.text(1)
    with pytest.raises(HalfstarError, match="from 1 to 3"):
        curves.text(0)


def test_plots_draw_recorded_values():
    curves = FeatureCurves(
        make_records(3), RUN_INFO, spec="funk", records_without_curves=make_records(3, uses_curves=False)
    )

    def get_line_data(ax):
        return {line.get_label(): list(line.get_ydata()) for line in ax.lines}

    curve = curves.records[1].probe.curve
    assert get_line_data(curves.plot_offsets(Figure().subplots(), 2))["probe"] == list(curve.offsets[curve.counts > 1])
    assert get_line_data(curves.plot_adjusted(Figure().subplots(), 2))["probe"] == list(
        curve.adjusted[curve.counts > 1]
    )
    assert get_line_data(curves.plot_strength(Figure().subplots()))["probe"][1] == curve.strength
    assert get_line_data(curves.plot_rmse(Figure().subplots()))["curves off"] == pytest.approx(
        [1.0, 0.95, 0.9 + 0.1 / 3]
    )


def test_plot_features_labels_applied_and_skipped_curves():
    figure = Figure()
    FeatureCurves(make_records(40), RUN_INFO, spec="funk").plot_features(figure)
    titles = {ax.get_title() for ax in figure.axes}
    assert len(titles) == 12
    assert titles >= {"1: applied", "20: applied", "21: not applied", "39: not applied", "40: applied"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("feature_count", "has_validation"), [(1, False), (5, True)])
def test_plot_and_report_write_files(tmp_path, feature_count, has_validation):
    curves = FeatureCurves(make_records(feature_count, has_validation), RUN_INFO, spec="funk")
    curves.plot(tmp_path / "c.png")
    curves.plot(tmp_path / "c.svg")
    curves.report(tmp_path / "c.html")
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(tmp_path / "c.svg").getroot().tag.endswith("svg")
    page = (tmp_path / "c.html").read_text()
    assert page.count("<img") == page.count("<figcaption>") == 5
    assert "<b>" not in page and "f00d" in page
    with pytest.raises(HalfstarError, match=r"\.png or \.svg"):
        curves.plot(tmp_path / "c.txt")


def test_fit_without_features_is_reported(tmp_path):
    curves = FeatureCurves([], RUN_INFO, spec="funk")
    curves.report(tmp_path / "c.html")
    for output in (str(curves), curves._repr_html_(), (tmp_path / "c.html").read_text()):
        assert "kept no features" in output
    assert curves.to_dict()["features"] == []
    with pytest.raises(HalfstarError, match="features=10"):
        curves.plot(tmp_path / "c.png")
