"""The SPEC parser: `name`, `name:key=value,key=value`, and nested members as in `members=bayes+sgd(features=64)`."""

import re
from collections.abc import Iterable
from typing import Any, cast

from halfstar.io.arguments import Predictor
from halfstar.training.adapter import EstimatorAdapter
from halfstar.training.algorithm import Algorithm
from halfstar.training.registry import get_model_class
from halfstar.utils.errors import HalfstarError

MAX_DEPTH = 8
_MAX_COLON_COUNT = 50  # bounds the recursion: each colon can nest a model, and the depth is known only after parsing
_SPEC_PATTERN = re.compile(r"(?P<name>[^:(]*)(?::(?P<after_colon>.*)|\((?P<in_parentheses>.*)\))?", re.DOTALL)

type ModelLike = str | Algorithm | type[Algorithm] | Predictor


def as_algorithm(model: ModelLike) -> Algorithm:
    """Convert a SPEC, a model class or any object with `fit` and `predict` to an algorithm with valid parameters."""
    if isinstance(model, type) and issubclass(model, Algorithm):
        return as_algorithm(model())
    if isinstance(model, Algorithm) and not _overrides_public_methods(model):
        model._validate_params()
        return model
    if not isinstance(model, type) and all(callable(getattr(model, method, None)) for method in ("fit", "predict")):
        return EstimatorAdapter(cast(Predictor, model))
    if not isinstance(model, str):
        raise HalfstarError(
            f"A model is a SPEC such as 'sgd:features=32' or has fit and predict; {model!r} is neither."
        )
    return as_algorithm(_parse_spec(model))


def as_members(members: Any) -> tuple[Algorithm, ...]:
    """Convert a list of models and SPECs, or a string such as `svd+++sgd(features=64)`, to algorithms."""
    if isinstance(members, str):
        escaped = re.sub(r"(?i)(?<=svd)\+\+", "\0", members)  # the plus signs of svd++ are not separators
        members = [spec.replace("\0", "++") for spec in _split_top_level(escaped, "+")]
    models = tuple(map(as_algorithm, members if isinstance(members, Iterable) else [members]))
    if not models:
        raise HalfstarError("A blend needs at least one member, as in blend:members=bayes+sgd.")
    return models


def _parse_spec(spec: str) -> Algorithm:
    if spec.count(":") > _MAX_COLON_COUNT:
        raise HalfstarError(f"Models nest more than {MAX_DEPTH} deep, which is the limit.")
    match = _SPEC_PATTERN.fullmatch(spec.strip())
    if match is None:
        raise HalfstarError(f"Cannot read the model {spec!r}. Write name, or name:key=value,key=value.")
    model_type = get_model_class(match["name"].strip())
    values: dict[str, str] = {}
    for argument in _split_top_level(match["after_colon"] or match["in_parentheses"] or "", ","):
        key, equals_sign, value = map(str.strip, argument.partition("="))
        if not equals_sign or not value:
            raise HalfstarError(f"In the model {spec!r}, write {argument.strip()!r} as key=value.")
        if key.lower() in values:
            raise HalfstarError(f"The model {spec!r} sets {key} twice.")
        values[key.lower()] = value
    return model_type(**values)


def _overrides_public_methods(model: Algorithm) -> bool:
    user_classes = (cls for cls in type(model).__mro__ if not cls.__module__.startswith("halfstar."))
    return any(method in vars(cls) for cls in user_classes for method in ("fit", "predict", "update"))


def _split_top_level(text: str, separator: str) -> list[str]:
    """Split `text` at each `separator` outside parentheses, dropping blank tokens."""
    tokens = [""]
    depth = 0
    for character in text:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if not 0 <= depth <= MAX_DEPTH:
            break
        if character == separator and depth == 0:
            tokens.append("")
        else:
            tokens[-1] += character
    if depth:
        raise HalfstarError(f"The brackets in {text!r} do not match, or nest more than {MAX_DEPTH} deep.")
    return [token for token in tokens if token.strip()]
