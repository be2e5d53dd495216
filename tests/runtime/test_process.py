"""No crash and no hang: broadcasts, forks, Ctrl-C, Numba's cache, and what is installed."""

import ast
import math
import os
import re
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from packaging.requirements import Requirement
from scipy.optimize import isotonic_regression

import convexml as cm
from convexml.runtime import clock, jit
from convexml.solvers.auto import suited_backends
from convexml.solvers.backends import Backend, adapter, lifting, options, piqp_run
from convexml.solvers.protocol import Task
from convexml.structure import read

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and RLIMIT_AS")

HEAD = """
import numpy as np, cvxpy as cp, convexml as cm
rng = np.random.default_rng(0)
"""


def child(code, **environment):
    """What a fresh interpreter prints."""
    command, env = [sys.executable, "-c", HEAD + code], os.environ | environment
    run = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-2000:]
    return run.stdout


BROADCASTS = """
import resource
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, isotonic_regression

resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)
n = 20_000
y, w, squares = rng.normal(size=n), cp.Variable(n), cp.sum_squares

def check(cost, constraints, best, solver="auto"):
    result = cm.solve(cp.Problem(cp.Minimize(cost), constraints), solver)
    assert result.status == "optimal"
    assert_allclose(w.value, best, atol=1e-2)

# The multipliers of w ≤ 2 mean(w) move every entry up by the same amount.
def capped(shift):
    cap = brentq(lambda c: 2 * np.clip(y + shift, 0, c).mean() - c, 1e-9, 20)
    return np.clip(y + shift, 0, cap), 2 * np.maximum(y + shift - cap, 0).mean() - shift
best = capped(brentq(lambda shift: capped(shift)[1], 0.05, 2))[0]
for solver in ("auto", "CLARABEL"):
    check(squares(w - y), [w <= 2 * cp.sum(w) / n, w >= 0], best, solver)
check(squares(cp.hstack([w - cp.mean(w), w - y])), [], (y + y.mean()) / 2)
centred = cp.Problem(cp.Minimize(squares(w - cp.mean(w) - y) + squares(w)))
assert cm.solve(centred).status == "optimal" and "Lagrangian" in str(cm.kkt(centred))
# The cone of nonnegative running sums is dual to that of falling, nonnegative vectors.
falling = isotonic_regression(-y, increasing=False).x.clip(0)
check(squares(w - y), [cp.cumsum(w) >= 0], y + falling)
few = cp.Variable(4000)
with pytest.raises(cm.InfeasibleError):
    check(squares(few), [few <= cp.mean(few) - 1], None)

for cost, constraints in [
    (squares(w[:, None] - y[None, :]), []),
    (squares(w), [w[:, None] <= y[None, :]]),
    (cp.norm1(cp.outer(w, y)), []),
    (squares(cp.convolve(y, w) - 1), []),
]:
    with pytest.raises(cm.TooLargeError, match="would need about"):
        check(cost, constraints, None)
    with pytest.raises(cm.SolveError, match="would need about"):
        check(cost, constraints, None, "SCS")
"""


@linux
def test_a_dense_broadcast_is_solved_or_refused():
    child(BROADCASTS, OPENBLAS_NUM_THREADS="1")


def broadcasts():
    rng = np.random.default_rng(0)
    n, w, W = 60, cp.Variable(60), cp.Variable((60, 2))
    F, groups = rng.normal(size=(n, 2)), np.arange(n) // 50
    near, totals = cp.sum_squares(w - F[:, 0]), sp.csr_array(np.eye(2)[groups].T) @ w
    return {
        "mean": (near, [w <= 2 * cp.sum(w) / n + 0.5]),
        "equation": (near, [w[:40] == cp.mean(w) + 1]),
        "convex": (near, [w + cp.norm1(w) / n <= 1]),
        "axis": (cp.sum_squares(W - F), [cp.mean(W, axis=0, keepdims=True) + 0.5 >= W]),
        "low rank": (near, [F @ (F.T @ w) / n + w <= 1]),
        "groups": (near, [w <= totals[groups] / n + 0.5]),
        "quadratic": (near + cp.sum(cp.sum(cp.square(w)) / n**2 + w), [w <= cp.mean(w) + 1]),
        "loop": (near, [w[i] <= cp.sum(w) / n + 0.5 for i in range(n)]),
    }


