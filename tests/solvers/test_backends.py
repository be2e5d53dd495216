"""cvxpy's solvers through our adapter, against plain cvxpy and closed forms."""

import math
import pickle
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import cvxpy as cp
import numpy as np
import pytest
from catalogue import CATALOGUE
from sklearn.datasets import load_diabetes
from wild_problems import GENERAL, STRUCTURED

import convexml as cm
from convexml.errors import NotConvexError, SolveError
from convexml.formulations import kernel_svm, ridge
from convexml.kernels import RBF
from convexml.solvers.backends import Backend, backends
from convexml.solvers.protocol import Task

WILD = STRUCTURED | GENERAL
KNOWN = ["CLARABEL", "PIQP", "OSQP", "SCS", "HIGHS", *["ECOS"] * bool(find_spec("ecos"))]
each_solver = pytest.mark.parametrize("name", KNOWN)


def solve(name, problem, **settings):
    return Backend(name).solve(Task(problem, **settings))


def certified(name, problem):
    """The Result of a backend. One that fails the certificate warns, which fails the test."""
    return cm.solve(problem, name)


def refusal(name, problem, **settings):
    return Backend(name).refusal(Task(problem, **settings))


def value_at(problem, values):
    for variable in problem.variables():
        variable.save_value(values[variable.id])
    return float(np.sum(problem.objective.value))


def reference(problem):
    plain = cp.Problem(problem.objective, problem.constraints)
    return plain.solve(solver="CLARABEL", ignore_dpp=True)


def check_every_solver(build):
    """Every solver that takes the problem finds the optimum, or says that it stopped short."""
    best, problem = reference(build()), build()
    able = [solver for solver in backends() if not solver.refusal(Task(problem))]
    able = [solver for solver in able if solver.name != cp.SCIP]  # It cuts at a cone without end.
    assert len(able) >= 2
    for solver in able:
        with warnings.catch_warnings(action="ignore", category=cm.AccuracyWarning):
            result = certified(solver.name, problem)
        if solver.name == "OSQP" and not result.certificate.ok:
            continue  # It is slow to converge on linear programs.
        assert result.certificate.ok, (solver.name, result.certificate)
        assert result.value == pytest.approx(best, rel=2e-6, abs=1e-7)
        assert all(constraint.dual_value is not None for constraint in problem.constraints)


@pytest.mark.parametrize("case", WILD)
def test_wild_problems(case):
    check_every_solver(WILD[case])


@pytest.mark.parametrize("case", CATALOGUE)
def test_formulations(case):
    check_every_solver(CATALOGUE[case])


def test_ecos_solves_ridge_regression_in_the_datas_own_units():
    X, y = load_diabetes(return_X_y=True)
    problem, centred = ridge(X, y, lam=1), X - X.mean(axis=0)
    result = certified("ECOS", problem)
    exact = np.linalg.solve(centred.T @ centred + np.eye(10), centred.T @ y)
    assert result["w"] == pytest.approx(exact, abs=1e-3 * abs(exact).max())


def test_the_list_of_solvers():
    assert set(KNOWN) <= {solver.name for solver in backends()}
    assert Backend("osqp").name == "OSQP"
    with pytest.raises(ValueError, match=r"no solver SIMPLEX.*CLARABEL"):
        Backend("simplex")


@each_solver
def test_duals_have_cvxpys_signs_and_the_users_problem_is_left_alone(name):
    x = cp.Variable(2)
    x.value = np.array([7.0, 7.0])
    equal, below = x[0] == 1, x[1] <= 2
    problem = cp.Problem(cp.Maximize(-cp.sum_squares(x - 3)), [equal, below, below])
    answer = solve(name, problem)
    assert answer.duals == pytest.approx({equal.id: 4, below.id: 2}, rel=1e-4)
    assert x.value.tolist() == [7, 7]
    assert equal.dual_value is None and problem.status is None
    assert pickle.loads(pickle.dumps(problem)).value is None


