"""What differs from one backend to the next: its options, and where it puts its evidence."""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cvxpy as cp
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
from cvxpy.reductions.solvers.conic_solvers.scs_conif import dims_to_solver_dict

from convexml.errors import SolveError
from convexml.linalg.fill import elimination_cost
from convexml.runtime.interrupts import interruptible
from convexml.solvers.backends import piqp_run
from convexml.solvers.protocol import Step

# Clarabel's pool of threads belongs to the process. A fork inherits it without the threads.
_CLARABEL_THREADS: dict[str, int] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=partial(_CLARABEL_THREADS.update, max_threads=1))

# These solvers catch Ctrl-C themselves, and report it as a status.
_INTERRUPTED: dict[str, Callable[[Any], bool]] = {
    cp.ECOS: lambda raw: raw["info"]["exitFlag"] == -4,
    cp.OSQP: lambda raw: raw.info.status_val == 10,
    cp.SCS: lambda raw: raw["info"]["status_val"] == -5,
    cp.SCIP: lambda raw: raw["model"].getStatus() == "userinterrupt",
}


@dataclass(frozen=True)
class Call:
    """One run of a solver on compiled data, through cvxpy's interface to it."""

    interface: Any
    data: dict[str, Any]
    options: dict[str, Any]
    verbose: bool
    seconds: float

    def run(self, **options: Any) -> Any:
        """The solver's raw output. With no cache, no handle or setting outlives the call."""
        arguments = self.data, False, self.verbose, self.options | options
        # ECOS does not report Ctrl-C if its point is by then nearly optimal.
        reclaim = self.interface.name() in (cp.ECOS, cp.ECOS_BB)
        work = partial(self.interface.solve_via_data, *arguments)
        resident = self.interface.name() == cp.SCIP
        return self.passed_on(interruptible(work, reclaim=reclaim, resident=resident))

    def passed_on(self, raw: Any) -> Any:
        """The raw output, once Python has been told of a Ctrl-C that the solver caught."""
        if (caught := _INTERRUPTED.get(self.interface.name())) and caught(raw):
            signal.raise_signal(signal.SIGINT)
        return raw


def _run_ecos(call: Call) -> tuple[Any, list[Step]]:
    """ECOS has no time limit, so time a few iterations and allow as many as will fit."""
    if math.isinf(call.seconds):
        return call.run(), []
    most, start = call.options["max_iters"], time.perf_counter()
    raw = call.run(max_iters=min(most, 2))
    spent = time.perf_counter() - start
    # The first point costs about as much as an iteration.
    allowed = min(most, int((call.seconds - spent) / (spent / 3)))
    return (call.run(max_iters=allowed) if allowed > 2 else raw), []


def _run_scs(call: Call) -> tuple[Any, list[Step]]:
    """Call SCS directly and in two steps, since it forgets a Ctrl-C that it caught in the first."""
    import scs

    data = {key: call.data[key] for key in ("P", "c", "A", "b") if key in call.data}
    options = call.interface.parse_solver_options(call.options | {"verbose": call.verbose})
    factorise = partial(scs.SCS, data, dims_to_solver_dict(call.data["dims"]), **options)
    solver = interruptible(factorise, reclaim=True)
    return call.passed_on(interruptible(solver.solve)), []


def _run_clarabel(call: Call) -> tuple[Any, list[Step]]:
    """Call Clarabel directly, since cvxpy's interface has no way to ask for its iterations."""
    import clarabel

    data = call.data
    P = sp.triu(data.get("P", sp.csc_array((len(data["c"]),) * 2)), format="csc")
    settings = call.interface.parse_solver_opts(call.verbose, call.options | _CLARABEL_THREADS)
    cones = dims_to_solver_cones(data["dims"])
    history, stop = [], threading.Event()

    def record(report: Any) -> bool:
        history.append(Step(report.solve_time, report.cost_primal, report.gap_rel))
        return stop.is_set()

    def solve() -> Any:
        solver = clarabel.DefaultSolver(P, data["c"], data["A"], data["b"], cones, settings)
        solver.set_termination_callback(record)
        return solver.solve()

    return interruptible(solve, stop), history