@pytest.mark.parametrize("case", broadcasts())
def test_a_variable_for_a_sum_changes_only_the_size(case, monkeypatch):
    cost, constraints = broadcasts()[case]
    problem = cp.Problem(cp.Minimize(cost), constraints)
    monkeypatch.setattr(lifting, "_FEW", 200)
    answer = (attempt := adapter.BackendRun(Backend("CLARABEL"), Task(problem), 1e-9)).answer()
    problem.solve(solver="PIQP")
    for variable in problem.variables():
        assert_allclose(answer.values[variable.id], variable.value, atol=1e-3)
    for constraint in constraints:
        assert_allclose(answer.duals[constraint.id], constraint.dual_value, atol=1e-3)
    assert attempt.compiled.cone.A.nnz < problem.get_problem_data("CLARABEL")[0]["A"].nnz / 2


FORKS = """
import multiprocessing
from convexml.estimators import SVC

X = rng.normal(size=(600, 200))
def work():
    z, w = cp.Variable(15, boolean=True), cp.Variable(200)
    knapsack = cp.Problem(cp.Maximize(X[0, :15] @ z), [abs(X[1, :15]) @ z <= 3])
    minimax = cp.Problem(cp.Minimize(cp.norm_inf(X @ w - X[:, 0] ** 2)))
    small = cm.least_absolute(X[:40, :3], X[:40, 3])
    return [
        cm.solve(knapsack, "HIGHS", threads=2).value,
        cm.solve(knapsack, "SCIPY").value,
        cm.solve(minimax, "CLARABEL", max_iter=2).value,
        *(cm.solve(small, solver).value for solver in ("PIQP", "SCS", "SCIPY")),
        SVC().fit(X.reshape(-1, 150)[:, :3], X.reshape(-1, 150)[:, 0] > 0).intercept_[0],
    ]
before = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    np.testing.assert_allclose(pool.apply_async(work).get(timeout=300), before, rtol=1e-5)
"""


@linux
def test_a_fork_after_solvers_that_keep_threads():
    child(FORKS)


INTERRUPTS = """
import os, signal, subprocess, sys, threading
import scipy.sparse as sp
from convexml.solvers.backends.adapter import BackendRun
from convexml.solvers.progress import Progress

signal.signal(signal.SIGINT, signal.default_int_handler)

def minimax(n):
    A = sp.random_array((2 * n, n), density=12 / n, rng=rng)
    return cp.Problem(cp.Minimize(cp.norm_inf(A @ cp.Variable(n) - rng.normal(size=2 * n))))

# A market split problem, which takes hours.
A, z = rng.integers(0, 100, (6, 50)), cp.Variable(50, boolean=True)
split = cp.Problem(cp.Minimize(cp.norm1(A @ z - A.sum(axis=1) // 2)))
endless = {"eps_abs": 1e-300, "eps_rel": 1e-300}
cases = [
    ("HIGHS", split, {}),
    ("SCIPY", split, {}),
    ("HIGHS", minimax(4000), {}),
    ("SCIPY", minimax(4000), {}),
    ("PIQP", minimax(4000), {}),
    ("OSQP", minimax(100), endless | {"max_iter": 10**9}),
    ("SCS", minimax(100), endless | {"max_iters": 10**9}),
    ("CLARABEL", minimax(4000), {}),
    ("interior_point", cm.huber(sp.random_array((9000, 3000), density=0.004, rng=rng),
                                rng.standard_cauchy(9000), delta=1e-3), {}),
    ("SCS", minimax(4000), endless | {"max_iters": 10**9}),
    *[("ECOS", minimax(3000), {})] * ("ECOS" in cp.installed_solvers()),
]

def with_ctrl_c(method):
    def started(*arguments):
        # Another process sends it, since a solver that held the GIL would stop a thread.
        if not senders:
            senders.append(subprocess.Popen(["sh", "-c", f"sleep 0.3; kill -INT {os.getpid()}"]))
        return method(*arguments)
    return started

BackendRun._run, Progress.record = with_ctrl_c(BackendRun._run), with_ctrl_c(Progress.record)
for solver, problem, options in cases:
    senders = []
    try:
        cm.solve(problem, solver, **options)
    except KeyboardInterrupt:
        senders[0].wait()
    else:
        sys.exit(f"{solver} was not interrupted")
    if problem is split or solver == "OSQP":
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()  # These would never end by themselves.
assert cm.solve(minimax(20), "HIGHS").status == "optimal"
"""


@linux
def test_ctrl_c_raises_keyboard_interrupt_in_every_solver():
    child(INTERRUPTS)


