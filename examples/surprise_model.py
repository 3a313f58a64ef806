"""Evaluate a Surprise algorithm together with halfstar's models. Requires `pip install scikit-surprise pandas`."""

import numpy as np
import pandas as pd
import surprise

import halfstar as hs


class SurpriseAdapter:
    """Gives a Surprise algorithm the `fit` and `predict` methods that halfstar calls."""

    def __init__(self, algorithm: surprise.AlgoBase) -> None:
        self.algorithm = algorithm

    def fit(self, ratings: hs.Ratings) -> None:
        frame = pd.DataFrame(ratings.columns())[["user", "item", "rating"]]
        dataset = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=ratings.scale))
        self.algorithm.fit(dataset.build_full_trainset())

    def predict(self, users: np.ndarray, items: np.ndarray) -> list[float]:
        """Predict each pair's rating. NaN marks a pair that the algorithm cannot predict."""
        predictions = map(self.algorithm.predict, users, items, strict=True)
        return [np.nan if prediction.details["was_impossible"] else prediction.est for prediction in predictions]


if __name__ == "__main__":
    ratings = hs.simulate(20_000)
    print(hs.evaluate(ratings, {"Surprise SVD": SurpriseAdapter(surprise.SVD(random_state=0)), "sgd": hs.SGD()}))
