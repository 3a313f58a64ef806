"""The contract that every registered model must satisfy."""

import _thread
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from inspect import signature

import numpy as np
import pytest
from samples import (
    QUICK_SPECS,
    compute_rmse,
    get_fitted_model,
    get_id_columns,
    rescale_ratings,
    simulate_ratings,
    split_train_test,
)

import halfstar as hs
from halfstar.training.context import FitContext
from halfstar.utils.threads import ThreadPool

parametrize_models = pytest.mark.parametrize("name", QUICK_SPECS)
FULL_COVERAGE_MODELS = {"mean", "bias", "scaled"}


def make_model(name):
    return hs.as_model(QUICK_SPECS[name])


@parametrize_models
def test_predictions_are_within_scale_and_no_worse_than_mean(name):
    train, test = split_train_test()
    predictions = get_fitted_model(name).predict(*get_id_columns(test))
    assert predictions.min() >= 1 and predictions.max() <= 5
    assert compute_rmse(predictions, test) <= compute_rmse(train.values.mean(dtype=float), test) + 1e-9


@parametrize_models
def test_scalar_prediction_matches_array_prediction(name):
    users, items = (column[:30].tolist() for column in get_id_columns(split_train_test()[1]))
    users = [*users, "unknown user", " 1", 1.0, np.int64(1)]
    items = [*items, 1, "1", 1, "unknown item"]
    for model in (
        get_fitted_model(name),
        make_model(name).fit(split_train_test()[0], loss="mae").update(split_train_test()[1].take(slice(50))),
    ):
        expected = [model.predict([user], [item]) for user, item in zip(users, items, strict=True)]
        np.testing.assert_array_equal(list(map(model.predict, users, items, strict=False)), expected)


@parametrize_models
def test_unknown_ids_get_fallback_prediction(name):
    pairs = ["1", "unknown user", "1", "unknown user"], ["1", "1", "unknown item", "unknown item"]
    predictions = get_fitted_model(name).predict_interval(*pairs)
    assert predictions.own[3] == (name in FULL_COVERAGE_MODELS)
    is_fallback = ~predictions.own
    np.testing.assert_allclose(predictions.values[is_fallback], get_fitted_model("bias").predict(*pairs)[is_fallback])


@parametrize_models
@pytest.mark.parametrize("rating_count", [2, 300])
@pytest.mark.parametrize("constant_column", ["user", "item"])
def test_fit_accepts_single_user_or_item(name, constant_column, rating_count):
    indices = np.arange(rating_count)
    columns = {"user": indices, "item": indices, "rating": indices % 5, "time": indices}
    ratings = hs.read(columns | {constant_column: np.zeros(rating_count, int)})
    predictions = make_model(name).fit(ratings).predict(*get_id_columns(ratings))
    assert ((predictions >= 0) & (predictions <= 4)).all()


@parametrize_models
@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1, -10), (0.001, 0)])
def test_rmse_is_invariant_under_affine_rescaling(name, factor, shift):
    train, test = split_train_test()
    predictions = make_model(name).fit(rescale_ratings(train, factor, shift)).predict(*get_id_columns(test))
    expected_rmse = compute_rmse(get_fitted_model(name).predict(*get_id_columns(test)), test)
    assert compute_rmse((predictions - shift) / factor, test) == pytest.approx(expected_rmse, abs=1e-4)


@parametrize_models
def test_predictions_are_independent_of_thread_count(name):
    train, test = split_train_test(150_000, 3000, 600)  # enough for several blocks and batches
    predictions = {
        threads: make_model(name).fit(train, threads=threads).predict_pairs(test, threads=threads).values
        for threads in (1, 2, 4)
    }
    np.testing.assert_array_equal(predictions[1], predictions[2])
    np.testing.assert_array_equal(predictions[1], predictions[4])


@parametrize_models
def test_refit_resets_state_and_does_not_modify_input(name):
    train, test = split_train_test()
    writable = replace(train, **{key: getattr(train, key).copy() for key in ("users", "items", "values", "times")})
    model = make_model(name).fit(simulate_ratings(500, 30, 30, seed=5)).fit(writable)
    np.testing.assert_array_equal(
        model.predict(*get_id_columns(test)), get_fitted_model(name).predict(*get_id_columns(test))
    )
    assert replace(writable).fingerprint == train.fingerprint


