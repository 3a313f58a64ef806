"""Checks that the checkout loads the model files of every release and reproduces their outputs."""
