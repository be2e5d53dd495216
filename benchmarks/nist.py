"""`python -m benchmarks.nist [FOLDER]`: the digits that we get right on NIST's linear sets."""

import argparse
from importlib.metadata import version
from pathlib import Path

import numpy as np
from sklearn import linear_model

from benchmarks.report import replace_block, table
from tests.nist import NAMES, OURS, estimator, load


def _row(name, case):
    digits = [
        case.ceiling,
        min(case.digits(route(case)) for route in OURS),
        case.digits(np.linalg.lstsq(case.design, case.y)[0]),
        case.digits(estimator(case, linear_model.LinearRegression)),
    ]
    return [name, *(f"{each:.1f}" for each in digits)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("folder", nargs="?", type=Path, default=beside)
    folder = parser.parse_args().folder
    if not (folder / "published.json").is_file():
        parser.error(f"{folder} must hold published.json and the files nist_*.csv")
    peers = [f"NumPy {version('numpy')}", f"scikit-learn {version('scikit-learn')}"]
    rows = [_row(name, load(folder, name)) for name in NAMES]
    text = table(["Set", "Ceiling", "convexml", *peers], rows)
    replace_block("guarantees.md", "nist", text)
    print(text)


if __name__ == "__main__":
    main()
