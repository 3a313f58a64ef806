"""Format 1, which holds which pairs were rated but not their ratings, so that its models cannot be updated.

Such a model is saved again in the current format, without the `updates` record. This package knows the states of
the models of that release, so it is the only one here that imports from `models`, and it is imported lazily.
"""