@pytest.mark.parametrize("name", [*KNOWN, "SCIPY"])
def test_a_hinge_loss_without_constraints_on_variables_that_hold_values(name):
    rng = np.random.default_rng(0)
    t = np.resize([1.0, -1.0], 30)
    X = rng.normal(size=(30, 2)) + 0.5 * t[:, None]
    w, b = cp.Variable(2), cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.sum(cp.pos(1 - cp.multiply(t, X @ w + b)))))
    best = reference(problem)
    assert value_at(problem, solve(name, problem).values) == pytest.approx(best, rel=1e-4)


@each_solver
def test_a_gram_matrix_that_is_singular_to_rounding(name):
    points = np.linspace(0, 1, 40)
    K = np.exp(-((points[:, None] - points) ** 2))
    assert np.linalg.eigvalsh(K)[0] < 0
    t, alpha = np.resize([1.0, -1.0, -1.0], 40), cp.Variable(40)
    gain = cp.sum(alpha) - cp.quad_form(cp.multiply(t, alpha), cp.psd_wrap(K)) / 2
    problem = cp.Problem(cp.Maximize(gain), [alpha >= 0, alpha <= 1, t @ alpha == 0])
    answer = solve(name, problem)
    assert value_at(problem, answer.values) == pytest.approx(reference(problem), rel=1e-6)


def test_a_quadratic_form_that_is_zero_binds_nothing():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.norm(x - 1)), [cp.quad_form(x, np.zeros((2, 2))) <= 1])
    assert solve("CLARABEL", problem).values[x.id] == pytest.approx([1, 1], abs=1e-6)


@each_solver
def test_infinite_bounds_bind_nothing(name):
    top = cp.Parameter(nonneg=True, value=math.inf)
    x, y = cp.Variable(2), cp.Variable(bounds=[0, top])
    mixed = x >= np.array([-np.inf, 5.0])
    cost = cp.sum_squares(x - 3) + cp.square(y - 2)
    answer = solve(name, cp.Problem(cp.Minimize(cost), [x <= top * np.ones(2), mixed]))
    assert [*answer.values[x.id], answer.values[y.id]] == pytest.approx([3, 5, 2], abs=1e-3)
    assert answer.duals[mixed.id] == pytest.approx([0, 4], abs=1e-3)


@each_solver
@pytest.mark.parametrize("scale", [1e-2, 1.0, 1e2])
def test_optima_at_zero_are_certified(name, scale):
    x, A = cp.Variable(3), np.random.default_rng(0).normal(size=(5, 3))
    for cost, constraints in [
        (scale * cp.sum(x), [x >= 0]),
        (cp.sum_squares(A @ x - A @ np.full(3, scale)), []),
        (cp.norm1(A @ x - A @ np.full(3, scale)), []),
        (cp.sum_squares(x) + scale * cp.sum(x), [x >= 0]),
        (cp.sum_squares(x), [x <= scale]),
        (0, [x >= scale]),
    ]:
        assert certified(name, cp.Problem(cp.Minimize(cost), constraints)).certificate, str(cost)


def unusual_problems():
    x, s = cp.Variable(2), cp.Variable(nonneg=True)
    H, D = cp.Variable((2, 2), hermitian=True), cp.Variable((2, 2), diag=True)
    z, S = cp.Variable(2, complex=True), cp.Variable((2, 2), sparsity=([0, 1], [1, 0]))
    M, width = np.array([[2, 1j], [-1j, 2]]), cp.Parameter(nonneg=True, value=1.0)
    inner = cp.Problem(cp.Minimize(s), [s >= cp.norm(x - 1)])
    yield cp.real(cp.trace(M @ H)), [H >> 0, cp.real(cp.trace(H)) == 1], 1
    yield cp.norm(z - np.array([3j, 4])), [cp.norm(z) <= 1], 4
    yield cp.sum_squares(D - 1), [], 2
    yield cp.sum_squares(S - 1), [], 2
    yield cp.perspective(cp.sum_squares(x), s) + s, [x == [3, 4]], 10
    yield cp.transforms.partial_optimize.partial_optimize(inner, [s], [x]), [x[0] == 3], 2
    yield cp.sum(x) + cp.transforms.indicator([x >= 1]), [], 2
    yield cp.sum(cp.huber(x, width)), [x >= 2], 6
    yield -cp.quad_form(x, -np.eye(2)), [x >= 1], 2
    yield cp.sum(x), [cp.SOC(cp.Constant(math.sqrt(2)), x), cp.NonNeg(x + 5)], -2
    yield s, [cp.ExpCone(cp.Constant(1), cp.Constant(1), s)], math.e
    yield cp.lambda_max(cp.diag(x)), [cp.sum(x) == 2], 1


