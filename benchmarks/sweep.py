"""Solve random problems on awkward data, and check each outcome independently.

python -m benchmarks.sweep [--count 5000] [--first-seed 0] [--no-docs]
"""

import argparse
import sys
import threading
import warnings
from _thread import interrupt_main
from collections import Counter

import convexml as cm
from benchmarks.report import replace_block, table
from benchmarks.sweep_cases import draw
from benchmarks.sweep_checks import WrongError, confirms

SECONDS = 30

MEANINGS = {
    "optimal": "Optimal, and the second opinion agrees",
    "optimal, unmatched": "Optimal and feasible; the second opinion is worse, or has no answer",
    "no optimum": "Infeasible or unbounded, and the second opinion agrees",
    "no optimum, unmatched": "Infeasible or unbounded; the second opinion settles nothing",
    "gave up": "`SolveError`",
    "wrong optimal": 'Wrong "optimal"',
    "false verdict": "False infeasible or unbounded",
    "hang": f"No answer in {SECONDS} seconds",
    "crash": "Any other exception or warning",
}
FAULTS = ["wrong optimal", "false verdict", "hang", "crash"]


def trial(case):
    """One of the keys of `MEANINGS`, and what there is to say about it."""
    timer = threading.Timer(SECONDS, interrupt_main)
    timer.start()
    try:
        with warnings.catch_warnings(action="error"):
            outcome = cm.solve(case.problem())
    except cm.InfeasibleError:
        outcome = "infeasible"
    except cm.UnboundedError:
        outcome = "unbounded"
    except cm.SolveError as error:
        return "gave up", " ".join(str(error).split())
    except Exception as error:
        return "crash", repr(error)
    except KeyboardInterrupt:
        if not timer.finished.wait(0.1):
            raise
        return "hang", ""
    finally:
        timer.cancel()
    verdict = isinstance(outcome, str)
    try:
        agreed = confirms(case, outcome)
    except WrongError as error:
        return "false verdict" if verdict else "wrong optimal", str(error)
    kind = ("no optimum" if verdict else "optimal") + ("" if agreed else ", unmatched")
    return kind, outcome if verdict else outcome.solver


def sweep(seeds):
    """The count of each kind of outcome. Failures are printed as they come."""
    counts = Counter()
    for seed in seeds:
        case = draw(seed)
        kind, detail = trial(case)
        counts[kind] += 1
        if kind in [*FAULTS, "gave up"]:
            print(f"{seed} {case}: {kind}: {detail[:200]}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-docs", action="store_true", help="leave docs/guarantees.md alone")
    given = parser.parse_args()
    counts = sweep(range(given.first_seed, given.first_seed + given.count))
    rows = [[meaning, f"{counts[kind]:,}"] for kind, meaning in MEANINGS.items()]
    command = f"python -m benchmarks.sweep --count {given.count} --first-seed {given.first_seed}"
    text = f"{table(['Outcome', 'Problems'], rows)}\n\nCounted by `{command}`."
    print(text)
    if not given.no_docs:
        replace_block("guarantees.md", "sweep", text)
    return any(counts[kind] for kind in FAULTS) or counts["gave up"] >= 0.005 * given.count


if __name__ == "__main__":
    sys.exit(main())
