"""The priors of the biases, where the training ratings show no variance."""

import numpy as np

import halfstar as hs


def test_new_item_learns_bias_when_training_items_have_none():
    users, items = np.indices((200, 30)).reshape(2, -1)
    model = hs.Bias().fit({"user": users, "item": items, "rating": (users + items) % 5 + 1})
    model.update({"user": np.arange(150), "item": np.full(150, 99), "rating": np.full(150, 5)})
    assert model.predict(199, 99)[0] > 4.3