COLD = """
import time
import numba
from numba.core import caching, dispatcher
from convexml import cli

# Numba finds no folder to write to, and each compile appears to take an hour.
def unwritable(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = unwritable
compile_for, now, hours = dispatcher.Dispatcher.compile, time.perf_counter, []
dispatcher.Dispatcher.compile = lambda *given: hours.append(1) or compile_for(*given)
time.perf_counter = lambda: now() + 3600 * len(hours)

X = rng.normal(size=(1000, 20))
problem = cm.kernel_svm(X, X[:, 0] + rng.normal(size=1000) > 0, cm.kernels.RBF(0.01))
row = cm.compare(problem, ["smo"], time_limit=600)[0]
assert hours and row.status == "optimal" and row.history[-1].seconds < row.seconds < 3600
hours_before, cli._SECONDS_IF_NAMED = len(hours), 600
cli.main(["tour", "svm", "--solver", "coordinate_descent"])
assert len(hours) > hours_before
"""


def test_compiling_needs_no_cache_and_uses_up_no_time_limit():
    assert re.search(r"coordinate_descent +optimal", child(COLD))


def test_a_deadline_is_put_off_only_by_the_compiling_that_follows_it(monkeypatch):
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: 100.0))
    monkeypatch.setattr(jit, "_seconds", 50.0)
    task = Task(cp.Problem(cp.Minimize(0)), deadline=99.0)
    assert task.seconds_left == -1
    monkeypatch.setattr(jit, "_seconds", 53.0)
    assert task.deadline == 99 and replace(task, verbose=True).seconds_left == 2
    assert replace(task, deadline=101.0).seconds_left == 1
    assert replace(task, deadline=math.inf).seconds_left == math.inf
    with clock.until(task.deadline):
        assert not clock.is_late()


def test_piqp_in_a_process_of_its_own(monkeypatch, capsys):
    monkeypatch.delattr(piqp_run, "solve")
    monkeypatch.setattr(options, "elimination_cost", lambda graph, limit: limit)
    y, x = np.sin(np.arange(3000) / 300), cp.Variable(3000)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - y)), [cp.diff(x) >= 0, x <= 2, x >= -2])
    result = cm.solve(problem, "PIQP", time_limit=600, verbose=True)
    assert result.status == "optimal" and "PIQP" in capsys.readouterr().out
    assert_allclose(result[x], isotonic_regression(y).x, atol=1e-3)
    with pytest.raises(TypeError, match="patience"):
        cm.solve(problem, "PIQP", patience=3)
    with pytest.raises(cm.SolveError, match="ran out of time"):
        Backend("PIQP").solve(Task(problem, deadline=time.perf_counter()))


def test_piqp_comes_first_for_linear_and_quadratic_programs():
    x = cp.Variable(2)
    costs = [cp.norm1(x), cp.sum_squares(x) + cp.max(x), cp.norm(x), cp.sum(cp.exp(x))]
    firsts = [suited_backends(read(cp.Problem(cp.Minimize(cost))).structure)[0] for cost in costs]
    assert firsts == ["PIQP", "PIQP", "CLARABEL", "CLARABEL"]


def test_a_solver_that_is_not_installed(monkeypatch):
    monkeypatch.setattr(adapter, "_installed", lambda: ["CLARABEL", "SCS"])
    problem = cm.ridge([0, 1, 2], [1, 3, 4])
    with pytest.raises(ValueError, match=r"ECOS is not installed.*pip install ecos"):
        cm.solve(problem, "ecos")
    with pytest.raises(ValueError, match=r"MOSEK is not installed.*CLARABEL, SCS"):
        cm.compare(problem, ["mosek"])
    assert "ECOS" not in {row.solver for row in cm.compare(problem)}


def test_no_solver_that_needs_a_compiler_is_required():
    assert "ecos" not in {Requirement(line).name for line in PROJECT["dependencies"]}


def test_every_import_is_declared_with_a_floor():
    lines = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dask"]
    declared = {r.name: r.specifier for r in map(Requirement, lines)}
    imported = set()
    for path in (ROOT / "convexml").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    outside = imported - set(sys.stdlib_module_names) - {"convexml"}
    assert {name.replace("sklearn", "scikit-learn") for name in outside} <= set(declared)
    assert not any(specifier.contains("0.0.1") for specifier in declared.values())
    assert not declared["clarabel"].contains("0.10.0")