@parametrize_models
def test_save_and_load_preserve_behavior(name, tmp_path):
    model = get_fitted_model(name)
    test = split_train_test()[1]
    model.save(tmp_path / "model")
    loaded = hs.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_pairs(test, level=0.9), model.predict_pairs(test, level=0.9))
    assert loaded.recommend_all() == model.recommend_all()
    assert loaded.recommend(ratings={1: 5, 2: 1}) == model.recommend(ratings={1: 5, 2: 1})
    assert loaded.spec == model.spec
    assert loaded.settings.keys() == model.settings.keys()
    assert loaded.expected_error == model.expected_error


@parametrize_models
def test_recommendations_by_rating_are_top_unrated_predictions(name):
    model = get_fitted_model(name)
    train = split_train_test()[0]
    for user_index in (0, 7):
        rated_indices = train.items[train.users == user_index]
        user = train.user_ids.decode(user_index)
        unrated_items = train.item_ids.decode(np.setdiff1d(np.flatnonzero(train.item_counts >= 20), rated_indices))
        items, predictions = zip(*model.recommend(user, n=5, rank="rating", min_ratings=20), strict=True)
        assert set(items) <= set(unrated_items)
        np.testing.assert_array_equal(predictions, model.predict(user, items))
        all_lists = model.recommend_all(5, rank="rating", min_ratings=20).to_pandas()
        np.testing.assert_allclose(all_lists.prediction[all_lists.user == user], predictions, atol=1e-5)
        np.testing.assert_allclose(predictions, np.sort(model.predict(user, unrated_items))[:-6:-1], atol=1e-5)


@parametrize_models
def test_new_user_rmse_is_close_to_trained_user_rmse(name):
    train, test = split_train_test(40_000, 500, 200)
    new_users = np.arange(0, 500, 8)
    model = make_model(name).fit(train.take(~np.isin(train.users, new_users)))
    test = test.take(np.isin(test.users, new_users))
    predictions = np.empty(len(test))
    for user in np.unique(test.users):
        rows = test.users == user
        predictions[rows] = model.predict_newcomer(train.take(train.users == user), get_id_columns(test)[1][rows])
    trained_user_rmse = compute_rmse(make_model(name).fit(train).predict(*get_id_columns(test)), test)
    assert compute_rmse(predictions, test) < trained_user_rmse + 0.02


@parametrize_models
def test_similar_items_are_sorted_and_exclude_query_item(name):
    similar_items = get_fitted_model(name).similar_items("1", n=4)
    scores = [score for _, score in similar_items]
    assert len(similar_items) == 4 and "1" not in dict(similar_items) and scores == sorted(scores, reverse=True)


@parametrize_models
def test_similar_items_share_genre(name):
    """Users mostly rate the genre that they like, so co-occurrence and latent factors agree."""
    rng = np.random.default_rng(0)
    is_liked = np.arange(400)[:, None] % 2 == np.arange(40) % 2
    users, items = np.nonzero(rng.random(is_liked.shape) < np.where(is_liked, 0.8, 0.3))
    values = np.where(is_liked[users, items], 4, 2) + rng.choice([-1, 0, 0, 0, 1], len(users))
    model = make_model(name).fit({"user": users, "item": items, "rating": values})
    for item in (0, 7):
        assert [int(similar_item) % 2 for similar_item, _ in model.similar_items(item, n=6)] == [item % 2] * 6


@parametrize_models
def test_fitted_model_is_thread_safe(name):
    model = get_fitted_model(name)
    pairs = get_id_columns(split_train_test()[1])

    def query_model(_):
        return model.predict(*pairs).tolist(), model.recommend("3"), model.recommend(ratings={1: 4})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(query_model, range(8))) == [query_model(0)] * 8


@pytest.mark.parametrize("spec", ["funk:rate=5", "sgd:rate=5", "svd++:rate=5", "sgd:rate=0.6,features=64,epochs=3"])
def test_divergence_raises_error(spec):
    with pytest.raises(hs.HalfstarError, match="diverged"):
        hs.as_model(spec).fit(split_train_test()[0])


@parametrize_models
def test_keyboard_interrupt_propagates_and_leaves_model_unfitted(name, monkeypatch):
    """Every fit calls `raise_if_cancelled`, where the interrupt is injected."""
    original_raise_if_cancelled = ThreadPool.raise_if_cancelled

    def inject_interrupt(workers):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        original_raise_if_cancelled(workers)

    monkeypatch.setattr(ThreadPool, "raise_if_cancelled", inject_interrupt)
    model = make_model(name)
    with pytest.raises(KeyboardInterrupt):
        model.fit(split_train_test()[0])
    with pytest.raises(hs.HalfstarError, match="not fitted"):
        model.predict("1", "1")


