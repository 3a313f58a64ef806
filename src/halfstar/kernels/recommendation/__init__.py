"""Candidate scores and top-N selection."""
