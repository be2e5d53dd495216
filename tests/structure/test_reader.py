"""The reader takes everyday spellings, keeps data as it is, and leaves the rest to cvxpy."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from catalogue import values_of
from more_spellings import SPELLINGS

import convexml as cm
from convexml.expressions.nodes import UnknownExpressionError
from convexml.structure import read

X = np.random.default_rng(0).normal(size=(3000, 30))


@pytest.mark.parametrize("case", SPELLINGS)
def test_our_solvers_reach_clarabels_value(case):
    problem, plain = SPELLINGS[case](), SPELLINGS[case]()
    plain.solve(cp.CLARABEL)
    result = cm.solve(problem)
    assert result.solver.islower()
    assert problem.objective.value == pytest.approx(plain.value, rel=1e-6)
    assert all(np.max(constraint.violation()) <= 1e-6 for constraint in problem.constraints)
    assert cm.certify(problem).ok


@pytest.mark.parametrize("case", ["facility_location", "trust_region"])
def test_a_cones_multiplier_is_cvxpys(case):
    problem, plain = SPELLINGS[case](), SPELLINGS[case]()
    values_of(plain, 1e-9)
    cm.solve(problem)
    ours, theirs = (p.constraints[0].dual_value for p in (problem, plain))
    for part, expected in zip(ours, theirs, strict=True):
        assert part == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_an_epigraph_variable_that_is_too_small_or_too_large_fails_the_certificate():
    x, t = cp.Variable(2, name="x"), cp.Variable(name="t")
    problem = cp.Problem(cp.Minimize(t), [cp.norm(x) <= t, x >= [3, 4]])
    verdicts = [cm.certify(problem, x=[3, 4], t=level).ok for level in (4.9, 5, 5.1)]
    assert verdicts == [False, True, False]


@pytest.mark.parametrize("kind", ["complex", "integer", "boolean"])
def test_what_the_structure_cannot_hold_is_unknown(kind):
    with pytest.raises(UnknownExpressionError):
        read(cp.Problem(cp.Minimize(cp.norm1(cp.Variable(2, **{kind: True}) - 0.4))))


@pytest.mark.parametrize(
    ("build", "best"),
    [
        (lambda x, t: (t, [cp.norm(x) <= t, t >= 1]), 1),
        (lambda x, t: (t, [cp.norm(x) <= t, cp.norm(x - 1) <= t]), 0.5**0.5),
        (lambda x, t: (t**2 + cp.sum_squares(x), [cp.norm(x - 1) <= t]), 1),
        (lambda x, t: (cp.norm(x) - t, [cp.norm(x - 1) <= t, t <= 1]), 2**0.5 - 2),
    ],
)
def test_a_bound_that_something_else_uses_is_no_epigraph(build, best):
    cost, constraints = build(cp.Variable(2), cp.Variable())
    assert cm.solve(cp.Problem(cp.Minimize(cost), constraints)).value == pytest.approx(best)


def test_empty_things_add_nothing():
    x = cp.Variable(2)
    cost = cp.sum_squares(x - 1) + cp.sum((2 * x)[:0])
    result = cm.solve(cp.Problem(cp.Minimize(cost), [(2 * x)[:0] >= 0]), "direct")
    assert result[x] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "loss",
    [
        lambda w: cp.pos(X @ w - 1) + 2 * cp.neg(X @ w - 1),
        lambda w: cp.logistic(X @ w) - 0.5 * (X @ w),
        lambda w: cp.square(w @ X.T + cp.Variable()),
        lambda w: cp.abs((X @ cp.Variable((30, 1))).T - 1),
        lambda w: cp.square((X @ cp.Variable((30, 1)))[:, 0] / 2),
    ],
)
def test_dense_data_is_not_copied(loss):
    problem = cp.Problem(cp.Minimize(cp.sum(loss(cp.Variable(30)))))
    (term,) = read(problem).structure.terms
    assert any(np.shares_memory(term.matrix.blocks[0], c.value) for c in problem.constants())


@pytest.mark.parametrize(
    "cost",
    [
        lambda x: cp.sum_squares(x @ sp.eye_array(x.size, format="coo") + cp.Variable()),
        lambda x: cp.quad_form(x, sp.eye_array(x.size), assume_PSD=True),
        lambda x: cp.tv(cp.reshape(x, (100, 100), order="F")),
        lambda x: cp.norm1(cp.convolve(np.ones(3), x)),
        lambda x: cp.norm1(cp.diff(x, 3)),
    ],
)
def test_sparse_data_stays_sparse(cost):
    (term,) = read(cp.Problem(cp.Minimize(cost(cp.Variable(10_000))))).structure.terms
    assert term.matrix.is_sparse


def test_a_loop_over_the_entries_of_one_loss_reads_it_once():
    losses = cp.pos(X @ cp.Variable(30) - 1)
    (term,) = read(cp.Problem(cp.Minimize(sum(losses[i] for i in range(200))))).structure.terms
    assert term.height == 200


@pytest.mark.parametrize("step", [lambda x, u: 0.9 * x + u, lambda x, u: cp.maximum(0.9 * x, u)])
def test_a_chain_may_be_as_deep_as_cvxpy_allows(step):
    u = cp.Variable(2000)
    x, expected = u[0], 1.0
    with suppress(RecursionError):
        for i in range(1, u.size):
            longer = step(x, u[i])
            # Some levels to spare, for the frames between here and cvxpy's own walk.
            problem = cp.Problem(cp.Minimize(0), [step(step(step(longer, 0), 0), 0) <= 0])
            assert problem.is_dcp() and problem.variables()
            x, expected = longer, step(cp.Constant(expected), 1.0).value
    (term,) = read(cp.Problem(cp.Minimize(0), [x <= 0])).structure.terms
    assert i > 50 and term.residual(np.ones(u.size)).max() == pytest.approx(expected)