@pytest.mark.filterwarnings("ignore:.*sparse CVXPY expression")
@pytest.mark.parametrize("name", ["auto", "CLARABEL", "SCS"])
@pytest.mark.parametrize("index", range(12))
def test_unusual_variables_atoms_and_constraints(name, index):
    cost, constraints, best = list(unusual_problems())[index]
    result = certified(name, cp.Problem(cp.Minimize(cost), constraints))
    assert result.value == pytest.approx(best, rel=1e-5)


def test_refusals_name_what_is_missing():
    x, n = cp.Variable(2), cp.Variable(2, integer=True)
    expected = [
        ("OSQP", cp.sum(cp.exp(x)), "needs the exponential cone"),
        ("HIGHS", cp.norm(x), "needs the second-order cone"),
        ("PIQP", cp.lambda_max(cp.diag(x)), "needs a semidefinite constraint"),
        ("SCIPY", cp.sum_squares(x), "needs a quadratic objective"),
        ("CLARABEL", cp.norm1(n), "has integer variables"),
        ("HIGHS", cp.sum_squares(n), "has integer variables and a quadratic objective"),
    ]
    for name, cost, reason in expected:
        assert refusal(name, cp.Problem(cp.Minimize(cost))) == f"the problem {reason}"
    assert refusal("OSQP", cp.Problem(cp.Minimize(cp.norm(x - 1) ** 2))) is None
    with pytest.raises(SolveError, match=r"OSQP cannot take.*second-order"):
        solve("OSQP", cp.Problem(cp.Minimize(cp.norm(x))))


def test_a_large_gram_matrix_is_refused_before_it_is_built():
    rows = np.arange(200_000.0)
    problem = kernel_svm(rows, rows % 2, kernel=RBF(1.0), C=1)
    assert "200,000 × 200,000 Gram matrix" in refusal("OSQP", problem)


def test_a_large_semidefinite_block_is_left_to_scs():
    Z = cp.Variable((1200, 1200), PSD=True)
    problem = cp.Problem(cp.Minimize(cp.trace(Z)))
    assert "1,200 × 1,200 semidefinite block would need about 12.4 TB" in refusal(
        "CLARABEL", problem
    )
    assert refusal("SCS", problem) is None


@pytest.mark.parametrize("name", [*KNOWN, "SCIPY"])
def test_an_unknown_option_is_a_type_error(name):
    with pytest.raises(TypeError, match=f"{name} does not accept the option 'patience'"):
        solve(name, GENERAL["chebyshev_fit"](), options={"patience": 3})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CLARABEL", {"max_iter": 2}),
        ("ECOS", {"max_iters": 2}),
        ("OSQP", {"max_iter": 2}),
        ("PIQP", {"max_iter": 2}),
        ("SCS", {"max_iters": 2}),
        ("HIGHS", {"highs_options": {"qp_iteration_limit": 2}}),
    ],
)
def test_a_limit_stops_the_solver_and_does_not_stick(name, options):
    problem = STRUCTURED["kernel_svm_dual"]()
    early = solve(name, problem, options=options)
    assert early.claim == "stopped"
    full = solve(name, problem)
    assert full.claim == "solved" and full.iterations > early.iterations


