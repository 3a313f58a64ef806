"""Kernels of the Gibbs sampler for Bayesian matrix factorization."""
