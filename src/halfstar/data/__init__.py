"""Ratings, id vocabularies, splits and simulated data."""
