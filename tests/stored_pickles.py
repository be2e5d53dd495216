"""Write a pickle of every kind of object, each with its outputs, for later releases to open.

    python tests/stored_pickles.py tests/pickles/VERSION.xz

Run it with the release to be stored on the path. An archive is never written again: add another.
Pickles name the functions `absolute_lasso`, `quadratic_kernel` and `sums_to_one` of this module.
"""

import lzma
import pickle
import sys
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.sparse as sp
from catalogue import CATALOGUE, LABELS, SEPARABLE, SPARSE, THREE, WEIGHTS, X, Y

import convexml as cm
from convexml import estimators as ce

FRAME = pd.DataFrame(X, columns=list("abcde"))
METHODS = ["predict", "decision_function", "predict_proba", "transform", "distance"]
FIELDS = [
    *("coef", "intercept", "margin", "support", "classes", "threshold", "components", "features"),
    *("status", "value", "solver", "iterations", "primal", "dual", "gap", "tol", "ok"),
    *("coefficients", "standard_errors", "p_values", "degrees_of_freedom"),
    *("rows", "direction", "args", "__notes__"),
]


def absolute_lasso(X, y, strength=1.0):
    w, _, scores = cm.linear(X)
    return cp.Problem(cp.Minimize(cp.norm1(scores - y) + strength * cp.norm1(w)))


def quadratic_kernel(A, B):
    return (A @ B.T / 10 + 1) ** 2


def sums_to_one(problem):
    return [cp.sum(problem["w"]) == 1]


def is_plain(value):
    """Whether it is made of numbers, text and arrays alone."""
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str | np.generic | np.ndarray)


def attribute(thing, name):
    value = getattr(thing, name)
    return value.toarray() if sp.issparse(value) else dict(value) if name == "rows" else value


@np.errstate(divide="ignore")  # A model whose w is zero has infinite distances.
def outputs(thing, rows):
    """What a user can get from the object, as plain data by name."""
    fitted = [name for name in dir(thing) if name.endswith("_") and not name.startswith("_")]
    names = [name for name in [*FIELDS, *fitted] if hasattr(thing, name)]
    found = {name: attribute(thing, name) for name in names}
    found = {name: value for name, value in found.items() if is_plain(value)}
    if rows is not None:
        found |= {name: getattr(thing, name)(rows) for name in METHODS if hasattr(thing, name)}
    if isinstance(thing, cp.Problem):
        found["held"] = [variable.value for variable in thing.variables()]
        found["labels"] = [constraint.label for constraint in thing.constraints]
        found["solution"] = outputs(cm.solve(thing), rows)
    elif isinstance(thing, cm.Result):
        found["variables"] = [thing[variable] for variable in thing.problem.variables()]
        found["multipliers"] = [thing.multiplier(c) for c in thing.problem.constraints]
        found["closed_form"] = thing.closed_form
        found["model"] = thing.model and outputs(thing.model, rows)
    elif isinstance(thing, cm.Path):
        found["values"] = [result.value for result in thing]
    if hasattr(thing, "summary"):
        found["summary"] = outputs(thing.summary(), None)
    if isinstance(thing, cm.Summary):
        found["binding"] = len(thing.binding)
    if hasattr(thing, "certificate_") or hasattr(thing, "certificate"):
        certificate = thing.certificate_ if hasattr(thing, "certificate_") else thing.certificate
        found["certificate"] = outputs(certificate, None)
    return found | {"text": str(thing)}


