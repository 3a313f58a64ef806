"""Ensembles: models that combine or post-process other models."""
