"""What the mathematics says must hold of every formulation, whatever the data."""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexml as cm
from convexml.kernels import RBF
from tests.sweep.cases import METHODS


@dataclass
class Form:
    """`options(a, c)` suit aX and cy, on which the objective is `factor(a, c)` times as large."""

    method: str
    data: str
    factor: Callable = lambda a, c: c * c
    options: Callable = lambda a, c: {}
    variable: str = "w"
    shifts: str = "Xy"
    weighted: bool = True

    def draw(self, seed):
        rng = np.random.default_rng(seed)
        n, d = {"wide": (4, 7), "few": (7, 3)}.get(self.data, (18, 3))
        # Multiples of 2⁻¹⁰ can be shifted without rounding.
        X, y = (np.round(1024 * rng.normal(size=shape)) / 1024 for shape in [(n, d), n])
        if self.data in ("two", "three", "apart"):
            y = np.arange(n) % (3 if self.data == "three" else 2)
            X[:, 0] += y * (12 if self.data == "apart" else 1)
        if self.data in ("two", "three"):
            # A simplex with every label on each corner keeps the classes from being separable.
            corners = np.vstack([np.eye(d), -np.ones(d)])
            X, y = (
                np.r_[X, corners.repeat(y.max() + 1, 0)],
                np.r_[y, np.tile(np.unique(y), d + 1)],
            )
        return X, y

    @property
    def labelled(self):
        return self.data in ("two", "three", "apart")

    def problem(self, X, y, a=1.0, c=1.0, **extra):
        data = {"projection": (y, X), "pca": (X,), "kmeans_relaxation": (X,)}
        options = self.options(a, c) | extra
        return getattr(cm, self.method)(*data.get(self.method, (X, y)), **options)

    def value(self, *data, **extra):
        return cm.solve(self.problem(*data, **extra)).value


def same(a, c):
    return 1.0


FORMS = [
    Form("projection", "real", variable="c", shifts="", weighted=False),
    Form("least_norm", "wide", lambda a, c: (c / a) ** 2, variable="x", shifts="", weighted=False),
    Form("least_squares", "real"),
    Form("ridge", "real", options=lambda a, c: {"lam": 2 * a * a}),
    Form("ridge", "real", options=lambda a, c: {"radius": 0.1 * c / a}),
    Form("lasso", "real", options=lambda a, c: {"lam": 2 * a * c}),
    Form("lasso", "real", options=lambda a, c: {"radius": 0.2 * c / a}),
    Form("elastic_net", "real", options=lambda a, c: {"l1": a * c, "l2": a * a}),
    Form("least_absolute", "real", lambda a, c: c),
    Form("quantile", "real", lambda a, c: c, lambda a, c: {"tau": 0.3}),
    Form("huber", "real", options=lambda a, c: {"delta": 0.5 * c}),
    Form(
        "kernel_ridge",
        "real",
        options=lambda a, c: {"kernel": RBF(a**-2), "lam": 0.5},
        variable="alpha",
        shifts="X",
    ),
    Form("slack_lp", "two", same),
    Form("norm_svm", "two", lambda a, c: 1 / a, lambda a, c: {"gamma": 2 / a}),
    Form("hard_margin_svm", "apart", lambda a, c: a**-2, weighted=False),
    Form("soft_margin_svm", "two", lambda a, c: a**-2, lambda a, c: {"C": a**-2}),
    Form("kernel_svm", "two", same, lambda a, c: {"kernel": RBF(a**-2), "C": 2}, "alpha"),
    Form("logistic", "two", same),
    Form("logistic", "two", same, lambda a, c: {"l1": 0.5 * a}),
    Form("logistic", "three", same, lambda a, c: {"l2": a * a}),
    Form("fisher", "two", same),
    Form("pca", "few", lambda a, c: a * a, lambda a, c: {"k": 2}, "P"),
    Form("kmeans_relaxation", "few", lambda a, c: a * a, lambda a, c: {"k": 2}, "Z", "X", False),
]

seeds, units = st.integers(0, 2**32), st.integers(-80, 80).map(lambda k: 10 ** (k / 10))
few = settings(max_examples=5)


def each(condition=lambda form: True):
    forms = list(filter(condition, FORMS))
    return pytest.mark.parametrize("form", forms, ids=[form.method for form in forms])


def near(value):
    return pytest.approx(value, rel=3e-6, abs=0)


def test_every_formulation_is_here():
    assert {form.method for form in FORMS} == set(METHODS)


@each()
@few
@given(seeds, units, units)
def test_rescaling(form, seed, a, c):
    X, y = form.draw(seed)
    scaled = form.value(a * X, y if form.labelled else c * y, a, c)
    assert scaled == near(form.factor(a, c) * form.value(X, y))


@each(lambda form: form.shifts)
@few
@given(seeds, st.integers(0, 9))
def test_shifting(form, seed, digits):
    X, y = form.draw(seed)
    moved = y + 10**digits if "y" in form.shifts and not form.labelled else y
    value = form.value(X + 10.0**digits * np.array([1, 0, -1]), moved)
    # The intercept is rounded to its own size, and a nonsmooth loss feels that at first order.
    assert value == pytest.approx(form.value(X, y), rel=3e-6 + 1e-14 * 10**digits, abs=0)


@each()
@few
@given(seeds)
def test_row_order_and_label_names(form, seed):
    X, y = form.draw(seed)
    order = np.random.default_rng(seed).permutation(len(y))
    renamed = np.array(["zebra", "ant", "mole"])[y] if form.labelled else y
    assert form.value(X[order], renamed[order]) == near(form.value(X, y))


@each(lambda form: form.weighted)
@few
@given(seeds)
def test_an_integer_weight_is_a_repeated_row(form, seed):
    X, y = form.draw(seed)
    counts = np.random.default_rng(seed).integers(1, 4, len(y))
    counts[0] = 0
    repeated = form.value(X.repeat(counts, 0), y.repeat(counts))
    assert form.value(X, y, weights=counts) == near(repeated)


@each()
@few
@given(seeds, st.sampled_from([2.0, 1e3, 1e9]), st.booleans())
def test_a_constraint_that_does_not_bind(form, seed, room, each_entry):
    problem = form.problem(*form.draw(seed))
    free, x = cm.solve(problem), problem[form.variable]
    bound = room * (1 + np.abs(free[x]).sum())
    loose = [x <= bound, x >= -bound] if each_entry else [cp.sum(x) <= bound]
    assert cm.solve(problem.subject_to(*loose)).value == near(free.value)


@each()
@few
@given(seeds, units, units, st.integers(1, 5))
def test_the_certificate_tells_good_from_bad(form, seed, a, c, digits):
    X, y = form.draw(seed)
    problem = form.problem(a * X, y if form.labelled else c * y, a, c)
    best, variables = cm.solve(problem), problem.variables()
    assert cm.certify(problem, **{v.name(): best[v] for v in variables}).ok
    # A step towards the answer for other data keeps most constraints, and worsens the objective.
    X += np.random.default_rng(seed).normal(size=X.shape) * 0.3
    other = cm.solve(form.problem(a * X, y if form.labelled else c * y, a, c))
    for v in variables:
        v.value = best[v] + 10.0**-digits * (other[v.name()] - best[v])
    error = abs(problem.objective.value / best.value - 1)
    assert error < 1e-5 or not cm.certify(problem).ok
