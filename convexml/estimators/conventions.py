"""What all the estimators share, on top of scikit-learn's base classes.

A parameter or a fitted attribute is declared and documented once, in the class that brings it.
"""

import re
from dataclasses import dataclass, field
from inspect import cleandoc, signature
from typing import Any, dataclass_transform

from sklearn import base

from convexml.estimators.dispatch import partitioned
from convexml.inputs.tables import index_of, is_dask
from convexml.inputs.vectors import require_pairs


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def parameters[Class: type](kind: Class) -> Class:
    """Write an `__init__` that only stores the fields, and add the bases' entries to the docs."""
    dataclass(repr=False, eq=False, kw_only=True)(kind)
    text, prompt, example = cleandoc(kind.__doc__ or "").partition(">>>")
    described = _entries(kind, "Args")
    sections = {
        "Args": [described[name] for name in signature(kind).parameters if name in described],
        "Attributes": list(_entries(kind, "Attributes").values()),
        "Raises": list(_entries(kind, "Raises").values()),
    }
    prose = re.split(rf"\n(?:{'|'.join(sections)}):\n", text)[0].strip() + "\n"
    listed = [f"{title}:\n{''.join(entries)}" for title, entries in sections.items() if entries]
    kind.__doc__ = "\n".join([prose, *listed, prompt + example])
    return kind


def _entries(kind: type, title: str) -> dict[str, str]:
    """The entries of one section, by their first name. A class's own come before its bases'."""
    found: dict[str, str] = {}
    for text in (cleandoc(each.__doc__ or "") + "\n" for each in kind.__mro__):
        for section in re.findall(rf"\n{title}:\n((?: .*\n)+)", text):
            for entry, name in re.findall(r"^( {4}(\w+).*\n(?: {8}.*\n)*)", section, re.MULTILINE):
                found.setdefault(name, entry)
    return found


class Estimator(base.BaseEstimator):
    """An estimator whose X may be sparse. These entries hold for any subclass that has the name.

    Args:
        fit_intercept: whether to fit b, which is otherwise 0.
        positive: whether to require w ≥ 0.
        class_weight: a factor on the weights of each class's rows, as a dict by label, or
            "balanced" to give all classes the same total.
        random_state: the seed of the random draws, as in scikit-learn.
        n_jobs: how many cores to use, as in scikit-learn.

    Attributes:
        n_features_in_, feature_names_in_: the number of X's columns, and their names if text.

    Raises:
        ValueError: from `fit`, if the data or a parameter is invalid.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Scored:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A regressor's R², or a classifier's accuracy. As in a fit, the rows must pair up."""
        if is_dask(X):
            # This computes nothing, and raises if the estimator cannot predict from this X.
            self.predict(X)
            return partitioned().score(self, X, y, sample_weight)
        require_pairs(index_of(X), "X", index_of(y), "y")
        require_pairs(index_of(y), "y", index_of(sample_weight), "weights")
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class Regresses(_Scored, base.MultiOutputMixin, base.RegressorMixin):
    """A regressor, whose y may have a column for each output."""


class Classifies(_Scored, base.ClassifierMixin):
    """A classifier of any labels.

    Attributes:
        classes_: the sorted labels.
    """


class Transforms(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin):
    """A transformer, whose fit sets `_n_features_out`."""
