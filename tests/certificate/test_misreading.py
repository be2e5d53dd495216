"""A fault in the reader is refused on every path to a certificate."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from convexml.certificate.misreading import MisreadError
from convexml.estimators import Lasso
from convexml.solving import compiled
from convexml.structure import read
from convexml.structure.reader import constraints

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4))
Y = X @ [3, -2, 0.5, 1] + RNG.normal(size=30)


def fit(w, weight=1.0, rule=lambda w: cp.sum(w) >= 1):
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ w - Y) + weight * cp.norm1(w)), [rule(w)])


def as_if(monkeypatch, other):
    """Make the reader give the Structure of another problem, under this one's constraints."""

    def misread(problem):
        canonical = read(other(problem))
        for source, constraint in zip(canonical.sources, problem.constraints, strict=True):
            source.constraint = constraint
        canonical.problem = problem
        return canonical

    monkeypatch.setattr(compiled, "read", misread)


def sign_dropped(monkeypatch, w):
    monkeypatch.setattr(constraints, "attributes_of", lambda variable: [])
    return fit(cp.Variable(4, name="w"))


def instead(**changes):
    def fault(monkeypatch, w):
        as_if(monkeypatch, lambda problem: fit(w, **changes))
        return fit(w, **changes)

    return fault


FAULTS = {
    "nonneg dropped": sign_dropped,
    "weight times 1000": instead(weight=1000),
    "weight times 1.01": instead(weight=1.01),
    "weight dropped": instead(weight=0),
    ">= as ==": instead(rule=lambda w: cp.sum(w) == 1),
    ">= as <=": instead(rule=lambda w: cp.sum(w) <= 1),
    "bound moved": instead(rule=lambda w: cp.sum(w) >= 6),
}

PATHS = {
    "auto": lambda problem, w: cm.solve(problem),
    "ours by name": lambda problem, w: cm.solve(problem, "interior_point"),
    "outside": lambda problem, w: cm.solve(problem, "CLARABEL"),
    "certify": lambda problem, w: cm.certify(problem, w=w),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_misread_problem_is_refused(fault, path, monkeypatch):
    w = cp.Variable(4, name="w", nonneg=True)
    problem, misread = fit(w), FAULTS[fault](monkeypatch, w)
    misread.solve(cp.CLARABEL)
    with pytest.raises(MisreadError):
        PATHS[path](problem, misread.var_dict["w"].value)
    assert problem.status is None


def test_an_estimator_refuses_a_misread_problem(monkeypatch):
    def heavier(problem):
        extra = 1000 * cp.norm1(problem["w"])
        return cp.Problem(cp.Minimize(problem.objective.expr + extra), problem.constraints)

    as_if(monkeypatch, heavier)
    with pytest.raises(MisreadError):
        Lasso(alpha=0.1).fit(X, Y)


def test_a_misreading_gives_no_false_verdict(monkeypatch):
    w = cp.Variable(4, name="w", nonneg=True)
    as_if(monkeypatch, lambda problem: fit(w, rule=lambda w: cp.sum(w) == -1))
    with pytest.raises(cm.SolveError) as failure:
        cm.solve(fit(w, rule=lambda w: cp.sum(w) >= -1))
    assert not isinstance(failure.value, cm.InfeasibleError)


@pytest.mark.parametrize("seed", range(60))
def test_a_right_reading_of_slacks_and_definitions_is_not_refused(seed):
    rng, x = np.random.default_rng(seed), cp.Variable(3)
    cost, rules = rng.normal(size=3) @ x, [x >= -rng.uniform(0, 2, 3), x <= rng.uniform(0, 2, 3)]
    for _ in range(rng.integers(1, 4)):
        shape = [(), (1,), (2,)][rng.integers(3)]
        u, row = cp.Variable(shape, nonneg=bool(rng.integers(2))), rng.normal(size=(*shape, 3)) @ x
        sides = row + rng.choice([-2, -1, 1]) * u, rng.normal(size=shape)
        rules.append([sides[0] == sides[1], sides[0] <= sides[1]][rng.integers(2)])
        rules += [u <= 3] * (rng.random() < 0.3)
        loss = [cp.abs, cp.square, cp.pos, cp.huber, lambda u: u][rng.integers(4 + u.is_nonneg())]
        cost += rng.choice([0.1, 1, 1000]) * cp.sum(loss(u))
    problem = cp.Problem(cp.Minimize(cost), rules)
    if np.isfinite(least := problem.solve(cp.CLARABEL)):
        assert cm.solve(problem).value == pytest.approx(least, rel=1e-5, abs=1e-5)
        assert cm.certify(problem)
