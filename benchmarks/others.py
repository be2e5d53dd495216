"""Kernels, the methods that are not convex solves, and classroom sizes."""

from functools import partial

import cvxpy as cp
import numpy as np

import convexml as cm
from benchmarks import datasets
from benchmarks.workload import Workload, imported

GAMMA = 0.05
Ours = imported("convexml.estimators.SVC")
RBF_PEERS = {"oneDAL": imported("sklearnex.svm.SVC"), "LIBSVM": imported("sklearn.svm.SVC")}


def dual_objective(X, t, signed):
    used = np.flatnonzero(signed)
    product = cm.kernels.KernelMatrix(cm.kernels.RBF(GAMMA), X[used]).matvec(signed[used])
    return signed[used] @ product / 2 - np.abs(signed).sum()


def signed_alpha(make, X, t, **settings):
    model = make(gamma=GAMMA, **settings).fit(X, t)
    return np.bincount(model.support_, model.dual_coef_[0], len(t))


Workload(
    "rbf",
    "RBF SVM, fit",
    datasets.curved_classes,
    (20_000, 20),
    dual_objective,
    {
        "solve": lambda X, t: (
            t * cm.solve(cm.kernel_svm(X, t, kernel=cm.kernels.RBF(GAMMA), C=1))["alpha"]
        ),
        "estimator": partial(signed_alpha, Ours),
    },
    {
        name: [partial(signed_alpha, make, tol=tol, cache_size=2000) for tol in (1e-3, 1e-2, 1e-4)]
        for name, make in RBF_PEERS.items()
    },
    {"fastest": 3},
)


def predicting(make):
    """A call that predicts its own rows, from a model that is fitted on its first, untimed, use."""
    models = {}

    def call(X, y):
        if X.shape not in models:
            models[X.shape] = make().fit(X, y)
        return models[X.shape].predict(X)

    call.needs_a_first_use = True
    return call


Workload(
    "rbf-predict",
    "RBF SVM, predict",
    datasets.curved_classes,
    (20_000, 20),
    None,
    {"estimator": predicting(partial(Ours, gamma=GAMMA))},
    {"oneDAL": [predicting(partial(RBF_PEERS["oneDAL"], gamma=GAMMA))]},
    {"fastest": 1},
)


def kmeans(module, X, y):
    return imported(f"{module}.KMeans")(20, init=X[:20], n_init=1, tol=0).fit(X).inertia_


Workload(
    "kmeans",
    "k-means, 20 clusters, same start",
    datasets.blobs,
    (100_000, 20),
    lambda X, y, inertia: inertia,
    {"estimator": partial(kmeans, "convexml.estimators")},
    {"scikit-learn": [partial(kmeans, "sklearn.cluster")]},
    {"fastest": 1},
)


def neighbours(module, X, y):
    return imported(f"{module}.KNeighborsClassifier")().fit(X, y).predict(X[::5] + 0.1)


Workload(
    "neighbours",
    "Neighbours, a fifth as many queries",
    datasets.two_classes,
    (50_000, 20),
    None,
    {"estimator": partial(neighbours, "convexml.estimators")},
    {"scikit-learn": [partial(neighbours, "sklearn.neighbors")]},
    {"fastest": 1},
)


def plain(method, X, t):
    """Each method of the tour as a user of cvxpy would write it."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    if method == "least_norm":
        x = cp.Variable(len(X))
        return cp.Problem(cp.Minimize(cp.sum_squares(x)), [X.T @ x == t[: X.shape[1]]])
    if method == "fisher":
        below, above = X[t < 0].mean(axis=0), X[t > 0].mean(axis=0)
        Z = X - np.where(t[:, None] > 0, above, below)
        return cp.Problem(cp.Minimize(cp.quad_form(w, Z.T @ Z)), [(above - below) @ w == 1])
    if method in ("ridge", "lasso"):
        penalty = cp.sum_squares(w) if method == "ridge" else 20 * cp.norm1(w)
        return cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - t) + penalty))
    margins = cp.multiply(t, X @ w + b)
    if method == "logistic":
        return cp.Problem(cp.Minimize(cp.sum(cp.logistic(-margins))))
    u = cp.Variable(len(X))
    cost = cp.sum(u) if method == "slack_lp" else cp.sum_squares(w) / 2 + cp.sum(u)
    return cp.Problem(cp.Minimize(cost), [margins >= 1 - u, u >= 0])


TOUR = {
    "least_norm": lambda X, t: cm.least_norm(X.T, t[: X.shape[1]]),
    "ridge": partial(cm.ridge, lam=1),
    "lasso": partial(cm.lasso, lam=20),
    "slack_lp": cm.slack_lp,
    "soft_margin_svm": partial(cm.soft_margin_svm, C=1),
    "logistic": cm.logistic,
    "fisher": cm.fisher,
}

for method, formulate in TOUR.items():
    Workload(
        f"small-{method}",
        f"Small {method}",
        datasets.two_classes,
        (200, 10),
        lambda X, t, value: value,
        {"solve": lambda X, t, formulate=formulate: cm.solve(formulate(X, t)).value},
        {"cvxpy": [lambda X, t, method=method: plain(method, X, t).solve()]},
        {"cvxpy": 2},
        repeats=50,
    )
