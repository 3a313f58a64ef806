"""The peers' half of each comparison: `peers.py JOB SETTINGS_JSON PATH...` prints the job's measurements as JSON.

Durations exclude imports, reading and building the peer's data set, unless the job measures those.
This script runs on the peers' Python 3.14, without halfstar. Each job imports only its own peer.
"""

import json
import sys
import time
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

THREAD_COUNT = 2
LIST_LENGTH = 10
USER_BATCH_SIZE = 2048
MAX_LENSKIT_TEST_USER_COUNT = 10_000  # LensKit predicts one user per call, so more would take many minutes


def time_call(function):
    """Return the duration of `function()` in seconds, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def read_ratings(path):
    return pd.read_csv(path, usecols=["user", "item", "rating"], dtype={"rating": float})


def build_result(fit_seconds, predict_seconds, predictions, train_set, test_set):
    """Return the durations and the RMSE. NaN predictions become the training mean, and all are clipped to the scale."""
    predictions = np.where(np.isnan(predictions), train_set.rating.mean(), predictions)
    errors = np.clip(predictions, train_set.rating.min(), train_set.rating.max()) - test_set.rating.to_numpy()
    return {"fit_seconds": fit_seconds, "predict_seconds": predict_seconds, "rmse": float(np.sqrt(np.mean(errors**2)))}


def create_surprise_model(model_name, **settings):
    import surprise

    if model_name != "SlopeOne":  # it has no such parameter
        settings["verbose"] = False
    return getattr(surprise, model_name)(**settings)


def create_surprise_dataset(ratings):
    import surprise

    reader = surprise.Reader(rating_scale=(ratings.rating.min(), ratings.rating.max()))
    return surprise.Dataset.load_from_df(ratings, reader)


def run_surprise(train_path, test_path, model_name, **settings):
    train_set = read_ratings(train_path)
    test_set = read_ratings(test_path)
    model = create_surprise_model(model_name, **settings)
    dataset = create_surprise_dataset(train_set).build_full_trainset()
    test_rows = list(test_set.itertuples(index=False))
    fit_seconds, _ = time_call(lambda: model.fit(dataset))
    predict_seconds, predictions = time_call(lambda: model.test(test_rows))
    estimates = np.array([prediction.est for prediction in predictions])
    return build_result(fit_seconds, predict_seconds, estimates, train_set, test_set)


def run_surprise_latency(train_path, test_path, model_name):
    """The mean seconds of `predict` for one pair, in the fastest of five rounds."""
    dataset = create_surprise_dataset(read_ratings(train_path)).build_full_trainset()
    model = create_surprise_model(model_name).fit(dataset)
    test_set = read_ratings(test_path)
    users = test_set["user"].tolist()
    items = test_set["item"].tolist()
    durations = [time_call(lambda: list(map(model.predict, users, items, strict=True)))[0] for _ in range(5)]
    return {"seconds": min(durations) / len(test_set)}


def run_surprise_cross_validation(path):
    """The equivalent of `halfstar evaluate` with bias, sgd and item-knn."""
    from surprise.model_selection import cross_validate

    dataset = create_surprise_dataset(read_ratings(path))
    models = map(create_surprise_model, ("BaselineOnly", "SVD", "KNNBaseline"))
    return {"rmse": [cross_validate(model, dataset, cv=5, n_jobs=THREAD_COUNT)["test_rmse"].mean() for model in models]}


def run_lenskit(train_path, test_path, model_name, **settings):
    from lenskit.data import ItemList, from_interactions_df
    from lenskit.funksvd import FunkSVDScorer
    from lenskit.knn import ItemKNNScorer, UserKNNScorer
    from lenskit.pipeline import predict_pipeline

    def create_dataset(ratings):
        return from_interactions_df(ratings.set_axis(["user_id", "item_id", "rating"], axis=1))

    train_set = read_ratings(train_path)
    test_set = read_ratings(test_path)
    scorer_class = {"funk": FunkSVDScorer, "item-knn": ItemKNNScorer, "user-knn": UserKNNScorer}[model_name]
    dataset = create_dataset(train_set)
    scorer_class(**settings).train(create_dataset(train_set[:500]))  # warm-up
    pipeline = predict_pipeline(scorer_class(**settings))
    fit_seconds, _ = time_call(lambda: pipeline.train(dataset))
    if test_set.user.nunique() > MAX_LENSKIT_TEST_USER_COUNT:
        return {"fit_seconds": fit_seconds, "predict_seconds": 0, "rmse": None}
    items = test_set["item"].to_numpy()

    def predict_test_set():
        predictions = np.empty(len(test_set))
        for user, rows in test_set.groupby("user").indices.items():
            scored_items = pipeline.run("rating-predictor", query=user, items=ItemList(item_ids=items[rows]))
            predictions[rows] = scored_items.scores()
        return predictions

    predict_seconds, predictions = time_call(predict_test_set)
    return build_result(fit_seconds, predict_seconds, predictions, train_set, test_set)


def run_cornac(train_path, test_path, factor_count, epoch_count):
    from cornac.data import Dataset
    from cornac.models import MF

    train_set = read_ratings(train_path)
    test_set = read_ratings(test_path)
    users, user_ids = pd.factorize(train_set["user"])
    items, item_ids = pd.factorize(train_set["item"])
    index_by_user = {user: index for index, user in enumerate(user_ids)}
    index_by_item = {item: index for index, item in enumerate(item_ids)}
    triples = users, items, train_set.rating.to_numpy()
    dataset = Dataset(len(user_ids), len(item_ids), index_by_user, index_by_item, triples)
    model = MF(k=factor_count, max_iter=epoch_count, num_threads=THREAD_COUNT)
    fit_seconds, _ = time_call(lambda: model.fit(dataset))
    test_users = user_ids.get_indexer(test_set["user"])
    test_items = item_ids.get_indexer(test_set["item"])
    scores = model.global_mean + model.u_biases[test_users] + model.i_biases[test_items]
    scores += np.einsum("ij,ij->i", model.u_factors[test_users], model.i_factors[test_items])
    predictions = np.where((test_users < 0) | (test_items < 0), np.nan, scores)
    return build_result(fit_seconds, 0, predictions, train_set, test_set)


def run_cmfrec(train_path, test_path, factor_count, epoch_count):
    from cmfrec import CMF

    train_set = read_ratings(train_path)
    test_set = read_ratings(test_path)
    model = CMF(
        k=factor_count,
        niter=epoch_count,
        lambda_=0.07,
        scale_lam=True,
        use_cg=True,
        finalize_chol=False,
        use_float=True,
        precompute_for_predictions=False,
        nthreads=THREAD_COUNT,
        verbose=False,
    )
    fit_seconds, _ = time_call(lambda: model.fit(train_set.set_axis(["UserId", "ItemId", "Rating"], axis=1)))
    predict_seconds, predictions = time_call(lambda: model.predict(test_set["user"], test_set["item"]))
    return build_result(fit_seconds, predict_seconds, predictions, train_set, test_set)


def run_myfm(train_path, test_path, factor_count=32, epoch_count=200):
    """A factorization machine with implicit-feedback features for both users and items."""
    from myfm import MyFMRegressor, RelationBlock
    from scipy import sparse

    def build_features(interactions):
        """One row per id: its one-hot encoding and normalized interactions. A last, empty row is for unknown ids."""
        normalized = sparse.diags(interactions.getnnz(axis=1) ** -0.5) @ interactions
        features = sparse.hstack([sparse.identity(interactions.shape[0]), normalized])
        return sparse.vstack([features, sparse.csr_matrix((1, features.shape[1]))]).tocsr()

    train_set = read_ratings(train_path)
    test_set = read_ratings(test_path)
    users, user_ids = pd.factorize(train_set["user"])
    items, item_ids = pd.factorize(train_set["item"])
    interactions = sparse.csr_matrix((np.ones(len(train_set)), (users, items)))
    user_features = build_features(interactions)
    item_features = build_features(interactions.T.tocsr())

    def create_blocks(user_indices, item_indices):
        # The modulo maps an unknown id's index, -1, to the empty row.
        return [
            RelationBlock(user_indices % user_features.shape[0], user_features),
            RelationBlock(item_indices % item_features.shape[0], item_features),
        ]

    model = MyFMRegressor(rank=factor_count)
    group_shapes = [*interactions.shape, *interactions.shape[::-1]]
    settings = {"n_iter": epoch_count, "n_kept_samples": epoch_count - 5, "group_shapes": group_shapes}
    targets = train_set.rating.to_numpy()
    fit_seconds, _ = time_call(lambda: model.fit(None, targets, X_rel=create_blocks(users, items), **settings))
    test_blocks = create_blocks(user_ids.get_indexer(test_set["user"]), item_ids.get_indexer(test_set["item"]))
    predict_seconds, predictions = time_call(lambda: model.predict(None, X_rel=test_blocks, n_workers=THREAD_COUNT))
    return build_result(fit_seconds, predict_seconds, predictions, train_set, test_set)


def run_river(train_path, test_path, model_name="BiasedMF", learning_rate=0.025):
    """Learn all ratings in time order, and predict each test rating before learning it."""
    from river import optim, reco

    def list_rows(ratings):
        return list(zip(*(ratings[name].tolist() for name in ("user", "item", "rating", "time")), strict=True))

    train_set = pd.read_csv(train_path).sort_values("time", kind="stable")
    test_set = pd.read_csv(test_path).sort_values("time", kind="stable")
    optimizer_names = ["optimizer"] if model_name == "Baseline" else ["bias_optimizer", "latent_optimizer"]
    model = getattr(reco, model_name)(seed=0, **{name: optim.SGD(learning_rate) for name in optimizer_names})
    for user, item, rating, _ in list_rows(train_set):
        model.learn_one(user, item, rating)
    test_rows = list_rows(test_set)

    def replay_test_set():
        predictions = []
        for _, group in groupby(test_rows, itemgetter(3)):  # all ratings with one timestamp are predicted first
            rows = list(group)
            predictions += [model.predict_one(user, item) for user, item, _, _ in rows]
            for user, item, rating, _ in rows:
                model.learn_one(user, item, rating)
        return predictions

    replay_seconds, predictions = time_call(replay_test_set)
    return build_result(0, replay_seconds, np.array(predictions, float), train_set, test_set)


def read_interactions(path):
    """Return the binary user-item interaction matrix, and the ids of its rows and columns."""
    from scipy import sparse

    ratings = pd.read_csv(path, usecols=["user", "item"], dtype=str)
    users, user_ids = pd.factorize(ratings["user"])
    items, item_ids = pd.factorize(ratings["item"])
    return sparse.csr_matrix((np.ones(len(users), np.float32), (users, items))), user_ids, item_ids


def write_lists(path, top_items, interactions, user_ids, item_ids, test_path):
    """Write `top_items`, of shape (user_count, LIST_LENGTH), as CSV. Unknown test users get the most rated items."""
    test_user_ids = pd.Index(pd.read_csv(test_path, usecols=["user"], dtype=str).user.unique())
    unknown_user_ids = test_user_ids.difference(user_ids)
    popular_items = np.argsort(-interactions.getnnz(axis=0), kind="stable")[:LIST_LENGTH]
    top_items = np.vstack([top_items, np.tile(popular_items, (len(unknown_user_ids), 1))])
    user_ids = user_ids.append(unknown_user_ids)
    columns = {
        "user": user_ids.repeat(LIST_LENGTH),
        "rank": np.tile(np.arange(1, LIST_LENGTH + 1), len(user_ids)),
        "item": item_ids[top_items.ravel()],
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def run_ease(train_path, test_path, lists_path, penalty):
    """Fit EASE (Steck, 2019) in single precision, and write every user's list."""
    from scipy.linalg import lapack

    interactions, user_ids, item_ids = read_interactions(train_path)

    def fit_and_recommend():
        gram = (interactions.T @ interactions).toarray()
        gram[np.diag_indices_from(gram)] += penalty
        upper_inverse = np.triu(lapack.spotri(lapack.spotrf(gram)[0])[0])
        weights = np.ascontiguousarray(-(upper_inverse + upper_inverse.T) / upper_inverse.diagonal())
        top_item_batches = []
        for start in range(0, len(user_ids), USER_BATCH_SIZE):
            batch = interactions[start : start + USER_BATCH_SIZE]
            scores = batch @ weights
            scores[batch.nonzero()] = -np.inf
            candidates = np.argpartition(-scores, LIST_LENGTH, axis=1)[:, :LIST_LENGTH]
            order = np.argsort(-np.take_along_axis(scores, candidates, axis=1), axis=1)
            top_item_batches.append(np.take_along_axis(candidates, order, axis=1))
        return np.vstack(top_item_batches)

    seconds, top_items = time_call(fit_and_recommend)
    write_lists(lists_path, top_items, interactions, user_ids, item_ids, test_path)
    return {"seconds": seconds}