@pytest.mark.parametrize("name", ["funk", "sgd", "svd++", "als", "bayes"])
def test_keyboard_interrupt_stops_all_threads(name, monkeypatch):
    """The interrupt is sent while the main thread trains and a worker thread runs; the worker must then stop."""
    original_raise_if_cancelled = ThreadPool.raise_if_cancelled
    original_steps = FitContext.steps
    futures = []
    training_started = threading.Event()
    timed_out = threading.Event()

    class RecordingPool(ThreadPoolExecutor):
        def submit(self, function):
            futures.append(super().submit(function))
            return futures[-1]

    def signal_training_start(context, *args):
        if threading.current_thread() is threading.main_thread():
            training_started.set()
        return original_steps(context, *args)

    def inject_interrupt(workers):
        if timed_out.is_set():  # terminates any thread that did not stop
            raise KeyboardInterrupt
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and training_started.is_set() and any(future.running() for future in futures):
            training_started.clear()
            _thread.interrupt_main()
        original_raise_if_cancelled(workers)

    ratings = simulate_ratings(150_000, 3000, 600)
    pool = RecordingPool(8)
    monkeypatch.setattr("halfstar.utils.threads._get_executor", lambda: pool)
    monkeypatch.setattr(FitContext, "steps", signal_training_start)
    monkeypatch.setattr(ThreadPool, "raise_if_cancelled", inject_interrupt)
    watchdog = threading.Timer(120, timed_out.set)  # prevents a failing test from hanging
    watchdog.start()
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            hs.evaluate(ratings, f"{name}:features=200,epochs=100000", threads=2)
    finally:
        signal.signal(signal.SIGINT, original_handler)
        pool.shutdown()
        watchdog.cancel()
    assert futures and not timed_out.is_set()


@parametrize_models
def test_constant_ratings_are_rejected(name):
    with pytest.raises(hs.HalfstarError, match="not ratings"):
        make_model(name).fit(rescale_ratings(split_train_test()[0], 0, 1))


@pytest.mark.parametrize("name", ["funk", "sgd", "als", "bayes", "user-knn"])
def test_fit_is_rejected_if_memory_is_insufficient(name, monkeypatch):
    monkeypatch.setattr("halfstar.training.memory.get_available_memory", lambda: 1000)
    monkeypatch.setattr("halfstar.training.memory._MIN_CHECKED_BYTES", 0)
    with pytest.raises(hs.HalfstarError, match="GB of memory"):
        make_model(name).fit(split_train_test()[0])


@pytest.mark.parametrize("name", ["funk", "sgd", "svd++", "als"])
@pytest.mark.parametrize("seed", range(3))
def test_automatic_learning_rate_handles_heavy_tails(name, seed):
    noise = np.random.default_rng(seed).standard_normal(40_000)
    ratings = simulate_ratings(40_000, 500, 200)
    result = hs.evaluate(replace(ratings, values=np.exp(0.5 * ratings.values + 1.6 * noise)), name, "holdout:0.2")
    assert result[name]["rmse"] < 1.02 * result["bias"]["rmse"]


@pytest.mark.parametrize("name", ["funk", "sgd"])
def test_automatic_learning_rate_decreases_after_divergence(name, monkeypatch):
    for module in ("matrix_factorization.sgd", "funk_svd.config"):
        monkeypatch.setattr(f"halfstar.models.{module}.scale_learning_rate", lambda *_: 5.0)
    assert make_model(name).fit(split_train_test()[0]).settings["rate"] < 1


@parametrize_models
def test_full_spec_reproduces_model(name):
    train, test = split_train_test()
    refitted = hs.as_model(make_model(name)._full_spec).fit(train)
    np.testing.assert_array_equal(
        refitted.predict(*get_id_columns(test)), get_fitted_model(name).predict(*get_id_columns(test))
    )


@pytest.mark.parametrize("name", QUICK_SPECS)
@pytest.mark.parametrize("hook", ["learn", "estimate", "choose", "refit", "verify", "block_scorer", "unclipped"])
def test_overridden_hook_keeps_parameter_names(name, hook):
    model_type = type(hs.as_model(QUICK_SPECS[name]))
    assert list(signature(getattr(model_type, hook)).parameters) == list(signature(getattr(hs.Model, hook)).parameters)
