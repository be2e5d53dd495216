"""A slice of the sweep, the seeds that once went wrong, and the checks that judge them."""

import cvxpy as cp
import numpy as np
import pytest

import convexml as cm
from benchmarks.sweep import FAULTS, sweep, trial
from benchmarks.sweep_cases import METHODS, draw
from benchmarks.sweep_checks import WrongError, confirms

SLICE = range(300)


def test_a_slice_of_the_sweep():
    assert {draw(seed).method for seed in SLICE} == set(METHODS)
    counts = sweep(SLICE)
    assert not any(counts[kind] for kind in FAULTS)
    assert counts["gave up"] < 0.005 * len(SLICE)
    assert counts["optimal"] + counts["no optimum"] > 0.95 * len(SLICE)


@pytest.mark.parametrize(
    "seed", [349, 476, 485, 640, 1004, 1909, 1936, 2221, 3207, 10450, 21204, 21695, 30893]
)
def test_hard_seeds(seed):
    kind, detail = trial(draw(seed))
    assert kind not in [*FAULTS, "gave up"], detail


@pytest.mark.parametrize("method", ["lasso", "huber", "soft_margin_svm", "logistic"])
def test_the_checks_catch_wrong_outcomes(method):
    cases = (case for case in map(draw, range(10_000)) if case.method == method)
    case = next(c for c in cases if c.kind == "plain" and len(c.X) > 40 and not c.constraints)
    problem = case.problem()
    assert confirms(case, cm.solve(problem))
    held = cm.solve(problem.subject_to(problem["w"] == 1.1 * problem["w"].value))
    for outcome in (held, "infeasible", "unbounded"):
        with pytest.raises(WrongError):
            confirms(case, outcome)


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
