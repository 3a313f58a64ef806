"""Model classes by SPEC name: built-in, registered by the user, or provided by an entry point."""

import re
from pkgutil import resolve_name
from typing import Any, cast
lazy from importlib.metadata import EntryPoint, entry_points

from halfstar.utils.errors import HalfstarError, make_unknown_name_error
lazy from halfstar.training.algorithm import Algorithm

ENTRY_POINT_GROUP = "halfstar.models"
MODELS = {
    "mean": "halfstar.models.baselines.means:Mean",
    "user-mean": "halfstar.models.baselines.means:UserMean",
    "item-mean": "halfstar.models.baselines.means:ItemMean",
    "bias": "halfstar.models.baselines.bias:Bias",
    "funk": "halfstar.models.funk_svd.model:Funk",
    "sgd": "halfstar.models.matrix_factorization.sgd:SGD",
    "svd++": "halfstar.models.matrix_factorization.svdpp:SVDpp",
    "als": "halfstar.models.matrix_factorization.als:ALS",
    "item-knn": "halfstar.models.neighbors.knn:ItemKNN",
    "user-knn": "halfstar.models.neighbors.knn:UserKNN",
    "slope-one": "halfstar.models.neighbors.slope_one:SlopeOne",
    "bayes": "halfstar.models.bpmf.model:Bayes",
    "blend": "halfstar.models.ensembles.blend:Blend",
    "calibrated": "halfstar.models.ensembles.calibrated:Calibrated",
}
# The closest built-in model for names that other libraries use.
_SUGGESTIONS = {"svd": "sgd", "svdpp": "svd++", "mf": "sgd", "baselineonly": "bias", "knn": "item-knn", "nmf": "als"}
_registered: dict[str, type[Algorithm]] = {}


def register_model_class(model_type: Any) -> None:
    """Register a user-defined class under its `name`, replacing any earlier one, as when a notebook cell is rerun."""
    name = model_type.name
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
        raise HalfstarError(
            "A model's name must start with a letter or an underscore, and contain only letters, digits, dots, "
            f"hyphens and underscores; got {name!r}."
        )
    if name.lower() in MODELS:
        raise HalfstarError(f"{name!r} is a built-in model. Give {model_type.__name__} another name.")
    _registered[name.lower()] = model_type


def list_model_names() -> list[str]:
    return list(dict.fromkeys([*MODELS, *_registered, *_find_entry_points()]))


def get_model_class(name: str) -> type[Algorithm]:
    """The class for a case-insensitive name, imported on first use."""
    name = name.lower()
    if name in MODELS:
        return cast(type[Algorithm], resolve_name(MODELS[name]))
    if name not in _registered:
        _load_entry_point(name)
    return _registered[name]


def is_registered(model: Any) -> bool:
    """Whether the model's name resolves to its class."""
    name = model.name.lower()
    is_known = name in MODELS or name in list_model_names()  # in this order, as listing reads the entry points
    return is_known and get_model_class(model.name) is type(model)


def _load_entry_point(name: str) -> None:
    entry_point = _find_entry_points().get(name)
    if entry_point is None:
        if name in _SUGGESTIONS:
            raise HalfstarError(f"Unknown model {name!r}. Did you mean {_SUGGESTIONS[name]!r}, its counterpart here?")
        unknown_name_error = make_unknown_name_error("model", name, list_model_names())
        raise HalfstarError(f"{unknown_name_error} A model of your own needs halfstar.register first.")
    try:
        model_type = entry_point.load()
        declared_name = model_type.name.lower()
    except Exception as error:
        raise HalfstarError(f"Cannot load the model {name!r} from {entry_point.value}: {error!r}.") from error
    if declared_name != name:
        raise HalfstarError(f"The entry point {name!r} loads a model named {model_type.name!r}. The names must match.")
    register_model_class(model_type)


def _find_entry_points() -> dict[str, EntryPoint]:
    return {entry_point.name.lower(): entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}
