"""Problems in plain cvxpy print, and solve to Clarabel's values and multipliers."""

import cvxpy as cp
import numpy as np
import pytest
from catalogue import values_of
from wild_problems import GENERAL, STRUCTURED

import convexml as cm

WILD = STRUCTURED | GENERAL
MANY_MINIMISERS = {"softmax_picked_scores"}
# Redundant constraints share a price in many ways. The Lagrangian test checks these.
MANY_MULTIPLIERS = {"monotone_trend_filter", "noncrossing_quantiles"}


@pytest.mark.parametrize("case", WILD)
def test_it_prints_and_solves_to_clarabels_answer(case):
    problem, plain = WILD[case](), WILD[case]()
    assert "imize" in str(cm.show(problem)) and "imize" in cm.latex(problem)
    values_of(plain)
    result = cm.solve(problem)
    assert result.status == problem.status == "optimal"
    assert result.value == problem.value == pytest.approx(plain.value, rel=1e-6)
    assert problem.objective.value == pytest.approx(plain.value, rel=1e-6)
    for ours, theirs in zip(problem.variables(), plain.variables(), strict=True):
        assert np.shape(ours.value) == ours.shape
        if case not in MANY_MINIMISERS:
            assert ours.value == pytest.approx(theirs.value, abs=1e-4)
    largest = max((np.abs(c.dual_value).max() for c in plain.constraints), default=0)
    for ours, theirs in zip(problem.constraints, plain.constraints, strict=True):
        assert np.max(ours.violation()) <= 1e-6
        assert np.size(ours.dual_value) == ours.size
        assert np.array_equal(result.multiplier(ours), ours.dual_value)
        if case not in MANY_MULTIPLIERS:
            assert np.abs(ours.dual_value - theirs.dual_value).max() <= 1e-4 * largest
    assert cm.certify(problem).ok


@pytest.mark.parametrize("case", [name for name in STRUCTURED if WILD[name]().constraints])
def test_the_multipliers_price_the_constraints(case):
    problem = WILD[case]()
    cm.solve(problem)
    sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
    priced = sum(cp.sum(cp.multiply(c.dual_value, c.expr)) for c in problem.constraints)
    best, near = sign * problem.value, [cp.abs(v - v.value) <= 1 for v in problem.variables()]
    lagrangian = cp.Problem(cp.Minimize(sign * problem.objective.expr + priced), near)
    values_of(lagrangian, 1e-9)
    assert lagrangian.value == pytest.approx(best, rel=1e-5)
