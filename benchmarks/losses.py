"""The workloads with a kinked or a logistic loss."""

from functools import partial

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp

import convexml as cm
from benchmarks import datasets
from benchmarks.workload import Workload, fitted, imported, ladder, solved

SVC = imported("convexml.estimators.SVC")
Logistic = imported("convexml.estimators.LogisticRegression")
Quantile = imported("convexml.estimators.QuantileRegressor")
TheirLogistic = imported("sklearn.linear_model.LogisticRegression")
GLM = imported("glum.GeneralizedLinearRegressor")
TOLERANCES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-8)


def hinge_objective(X, t, fit):
    w, b = fit
    return w @ w / 2 + np.maximum(0, 1 - t * (X @ w + b)).sum()


def plain_svm(X, t):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(t, X @ w + b)))
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss)).solve(cp.CLARABEL)
    return w.value, b.value


def rehline(loss):
    """ReHLine always has a ridge penalty, here nearly none. b is a column of ones."""

    def call(settings, X, y):
        model = imported("rehline.plqERM_Ridge")(loss=loss, C=1.0, **settings)
        model.fit(np.column_stack([X, np.ones(len(X))]), y)
        return model.coef_[:-1], model.coef_[-1]

    tuned = [{"tol": tol, "max_iter": 100_000} for tol in (1e-1, 1e-2, 1e-3)]
    return [partial(call, settings) for settings in [{}, *tuned]]


def liblinear(X, t):
    return imported("sklearn.svm.LinearSVC")(loss="hinge")


def svm(key, title, data, shape, targets, **more):
    peers = {"LIBLINEAR": ladder(liblinear, (1e-2, 1e-3, 3e-4, 1e-5))}
    if "cvxpy" in targets:
        peers["ReHLine"] = rehline({"name": "svm"})
        peers["cvxpy"] = [plain_svm]
    ours = {
        "solve": solved(partial(cm.soft_margin_svm, C=1)),
        "estimator": fitted(lambda X, t: SVC(kernel="linear")),
    }
    Workload(key, title, data, shape, hinge_objective, ours, peers, targets, **more)


svm("svm", "Soft-margin SVM", datasets.two_classes, (100_000, 50), {"fastest": 5, "cvxpy": 100})
svm(
    "adult",
    "SVM, raw Adult",
    datasets.adult,
    (48_842, 108),
    {"fastest": 10, "cvxpy": 10},
    real=True,
)
svm("sparse-svm", "Sparse SVM", datasets.sparse_classes, (100_000, 50_000), {"fastest": 1})
svm("sms-svm", "Sparse SVM, SMS spam", datasets.sms_spam, (5574, 8713), {"fastest": 1}, real=True)


def pinball_objective(tau, X, y, fit):
    r = X @ fit[0] + fit[1] - y
    return np.maximum(-tau * r, (1 - tau) * r).sum()


def statsmodels(tau, tol, X, y):
    model = imported("statsmodels.api.QuantReg")(y, np.column_stack([X, np.ones(len(X))]))
    found = model.fit(q=tau, p_tol=tol, vcov="iid").params
    return found[:-1], found[-1]


def quantile(key, title, data, shape, tau, formulate, **more):
    ours = {
        "solve": solved(formulate),
        "estimator": fitted(lambda X, y: Quantile(quantile=tau, alpha=0)),
    }
    highs = imported("sklearn.linear_model.QuantileRegressor")
    peers = {
        "statsmodels": [partial(statsmodels, tau, tol) for tol in (1e-6, 1e-3, 3e-4, 1e-4, 3e-5)],
        "ReHLine": rehline({"name": "QR", "qt": tau}),
        "scikit-learn": [fitted(lambda X, y: highs(quantile=tau, alpha=0, solver="highs-ipm"))],
    }
    Workload(
        key,
        title,
        data,
        shape,
        partial(pinball_objective, tau),
        ours,
        peers,
        {"fastest": 10},
        **more,
    )


quantile(
    "quantile",
    "Quantile 0.8",
    datasets.regression,
    (100_000, 50),
    0.8,
    partial(cm.quantile, tau=0.8),
)
quantile("l1", "L1 regression", datasets.regression, (100_000, 50), 0.5, cm.least_absolute)
quantile(
    "housing",
    "L1 regression, California",
    datasets.california,
    (20_640, 8),
    0.5,
    cm.least_absolute,
    real=True,
)


def log_loss(X, t, fit):
    return np.logaddexp(0, -t * (X @ fit[0] + fit[1])).sum()