def estimators():
    import dask.array as da

    rules = {"bounds": {"a": (0, 1)}, "increasing": [["c", "d"]], "constraints": sums_to_one}
    two_targets, gram = np.column_stack([Y, Y**2]), quadratic_kernel(X, X)
    fits = {
        "LinearRegression": (ce.LinearRegression(), X, Y),
        "LinearRegression-frame": (ce.LinearRegression(), FRAME, Y),
        "LinearRegression-constrained": (ce.LinearRegression(**rules), FRAME, Y),
        "Ridge": (ce.Ridge(2), X, Y),
        "Ridge-outputs": (ce.Ridge([1, 5]), X, two_targets),
        "Lasso": (ce.Lasso(0.2), X, Y),
        "Lasso-sparse": (ce.Lasso(0.2), SPARSE, Y),
        "Lasso-constrained": (ce.Lasso(0.2, solver="CLARABEL", **rules), FRAME, Y),
        "ElasticNet": (ce.ElasticNet(0.2), X, Y),
        "QuantileRegressor": (ce.QuantileRegressor(quantile=0.7, alpha=0.01), X, Y),
        "KernelRidge-outputs": (ce.KernelRidge(kernel="rbf"), X, two_targets),
        "KernelRidge-sparse": (ce.KernelRidge(kernel="rbf"), SPARSE, Y),
        "LogisticRegression-l1": (ce.LogisticRegression(l1_ratio=1), X, LABELS),
        "LogisticRegression-plain": (ce.LogisticRegression(C=np.inf), FRAME, LABELS),
        "LogisticRegression-constrained": (ce.LogisticRegression(**rules), FRAME, LABELS),
        "SVC-constrained": (ce.SVC(kernel="linear", **rules), FRAME, LABELS),
        "SVC-hard": (ce.SVC(kernel="linear", C=np.inf), X, SEPARABLE),
        "SVC-balanced": (ce.SVC(class_weight="balanced"), SPARSE, THREE),
        "KNeighborsRegressor": (ce.KNeighborsRegressor(3, weights="distance"), X, Y),
        "KNeighborsRegressor-tree": (ce.KNeighborsRegressor(algorithm="kd_tree"), X, Y),
        "KMeans": (ce.KMeans(3, random_state=0), X, None),
        "PCA": (ce.PCA(2), X, None),
        "PCA-whiten": (ce.PCA(2, whiten=True), FRAME, None),
        "RBFFeatures": (ce.RBFFeatures(4), X, None),
        "ConvexRegressor": (ce.ConvexRegressor(cm.huber, {"delta": 0.5}), FRAME, Y),
        "ConvexRegressor-own": (ce.ConvexRegressor(absolute_lasso, {"strength": 2}), X, Y),
        "ConvexRegressor-kernel": (ce.ConvexRegressor(cm.kernel_ridge), X, Y),
        "PathCV": (ce.PathCV(ce.Lasso(), values=4, cv=3), FRAME, Y),
        "PathCV-classifier": (ce.PathCV(ce.LogisticRegression(), values=3, cv=2), X, THREE),
        "PathCV-own": (ce.PathCV(ce.ConvexRegressor(cm.ridge), values=3, cv=2), X, Y),
    }
    kernels = {name: name for name in ("linear", "poly", "rbf", "laplacian", "precomputed")}
    kernels["function"] = quadratic_kernel
    for name, kernel in kernels.items():
        rows = gram if name == "precomputed" else X
        fits[f"KernelRidge-{name}"] = ce.KernelRidge(kernel=kernel), rows, Y
    for count, y in (("two", LABELS), ("three", THREE)):
        for name, kernel in kernels.items():
            rows = gram if name == "precomputed" else X
            fits[f"SVC-{name}-{count}"] = ce.SVC(kernel=kernel), rows, y
        for kind in (ce.LogisticRegression, ce.FisherDiscriminant, ce.KNeighborsClassifier):
            fits[f"{kind.__name__}-{count}"] = kind(), X, y
        fits[f"Perceptron-{count}"] = ce.Perceptron(max_iter=20), X, y
        for own in (cm.norm_svm, cm.logistic, cm.kernel_svm, absolute_lasso):
            fits[f"ConvexClassifier-{own.__name__}-{count}"] = ce.ConvexClassifier(own), X, y
    for name, (estimator, rows, y) in fits.items():
        yield name, estimator.fit(rows, y), rows[:6]
    yield "Ridge-weights", ce.Ridge().fit(X, Y, WEIGHTS), X[:6]
    for estimator, y in (
        (ce.Lasso(0.2), Y),
        (ce.QuantileRegressor(alpha=0), Y),
        (ce.LogisticRegression(), THREE),
        (ce.SVC(kernel="linear"), SEPARABLE),
        (ce.PCA(2), Y),
    ):
        estimator.fit(da.from_array(X, chunks=(15, 5)), da.from_array(y, chunks=15))
        yield f"{type(estimator).__name__}-dask", estimator, X[:6]


def own_problem():
    x, cap = cp.Variable(5, name="x", nonneg=True), cp.Parameter(name="cap", value=0.4)
    risk = cp.quad_form(x, np.cov(X.T)) + cp.norm1(x - 0.2)
    return cm.Problem(cp.Minimize(risk), [(cp.sum(x) == 1).set_label("budget"), x <= cap])


