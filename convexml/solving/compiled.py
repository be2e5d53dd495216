"""One problem, read once: choose solvers for it, run them, and find out why they fail."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml import diagnosis, integers
from convexml.certificate.attainment import surely_attained
from convexml.certificate.misreading import MisreadError
from convexml.errors import InfeasibleError, SolveError, TooLargeError, UnboundedError
from convexml.expressions.nodes import UnknownExpressionError
from convexml.runtime import clock
from convexml.runtime.threads import ONE_BLAS_THREAD
from convexml.solvers.auto import automatic
from convexml.solvers.auxiliary import briefly
from convexml.solvers.backends import Backend, certify_values
from convexml.solvers.backends.refusal import NoRoom
from convexml.solvers.candidate import Candidate, Outcome, objective_at
from convexml.solvers.protocol import Answer, Solver, Task
from convexml.solvers.registry import OURS, every_solver
from convexml.solving.improvement import AROUND, improved
from convexml.solving.verification import Verifier
from convexml.structure import CanonicalForm, Structure, read

_LONGEST_SEARCH = 120.0
"""The seconds after which a search for evidence is given up, even with no time limit."""

_ADVICE = (
    "Standardising the data, a stronger penalty or a larger tol may help. Check too that no "
    "constraint is missing, without which the objective could improve for ever."
)


class UncertifiedError(SolveError):
    """No outcome was certified. `best` came nearest, if there was any."""

    def __init__(self, message: str, outcomes: list[Outcome]) -> None:
        super().__init__(message)
        self.best = min(outcomes, key=lambda outcome: outcome.candidate.error, default=None)


class CompiledProblem:
    """A problem that is ready to solve.

    Attributes:
        verifier: holds the Structure. It is None if the problem has none.
        unknown: what stood in the way in that case.
        task: what a solver is given, before its options and its time limit.
    """

    def __init__(
        self,
        problem: cp.Problem,
        tol: float = 1e-6,
        verbose: bool = False,
        names: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(problem, cp.Problem):
            raise TypeError(f"Expected a cvxpy Problem, not {type(problem).__name__}.")
        if not 0 < tol < 1:
            raise ValueError(f"tol must lie between 0 and 1, but is {tol!r}.")
        diagnosis.check_problem(problem, names)
        self.problem, self.names, self._diagnosis = problem, names, diagnosis.Diagnosis(names)
        self.canonical: CanonicalForm | None = None
        self.verifier: Verifier | None = None
        self.unknown: cp.Expression | cp.Constraint | None = None
        try:
            self.canonical = canonical = read(problem)
        except UnknownExpressionError as error:
            self.unknown = error.culprit
        else:
            with _quiet_blas(canonical.structure):
                self.verifier = Verifier(problem, canonical, canonical.presolved, tol)
            self._diagnosis = diagnosis.Diagnosis(names, canonical, self.verifier.presolved)
        structure = self.verifier.presolved.structure if self.verifier else None
        self.task = Task(problem, structure, tol, math.inf, verbose)

    def auto(self, task: Task) -> Outcome:
        """The first certified outcome of the solvers that `auto` tries."""
        if integers.has_integers(self.problem):
            return self._with_integers(task)
        failures, outcomes = [], []
        for solver, attempt in automatic(task):
            try:
                outcomes.append(self._run(solver, attempt, polish=True))
            except (InfeasibleError, UnboundedError, MisreadError):
                raise
            except (SolveError, TooLargeError) as error:
                failures.append(str(error))
            else:
                if (candidate := outcomes[-1].candidate).certificate.ok:
                    step = candidate.step
                    return outcomes[-1] if step is None else Outcome(AROUND, step, candidate)
                failures.append(f"{solver.name}: {candidate.certificate}")
            if task.seconds_left <= 0:
                message = _listed("The time limit passed with no certified answer.", failures)
                raise UncertifiedError(message, outcomes)
        if failures:
            self._diagnose(briefly(task, _LONGEST_SEARCH))
            message = _listed("No solver reached a certified answer.", [*failures, _ADVICE])
            raise UncertifiedError(message, outcomes)
        reasons = {solver.name: solver.refusal(task) for solver in every_solver()}
        if large := [reason for reason in reasons.values() if isinstance(reason, NoRoom)]:
            least = min(large, key=lambda reason: reason.n_bytes)
            raise TooLargeError(f"No solver can take this problem: {least}.")
        refusals = [f"{name}: {reason}" for name, reason in reasons.items()]
        raise SolveError(_listed("No solver can take this problem.", refusals))

    def named(self, solver: Solver, task: Task, polish: bool = False) -> Outcome:
        """The outcome of one solver, certified or not."""
        if (reason := solver.refusal(task)) is not None:
            able = [other.name for other in every_solver() if other.refusal(task) is None]
            advice = f"These can: {', '.join(able)}." if able else "No installed solver can."
            raise SolveError(f"{solver.name} cannot take this problem: {reason}. {advice}")
        if integers.has_integers(self.problem):
            return self._with_integers(task, solver)
        return self._run(solver, task, polish)

    def _with_integers(self, task: Task, solver: Solver | None = None) -> Outcome:
        try:
            found = integers.solve(task, solve_continuous, solver)
        except UnboundedError:
            raise
        except SolveError:
            self._diagnose(briefly(task, _LONGEST_SEARCH))
            raise
        outcome = Outcome(found.solver, found.answer, found.candidate)
        if found.failure is not None:
            raise UncertifiedError(found.failure, [outcome])
        return outcome

    def _run(self, solver: Solver, task: Task, polish: bool) -> Outcome:
        """Run a solver and judge its answer. Raises if the evidence shows that there is none."""
        # A wild point may overflow on its way to failing the certificate, which is report enough.
        ours = task.structure if solver.name in OURS else None
        with _quiet_blas(ours), np.errstate(all="ignore"), clock.until(task.deadline):
            try:
                return self._outcome(solver, task, polish)
            except np.linalg.LinAlgError as error:
                raise SolveError(f"{solver.name}'s answer could not be checked: {error}") from error

    def _outcome(self, solver: Solver, task: Task, polish: bool) -> Outcome:
        began = time.perf_counter()
        try:
            answer = solver.solve(task)
        except (SolveError, np.linalg.LinAlgError) as error:
            self._glance(task, began)
            named = str(error).startswith(solver.name)
            raise SolveError(str(error) if named else f"{solver.name} failed: {error}") from error
        if (flaw := _flaw(answer, task.structure)) is not None:
            raise SolveError(f"{solver.name} broke the Solver protocol: {flaw}.")
        has_point = answer.z is not None or bool(answer.values) or not self.problem.variables()
        if answer.claim in ("infeasible", "unbounded") or not has_point:
            # A Structure gives exact evidence, beside which a solver's ray counts for nothing.
            ours = self.verifier is None and isinstance(solver, Backend)
            checked = ours and answer.certificate is not None and answer.certificate.ok
            self._diagnose(briefly(task, _LONGEST_SEARCH), answer if checked else None)
            raise SolveError(f"{solver.name} gave no point. It says {answer.claim!r}, unconfirmed.")
        if not isinstance(solver, Backend):
            # Only our own adapter's residuals are ours. A user's solver might report anything.
            answer = replace(answer, certificate=None)
        return Outcome(solver.name, answer, self.verify(answer, task, polish, began))

    def verify(self, answer: Answer, task: Task, polish: bool, began: float) -> Candidate:
        """Judge any answer: ours, an outside solver's or a student's. Work on it `began` then.

        With `polish`, the verified point takes its place. Otherwise it is judged as it is, beside
        that point. Raises if the evidence shows that there is no optimum.
        """
        verifier, values = self.verifier, answer.values or {}
        if verifier is None:
            found = answer.certificate
            found = certify_values(self.problem, values, task.tol) if found is None else found
            return Candidate(values, answer.duals or {}, objective_at(self.problem, values), found)
        if answer.z is not None:
            z = np.asarray(answer.z, dtype=float).reshape(verifier.presolved.structure.width)
            own = verifier.of_point(replace(answer, z=z))
            if polish or answer.polish:
                return self._improved(own, task, began)
            if own.certificate.ok:
                self.require_attained(own, task)
                return own
            if answer.claim != "solved":
                self._glance(task, began)
                return own
            values = own.values
        best = self._improved(
            verifier.of_point(verifier.as_point(values, answer.duals)), task, began
        )
        if polish:
            return best
        if not best.certificate.ok and task.seconds_left > 0:
            with suppress(UncertifiedError):
                best = self.auto(
                    replace(self.task, deadline=task.deadline, verbose=False)
                ).candidate
        candidate = verifier.of_values(values, best)
        return replace(candidate, duals=answer.duals or candidate.duals)

    def _improved(self, candidate: Candidate, task: Task, began: float) -> Candidate:
        """The best verdict that going on from this one gives, unless there is no optimum."""
        assert self.verifier is not None
        if candidate.certificate.ok:
            self.require_attained(candidate, task)
        else:
            self._glance(task, began)
        best = improved(self.verifier, candidate, task)
        if best is not candidate and best.certificate.ok:
            self.require_attained(best, task)
        return best

    def require_attained(self, candidate: Candidate, task: Task | None = None) -> None:
        """Raise if a certified point is only on the way to an optimum that is never reached."""
        if self.verifier is None or candidate.z is None or candidate.bracket is None:
            return
        structure, bracket = self.verifier.presolved.structure, candidate.bracket
        if surely_attained(structure, candidate.z, bracket.multipliers):
            return
        task = task or self.task
        if not self._diagnose(briefly(task, _LONGEST_SEARCH)):
            why = "ran out of time" if task.seconds_left <= 0 else "settled nothing"
            raise SolveError(
                "The objective has almost stopped falling, but it may never reach its optimum, as "
                f"when classes are separable. The search for such a direction {why}. A penalty "
                "on the coefficients, such as l2=1, makes the optimum finite."
            )

    def _glance(self, task: Task, began: float) -> None:
        """Diagnose a solver's failure, for no longer than is in proportion to its own work."""
        if self.verifier is not None:
            self._diagnose(briefly(task, 1 + 2 * (time.perf_counter() - began)))

    def _diagnose(self, task: Task, ray: Answer | None = None) -> bool:
        """Raise if the problem can be shown to have no optimum. Say whether that was settled."""
        try:
            self._diagnosis.diagnose(task, ray)
        except diagnosis.UndecidedError:
            return False
        except (InfeasibleError, UnboundedError):
            if self.verifier is not None:
                with np.errstate(all="ignore"):
                    self.verifier.check.away_from(np.zeros(len(self.verifier.canonical.kept)))
            raise
        return True


