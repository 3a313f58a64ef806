"""Bayesian probabilistic matrix factorization: the model, its Gibbs sampler and the posterior mean."""