def run_implicit(train_path, test_path, lists_path):
    """Fit implicit's ALS with 64 factors and 15 iterations, and write every user's list."""
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    interactions, user_ids, item_ids = read_interactions(train_path)
    with threadpool_limits(1, "blas"):  # as its documentation recommends
        model = AlternatingLeastSquares(64, regularization=10, alpha=2, num_threads=THREAD_COUNT, random_state=0)
        fit_seconds, _ = time_call(lambda: model.fit(interactions, show_progress=False))
        recommend_seconds, (top_items, _) = time_call(
            lambda: model.recommend(np.arange(len(user_ids)), interactions, N=LIST_LENGTH)
        )
    write_lists(lists_path, top_items, interactions, user_ids, item_ids, test_path)
    return {"seconds": fit_seconds + recommend_seconds}


def run_pandas_read(path):
    def read_and_encode():
        ratings = pd.read_csv(path, dtype={"user": str, "item": str})
        return pd.factorize(ratings["user"]), pd.factorize(ratings["item"])

    return {"seconds": time_call(read_and_encode)[0]}


def run_pandas_score(truth_path, *prediction_paths):
    """Read and join the files, and compute MAE, MSE and RMSE, averaged by rating, by user and by item."""
    truth = pd.read_csv(truth_path)
    metrics = []
    for path in prediction_paths:
        joined = truth.merge(pd.read_csv(path), on=["user", "item"])
        absolute_errors = (joined.prediction - joined.rating).abs()
        errors = pd.DataFrame({"absolute": absolute_errors, "squared": absolute_errors**2})
        for means in (
            errors.mean().to_frame().T,
            errors.groupby(joined["user"]).mean(),
            errors.groupby(joined["item"]).mean(),
        ):
            metrics.append([means.absolute.mean(), means.squared.mean(), np.sqrt(means.squared).mean()])
    return {"metrics": metrics}


if __name__ == "__main__":
    job_name, settings_json, *paths = sys.argv[1:]
    print(json.dumps(globals()[f"run_{job_name}"](*paths, **json.loads(settings_json))))
