"""Solve one random problem, and say what came of it."""

import threading
import warnings
from _thread import interrupt_main
from collections import Counter
from functools import partial

import convexml as cm
from tests.sweep import answers, cases, checks, disguises

SECONDS = 30

MEANINGS = {
    "optimal": "Optimal, and the second opinion agrees",
    "optimal, unmatched": "Optimal and feasible; the second opinion is worse, or has no answer",
    "no optimum": "Infeasible or unbounded, and the second opinion agrees",
    "no optimum, unmatched": "Infeasible or unbounded; the second opinion settles nothing",
    "gave up": "`SolveError`",
    "wrong optimal": 'Wrong "optimal"',
    "false verdict": "False infeasible or unbounded",
    "false bracket": "A certificate's bracket misses the optimum",
    "worse point certified": "`certify` accepts a worse point",
    "infeasible point certified": "`certify` accepts an infeasible point",
    "minimiser rejected": "`certify` rejects the minimiser",
    "hang": f"No answer in {SECONDS} seconds",
    "crash": "Any other exception or warning",
}
FAULTS = list(MEANINGS)[list(MEANINGS).index("wrong optimal") :]


class NoAnswerError(Exception):
    """A call gave neither an answer nor a verdict. Its arguments are the outcome and a detail."""


def _called(verb, problem, **values):
    """What the verb returns, or "infeasible" or "unbounded"."""
    timer = threading.Timer(SECONDS, interrupt_main)
    timer.start()
    try:
        with warnings.catch_warnings(action="error"):
            return verb(problem(), **values)
    except cm.InfeasibleError:
        return "infeasible"
    except cm.UnboundedError:
        return "unbounded"
    except cm.SolveError as error:
        raise NoAnswerError("gave up", " ".join(str(error).split())) from error
    except Exception as error:
        raise NoAnswerError("crash", repr(error)) from error
    except KeyboardInterrupt:
        if not timer.finished.wait(0.1):
            raise
        raise NoAnswerError("hang", "") from None
    finally:
        timer.cancel()


def _judged(outcome, confirms):
    verdict = isinstance(outcome, str)
    try:
        agreed = confirms(outcome)
    except checks.WrongError as error:
        return "false verdict" if verdict else "wrong optimal", str(error)
    kind = ("no optimum" if verdict else "optimal") + ("" if agreed else ", unmatched")
    return kind, outcome if verdict else outcome.solver


def trial(case):
    """The outcome of a formulation, as a key of `MEANINGS` with what there is to say about it."""
    try:
        return dict([_judged(_called(cm.solve, case.problem), partial(checks.confirms, case))])
    except NoAnswerError as error:
        return dict([error.args])


def disguised_trial(case):
    """The outcome of solving a disguised problem, and the faults of its certificates."""
    statement, found, certificates = case.statement(), {}, {}
    try:
        outcome = _called(cm.solve, statement.problem)
        found.update([_judged(outcome, partial(answers.confirms, case, statement))])
        certificates["solve"] = getattr(outcome, "certificate", None)
    except NoAnswerError as error:
        found.update([error.args])
    points = {
        "minimiser rejected": case.truth.minimiser,
        "worse point certified": case.truth.worse,
        "infeasible point certified": case.truth.infeasible,
    }
    for fault, point in points.items():
        if point is None:
            continue
        try:
            outcome = _called(cm.certify, case.problem, z=case.disguised(point))
        except NoAnswerError as error:
            found.setdefault(error.args[0], f"certify: {error.args[1]}")
            continue
        if not isinstance(outcome, str):
            certificates[f"certify, {fault.split()[0]}"] = outcome
            if outcome.ok != (point is case.truth.minimiser):
                found[fault] = repr(outcome).partition(": ")[2]
        elif outcome != case.truth.status:
            found.setdefault("false verdict", f"certify calls it {outcome}")
    for source, certificate in certificates.items():
        if missed := answers.missed_bracket(case, statement, certificate):
            found.setdefault("false bracket", f"{source}: {missed}")
    return found


FAMILIES = {
    "formulations": (cases.draw, trial),
    "disguises": (disguises.draw, disguised_trial),
}


def sweep(family, seeds):
    """The number of problems with each outcome. Failures are printed as they come."""
    counts, (draw, run) = Counter(), FAMILIES[family]
    for seed in seeds:
        case = draw(seed)
        found = run(case)
        counts.update(found.keys())
        failures = [
            f"{kind}: {found[kind][:200]}" for kind in ["gave up", *FAULTS] if kind in found
        ]
        if failures:
            print(f"{family} {seed} {case}: {'; '.join(failures)}", flush=True)
    return counts


def passes(counts, problems):
    """Whether nothing was wrong, and fewer than one problem in 200 was given up."""
    return not any(counts[kind] for kind in FAULTS) and counts["gave up"] < 0.005 * problems
