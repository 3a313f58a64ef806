"""The error of an unfitted model for programs that use scikit-learn. Importing this imports scikit-learn."""

from sklearn import exceptions

from halfstar.utils.errors import HalfstarError


class NotFittedError(HalfstarError, exceptions.NotFittedError):  # type: ignore[misc]
    """A method that needs a fitted model was called before `fit`."""
