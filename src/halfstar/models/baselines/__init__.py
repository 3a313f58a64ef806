"""Baseline predictors: means and biases."""
