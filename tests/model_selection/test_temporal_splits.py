"""The training set of a temporal split holds each rating's latest version before the cutoff."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import simulate_ratings

import halfstar as hs


class RecordingModel:
    training_sets: ClassVar[list] = []

    def fit(self, ratings):
        self.training_sets.append(set(zip(*ratings.columns().values(), strict=True)))

    def predict(self, users, items):
        return np.full(len(users), 3.0)


def evaluate_and_record(*args, **options):
    """The result of `evaluate`, and the rows of the first training set."""
    RecordingModel.training_sets.clear()
    return hs.evaluate(*args, **options), RecordingModel.training_sets[0]


def get_latest_versions(frame):
    return set(frame.sort_values("time").drop_duplicates(["user", "item"], keep="last").itertuples(index=False))


@st.composite
def draw_revised_ratings(draw):
    rows = draw(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("wxyz"), st.integers(1, 5)), min_size=8))
    frame = pd.DataFrame(rows, columns=["user", "item", "rating"])
    return frame.assign(time=10**9 + np.array(draw(st.permutations(range(len(frame))))))


@pytest.mark.parametrize("split", ["time:0.4", "last:1"])
@given(draw_revised_ratings())
def test_revision_after_cutoff_keeps_earlier_version_in_training(split, frame):
    ratings = hs.read(frame)
    assume(len(set(ratings.values)) > 1 and ratings.user_counts.max() > 1 and len(ratings) > 2)
    result, training_rows = evaluate_and_record(ratings, RecordingModel(), split)
    test = result.predictions()
    if split.startswith("time"):
        cutoffs = test.time.min()
    else:
        cutoffs = frame.user.map(test.groupby("user").time.min()).fillna(2e9)
    assert training_rows == get_latest_versions(frame[frame.time < cutoffs])
    assert test.item_ratings.tolist() == [sum(row[1] == item for row in training_rows) for item in test["item"]]


def test_later_test_file_and_time_validation_keep_earlier_versions():
    frame = pd.DataFrame(simulate_ratings().columns())
    revisions = frame[:1200].assign(rating=6 - frame.rating, time=frame.time.max() + 1 + np.arange(1200))
    assert evaluate_and_record(frame, RecordingModel(), test=revisions)[1] == get_latest_versions(frame)
    assert evaluate_and_record(pd.concat([frame, revisions]), RecordingModel(), test=revisions)[
        1
    ] == get_latest_versions(frame)
    RecordingModel.training_sets.clear()
    hs.Calibrated(RecordingModel()).fit(pd.concat([frame, revisions]), probe="time")
    assert RecordingModel.training_sets[0] == get_latest_versions(frame)


def test_take_rejects_duplicate_rows():
    assert len(simulate_ratings().take([3, 1, -1])) == 3
    for rows in ([0, 0], np.array([7999, -1])):
        with pytest.raises(hs.HalfstarError, match="each row once"):
            simulate_ratings().take(rows)
