"""`solve` and `certify` for a problem with integer variables."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.reductions.discrete2mixedint.valinvec2mixedint import Valinvec2mixedint

from convexml.certificate import Certificate
from convexml.errors import InfeasibleError, SolveError, UnboundedError
from convexml.expressions import nodes
from convexml.integers.bounding import SolveContinuous
from convexml.integers.fixing import Values, entries, fix_integers, rounded
from convexml.integers.search import Search
from convexml.solvers.backends import Backend, integer_solvers
from convexml.solvers.backends.quiet import quietly
from convexml.solvers.backends.rewrite import twin, with_values
from convexml.solvers.candidate import Candidate, UncertifiedError, objective_at
from convexml.solvers.protocol import Answer, Solver, Task

CertifyContinuous = Callable[[cp.Problem, Values, Task], Certificate]
"""Gives the certificate of values on a problem that has no integers, filling in any left out."""

FALLBACK = "branch_and_bound"
"""The name of our own search over continuous relaxations."""

_UNCONFIRMED = (
    "it says 'infeasible', unconfirmed. Such a claim can be checked only if it holds without the "
    "integer conditions too. If it is true, those conditions may be the cause"
)
_NO_WHOLE_POINT = (
    "No point meets the constraints and the integer conditions together. That rests on the search "
    "of {}, as a bound on the integers does. Loosen a constraint, or an integer condition."
)
_INSTALL = "SCIP is much faster on quadratic and second-order problems: pip install pyscipopt"


def solve(task: Task, solve_continuous: SolveContinuous, solver: Solver | None = None) -> Candidate:
    """The best point that is found, or the one with a named `solver`'s integers.

    Raises:
        SolveError: no point was found, or `auto` certified none.
    """
    with quietly():
        search = Search(_minimisation(task.problem), task, solve_continuous)
        if solver is None:
            (name, failure), candidate = _automatic(search), search.best
        else:
            name, failure, candidate = solver.name, None, _named(search, solver)
        if candidate is None:
            refuted = InfeasibleError(_NO_WHOLE_POINT.format(name), task.problem.constraints)
            raise refuted if search.lower == math.inf else SolveError(failure)
        _require_attained(search)
        values = {v.id: candidate.values[v.id] for v in task.problem.variables()}
        certificate = _certificate(search, candidate.value, candidate.certificate)
        value, answer = objective_at(task.problem, values), Answer(iterations=search.iterations)
    candidate = Candidate(values, {}, value, certificate, solver=name, answer=answer)
    if failure is not None:
        raise UncertifiedError(failure, [candidate])
    return candidate


def certify(
    task: Task,
    values: Values,
    solve_continuous: SolveContinuous,
    certify_continuous: CertifyContinuous,
) -> Certificate:
    """The certificate of values by variable id. Variables that are left out take their best."""
    failed = Certificate(math.inf, 0.0, math.inf, task.tol, "solver's bound")
    if not all(np.isfinite(value).all() for value in values.values()):
        return failed
    with quietly():
        search = Search(_minimisation(task.problem), task, solve_continuous)
        _, failure = _automatic(search)
        if search.best is None and search.lower == math.inf:
            return failed
        if failure is not None:
            raise SolveError(failure)
        problem, whole = search.problem, rounded(search.problem, values)
        fraction = max((np.abs(whole[key] - values[key]).max() for key in values), default=0.0)
        found = []
        for point in _fillings(search, whole):
            rest, broken = fix_integers(problem, point)
            given = {v.id: whole[v.id] for v in rest.variables() if v.id in whole}
            own = Certificate(0.0, 0.0, 0.0, task.tol)
            if broken:
                # Integers are exact, so a violation beyond rounding fails, however small it is.
                own = replace(own, primal=max(broken, 2 * task.tol))
            elif given:
                # This measures the rest against the best that these integers allow.
                own = certify_continuous(rest, given, task)
            own, best = replace(own, primal=max(own.primal, fraction)), search.completed(point)
            found.append(_certificate(search, math.inf if best is None else best.value, own))
            if found[-1].ok:
                break
    return min(found, key=lambda certificate: (not certificate.ok, certificate.primal))


def _require_attained(search: Search) -> None:
    """Raise if a smooth loss falls for ever along a ray, which whole steps can follow too."""
    problem, losses = search.problem, (cp.exp, cp.logistic, cp.log_sum_exp)
    if not any(type(node) in losses for node in nodes.every([problem.objective])):
        return
    twins = {v.id: twin(v, boolean=False, integer=False) for v in problem.variables()}
    booleans = ((twins[v.id], entries(v, "boolean")) for v in problem.variables())
    boxes = [cp.abs(cp.multiply(1.0 * on, x - 0.5)) <= 0.5 for x, on in booleans if on.any()]
    relaxed = with_values(problem, twins)
    relaxed = cp.Problem(relaxed.objective, relaxed.constraints + boxes)
    try:
        search.solve_continuous(relaxed, search.task)
    except SolveError as error:
        if isinstance(error, UnboundedError):
            raise


def _fillings(search: Search, given: Values) -> Iterator[Values]:
    """The given values, with integers that are left out from the optimum, then from a search."""
    assert search.best is not None
    yield {**search.best.values, **given}
    problem = search.problem
    if any(entries(v).any() and v.id not in given for v in problem.variables()):
        equations = [v == given[v.id] for v in problem.variables() if v.id in given]
        restricted = cp.Problem(problem.objective, problem.constraints + equations)
        with suppress(SolveError):
            found = solve(replace(search.task, problem=restricted), search.solve_continuous)
            yield {**found.values, **given}


def _minimisation(problem: cp.Problem) -> cp.Problem:
    """The problem as a minimisation with no constant term, and booleans for its finite sets."""
    sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
    cost = _varying(problem.objective.expr)
    stated = cp.Problem(cp.Minimize(cost if sign == 1 else -cost), problem.constraints)
    has_sets = any(type(c) is cp.FiniteSet for c in stated.constraints)
    return Valinvec2mixedint().apply(stated)[0] if has_sets else stated


def _varying(cost: cp.Expression) -> cp.Expression:
    """A sum without its constants, in whose rounding the rest could be lost."""
    if type(cost) is not nodes.Add or cost.is_constant():
        return cost
    return nodes.Add([_varying(term) for term in cost.args if not term.is_constant()])


def _automatic(search: Search) -> tuple[str, str | None]:
    """Close the gap. Gives the name of the last solver to run, and what went wrong if all did."""
    task = replace(search.task, options={})
    able = [solver for solver in integer_solvers() if solver.refusal(task) is None]
    bounding = [s for s in able if s.options.bounds_integers and not s.options.brittle]
    failures, refuted = [], False
    for solver in [*bounding, None]:
        if solver is None and refuted:
            break
        name = FALLBACK if solver is None else solver.name
        # The solvers whose bounds do not count may still give our own search a start.
        for other in able if solver is None else ():
            if other not in bounding and search.best is None:
                with suppress(SolveError):
                    _proposed(search, other, task)
        if (failure := search.run(solver, task)) is not None:
            failures.append(_blamed(name, failure))
            continue
        if search.best is None:
            refuted = search.lower == math.inf
            failures.append(f"{name}: {_UNCONFIRMED if refuted else 'it found no point'}")
        elif (found := _certificate(search, search.best.value, search.best.certificate)).ok:
            return name, None
        else:
            failures.append(f"{name}: {found}")
        if task.seconds_left <= 0:
            break
    outcome = "The time limit passed with no" if task.seconds_left <= 0 else "No solver reached a"
    advice = [] if bounding or refuted else [_INSTALL]
    return name, "\n  ".join([f"{outcome} certified answer.", *failures, *advice])


def _blamed(name: str, failure: str) -> str:
    return failure if failure.startswith(name) else f"{name}: {failure}"


def _named(search: Search, solver: Solver) -> Candidate:
    """A solver's own integers. Where its bound is not to be had or trusted, another's is used."""
    task = search.task
    if isinstance(solver, Backend) and solver.options.bounds_integers:
        failure = search.run(solver, task)
        if (candidate := search.best) is None:
            why = _UNCONFIRMED if search.lower == math.inf else "it stopped before it found one"
            failure = failure or f"{solver.name} gave no point: {why}."
            raise SolveError(_blamed(solver.name, failure))
        # A second opinion is due if the bound is above the point, or is a brittle solver's.
        closed = search.gap(candidate.value, search.lower) <= task.tol
        above = search.gap(search.lower, candidate.value) > task.tol
        if failure is None and not above and not (closed and solver.options.brittle):
            return candidate
    else:
        candidate = _proposed(search, solver, task)
    iterations = search.iterations
    _automatic(search)
    search.iterations = iterations
    return candidate


def _proposed(search: Search, solver: Solver, task: Task) -> Candidate:
    """A solver's point, verified if it can be, and offered to the search."""
    if isinstance(solver, Backend):
        box = search.root.propagated(search.rows)
        values = None if box is None else search.propose(box, solver, task)
    else:
        answer = solver.solve(replace(task, problem=search.problem))
        values, search.iterations = answer.values, answer.iterations
    if not values or any(v.id not in values for v in search.problem.variables()):
        raise SolveError(f"{solver.name} gave no point.")
    if (candidate := search.completed(values)) is not None:
        search.offer(candidate)
        return candidate
    failed = Certificate(math.inf, 0.0, math.inf, task.tol)
    return Candidate(dict(values), {}, math.inf, failed)


def _certificate(search: Search, value: float, own: Certificate) -> Certificate:
    """The certificate of a point whose integers allow `value`, and whose rest has its `own`."""
    if (best := search.best) is None:
        return Certificate(own.primal, own.dual, math.inf, own.tol, "solver's bound")
    problem, lower = search.task.problem, min(search.lower, best.value)
    if search.gap(search.lower, best.value) > own.tol:
        lower = -math.inf
    gap = max(own.gap, search.gap(value, lower))
    sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
    reached = objective_at(problem, best.values)
    ends = sorted([reached, reached - sign * (best.value - lower)])
    return Certificate(own.primal, own.dual, gap, own.tol, "solver's bound", *ends)
