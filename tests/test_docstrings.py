"""Every public function and estimator has a docstring that serves as its reference."""

import inspect
import re

import numpy as np
import pytest
from catalogue import LABELS, X, Y
from sklearn.base import is_classifier

import convexml as cm
from convexml import estimators, formulations, plot

FUNCTIONS = {
    f"{module.__name__}.{name}": thing
    for module in (cm, cm.features, cm.kernels, plot)
    for name in module.__all__
    if inspect.isfunction(thing := getattr(module, name))
}
ESTIMATORS = {
    name: kind for name in estimators.__all__ if hasattr(kind := getattr(estimators, name), "fit")
}
NEEDED = {"ConvexRegressor": [cm.ridge], "ConvexClassifier": [cm.logistic]}


def section(thing, title):
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.getdoc(thing), re.MULTILINE)
    assert found, f"it has no {title} section"
    return found[1]


def entries(thing, title):
    heads = re.findall(r"^    ([\w*\\, ]+): \S", section(thing, title), re.MULTILINE)
    return {name for head in heads for name in re.findall(r"\w+", head)}


def example(thing):
    return "\n".join(re.findall(r"^\s*(?:>>>|\.\.\.) (.*)", inspect.getdoc(thing), re.MULTILINE))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_documented(name):
    function = FUNCTIONS[name]
    assert entries(function, "Args") == set(inspect.signature(function).parameters)
    if inspect.signature(function).return_annotation not in (None, "None"):
        assert section(function, "Returns")
    assert entries(function, "Raises")
    assert f"{function.__name__}(" in example(function)


@pytest.mark.parametrize("name", formulations.__all__)
def test_a_formulation_defines_its_symbols_and_solves_an_example(name):
    function = getattr(formulations, name)
    formula, _, rest = inspect.getdoc(function).partition(">>>")[0].partition("\n\n")
    letters = r"(?<![A-Za-z'])[b-zB-Zα-ω](?![a-z])"
    assert set(re.findall(letters, formula)) <= set(re.findall(letters, rest))
    assert "solve(" in example(function)


@pytest.mark.filterwarnings("ignore:The data is not linearly separable")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_is_documented(name):
    kind = ESTIMATORS[name]
    model = kind(*NEEDED.get(name, [estimators.Ridge()] * (name == "PathCV")))
    assert entries(kind, "Args") == set(model.get_params(deep=False))
    model.fit(np.array(X), LABELS if is_classifier(model) else Y)
    fitted = {key for key in vars(model) if key.endswith("_") and not key.startswith("_")}
    assert fitted <= entries(kind, "Attributes")
    assert entries(kind, "Raises")
    assert re.search(r"\.fit(_\w+)?\(", example(kind))
