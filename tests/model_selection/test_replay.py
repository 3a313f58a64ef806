"""A replay predicts each rating from the earlier ratings that its update policy has applied."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from samples import QUICK_SPECS

import halfstar as hs
from halfstar.model_selection import folds

SECONDS_PER_DAY = 86_400
START_TIME = 1_704_067_200  # 2024-01-01
CUTOFF = START_TIME + 30 * SECONDS_PER_DAY
SPLIT = "time:2024-01-31"
PERIOD_SECONDS = {"instant": 1, "6h": 6 * 3600, "2d": 2 * SECONDS_PER_DAY}


@cache
def simulate_events(tied_versions=False):
    """Ratings sorted by time, with tied times, revised ratings, and users and items that are new after the cutoff.

    With `tied_versions`, the ratings that are later revised also share their times with other ratings.
    """
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(hs.simulate(1500, 60, 50, seed=0).columns())
    is_test = frame.user.isin(frame.user.unique()[-2:]) | frame.item.isin(frame.item.unique()[-2:])
    is_test |= rng.random(len(frame)) < 0.06
    frame["time"] = np.where(
        is_test, CUTOFF + 3 * 3600 * rng.integers(0, 40, 1500), rng.integers(START_TIME, CUTOFF, 1500)
    )
    revisions = pd.concat([frame[is_test].sample(15, random_state=0), frame[~is_test].sample(15, random_state=0)])
    revisions = revisions.assign(rating=6 - revisions.rating, time=np.maximum(revisions.time, CUTOFF) + SECONDS_PER_DAY)
    if not tied_versions:
        frame.loc[revisions.index, "time"] += 1 + np.arange(30)
    return pd.concat([frame, revisions]).sort_values("time", kind="stable").reset_index(drop=True)


def split_at_cutoff(frame=None):
    frame = simulate_events() if frame is None else frame
    return frame[frame.time < CUTOFF], frame[frame.time >= CUTOFF]


def get_filled_predictions(result, name):
    """A model's predictions with abstentions filled by the fallback, indexed by user, item and time."""
    table = result.table
    predictions = table.predictions[name]
    rows = pd.DataFrame(table.truth.columns())[["user", "item", "time"]]
    return pd.Series(
        np.where(np.isnan(predictions), table.get_fallback(name), predictions), pd.MultiIndex.from_frame(rows)
    )


def predict_batch(model, batch):
    predictions = model.predict(batch.user.to_numpy(), batch.item.to_numpy(), batch.time.to_numpy())
    return pd.Series(predictions, pd.MultiIndex.from_frame(batch[["user", "item", "time"]]))


