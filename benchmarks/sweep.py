"""Solve random problems, on awkward data or in disguise, and check each outcome independently.

python -m benchmarks.sweep [--count 5000] [--first-seed 0] [--family disguises] [--no-docs]

A failure prints its family and seed. Its problem is `draw(seed).problem()`, with the `draw` of
`benchmarks.sweep_cases` for formulations, or of `benchmarks.sweep_disguises` for disguises.
"""

import argparse
import sys
import threading
import warnings
from _thread import interrupt_main
from collections import Counter
from functools import partial

import convexml as cm
from benchmarks import sweep_answers, sweep_cases, sweep_checks, sweep_disguises
from benchmarks.report import replace_block, table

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
    except sweep_checks.WrongError as error:
        return "false verdict" if verdict else "wrong optimal", str(error)
    kind = ("no optimum" if verdict else "optimal") + ("" if agreed else ", unmatched")
    return kind, outcome if verdict else outcome.solver


def trial(case):
    """The outcome of a formulation, as a key of `MEANINGS` with what there is to say about it."""
    try:
        return dict(
            [_judged(_called(cm.solve, case.problem), partial(sweep_checks.confirms, case))]
        )
    except NoAnswerError as error:
        return dict([error.args])


def disguised_trial(case):
    """The outcome of solving a disguised problem, and the faults of its certificates."""
    statement, found, certificates = case.statement(), {}, {}
    try:
        outcome = _called(cm.solve, statement.problem)
        found.update([_judged(outcome, partial(sweep_answers.confirms, case, statement))])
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
        if missed := sweep_answers.missed_bracket(case, statement, certificate):
            found.setdefault("false bracket", f"{source}: {missed}")
    return found


FAMILIES = {
    "formulations": (sweep_cases.draw, trial),
    "disguises": (sweep_disguises.draw, disguised_trial),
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=5000, help="problems of each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--family", choices=FAMILIES, help="only this one; implies --no-docs")
    parser.add_argument("--no-docs", action="store_true", help="leave docs/guarantees.md alone")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.count)
    counts = {name: sweep(name, seeds) for name in FAMILIES if given.family in (None, name)}
    rows = [[words, *(f"{c[kind]:,}" for c in counts.values())] for kind, words in MEANINGS.items()]
    command = f"python -m benchmarks.sweep --count {given.count} --first-seed {given.first_seed}"
    command += f" --family {given.family}" if given.family else ""
    text = f"{table(['Outcome', *map(str.capitalize, counts)], rows)}\n\nCounted by `{command}`."
    print(text)
    if not (given.no_docs or given.family):
        replace_block("guarantees.md", "sweep", text)
    return not all(passes(found, given.count) for found in counts.values())


if __name__ == "__main__":
    sys.exit(main())
