"""A slice of the sweep, the seeds that once went wrong, and the checks that judge them."""

from dataclasses import replace
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from tests.sweep import answers, disguises
from tests.sweep.bases import BASES
from tests.sweep.cases import METHODS, Case, draw
from tests.sweep.checks import WrongError, confirms
from tests.sweep.trials import FAULTS, disguised_trial, passes, sweep, trial

SLICE = range(300)
DISGUISED_SLICE = range(3 * len(BASES))


def test_a_slice_of_the_formulations():
    assert {draw(seed).method for seed in SLICE} == set(METHODS)
    counts = sweep("formulations", SLICE)
    assert passes(counts, len(SLICE)), counts
    assert counts["optimal"] + counts["no optimum"] > 0.95 * len(SLICE)


def test_a_slice_of_the_disguises():
    counts = sweep("disguises", DISGUISED_SLICE)
    assert counts == {kind: counts[kind] for kind in ("optimal", "no optimum")}
    assert counts.total() == len(DISGUISED_SLICE)


def _first(base):
    return disguises.draw(list(BASES).index(base))


@pytest.mark.parametrize("disguise", disguises.DISGUISES)
def test_a_disguise_keeps_the_values_of_its_base(disguise):
    case = replace(_first("huber"), disguises=[])
    values = []
    for each in (case, replace(case, disguises=[disguise])):
        statement = each.statement()
        problem = statement.problem()
        for point in (case.truth.minimiser, case.truth.worse):
            statement.x.z.value = each.disguised(point)
            if statement.neighbour:
                statement.neighbour[0].value = statement.neighbour[1].value
            for rule in problem.constraints:
                sides = sum(np.abs(side.value) for side in rule.args)
                assert np.all(rule.violation() <= 1e-9 * sides)
            values.append(problem.objective.value / statement.scale - sum(statement.added))
    assert values[2:] == pytest.approx(values[:2], abs=1e-3)


def test_the_checks_catch_wrong_outcomes_in_disguise():
    case = replace(_first("linear_program"), disguises=["large constant"])
    statement = case.statement()
    problem, z = statement.problem(), statement.x.z
    held = cm.solve(cp.Problem(problem.objective, [z == case.truth.minimiser]))
    assert answers.confirms(case, statement, held)
    points = (case.truth.worse, case.truth.infeasible, case.truth.minimiser + 5e-5)
    wrong = [cm.solve(cp.Problem(problem.objective, [z == point])) for point in points]
    for outcome in (*wrong, "infeasible", "unbounded"):
        with pytest.raises(WrongError):
            answers.confirms(case, statement, outcome)
    for low, high, missed in [(-1, 1, False), (0.01, 1, True), (-1, -0.01, True)]:
        bracket = SimpleNamespace(lower=held.value + low, upper=held.value + high)
        assert bool(answers.missed_bracket(case, statement, bracket)) == missed


@pytest.mark.parametrize(
    ("ok", "faults"),
    [
        (True, {"worse point certified", "infeasible point certified"}),
        (False, {"minimiser rejected"}),
    ],
)
def test_the_checks_catch_a_certificate_that_ignores_the_point(monkeypatch, ok, faults):
    monkeypatch.setattr(cm, "certify", lambda problem, z: SimpleNamespace(ok=ok))
    assert set(disguised_trial(replace(_first("linear_program"), disguises=[]))) == {
        "optimal",
        *faults,
    }


@pytest.mark.parametrize(
    "seed", [349, 476, 485, 640, 1004, 1909, 1936, 2221, 3207, 10450, 21204, 21695, 30893, 71455]
)
def test_hard_seeds(seed):
    found = trial(draw(seed))
    assert found.keys().isdisjoint([*FAULTS, "gave up"]), found


@pytest.mark.parametrize("method", ["lasso", "huber", "soft_margin_svm", "logistic"])
def test_the_checks_catch_wrong_outcomes(method):
    drawn = (case for case in map(draw, range(10_000)) if case.method == method)
    case = next(c for c in drawn if c.kind == "plain" and len(c.X) > 40 and not c.constraints)
    problem = case.problem()
    assert confirms(case, cm.solve(problem))
    held = cm.solve(problem.subject_to(problem["w"] == 1.1 * problem["w"].value))
    for outcome in (held, "infeasible", "unbounded"):
        with pytest.raises(WrongError):
            confirms(case, outcome)


@pytest.mark.parametrize("method", ["least_squares", "least_absolute"])
def test_the_checks_catch_a_wrong_fit_with_nearly_the_right_value(method):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 2)), rng.uniform(-1, 1, 2000)
    case = Case(method, "plain", X, y)
    problem = case.problem()
    best = cm.solve(problem)
    assert confirms(case, best)
    held = cm.solve(problem.subject_to(problem["w"][0] == best["w"][0] + 2e-4))
    assert held.value < best.value * (1 + 1e-6)
    with pytest.raises(WrongError, match="the fit is off"):
        confirms(case, held)


@pytest.mark.parametrize("formulation", [cm.lasso, cm.ridge])
@pytest.mark.parametrize("radius", [1e-8, 1.0, 1e8])
def test_a_ball_that_misses_an_equation(formulation, radius):
    rng = np.random.default_rng(0)
    problem = formulation(rng.normal(size=(20, 5)), rng.normal(size=20), radius=radius)
    with pytest.raises(cm.InfeasibleError):
        cm.solve(problem.subject_to(cp.sum(problem["w"]) == 3 * radius))


@pytest.mark.parametrize("seed", range(10))
def test_inconsistent_equations_with_offsets(seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(20, 4)) + 10 ** rng.uniform(5, 9, 4)
    with pytest.raises(cm.InfeasibleError):
        cm.solve(cm.least_norm(A, rng.normal(size=20)))
