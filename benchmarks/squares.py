"""The workloads with a squared loss."""

from functools import partial

import cvxpy as cp
import numpy as np

import convexml as cm
from benchmarks import datasets
from benchmarks.adelie_peer import adelie
from benchmarks.workload import Workload, fitted, imported, ladder, solved

Linear = imported("convexml.estimators.LinearRegression")
TOLERANCES = (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-8)


def squares(X, y, fit):
    return ((X @ fit[0] + fit[1] - y) ** 2).sum()


def on_simplex(w):
    return [w >= 0, cp.sum(w) == 1]


def simplex(X, y):
    problem = cm.least_squares(X, y, intercept=False)
    return problem.subject_to(on_simplex(problem["w"]))


def plain_simplex(solver, X, y):
    w = cp.Variable(X.shape[1])
    cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y)), on_simplex(w)).solve(solver)
    return w.value, 0.0


def glum_simplex(tol, X, y):
    d = X.shape[1]
    A, b = np.vstack([-np.eye(d), np.ones(d), -np.ones(d)]), np.r_[np.zeros(d), 1, -1]
    settings = {"alpha": 0, "fit_intercept": False, "solver": "trust-constr", "gradient_tol": tol}
    return imported("glum.GeneralizedLinearRegressor")(A_ineq=A, b_ineq=b, **settings)


Workload(
    "simplex",
    "Least squares on the simplex",
    datasets.regression,
    (20_000, 50),
    squares,
    {
        "solve": solved(simplex),
        "estimator": fitted(
            lambda X, y: Linear(fit_intercept=False, constraints=lambda p: on_simplex(p["w"]))
        ),
    },
    {
        "cvxpy Clarabel": [partial(plain_simplex, cp.CLARABEL)],
        "cvxpy OSQP": [partial(plain_simplex, cp.OSQP)],
        "glum": [fitted(partial(glum_simplex, tol)) for tol in (None, 1e-4, 1e-6, 1e-10)],
    },
    {"cvxpy": 100, "glum": 2},
)

_largest = {}


def lams(shares, X, y):
    """Shares of the smallest λ at which w is zero. Finding that is no part of anyone's time."""
    if X.shape not in _largest:
        _largest[X.shape] = 2 * np.abs(X.T @ (y - y.mean())).max()
    return _largest[X.shape] * np.asarray(shares)


def lasso_objective(shares, X, y, fit):
    W, b = np.reshape(fit[0], (X.shape[1], -1)), fit[1]
    return ((X @ W + b - y[:, None]) ** 2).sum(axis=0) + lams(shares, X, y) * np.abs(W).sum(axis=0)


def lasso(share):
    def alpha(X, y):
        return float(lams(share, X, y)) / (2 * len(y))

    def peer(name):
        return ladder(lambda X, y: imported(name)(alpha=alpha(X, y)), TOLERANCES)

    ours = {
        "solve": solved(lambda X, y: cm.lasso(X, y, lam=float(lams(share, X, y)))),
        "estimator": fitted(lambda X, y: imported("convexml.estimators.Lasso")(alpha=alpha(X, y))),
    }
    peers = {
        "skglm": peer("skglm.Lasso"),
        "celer": peer("celer.Lasso"),
        "adelie": adelie(partial(lams, [share])),
        "scikit-learn": peer("sklearn.linear_model.Lasso"),
    }
    objective, title = partial(lasso_objective, share), f"Lasso at {share} of the largest λ"
    Workload(
        f"lasso-{share}",
        title,
        datasets.few_active,
        (1000, 20_000),
        objective,
        ours,
        peers,
        {"fastest": 2},
    )


lasso(0.05)
lasso(0.01)

PATH = np.geomspace(1, 0.01, 100)


def our_path(X, y):
    results = cm.path(cm.lasso(X, y), lam=lams(PATH, X, y))
    return np.column_stack([r["w"] for r in results]), np.array([r["b"] for r in results])


def their_path(name, tol, X, y, **more):
    means = X.mean(axis=0)
    centred, alphas = np.asfortranarray(X - means), lams(PATH, X, y) / (2 * len(y))
    W = imported(name)(centred, y - y.mean(), alphas=alphas, tol=tol, **more)[1]
    return W, y.mean() - means @ W


Workload(
    "path",
    "Lasso path of 100 points",
    datasets.few_active,
    (1000, 20_000),
    partial(lasso_objective, PATH),
    {"solve": our_path},
    {
        "adelie": adelie(partial(lams, PATH)),
        "celer": [
            partial(their_path, "celer.celer_path", tol, pb="lasso") for tol in (1e-6, 1e-4, 1e-5)
        ],
        "scikit-learn": [
            partial(their_path, "sklearn.linear_model.lasso_path", tol)
            for tol in (1e-4, 1e-5, 1e-6)
        ],
    },
    {"fastest": 2},
)


def one_pass(key, title, data, formulate, ours, theirs):
    """Methods that need no more than XᵀX. All are exact, so there is no objective to compare."""
    calls = {"estimator": lambda X, y: imported(f"convexml.estimators.{ours}")().fit(X, y)}
    if formulate:
        calls = {"solve": lambda X, y: cm.solve(formulate(X, y)), **calls}
    peers = {
        "XᵀX": [lambda X, y: X.T @ X],
        "scikit-learn": [lambda X, y: theirs().fit(X, y)],
    }
    Workload(
        key,
        title,
        data,
        (200_000, 100),
        None,
        calls,
        peers,
        {"XᵀX": 0.4, "scikit-learn": 1},
        repeats=5,
    )


def sklearn(name, **settings):
    return partial(imported(f"sklearn.{name}"), **settings)


one_pass(
    "least-squares",
    "Least squares",
    datasets.regression,
    cm.least_squares,
    "LinearRegression",
    sklearn("linear_model.LinearRegression"),
)
one_pass(
    "ridge",
    "Ridge",
    datasets.regression,
    partial(cm.ridge, lam=1),
    "Ridge",
    sklearn("linear_model.Ridge"),
)
one_pass(
    "fisher",
    "Fisher",
    datasets.two_classes,
    cm.fisher,
    "FisherDiscriminant",
    sklearn("discriminant_analysis.LinearDiscriminantAnalysis", solver="lsqr"),
)
one_pass("pca", "PCA", datasets.regression, None, "PCA", sklearn("decomposition.PCA"))
