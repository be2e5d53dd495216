"""`convexml tour`: print, solve, compare and check each method on real data."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn import datasets

import convexml as cm
from convexml.notation import console_safe
from convexml.solvers.registry import solver_named

Pair = tuple[np.ndarray, np.ndarray]

# Unless solvers were asked for by name, a slow one must not hold up the tour. The limit is some
# twenty times what the others take, so that a busy machine does not fail them.
_SECONDS_EACH, _SECONDS_IF_NAMED = 2.0, 30.0


def _diabetes(rows: int | None = None) -> Pair:
    X, y = datasets.load_diabetes(return_X_y=True)
    return X[:rows], y[:rows]


def _cancer() -> Pair:
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return _standardised(X[:, :10]), y


def _wine() -> Pair:
    X, y = datasets.load_wine(return_X_y=True)
    return _standardised(X), y == 0


def _standardised(X: np.ndarray) -> np.ndarray:
    return (X - X.mean(axis=0)) / X.std(axis=0)


class _Data(NamedTuple):
    description: str
    load: Callable[[], Pair]


_DIABETES = _Data("the progress of diabetes in 442 patients", _diabetes)
_FEW = _Data("6 diabetes patients, with 10 measurements each", lambda: _diabetes(6))
_SOME = _Data("the progress of diabetes in 100 patients", lambda: _diabetes(100))
_CANCER = _Data("569 breast tumours, with 10 standardised measurements each", _cancer)
_WINE = _Data("178 wines, with 13 standardised measurements each", _wine)

_STOPS: dict[str, tuple[_Data, Callable[[np.ndarray, np.ndarray], cm.Problem]]] = {
    "projection": (_DIABETES, lambda X, y: cm.projection(y, X)),
    "least_norm": (_FEW, cm.least_norm),
    "least_squares": (_DIABETES, cm.least_squares),
    "ridge": (_DIABETES, lambda X, y: cm.ridge(X, y, lam=0.1)),
    "lasso": (_DIABETES, lambda X, y: cm.lasso(X, y, lam=100)),
    "elastic_net": (_DIABETES, lambda X, y: cm.elastic_net(X, y, l1=100, l2=0.1)),
    "least_absolute": (_DIABETES, cm.least_absolute),
    "quantile": (_DIABETES, lambda X, y: cm.quantile(X, y, tau=0.9)),
    "huber": (_DIABETES, lambda X, y: cm.huber(X, y, delta=50)),
    "kernel_ridge": (_SOME, lambda X, y: cm.kernel_ridge(X, y, cm.kernels.RBF(10), lam=1)),
    "slack_lp": (_CANCER, cm.slack_lp),
    "norm_svm": (_CANCER, cm.norm_svm),
    "hard_margin_svm": (_WINE, cm.hard_margin_svm),
    "soft_margin_svm": (_CANCER, cm.soft_margin_svm),
    "kernel_svm": (_WINE, lambda X, y: cm.kernel_svm(X, y, cm.kernels.RBF(0.1))),
    "logistic": (_CANCER, lambda X, y: cm.logistic(X, y, l2=1)),
    "fisher": (_CANCER, cm.fisher),
    "pca": (_WINE, lambda X, _: cm.pca(X, k=2)),
    "kmeans_relaxation": (
        _Data("every sixth of 178 wines", _wine),
        lambda X, _: cm.kmeans_relaxation(X[::6], k=3),
    ),
}
_DEFAULT = ["least_norm", "ridge", "lasso", "slack_lp", "soft_margin_svm", "logistic", "fisher"]


def _method(text: str) -> str:
    name = text.lower().replace("-", "_")
    name = "soft_margin_svm" if name == "svm" else name
    if name not in _STOPS:
        message = f"There is no method named {text!r}. The methods are {', '.join(_STOPS)}."
        raise argparse.ArgumentTypeError(message)
    return name


def _solver(text: str) -> str:
    try:
        return "auto" if text.lower() == "auto" else solver_named(text).name
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="convexml", description=cm.__doc__)
    summary = "print, solve, compare and check a method on real data"
    tour = parser.add_subparsers(dest="command").add_parser(
        "tour", help=summary, description=summary, usage="%(prog)s [METHOD] [--solver NAME ...]"
    )
    methods = f"one of {', '.join(_STOPS)} (default: seven of them)"
    tour.add_argument("method", nargs="?", type=_method, metavar="METHOD", help=methods)
    tour.add_argument(
        "--solver",
        nargs="+",
        action="extend",
        type=_solver,
        metavar="NAME",
        help="the solvers to compare (default: all that can take the problem)",
    )
    return parser


def _visit(method: str, solvers: list[str] | None) -> bool:
    """Show one method, and say whether it got a certified answer."""
    data, formulate = _STOPS[method]
    problem = formulate(*data.load())
    _say(f"== {method}: {data.description} ==", problem)
    table = cm.compare(problem, solvers, time_limit=_SECONDS_IF_NAMED if solvers else _SECONDS_EACH)
    result = table.best if solvers else cm.solve(problem)
    if result is None:
        _say(table, "No solver gave a certified answer.")
        return False
    error = result.closed_form_error
    check = "none, so the certificate is the check" if error is None else f"{error:.1e} away"
    _say(result, table, f"Closed form: {check}.")
    return True


def _say(*paragraphs: object) -> None:
    for paragraph in paragraphs:
        print(console_safe(str(paragraph)), end="\n\n", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The exit code is 1 if no method got a certified answer, 2 for bad usage."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        arguments = parser.parse_args(["tour"])
    try:
        methods = [arguments.method] if arguments.method else _DEFAULT
        certified = [_visit(method, arguments.solver) for method in methods]
    except BrokenPipeError:
        # Python flushes standard output once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return 0 if any(certified) else 1
