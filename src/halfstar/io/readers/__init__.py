"""Readers that turn a path or an in-memory object into raw tables."""