def replay_naively(model, test, period_seconds):
    """Alternate `predict` and `update` over batches of `period_seconds`."""
    predictions = []
    for _, batch in test.groupby((test.time - CUTOFF) // period_seconds):
        predictions.append(predict_batch(model, batch))
        model.update(batch)
    return pd.concat(predictions)


def assert_predictions_close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(actual, expected[actual.index], atol=atol)


class LatestRating:
    """Predicts each item's latest rating. Has no `update` method."""

    def fit(self, ratings):
        self.latest = {}
        self.record_ratings(ratings)

    def record_ratings(self, ratings):
        frame = pd.DataFrame(ratings.columns()).sort_values("time", kind="stable")
        self.latest |= zip(frame.item, frame.rating, strict=True)

    def predict(self, users, items):
        return [self.latest.get(item, np.nan) for item in items]


class OnlineLatestRating(LatestRating):
    update = LatestRating.record_ratings


def test_events_contain_all_edge_cases():
    train, test = split_at_cutoff()
    assert set(test.user) - set(train.user) and set(test.item) - set(train.item)
    assert test.duplicated(["user", "time"]).any() and test.duplicated(["user", "item"]).any()
    assert len(test.merge(train, on=["user", "item"])) and test.time.min() == CUTOFF


@pytest.mark.parametrize(
    ("name", "fallback"),
    [*((name, "bias") for name in ("sgd", "bayes", "bias", "user-mean", "item-knn")), ("sgd", "item-mean")],
)
def test_replay_matches_naive_loop_at_any_thread_count(name, fallback):
    train, test = split_at_cutoff()
    options = {"test": test, "update": list(PERIOD_SECONDS), "fallback": fallback}
    single_threaded, multithreaded = (
        hs.evaluate(train, {"model": QUICK_SPECS[name]}, threads=threads, **options) for threads in (1, 3)
    )
    assert single_threaded.predictions("arrow") == multithreaded.predictions("arrow")
    for policy, period_seconds in PERIOD_SECONDS.items():
        model = hs.as_model(QUICK_SPECS[name]).fit(train, fallback=fallback, probe="time")
        assert_predictions_close(
            get_filled_predictions(single_threaded, f"model@{policy}"), replay_naively(model, test, period_seconds)
        )


def test_revised_rating_is_applied_first_among_tied_times():
    """Reading does not preserve its position among tied times, so a loop in file order differs slightly."""
    train, test = split_at_cutoff(simulate_events(tied_versions=True))
    actual = get_filled_predictions(hs.evaluate(train, "sgd", test=test, update="instant"), "sgd")
    revised_first = test.assign(last=~test.duplicated(["user", "item"], keep="last")).sort_values(["time", "last"])
    for ordered_test, atol in ((revised_first.drop(columns="last"), 1e-5), (test, 0.01)):
        assert_predictions_close(
            actual, replay_naively(hs.as_model("sgd").fit(train, probe="time"), ordered_test, 1), atol
        )


@pytest.mark.parametrize("name", ["bias", "user-mean", "item-knn"])
def test_time_split_replay_matches_separate_test_set(name):
    train, test = split_at_cutoff()
    split_result = hs.evaluate(simulate_events(), name, SPLIT, update="instant")
    assert_predictions_close(
        get_filled_predictions(split_result, name),
        get_filled_predictions(hs.evaluate(train, name, test=test, update="instant"), name),
    )


@pytest.mark.parametrize(("hours", "value"), [(0, 50), (51, 1), (51, 50)])  # 50 would stretch an inferred scale
def test_ratings_do_not_affect_earlier_or_simultaneous_predictions(hours, value):
    frame = simulate_events()
    change_time = CUTOFF + 3600 * hours
    changed = frame.assign(rating=frame.rating.mask(frame.time >= change_time, value))
    models = {"sgd": "sgd", "bayes": QUICK_SPECS["bayes"], "knn": "item-knn", "custom": OnlineLatestRating()}
    options = {"update": ["instant", "6h", "refit:2d"], "loss": "mae" if hours else "rmse"}
    before, after = (hs.evaluate(ratings, models, SPLIT, **options) for ratings in (frame, changed))
    is_unaffected = before.table.truth.times <= change_time
    assert is_unaffected.any() and len(list(after)) == 15
    for name in before:
        np.testing.assert_array_equal(
            get_filled_predictions(before, name)[is_unaffected],
            get_filled_predictions(after, name)[is_unaffected],
            name,
        )
        assert (get_filled_predictions(before, name) != get_filled_predictions(after, name)).any()


def test_policies_are_independent_and_never_matches_time_split():
    models = {"sgd": "sgd", "bayes": QUICK_SPECS["bayes"]}
    all_policies = hs.evaluate(simulate_events(), models, SPLIT, update=["instant", "refit:3d", "never", "1d"])
    for policy in (None, "1d"):
        single_policy = hs.evaluate(simulate_events(), models, SPLIT, update=policy)
        for name in single_policy:
            assert_predictions_close(
                get_filled_predictions(single_policy, name),
                get_filled_predictions(all_policies, f"{name}@{policy or 'never'}"),
                1e-9,
            )


@pytest.mark.parametrize("name", ["bias", "user-mean", "slope-one"])
def test_refit_policy_matches_manual_refits(name):
    frame = simulate_events()
    _, test = split_at_cutoff()
    expected = [
        predict_batch(
            hs.as_model(name).fit(frame[frame.time < CUTOFF + period * 2 * SECONDS_PER_DAY], probe="time"), batch
        )
        for period, batch in test.groupby((test.time - CUTOFF) // (2 * SECONDS_PER_DAY))
    ]
    assert len(expected) == 3
    assert_predictions_close(
        get_filled_predictions(hs.evaluate(frame, name, SPLIT, update="refit:2d"), name), pd.concat(expected)
    )


def test_refits_resume_from_checkpoint(tmp_path, monkeypatch):
    options = {"update": ["instant", "refit:2d"], "threads": 1}
    fit_pipeline = folds.fit_pipeline
    fit_calls = []
    uninterrupted = hs.evaluate(simulate_events(), "sgd", SPLIT, **options)

    def fit_or_interrupt(*arguments):
        fit_calls.append(arguments)
        if len(fit_calls) == 3:
            raise KeyboardInterrupt
        return fit_pipeline(*arguments)

    monkeypatch.setattr(folds, "fit_pipeline", fit_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        hs.evaluate(simulate_events(), "sgd", SPLIT, checkpoint=tmp_path, **options)
    resumed = hs.evaluate(simulate_events(), "sgd", SPLIT, checkpoint=tmp_path, **options)
    assert resumed.predictions("arrow") == uninterrupted.predictions("arrow")
    assert len(fit_calls) == 2 * 3 + 1  # two models, three periods, and the interrupted fit


def test_replay_calls_custom_update():
    train, test = split_at_cutoff()
    model = OnlineLatestRating()
    result = hs.evaluate(simulate_events(), model, SPLIT, update=["instant", "2d", "never"])
    assert not vars(model)
    for policy, period_seconds in {"instant": 1, "2d": 2 * SECONDS_PER_DAY, "never": 99 * SECONDS_PER_DAY}.items():
        actual = get_filled_predictions(result, f"OnlineLatestRating@{policy}")
        for (user, item, time), prediction in actual.items():
            history = simulate_events()[
                (simulate_events().item == item) & (simulate_events().time < time - (time - CUTOFF) % period_seconds)
            ]
            if len(history):
                assert prediction in set(history.rating[history.time == history.time.max()])
            else:
                assert prediction == get_filled_predictions(result, f"bias@{policy}")[user, item, time]
    assert len(actual) == len(test.drop_duplicates(["user", "item"])) < len(train)


def test_replay_calls_overridden_update_and_predict():
    class FrozenBias(hs.Bias):
        def update(self, ratings):
            return self

    class ShiftedBias(hs.Bias):
        def predict(self, users, items, times=None):
            return super().predict(users, items, times) + 1

    result = hs.evaluate(simulate_events(), [FrozenBias(), ShiftedBias()], SPLIT, update=["never", "6h"])
    assert_predictions_close(
        get_filled_predictions(result, "FrozenBias@6h"), get_filled_predictions(result, "bias@never")
    )
    assert_predictions_close(
        get_filled_predictions(result, "ShiftedBias@6h"), get_filled_predictions(result, "bias@6h") + 1
    )


def test_model_without_update_supports_only_refit():
    result = hs.evaluate(simulate_events(), [LatestRating()], SPLIT, update=["never", "refit:1d"])
    assert result["LatestRating@refit:1d"]["coverage"] > result["LatestRating@never"]["coverage"]
    with pytest.raises(hs.HalfstarError, match=r"no method update.*update='refit:30d'"):
        hs.evaluate(simulate_events(), LatestRating(), SPLIT, update="1d")
    with_other_model = hs.evaluate(simulate_events(), [LatestRating(), "bias"], SPLIT, update="1d")
    assert list(with_other_model) == ["bias"] and "LatestRating failed and is left out" in str(with_other_model)


def test_repeats_replay_same_ratings_with_different_seeds():
    train, test = split_at_cutoff()
    for ratings, split_options in ((simulate_events(), {"split": SPLIT}), (train, {"test": test})):
        options = {"update": ["instant", "refit:2d"], **split_options}
        repeated = hs.evaluate(ratings, "sgd", repeats=2, **options)
        for seed in (0, 1):
            single_run = hs.evaluate(ratings, "sgd", seed=seed, **options)
            for name in single_run:
                assert_predictions_close(
                    get_filled_predictions(repeated, name)[repeated.table.folds == seed],
                    get_filled_predictions(single_run, name),
                    0,
                )


def test_temporal_overlap_with_training_gets_note():
    train, test = split_at_cutoff()
    assert "seen the future" not in str(hs.evaluate(train, "bias", test=test, update="1d"))
    overlapping_train = train.assign(time=train.time.mask(train.index == 0, CUTOFF))
    (note,) = hs.evaluate(overlapping_train, "bias", test=test, update="1d").run.notes
    assert "no later than the last training rating" in note


def test_json_rows_are_grouped_by_model_and_export_gives_same_result(cli, tmp_path):
    simulate_events().to_csv(path := tmp_path / "ratings.csv", index=False)
    policies = ["instant", "never", "refit:2d"]
    export_path = tmp_path / "predictions.csv"
    flags = ["--model", "sgd", "--model", "user-mean", *(flag for policy in policies for flag in ("--update", policy))]
    evaluated = json.loads(cli("evaluate", path, "--split", SPLIT, *flags, "--json", "--predictions", export_path).out)
    expected_rows = [(f"{name}@{policy}", policy) for name in ("sgd", "user-mean", "bias") for policy in policies]
    assert [(row["name"], row["update"]) for row in evaluated["models"]] == expected_rows
    scored = json.loads(cli("score", export_path, "--json").out)
    assert scored["verdict"] == evaluated["verdict"]
    for key in ("name", "update", "reference", "coverage", "rmse", "mae"):
        assert [row[key] for row in scored["models"]] == pytest.approx([row[key] for row in evaluated["models"]])
    assert scored["timeline"] == evaluated["timeline"]


def test_column_added_to_exported_replay_keeps_name():
    exported = hs.evaluate(simulate_events(), "mean", SPLIT, update=["never", "instant"]).predictions()
    result = hs.score(exported.assign(live=3.0))
    assert result["live"]["update"] == "never" and "\nlive " in result.text().partition("Against")[0]


def test_single_policy_adds_no_name_suffix():
    result = hs.evaluate(simulate_events(), "mean", SPLIT, update=["Instant", "instant"])
    assert [(row["name"], row["update"]) for row in result.models] == [("mean", "instant"), ("bias", "instant")]


@pytest.mark.parametrize(
    ("split", "expects_hint"), [("kfold:2", True), ("loo", True), (SPLIT, False), ("last:1", False)]
)
def test_random_split_with_times_suggests_replay(split, expects_hint):
    assert ("update='instant'" in str(hs.evaluate(simulate_events(), "mean", split))) == expects_hint
    if expects_hint:
        assert "update=" not in str(hs.evaluate(simulate_events().drop(columns="time"), "mean", split))


@pytest.mark.parametrize("policy", ["daily", "1m", "0d", "1.5h", "-1d", "refit", "refit:instant", "never,1d", ""])
def test_invalid_policy_error_lists_valid_policies(policy):
    with pytest.raises(hs.HalfstarError, match=r"never, instant.*refit:30d.* min, h"):
        hs.evaluate(simulate_events(), "mean", SPLIT, update=policy)


def test_invalid_replay_configuration_raises():
    train, test = split_at_cutoff()
    for split in (None, "last:1", "loo"):
        with pytest.raises(hs.HalfstarError, match=r"split='time:0\.2'"):
            hs.evaluate(simulate_events(), "mean", split, update="instant")
    with pytest.raises(hs.HalfstarError, match="need times"):
        hs.evaluate(train, "mean", test=test.drop(columns="time"), update="instant")
    with pytest.raises(hs.HalfstarError, match="Lengthen the period"):
        hs.evaluate(simulate_events(), "mean", "time:0.9", update="refit:1s")


def test_update_gain_is_significant_despite_dominant_users(data):
    result = hs.evaluate(data / "ml-latest-small/ratings.csv", "sgd", "time:0.2", update=["never", "instant"])
    comparisons = {(pair["better"], pair["worse"]): pair for pair in result.to_dict()["comparisons"]}
    assert comparisons["sgd@instant", "sgd@never"]["interval"][0] > 0.1
