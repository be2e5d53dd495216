"""`python -m benchmarks.standard_sets FOLDER`: how many standard QPs and SDPs come out right.

FOLDER holds `maros_meszaros/*.mat` and `sdplib/*.dat-s`, with an `optima.json` beside each set.
"""

import argparse
import json
import warnings
from collections import Counter
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.io
import scipy.sparse as sp

import convexml as cm
from benchmarks.report import replace_block, table

SECONDS = 60
OUTCOMES = ["Right", "Wrong", "No answer"]


def quadratic_program(file):
    """minimize ½xᵀPx + qᵀx + r subject to l ≤ Ax ≤ u, where 1e20 stands for infinity."""
    data = scipy.io.loadmat(file, spmatrix=False)
    P, A = (sp.csr_array(data[key], dtype=float) for key in "PA")
    q, r, low, high = (data[key].ravel().astype(float) for key in "qrlu")
    x, fixed = cp.Variable(len(q)), np.isclose(low, high, rtol=0, atol=1e-10)
    sides = [(fixed, cp.Zero, 1, high), (~fixed, cp.NonNeg, 1, low), (~fixed, cp.NonNeg, -1, high)]
    constraints = [
        kind(sign * (A[rows] @ x - end[rows]))
        for among, kind, sign, end in sides
        if (rows := among & (np.abs(end) < 9e19)).any()
    ]
    return cp.Problem(cp.Minimize(cp.quad_form(x, P, True) / 2 + q @ x + r[0]), constraints)


def semidefinite_program(file):
    """minimize cᵀx subject to Σ xₖFₖ ⪰ F₀, from the sparse format of SDPA."""
    text = file.read_text().translate(str.maketrans("{}(),", "     "))
    _, count, sides, c, *entries = (
        words for line in text.splitlines() if (words := line.split()) and words[0][0] not in '"*'
    )
    x, entries, constraints = cp.Variable(len(c)), np.array(entries, float), []
    for block, side in enumerate(map(int, sides[: int(count[0])]), 1):
        own, n = entries[entries[:, 1] == block], abs(side)
        k, i, j = own[:, [0, 2, 3]].astype(int).T - [[0], [1], [1]]
        values = np.where(i == j, 1, 2) * own[:, 4]
        F = sp.csc_array((values, (i * n + j, k)), (n * n, len(c) + 1))
        upper = cp.reshape(F @ cp.hstack([-1, x]), (n, n), "C")
        constraints.append(upper + upper.T >> 0 if side > 1 else cp.diag(upper) >= 0)
    return cp.Problem(cp.Minimize(np.array(c, float) @ x), constraints)


SETS = {
    "Maros–Mészáros": ("maros_meszaros", "*.mat", quadratic_program),
    "SDPLIB": ("sdplib", "*.dat-s", semidefinite_program),
}
ROUTES = {
    "convexml": lambda problem: cm.solve(problem, time_limit=SECONDS),
    # cvxpy chooses OSQP for the first set and SCS for the second, and passes the limit on.
    f"cvxpy {version('cvxpy')}": lambda problem: problem.solve(
        **{"time_limit" if problem.is_qp() else "time_limit_secs": SECONDS}
    ),
    "cvxpy with Clarabel": lambda problem: problem.solve(cp.CLARABEL, time_limit=SECONDS),
}


def outcome(route, problem, best):
    """A value is right within 1e-5, or within half a unit of the last digit that was published."""
    with suppress(cm.SolveError, cp.SolverError), warnings.catch_warnings(action="ignore"):
        route(problem)
    if problem.status not in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
        return "No answer"
    if isinstance(best, str) or problem.status != cp.OPTIMAL:
        return "Right" if problem.status == best else "Wrong"
    places = len(np.format_float_positional(best).partition(".")[2])
    allowed = max(1e-5 * max(1, abs(best)), 0.5 * 10.0**-places if places > 1 else 0)
    return "Right" if abs(problem.value - best) <= allowed else "Wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, rows = parser.parse_args().folder, []
    for title, (name, pattern, load) in SETS.items():
        optima = json.loads((folder / name / "optima.json").read_text())
        files = sorted((folder / name).glob(pattern))
        for label, route in ROUTES.items():
            found = {f.stem: outcome(route, load(f), optima[f.stem]) for f in files}
            print(
                label, {stem: each for stem, each in found.items() if each != "Right"}, flush=True
            )
            counts = Counter(found.values())
            rows.append([f"{len(files)} of {title}", label, *(str(counts[o]) for o in OUTCOMES)])
    replace_block("guarantees.md", "standard", text := table(["Set", "Solved by", *OUTCOMES], rows))
    print(text)


if __name__ == "__main__":
    main()
