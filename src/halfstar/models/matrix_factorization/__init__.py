"""Biased matrix factorization: SGD, SVD++ and ALS."""
