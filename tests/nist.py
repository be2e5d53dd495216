"""NIST's linear reference sets, and our three ways to fit them."""

import json
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import convexml as cm
from convexml import estimators

NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NAMES += [f"Wampler{k}" for k in range(1, 6)]


class Case(NamedTuple):
    """A regression. `certified` has the intercept first, if there is one."""

    X: np.ndarray
    y: np.ndarray
    intercept: bool
    certified: np.ndarray
    ceiling: float

    @property
    def design(self):
        return np.column_stack([np.ones(len(self.y)), self.X]) if self.intercept else self.X

    def joined(self, b, w):
        return np.append(b, w) if self.intercept else w

    def digits(self, found):
        """The correct digits of the worst coefficient, of the 15 that are certified."""
        return float(-np.log10(np.clip(np.abs(found / self.certified - 1).max(), 1e-15, 1))) + 0.0


def load(folder, name):
    facts = json.loads((folder / "published.json").read_bytes())["cases"][f"nist_{name.lower()}"]
    data = np.loadtxt(folder / facts["data_file"], delimiter=",", skiprows=1)
    X = data[:, 1:]
    if facts["degree"]:
        X = np.vander(X[:, 0], facts["degree"] + 1, increasing=True)[:, 1:]
    certified = np.array(facts["published"]["coef"])
    return Case(X, data[:, 0], facts["intercept"], certified, facts["correct_digits"]["ceiling"])


def formulation(case):
    model = cm.solve(cm.least_squares(case.X, case.y, intercept=case.intercept)).model
    return case.joined(model.intercept, model.coef)


def estimator(case, kind=estimators.LinearRegression):
    fitted = kind(fit_intercept=case.intercept).fit(case.X, case.y)
    return case.joined(fitted.intercept_, fitted.coef_)


def plain_cvxpy(case):
    w = cp.Variable(len(case.certified))
    return cm.solve(cp.Problem(cp.Minimize(cp.sum_squares(case.design @ w - case.y))))[w]


OURS = (formulation, estimator, plain_cvxpy)
