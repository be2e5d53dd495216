"""python -m benchmarks: time every workload, and write the results into docs/speed.md."""

import argparse

import numpy as np

from benchmarks import datasets, report
from benchmarks.timing import compete
from benchmarks.workload import WORKLOADS


def run(workload):
    """Our timings and the peers', by name."""
    ours = {name: compete(workload.key, name, None, 300) for name in workload.ours}
    best, slowest = next(iter(ours.values())).values, max(t.seconds for t in ours.values())
    peers = {}
    for name in workload.peers:
        # A peer is stopped once it is past its target twice over.
        cap = min(60, max(12, 2 * slowest * report.target_of(workload, name)[1]))
        if (timing := compete(workload.key, name, best, cap)) is not None:
            peers[name] = timing
    return ours, peers


def check(workload):
    """Run each of our interfaces on tiny data, and see that they reach the same objective."""
    X, y = workload.load(quick=True)
    fits = [call(X, y) for call in workload.ours.values()]
    if workload.objective:
        values = [workload.objective(X, y, fit) for fit in fits]
        np.testing.assert_allclose(values[0], values[-1], rtol=1e-6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--quick", action="store_true", help="check that ours run, on tiny data")
    arguments = parser.parse_args()
    rows = []
    for key in arguments.only or WORKLOADS:
        workload = WORKLOADS[key]
        if workload.real and not datasets.REAL.exists():
            print(f"{workload.title}: skipped, since {datasets.REAL} is absent")
            continue
        if arguments.quick:
            check(workload)
        else:
            rows.append(report.Row(workload, *run(workload)))
            print(*rows[-1].cells(), sep=" | ", flush=True)
    if not arguments.quick:
        report.write(rows)


if __name__ == "__main__":
    main()