@each_solver
def test_a_deadline_that_has_passed_gives_no_optimum_and_a_distant_one_costs_nothing(name):
    problem = STRUCTURED["monotone_trend_filter"]()
    assert solve(name, problem, deadline=time.perf_counter() + 600).claim == "solved"
    try:
        late = solve(name, problem, deadline=time.perf_counter())
    except SolveError as error:
        assert "ran out of time" in str(error)
    else:
        assert late.claim == "stopped"


def test_clarabels_history_ends_at_the_users_objective():
    x = cp.Variable()
    answer = solve("CLARABEL", cp.Problem(cp.Maximize(5 + cp.log(x) - x)))
    assert len(answer.history) == answer.iterations + 1
    assert answer.history[-1].value == pytest.approx(4)
    assert answer.history[-1].gap < 1e-8 < answer.history[1].gap


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_infeasibility_is_confirmed(name, scale):
    x, free = cp.Variable(2), cp.Variable()
    low, high, idle = x >= scale, cp.sum(x) <= scale, free <= scale
    # The objective has a ray too, which must not be mistaken for unboundedness.
    with pytest.raises(cm.InfeasibleError) as caught:
        certified(name, cp.Problem(cp.Minimize(free), [low, high, idle]))
    assert {c.id for c in caught.value.constraints} == {low.id, high.id}


@pytest.mark.parametrize("name", ["auto", "CLARABEL", "SCS"])
def test_infeasibility_on_curved_cones(name):
    x, Z = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    for constraints in (
        [cp.norm(x) <= 1, x[0] >= 2],
        [cp.log_sum_exp(x) <= 0, x >= 0],
        [Z[0, 1] == 2, cp.trace(Z) == 1],
    ):
        with pytest.raises(cm.InfeasibleError):
            certified(name, cp.Problem(cp.Minimize(0), constraints))


@each_solver
def test_unboundedness_is_confirmed(name):
    x, y = cp.Variable(bounds=[5, None], name="x"), cp.Variable(bounds=[1, 2], name="y")
    with pytest.raises(cm.UnboundedError) as caught:
        certified(name, cp.Problem(cp.Maximize(x - cp.abs(y))))
    assert caught.value.direction["x"] > 0 == caught.value.direction.get("y", 0)


@pytest.mark.filterwarnings("ignore::convexml.AccuracyWarning")
@pytest.mark.parametrize("name", ["CLARABEL", "SCS"])
def test_a_huge_optimum_is_not_taken_for_infeasibility(name):
    x = cp.Variable()
    try:
        result = certified(name, cp.Problem(cp.Minimize(cp.exp(x)), [x >= 40]))
    except SolveError as error:
        assert type(error) is SolveError
    else:
        assert result.status == "inaccurate" or result[x] == pytest.approx(40)


def test_bad_problems_get_clear_errors():
    x = cp.Variable(2)
    with pytest.raises(ValueError, match="lam has no value"):
        solve("SCS", cp.Problem(cp.Minimize(cp.norm(x - cp.Parameter(name="lam")))))
    with pytest.raises(ValueError, match="NaN"):
        solve("SCS", cp.Problem(cp.Minimize(cp.norm(x - np.array([1, np.nan])))))
    with pytest.raises(NotConvexError):
        solve("SCS", cp.Problem(cp.Maximize(cp.norm(x))))
    for name in KNOWN:
        with pytest.raises(NotConvexError):
            solve(name, cp.Problem(cp.Minimize(cp.quad_form(x, np.diag([1.0, -1.0])))))


def test_threads_agree_with_one_thread_and_leave_the_warning_filters_alone():
    jobs = [(name, STRUCTURED["factor_portfolio"]()) for name in KNOWN * 3]
    alone = [value_at(problem, solve(name, problem).values) for name, problem in jobs]
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda job: solve(*job), jobs))
    together = [value_at(job[1], answer.values) for job, answer in zip(jobs, answers, strict=True)]
    assert together == pytest.approx(alone, rel=1e-12)
    assert warnings.filters == filters