def _run_piqp(call: Call) -> tuple[Any, list[Step]]:
    """PIQP holds the GIL and has no time limit, so a long run needs a process that can be ended."""
    names = {"P": "P", "c": "q", "A": "A", "b": "b", "G": "F", "h_u": "G"}
    matrices = {name: call.data[key] for name, key in names.items()}
    # PIQP misreads columns whose entries are out of order, as they can be with older SciPy.
    matrices |= {name: sp.csc_array(matrices[name]).sorted_indices() for name in "PAG"}
    arguments = matrices, call.options | {"verbose": call.verbose}
    if call.seconds <= 0:
        raise SolveError("PIQP ran out of time, and has no point to return.")
    rows = sp.vstack([matrices["A"], matrices["G"]])
    graph = sp.block_array([[matrices["P"], rows.T], [rows, None]], format="csr") != 0
    # At 1e9 operations a second, some 20 factorisations of this cost take a second at worst.
    if graph.nnz < 1e6 and elimination_cost(graph + sp.eye_array(graph.shape[0]), 5e7) < 5e7:
        return piqp_run.solve(*arguments), []
    try:
        done = subprocess.run(
            [sys.executable, "-P", piqp_run.__file__],
            input=pickle.dumps(arguments),
            capture_output=True,
            timeout=call.seconds if call.seconds < 1e6 else None,  # poll() counts ms in 32 bits.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    except subprocess.TimeoutExpired:
        raise SolveError("PIQP ran out of time, and has no point to return.") from None
    log = done.stderr.decode(errors="replace")
    if done.returncode:
        raise SolveError(f"PIQP's process ended with the code {done.returncode}. {log[-200:]}")
    if call.verbose:
        print(log, end="")
    if isinstance(raw := pickle.loads(done.stdout), Exception):
        raise raw
    return raw, []


@dataclass(frozen=True)
class BackendOptions:
    """How to talk to one solver. The defaults serve a solver of which we know only the name."""

    tolerances: Mapping[str, float] = field(default_factory=dict)
    """The options that are set to the accuracy aimed at, each with the least that is of use."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    integer_settings: Callable[[float], dict[str, Any]] | None = None
    """The options that replace both of the above when there are integer variables."""
    time_limit: str | None = None
    nest: str | None = None
    """The dictionary in which cvxpy wants the options."""
    stalled: tuple[Any, ...] = ()
    """The raw statuses that cvxpy calls errors, although they come with the best point found."""
    conic: bool = False
    """Whether its data are the rows of the cone program, in order, so that we can scale them."""
    run: Callable[[Call], tuple[Any, list[Step]]] = lambda call: (call.run(), [])
    """Gives the raw output, and the history of the iterations if the solver has one."""
    bound: Callable[[Any], float] | None = None
    """Reads the lower bound of a mixed-integer problem from the raw output."""
    bounds_integers: bool = False
    """Whether we know how to make it close the gap on integers, and take its word that it has."""
    brittle: bool = False
    """Whether small coefficients make its bound on integers false, so it needs confirming."""
    second_run: Mapping[str, Any] | None = None
    """The options of a run that looks for integer points which the first has lost."""
    psd_bytes: Callable[[int], float] = lambda side: 6.0 * side**4
    """Memory for a semidefinite block: an interior-point method factors (side²/2)² numbers."""

    @property
    def keeps_time(self) -> bool:
        """Whether we can make the solver stop at a deadline."""
        return self.time_limit is not None or self.run in (_run_ecos, _run_piqp)

    def arguments(
        self, accuracy: float, seconds: float, integer: bool, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The solver's options for an accuracy and a time limit. Those `given` win."""
        options: dict[str, Any] = dict(self.settings)
        options |= {key: max(accuracy, least) for key, least in self.tolerances.items()}
        if integer and self.integer_settings:
            options = self.integer_settings(max(accuracy, 1e-10))
        if self.time_limit and math.isfinite(seconds):
            options[self.time_limit] = max(seconds, 1e-6)  # To some solvers, zero means no limit.
        options |= given
        if self.nest is None:
            return options
        nested = options.pop(self.nest, {})
        return {self.nest: options | nested}


_FEASIBILITY = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}

