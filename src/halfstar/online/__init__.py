"""Online updates: a model is what its fit learned, plus Kalman filters over the ratings since."""