def solve_continuous(problem: cp.Problem, task: Task) -> Candidate:
    """The certified answer to what is left of a task's problem once its integers are fixed."""
    compiled = CompiledProblem(problem, task.tol)
    return compiled.auto(replace(compiled.task, deadline=task.deadline)).candidate


def _quiet_blas(structure: Structure | None) -> AbstractContextManager[None]:
    """Our work is many short calls, for which waking BLAS's threads costs more than it saves.

    The few long ones get threads back. On a tiny problem BLAS wakes none anyway.
    """
    tiny = structure is None or structure.width * sum(t.height for t in structure.terms) < 6000
    return nullcontext() if tiny else ONE_BLAS_THREAD


def _flaw(answer: object, structure: Structure | None) -> str | None:
    """What keeps a solver's answer from being judged, if anything does."""
    if not isinstance(answer, Answer):
        return f"it returned {type(answer).__name__}, not an Answer"
    if answer.z is None:
        return None
    if structure is None:
        return "it gave z, but the task has no structure"
    if np.size(answer.z) != structure.width:
        return f"z has {np.size(answer.z)} entries, not {structure.width}"
    shapes = [(term.height,) for term in structure.terms]
    given = answer.multipliers or [None] * len(shapes)
    if len(given) != len(shapes) or any(
        a is not None and np.shape(a) != shape for a, shape in zip(given, shapes, strict=True)
    ):
        return f"its multipliers must be one array per term, of the shapes {shapes}"
    return None


def _listed(headline: str, lines: list[str]) -> str:
    return "\n  ".join([headline, *lines])


def deadline_after(time_limit: float | None) -> float:
    """The reading of `time.perf_counter` at which a time limit that starts now ends."""
    if time_limit is None:
        return math.inf
    if not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds, but is {time_limit!r}.")
    return time.perf_counter() + time_limit
