"""A whole fit: hyperparameter selection, error estimation, the final fit and its result."""
