import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import halfstar as hs
from halfstar.training.registry import MODELS


@pytest.mark.parametrize(
    "spec",
    [
        "svd++",
        "funk:features=40,rate=0.001,curves=off,schedule=all",
        "bias:scaled=true,damping=25",
        "blend:members=bayes+sgd(features=64,epochs=3)",
        "blend:members=svd+++svd++(features=2)+calibrated(model=blend(members=mean+bias))",
    ],
)
def test_spec_round_trips(spec):
    model = hs.as_model(spec)
    assert model.spec == pickle.loads(pickle.dumps(model)).spec == spec


@pytest.mark.parametrize("name", MODELS)
def test_defaults_and_search_bounds_are_valid(name):
    model = hs.as_model(name)
    assert hs.as_model(model._full_spec)._full_spec == model._full_spec
    for key, param in model._declared_params.items():
        assert [getattr(model.with_params(**{key: bound}), key) for bound in param.search] == list(param.search)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fnuk", "Did you mean 'funk'"),
        ("sgd:featurs=3", "Did you mean 'features'"),
        ("sgd:regularization=1", "Did you mean 'regularisation'"),
        ("sgd:features=0", "an integer from 1"),
        ("sgd:features=2.5", "an integer"),
        ("sgd:rate=nan", "a number from"),
        ("sgd:features", "key=value"),
        ("sgd:epochs=1,epochs=2", "twice"),
        ("funk:curves=yes", "probe, train or off"),
        ("funk:schedule=often", "FIRST/EVERY"),
        ("blend:members=sgd(features=2", "brackets"),
        ("blend:members=+", "at least one"),
        (3, "model must be str or .*a model; got 3"),
        (object(), "neither"),
    ],
)
def test_invalid_spec_raises_descriptive_error(spec, message):
    with pytest.raises(hs.HalfstarError, match=message):
        hs.as_model(spec)


@given(
    st.lists(
        st.sampled_from([*"():,=+ 1.-", "blend", "members", "sgd", "svd++", "features", "1e999", "self"]), max_size=12
    )
)
def test_arbitrary_text_parses_or_raises_halfstar_error(tokens):
    try:
        model = hs.as_model("".join(tokens))
    except hs.HalfstarError as error:
        assert str(error)
    else:
        assert hs.as_model(model.spec).spec == model.spec


def test_constructor_parameters_are_validated_and_immutable():
    with pytest.raises(hs.HalfstarError, match="Did you mean 'features'"):
        hs.SGD(feature=3)
    with pytest.raises(AttributeError, match="with_params"):
        hs.SGD().features = 3
    assert repr(hs.SGD(features=3).with_params(epochs=2)) == "SGD(features=3, epochs=2)"


@pytest.mark.parametrize("depth", [9, 2000])
@pytest.mark.parametrize("prefix", ["calibrated:model=", "blend:members="])
def test_depth_limit_applies_to_nesting_without_parentheses(prefix, depth):
    assert hs.as_model(prefix * 8 + "bias").spec.count("(") == 7
    with pytest.raises(hs.HalfstarError, match="more than 8 deep"):
        hs.as_model(prefix * depth + "bias")
