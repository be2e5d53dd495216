"""`convexml tour`: print, solve, compare and check each method on real data."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.preprocessing import scale

import convexml as cm
from convexml.notation import console_safe
from convexml.solvers.registry import solver_named

# Unless solvers were asked for by name, a slow one must not hold up the tour. The limit is some
# twenty times what the others take, so that a busy machine does not fail them.
_SECONDS_EACH, _SECONDS_IF_NAMED = 2.0, 30.0

_X, _Y = load_diabetes(return_X_y=True)
_TUMOURS, _WINES = load_breast_cancer(), load_wine()

_DIABETES = "the progress of diabetes in 442 patients", _X, _Y
_FEW = "6 diabetes patients, with 10 measurements each", _X[:6], _Y[:6]
_SOME = "the progress of diabetes in 100 patients", _X[:100], _Y[:100]
_STANDARD = "standardised measurements each"
_CANCER = f"569 breast tumours, with 10 {_STANDARD}", scale(_TUMOURS.data[:, :10]), _TUMOURS.target
_WINE = f"178 wines, with 13 {_STANDARD}", scale(_WINES.data), _WINES.target == 0
_FEW_WINES = "every sixth of 178 wines", _WINE[1][::6], None

_METHODS: dict[str, tuple[tuple[str, Any, Any], Callable[..., cm.Problem]]] = {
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
    "kmeans_relaxation": (_FEW_WINES, lambda X, _: cm.kmeans_relaxation(X, k=3)),
}
_DEFAULT = ["least_norm", "ridge", "lasso", "slack_lp", "soft_margin_svm", "logistic", "fisher"]


def _method(text: str) -> str:
    name = text.lower().replace("-", "_")
    name = "soft_margin_svm" if name == "svm" else name
    if name not in _METHODS:
        message = f"There is no method named {text!r}. The methods are {', '.join(_METHODS)}."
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
        "tour", help=summary, description=summary, usage="%(prog)s [METHOD] [--solver SOLVER ...]"
    )
    methods = f"one of {', '.join(_METHODS)} (default: seven of them)"
    tour.add_argument("method", nargs="?", type=_method, metavar="METHOD", help=methods)
    solvers = "the solvers to compare (default: all that can take the problem)"
    tour.add_argument("--solver", nargs="+", action="extend", type=_solver, help=solvers)
    parser.set_defaults(method=None, solver=None)
    return parser


def _visit(method: str, solvers: list[str] | None) -> bool:
    """Show one method, and say whether it got a certified answer."""
    (description, X, y), formulate = _METHODS[method]
    problem = formulate(X, y)
    _say(f"== {method}: {description} ==", problem)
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
    arguments = _parser().parse_args(argv)
    try:
        methods = [arguments.method] if arguments.method else _DEFAULT
        certified = [_visit(method, arguments.solver) for method in methods]
    except BrokenPipeError:
        # Python flushes standard output once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return 0 if any(certified) else 1
