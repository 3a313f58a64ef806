"""Gradient descent and least-squares kernels of the matrix factorization models."""
