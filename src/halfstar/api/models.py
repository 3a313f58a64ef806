"""Creating, loading, registering and describing models."""

import textwrap
from collections.abc import Sequence

from halfstar.estimator.model import Model
from halfstar.io.arguments import Predictor
from halfstar.persistence.model_files import ModelFile, load_model
from halfstar.training import registry
from halfstar.training.adapter import EstimatorAdapter
from halfstar.training.configurable import format_param_value
from halfstar.training.params import format_param_help
from halfstar.training.spec import ModelLike, as_algorithm
from halfstar.utils.errors import HalfstarError
from halfstar.utils.signatures import validate_arguments

_HELP_WIDTH = 79


class _AdaptedModel(EstimatorAdapter, Model):
    """Adapts any object with `fit` and `predict` to the interface of `Model`."""

    def __init__(self, wrapped: Predictor) -> None:
        super().__init__(wrapped)


@validate_arguments
def as_model(model: ModelLike) -> Model:
    """Convert a SPEC, or any object with `fit` and `predict`, to a model. A `Model` is returned unchanged."""
    algorithm = as_algorithm(model)
    if isinstance(algorithm, EstimatorAdapter) and not isinstance(algorithm, Model):
        return algorithm.wrapped if isinstance(algorithm.wrapped, Model) else _AdaptedModel(algorithm.wrapped)
    assert isinstance(algorithm, Model)
    return algorithm


@validate_arguments
def load(source: ModelFile) -> Model:
    """Read a model that `save` or `halfstar fit` wrote, from a path or a binary file. No code in it is run."""
    spec, recommender, file_record = load_model(source)
    model = as_model(spec)
    model._set_fitted(recommender, file_record)
    return model


@validate_arguments
def register[M: type[Model]](model: M) -> M:
    """Register a subclass of `Model` under its `name`, for SPECs and model files. Also works as a decorator."""
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise HalfstarError(f"model must be a subclass of halfstar.Model; got {model!r}.")
    registry.register_model_class(model)
    return model


def describe_models(names: Sequence[str] = ()) -> str:
    """Return the summary and parameters of each model in `names`, or of every available model if it is empty."""
    if names:
        return "\n\n".join(map(_describe_model, names))
    descriptions = []
    for name in registry.list_model_names():
        try:
            descriptions.append(_describe_model(name))
        except HalfstarError as error:  # another package's entry point failed to load
            descriptions.append(f"{name}: {error}")
    return "\n\n".join(descriptions)


def _describe_model(name: str) -> str:
    model_class = registry.get_model_class(name)
    summary = (model_class.__doc__ or "").partition("\n")[0].replace("`", "")
    heading = textwrap.fill(f"{name}: {summary}", _HELP_WIDTH, subsequent_indent="  ")
    return "\n".join([heading, *format_param_help(model_class._declared_params, format_param_value)])
