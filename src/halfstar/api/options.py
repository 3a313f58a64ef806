"""The choices and defaults of options. The imports are lazy, so a command loads only the modules that it needs."""

lazy from halfstar.data.splits import DEFAULT_SPLIT
lazy from halfstar.evaluation.analysis import MISSING_STRATEGIES
lazy from halfstar.evaluation.details import DEFAULT_TOP_COUNT
lazy from halfstar.evaluation.gate import DEFAULT_MARGIN
lazy from halfstar.io.arguments import ReadKeywords
lazy from halfstar.io.parsing.time_units import CONVERTERS as TIME_UNITS
lazy from halfstar.io.writers.ratings import FOLD_FORMATS
lazy from halfstar.model_selection.experiment import DEFAULT_MODELS, MAX_RATINGS_FOR_BAYES
lazy from halfstar.model_selection.tuning import DEFAULT_TRIAL_COUNT
lazy from halfstar.recommendation.request import DEFAULT_MIN_RATINGS, RANKINGS

__all__ = [
    "DEFAULT_MARGIN",
    "DEFAULT_MIN_RATINGS",
    "DEFAULT_MODELS",
    "DEFAULT_SPLIT",
    "DEFAULT_TOP_COUNT",
    "DEFAULT_TRIAL_COUNT",
    "FOLD_FORMATS",
    "MAX_RATINGS_FOR_BAYES",
    "MISSING_STRATEGIES",
    "RANKINGS",
    "TIME_UNITS",
    "ReadKeywords",
]