def problems():
    """A builder of each Problem, with rows that its model can predict."""
    for name, build in CATALOGUE.items():
        rows = build.keywords.get("X")
        yield name, build, None if rows is None else rows[:6]
    yield "frame", lambda: cm.lasso(FRAME, pd.Series(Y), lam=15), FRAME[:6]
    yield "constrained", lambda: (p := cm.ridge(X, Y)).subject_to(p.coef(0) <= 1), X[:6]
    yield "plus", lambda: (p := cm.huber(X, Y)).plus(cp.norm1(p["w"])), X[:6]
    yield "quantile-l1", lambda: cm.quantile(X, Y, 0.3, l1=1), X[:6]
    yield "kernel-function", lambda: cm.kernel_svm(X, LABELS, quadratic_kernel), X[:6]
    yield "own", own_problem, None
    yield "dual-own", lambda: cm.dual(own_problem()), None
    for name in ("lasso", "ridge", "soft_margin_svm", "logistic-l2", "quantile"):
        yield f"dual-{name}", lambda name=name: cm.dual(CATALOGUE[name]()), X[:6]


def errors():
    x = cp.Variable(2, name="x")
    conflict = [(x >= 1).set_label("floor"), (cp.sum(x) <= 1).set_label("total")]
    calls = {
        "InfeasibleError": lambda: cm.solve(cp.Problem(cp.Minimize(x[0]), conflict)),
        "InfeasibleError-noted": lambda: ce.SVC(kernel="linear", C=np.inf).fit(X, THREE),
        "UnboundedError": lambda: cm.solve(cm.logistic(FRAME, SEPARABLE)),
        "NotConvexError": lambda: cm.solve(cp.Problem(cp.Maximize(cp.sum_squares(x)))),
        "SolveError": lambda: cm.solve(cm.lasso(X, Y), "smo"),
        "TooLargeError": lambda: cm.kmeans_relaxation(np.zeros(200_000)),
        "NotANumberError": lambda: ce.Ridge().fit(np.array([[{}], [1]], object), [0, 1]),
        "AccuracyWarning": lambda: cm.solve(cm.lasso(X, Y), "SCS", max_iters=2),
        "BroadcastWarning": lambda: cm.solve(
            cp.Problem(cp.Minimize(cp.sum_squares(X @ cp.Variable(5) - Y[:, None])))
        ),
    }
    for name, call in calls.items():
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                call()
            except Exception as error:
                assert type(error).__name__ == name.split("-")[0], error
                yield name, error, None
            else:
                raise AssertionError(f"{name} was not raised")


def everything():
    """Each object's name, the object, and rows to apply it to."""
    yield from ((f"estimator/{name}", *rest) for name, *rest in estimators())
    yield from ((f"error/{name}", *rest) for name, *rest in errors())
    for name, build, rows in problems():
        yield f"solved/{name}", (result := cm.solve(build())).problem, rows
        if "-" not in name or name.startswith("dual"):
            yield f"unsolved/{name}", build(), rows
            yield f"result/{name}", result, rows
            yield f"summary/{name}", result.summary(), None
        if result.model is not None:
            yield f"model/{name}", result.model, rows
    yield "certificate/holds", cm.solve(cm.ridge(X, Y)).certificate, None
    yield "certificate/fails", cm.certify(cm.ridge(X, Y), w=np.ones(5), b=0), None
    yield "certificate/residuals", cm.solve(cm.pca(X, 2)).certificate, None
    yield "path/lasso", cm.path(cm.lasso(X, Y), lam=[30, 10, 1]), None


def write(path):
    entries = {}
    for name, thing, rows in everything():
        stored = pickle.dumps(thing, protocol=4)
        expected = outputs(pickle.loads(stored), rows)
        if hasattr(rows, "columns"):
            rows = {header: column.to_numpy() for header, column in rows.items()}
        entries[name] = pickle.dumps((stored, rows, expected), protocol=4)
    with lzma.open(path, "xb") as archive:
        pickle.dump(entries, archive, protocol=4)


if __name__ == "__main__":
    # Imported by name, so that the pickles refer to this module and not to `__main__`.
    import stored_pickles

    stored_pickles.write(sys.argv[1])
