"""A custom model. Once registered, it can be evaluated, tuned, blended, updated and served like a built-in one."""

import numpy as np

import halfstar as hs


@hs.register
class ResidualSVD(hs.Model):
    """The baseline plus a truncated SVD of its residuals."""

    name = "residual-svd"
    features: int = hs.param(int, default=4, valid=(1, 100), search=(1, 20), help="singular vectors to keep")

    def learn(self, training: hs.Training) -> hs.State:
        users, items, ratings = training.columns()  # 0-based indices, and ratings normalized to the range 1 to 5
        residuals = np.zeros(training.shape)
        residuals[users, items] = ratings - training.baseline.predict(users, items)
        left_vectors, singular_values, right_vectors = np.linalg.svd(residuals, full_matrices=False)
        user_factors = left_vectors[:, : self.features] * singular_values[: self.features]
        item_factors = right_vectors[: self.features].T
        return hs.State({"user_features": user_factors, "item_features": item_factors}).with_baseline(training.baseline)

    def estimate(self, state: hs.State, pairs: hs.Queries) -> np.ndarray:
        residuals = (state["user_features"][pairs.users] * state["item_features"][pairs.items]).sum(axis=1)
        return state.baseline.predict(pairs.users, pairs.items) + residuals


if __name__ == "__main__":
    ratings = hs.simulate(20_000)
    print(hs.tune(ratings, "residual-svd", trials=8).spec)
    print(hs.evaluate(ratings, ["residual-svd:features=2", "blend:members=residual-svd+als"]))
    print(ResidualSVD().fit(ratings).recommend(1, n=3))
