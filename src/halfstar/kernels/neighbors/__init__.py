"""Similarity search and prediction kernels of the neighborhood models."""
