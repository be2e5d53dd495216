"""Random problems on awkward data, each a function of its seed."""

from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import convexml as cm

REGRESSIONS = ["least_squares", "ridge", "lasso", "elastic_net", "least_absolute", "quantile"]
REGRESSIONS += ["huber"]
CLASSIFIERS = ["slack_lp", "norm_svm", "hard_margin_svm", "soft_margin_svm", "logistic"]
KERNEL_METHODS = ["kernel_ridge", "kernel_svm"]
UNWEIGHTED = ["projection", "least_norm", "kmeans_relaxation", "hard_margin_svm"]
METHODS = [*REGRESSIONS, *CLASSIFIERS, *KERNEL_METHODS, *UNWEIGHTED[:3], "fisher", "pca"]

# Those with several forms are drawn more often.
_DRAWN = [*METHODS, "ridge", "lasso", "logistic", "logistic", "logistic"]
_KINDS = ["plain", "collinear", "duplicate", "low rank", "wide", "ties", "constant", "twins"]


@dataclass
class Case:
    """The arguments of a formulation, and the constraints that are added on w."""

    method: str
    kind: str
    X: np.ndarray
    y: np.ndarray
    options: dict = field(default_factory=dict)
    constraints: dict = field(default_factory=dict)
    sparse: bool = False

    def problem(self):
        """The Problem that convexml is given."""
        X = sp.csr_array(self.X) if self.sparse else self.X
        data = {"projection": (self.y, X), "pca": (X,), "kmeans_relaxation": (X,)}
        problem = getattr(cm, self.method)(*data.get(self.method, (X, self.y)), **self.options)
        if not self.constraints:
            return problem
        return problem.subject_to(*stated(self.constraints, problem["w"]))

    def __str__(self):
        words = [self.method, self.kind, str(self.X.shape), *self.options, *self.constraints]
        return " ".join(words + ["sparse"] * self.sparse)


def stated(constraints, w):
    """The constraints on w, in cvxpy."""
    forms = {
        "signs": lambda _: [w >= 0],
        "box": lambda ends: [w <= ends, w >= -ends],
        "sum": lambda total: [cp.sum(w) == total],
        "order": lambda _: [cp.diff(w) >= 0],
        "ball": lambda radius: [cp.norm(w) <= radius],
    }
    return [row for name, value in constraints.items() for row in forms[name](value)]


def draw(seed):
    """The case of this seed."""
    rng = np.random.default_rng(seed)
    method, kind = str(rng.choice(_DRAWN)), str(rng.choice(_KINDS))
    X, y = _plain_data(rng, kind, *_shape(rng, method, kind))
    n, d = X.shape
    scales = 10 ** rng.uniform(-8, 8, rng.choice([1, d])) if rng.random() < 0.7 else 1.0
    scales, far = scales * np.ones(d), rng.random() < 0.3
    X = X * scales + far * _offsets(rng, scales)
    unit = 1.0
    if method in [*CLASSIFIERS, "kernel_svm", "fisher"]:
        classes = 3 if method == "logistic" and n < 100 and rng.random() < 0.25 else 2
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
        y[:classes] = range(classes)
    else:
        unit = 10 ** rng.uniform(-8, 8) if rng.random() < 0.5 else 1.0
        y = y * unit + far * _offsets(rng, np.array([unit]))
    case = Case(method, kind, X, y, _options(rng, method, X, scales, unit))
    if method not in UNWEIGHTED and rng.random() < 0.25:
        case.options["weights"] = np.r_[1, 1, 1, rng.integers(0, 4, n - 3)] * rng.choice([1, 0.37])
    if method in REGRESSIONS + CLASSIFIERS and rng.random() < 0.15:
        case.options["intercept"] = False
    three = method == "logistic" and y.max() > 1
    if method in [*REGRESSIONS, *CLASSIFIERS, "fisher"] and not three and rng.random() < 0.4:
        case.constraints = _constraints(rng, unit / scales)
    case.sparse = bool(rng.random() < 0.12)
    return case


def _shape(rng, method, kind):
    if method == "kmeans_relaxation":
        return rng.integers(5, 11), rng.integers(1, 5)
    if method not in ("pca", "least_norm") and rng.random() < 0.015:
        if method in KERNEL_METHODS:
            return 650, 3
        return (60, 200) if kind == "wide" else [(300, 40), (7000, 4)][rng.integers(2)]
    if kind == "wide" or (method == "least_norm" and rng.random() < 0.5):
        return rng.integers(4, 10), rng.integers(10, 13 if method == "pca" else 25)
    return rng.integers(8, 80), rng.integers(1, 9)


def _plain_data(rng, kind, n, d):
    X = rng.normal(size=(n, d))
    X = {
        "collinear": lambda: X * 10 ** rng.uniform(-5, -1) + X[:, :1],
        "duplicate": lambda: np.c_[X, X[:, 0]],
        "low rank": lambda: X[:, : (d + 1) // 2] @ rng.normal(size=((d + 1) // 2, d)),
        "ties": lambda: rng.integers(0, 3, (n, d)).astype(float),
        "constant": lambda: np.c_[X, np.ones(n)],
        "twins": lambda: X[np.arange(n) % (n // 2 + 1)],
    }.get(kind, lambda: X)()
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=n) * rng.choice([0, 0.1, 1, 1])
    return X, y.round() if kind == "ties" else y


def _offsets(rng, scales):
    sizes = np.minimum(scales * 10 ** rng.uniform(0, 9, len(scales)), 1e9)
    return sizes * (rng.random(len(scales)) < 0.5)


def _options(rng, method, X, scales, unit):
    """Half of the penalties suit the data's units, and half ignore them."""
    x, y = (np.exp(np.log(scales).mean()), unit) if rng.random() < 0.5 else (1.0, 1.0)
    k = 10 ** rng.uniform(-2, 2)
    kernels = [cm.kernels.RBF(1 / scales.max() ** 2)] * 2
    kernels += [cm.kernels.Polynomial(2, 1.0, 1 / (np.abs(X).max() or 1) ** 2), cm.kernels.Linear()]
    kernel = kernels[rng.integers(4)]
    gram = (np.abs(X).max() or 1) ** 2 if kernel is kernels[-1] else 1.0
    forms = {
        "ridge": [{"lam": k * x * x}, {"radius": k * y / x}],
        "lasso": [{"lam": k * x * y}, {"radius": k * y / x}],
        "elastic_net": [{"l1": k * x * y, "l2": x * x}],
        "quantile": [{"tau": rng.uniform(0.05, 0.95)}],
        "huber": [{"delta": k * y}],
        "norm_svm": [{"gamma": k / x}],
        "soft_margin_svm": [{"C": k / x / x}],
        "logistic": [{}, {"l1": k * x}, {"l2": k * x * x}],
        "kernel_ridge": [{"kernel": kernel, "lam": k * gram}],
        "kernel_svm": [{"kernel": kernel, "C": k / gram}],
        "pca": [{"k": int(rng.integers(X.shape[1])) + 1}],
        "kmeans_relaxation": [{"k": int(rng.integers(1, 5))}],
    }.get(method, [{}])
    return forms[rng.integers(len(forms))]


def _constraints(rng, natural):
    typical = np.exp(np.log(natural).mean())
    ends = natural * rng.choice([0.3, 0.3, 1e6])
    forms = [{"signs": 0}, {"box": ends}, {"sum": typical}, {"ball": typical}]
    forms += [{"signs": 0, "sum": typical}] + [{"order": 0}] * (len(natural) > 1)
    return forms[rng.integers(len(forms))]
