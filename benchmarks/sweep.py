"""Solve random problems, on awkward data or in disguise, and check each outcome independently.

python -m benchmarks.sweep [--count 5000] [--first-seed 0] [--family disguises] [--no-docs]

A failure prints its family and seed. Its problem is `draw(seed).problem()`, with the `draw` of
`tests.sweep.cases` for formulations, or of `tests.sweep.disguises` for disguises.
"""

import argparse
import sys

from benchmarks.report import replace_block, table
from tests.sweep.trials import FAMILIES, MEANINGS, passes, sweep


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
