"""On random expression trees, the Structure says what cvxpy says."""

import cvxpy as cp
import numpy as np
import pytest
from random_problems import dense, random_problem

import convexml as cm
from convexml.structure import read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:cvxpy")


def attribute_rows(variable):
    """The variable's attributes, as expressions that must not be positive."""
    rows = [-variable] * variable.is_nonneg() + [variable] * variable.is_nonpos()
    if variable.attributes["bounds"] is not None:
        lo, hi = variable.bounds
        rows += [lo - variable, variable - hi]
    return rows


def holds(problem):
    rows = [row.value for v in problem.variables() for row in attribute_rows(v)]
    rows += [constraint.violation() for constraint in problem.constraints]
    return all(np.max(dense(row)) <= 1e-9 for row in rows)


def structure_holds(structure, z):
    pairs = zip(structure.terms, structure.residuals(z), strict=True)
    return all(t.function.violation(r, np.ones(len(r)), 0 * r) <= 1e-9 for t, r in pairs)


def check_values(seed):
    """Returns whether the Structure has only the problem's own variables."""
    problem, rng = random_problem(seed), np.random.default_rng(seed)
    if (canonical := read(problem)).lowering:
        return False
    structure, start = canonical.structure, {v.id: v.value for v in problem.variables()}
    z0 = canonical.stack(start)[canonical.kept]
    assert structure_holds(structure, z0)
    assert structure.value(z0) <= canonical.sign * problem.objective.value + 1e-8
    for spread in (0, 0.03, 0.3, 2):
        z = z0 + spread * rng.normal(size=len(z0))
        values = canonical.split(canonical.full(z))
        for variable in problem.variables():
            variable.save_value(values[variable.id])
        feasible = structure_holds(structure, z)
        assert feasible == holds(problem)
        if feasible or not canonical.folds:
            expected = canonical.sign * problem.objective.value
            assert structure.value(z) == pytest.approx(expected, rel=1e-9, abs=1e-9)
    return True


def dualized(constraint):
    """The constraint's term of the Lagrangian, once its multiplier is seen to be in its cone."""
    multiplier = constraint.dual_value
    if isinstance(constraint, cp.SOC):
        assert np.all(np.linalg.norm(multiplier[1], axis=constraint.axis) <= multiplier[0] + 1e-9)
        pairs = zip(multiplier, constraint.args, strict=True)
        return -sum(cp.sum(cp.multiply(np.reshape(a, e.shape), e)) for a, e in pairs)
    if not isinstance(constraint, cp.constraints.Equality | cp.Zero):
        assert np.min(multiplier) >= 0
    sign = -1 if isinstance(constraint, cp.NonNeg) else 1
    rows = np.flatnonzero(np.isfinite(dense(constraint.expr.value)))
    if len(rows) < constraint.size:
        assert not np.delete(np.ravel(multiplier), rows).any()
        left, right = constraint.args
        return cp.sum(cp.multiply(multiplier, left - np.nan_to_num(right.value, posinf=0)))
    return sign * cp.sum(cp.multiply(multiplier, constraint.expr))


def check_solution(seed):
    """No point near the answer has a lower Lagrangian, which is all of the KKT conditions."""
    problem = random_problem(seed, bounded=True)
    sign = read(problem).sign
    result = cm.solve(problem)
    best = sign * result.value
    assert all(np.max(dense(c.violation())) <= 1e-5 for c in problem.constraints)
    lagrangian = sign * problem.objective.expr + sum(map(dualized, problem.constraints))
    assert lagrangian.value == pytest.approx(best, rel=1e-5, abs=1e-5)
    near = [cp.abs(v - v.value) <= 1 for v in problem.variables()]
    cp.Problem(cp.Minimize(lagrangian), near).solve(cp.CLARABEL, canon_backend="SCIPY")
    assert lagrangian.value == pytest.approx(best, rel=1e-4, abs=1e-4)


def test_values_and_feasibility_are_cvxpys():
    assert sum(map(check_values, range(200))) >= 160  # The others are tested by solving.


@pytest.mark.parametrize("seed", range(60))
def test_solutions_and_multipliers_meet_the_optimality_conditions(seed):
    check_solution(seed)