def glum(tol, X, t, **settings):
    model = GLM(family="binomial", gradient_tol=tol, **settings).fit(X, t > 0)
    return model.coef_, model.intercept_


def their_logistic(solver, X, t):
    return TheirLogistic(solver=solver)


def onedal(X, t):
    return imported("sklearnex.linear_model.LogisticRegression")()


Workload(
    "logistic",
    "Logistic",
    datasets.two_classes,
    (200_000, 100),
    lambda X, t, fit: log_loss(X, t, fit) + fit[0] @ fit[0] / 2,
    {"solve": solved(partial(cm.logistic, l2=0.5)), "estimator": fitted(lambda X, t: Logistic())},
    {
        "scikit-learn lbfgs": ladder(partial(their_logistic, "lbfgs"), TOLERANCES),
        "scikit-learn newton-cholesky": ladder(
            partial(their_logistic, "newton-cholesky"), TOLERANCES
        ),
        "oneDAL": ladder(onedal, TOLERANCES),
        "glum": [
            lambda X, t, tol=tol: glum(tol, X, t, alpha=1 / len(t), l1_ratio=0)
            for tol in (None, 1e-2, *TOLERANCES)
        ],
    },
    {"fastest": 2},
)


def rising(w):
    """The first two fifths of the coefficients do not fall."""
    return cp.diff(w[: 2 * w.size // 5]) >= 0


def ordered_logistic(X, t):
    problem = cm.logistic(X, t)
    return problem.subject_to(rising(problem["w"]))


def plain_ordered(solver, X, t):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    loss = cp.sum(cp.logistic(-cp.multiply(t, X @ w + b)))
    cp.Problem(cp.Minimize(loss), [rising(w)]).solve(solver)
    return w.value, b.value


def glum_ordered(tol, X, t):
    count = 2 * X.shape[1] // 5
    A = -np.diff(np.eye(count, X.shape[1]), axis=0)
    return glum(tol, X, t, alpha=0, A_ineq=A, b_ineq=np.zeros(len(A)), solver="trust-constr")


Workload(
    "ordered",
    "Logistic with order constraints",
    datasets.two_classes,
    (20_000, 50),
    log_loss,
    {
        "solve": solved(ordered_logistic),
        "estimator": fitted(
            lambda X, t: Logistic(C=np.inf, constraints=lambda p: [rising(p["w"])])
        ),
    },
    {
        "cvxpy Clarabel": [partial(plain_ordered, cp.CLARABEL)],
        "cvxpy ECOS": [partial(plain_ordered, cp.ECOS)],
        "glum": [partial(glum_ordered, tol) for tol in (None, 1e-4, 1e-6, 1e-10)],
    },
    {"cvxpy": 100, "glum": 2},
)


def l1_weight(X, t):
    """A tenth of the smallest weight at which every coefficient is zero."""
    return 0.05 * np.abs(X.T @ (t - t.mean())).max()


def skglm_logistic(X, t):
    return imported("skglm.SparseLogisticRegression")(alpha=l1_weight(X, t) / len(t))


Workload(
    "sparse-logistic",
    "Sparse L1 logistic",
    datasets.sparse_classes,
    (100_000, 50_000),
    lambda X, t, fit: log_loss(X, t, fit) + l1_weight(X, t) * np.abs(fit[0]).sum(),
    {
        "solve": solved(lambda X, t: cm.logistic(X, t, l1=l1_weight(X, t))),
        "estimator": fitted(lambda X, t: Logistic(C=1 / l1_weight(X, t), l1_ratio=1)),
    },
    {
        "LIBLINEAR": ladder(
            lambda X, t: TheirLogistic(alpha=l1_weight(X, t), l1_ratio=1, solver="liblinear"),
            (1e-2, *TOLERANCES),
        ),
        "skglm": ladder(skglm_logistic, (1e-5, 1e-6, 1e-7, 1e-8, 1e-9)),
    },
    {"fastest": 1},
)


def softmax_objective(X, y, fit):
    scores = X @ fit[0] + fit[1]
    return (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]).sum() + (
        fit[0] ** 2
    ).sum() / 2


Workload(
    "softmax",
    "Softmax, 10 classes",
    datasets.many_classes,
    (50_000, 50),
    softmax_objective,
    {"solve": solved(partial(cm.logistic, l2=0.5)), "estimator": fitted(lambda X, y: Logistic())},
    {"scikit-learn": ladder(partial(their_logistic, "lbfgs"), TOLERANCES)},
    {"fastest": 1.5},
)