BACKEND_OPTIONS = {
    cp.CLARABEL: BackendOptions(
        {"tol_gap_abs": 0.0, "tol_gap_rel": 0.0, "tol_feas": 1e-11},
        {"tol_infeas_rel": 1e-12},
        time_limit="time_limit",
        stalled=("InsufficientProgress", "NumericalError"),
        run=_run_clarabel,
        conic=True,
    ),
    cp.ECOS: BackendOptions(
        {"abstol": 0.0, "reltol": 1e-13, "feastol": 1e-12},
        {"max_iters": 200},
        stalled=(-2, -3),
        run=_run_ecos,
        conic=True,
    ),
    cp.PIQP: BackendOptions(
        {"eps_abs": 0.0, "eps_rel": 1e-13, "eps_duality_gap_abs": 0.0, "eps_duality_gap_rel": 0.0},
        stalled=("PIQP_NUMERICS",),
        run=_run_piqp,
    ),
    cp.OSQP: BackendOptions(
        {"eps_abs": 0.0, "eps_rel": 1e-13, "eps_prim_inf": 1e-9, "eps_dual_inf": 1e-9},
        {"max_iter": 200_000},
        time_limit="time_limit",
    ),
    cp.SCS: BackendOptions(
        {"eps_abs": 0.0, "eps_rel": 1e-13, "eps_infeas": 1e-9},
        {"max_iters": 100_000},
        time_limit="time_limit_secs",
        run=_run_scs,
        conic=True,
        psd_bytes=lambda side: 1000.0 * side**2,
    ),
    cp.HIGHS: BackendOptions(
        # The default regularisation of a QP moves its answer, and the QP method can cycle.
        _FEASIBILITY | {"qp_regularization_value": 1e-13},
        {"qp_iteration_limit": 200_000},
        lambda tol: {"mip_rel_gap": 0.0, "mip_abs_gap": tol, "mip_feasibility_tolerance": tol},
        time_limit="time_limit",
        nest="highs_options",
        bound=lambda raw: raw["info"].mip_dual_bound,
        bounds_integers=True,
        second_run={"presolve": "off"},
    ),
    cp.SCIPY: BackendOptions(
        _FEASIBILITY,
        integer_settings=lambda tol: {"mip_rel_gap": 0.0},
        time_limit="time_limit",
        nest="scipy_options",
        bound=lambda raw: raw["mip_dual_bound"],
        bounds_integers=True,
        brittle=True,
    ),
    cp.SCIP: BackendOptions(
        # With no gap allowed, it cuts at a cone for ever. Its LP solver prints a complaint at each
        # tolerance below 1e-10, and SCIP may ask it for a thousandth of ours, or tighten it freely.
        {"numerics/feastol": 1e-7, "limits/absgap": 1e-7},
        {"constraints/nonlinear/tightenlpfeastol": False},
        time_limit="limits/time",
        nest="scip_params",
        bound=lambda raw: raw["model"].getDualbound(),
        bounds_integers=True,
    ),
    cp.GLPK_MI: BackendOptions(
        integer_settings=lambda tol: {"tol_int": tol, "tol_obj": 1e-14},
        bounds_integers=True,
        brittle=True,
    ),
    cp.ECOS_BB: BackendOptions(integer_settings=lambda tol: {"mi_rel_eps": tol}),
}
