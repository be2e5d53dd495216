"""A small seeded instance of every formulation and of its main variants.

`CATALOGUE[name]()` builds a new Problem. A name is the formulation's, then "-" and the variant.
"""

import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp

from convexml import formulations as fm
from convexml.kernels import RBF, Linear, Polynomial

_rng = np.random.default_rng(0)
X = _rng.normal(size=(40, 5)) * [1, 2, 0.5, 1, 3] + [0, 1, -1, 2, 0]
_scores = (X - X.mean(axis=0)) @ [1.5, -1, 0, 0, 0.3]
Y = _scores + 2 + _rng.standard_t(3, size=40) / 2
LABELS = np.where(_scores + 2 * _rng.logistic(size=40) > 0, "yes", "no")
SEPARABLE = np.where(X @ [1.5, -1, 0, 0, 0.3] > -1, 1, 0)
THROUGH_ORIGIN = np.where(X @ [1.5, -1, 0, 0, 0.3] > 0, 1, 0)
THREE = np.digitize(_scores + 2 * _rng.logistic(size=40), [-1.5, 1.5])
WEIGHTS = _rng.integers(0, 4, size=40).astype(float)
FACTORS = np.array([1, 0, 2, 0.5, 3])
SPARSE = sp.csr_array(X * (_rng.random(X.shape) < 0.5))
WIDE = _rng.normal(size=(12, 30))
COLLINEAR = np.column_stack([X, X[:, 0] - 2 * X[:, 1]])
BLOBS = _rng.normal(size=(12, 2)) + np.repeat([[0, 0], [6, 0], [0, 6]], 4, axis=0)

_VARIANTS = {
    "weights": {"weights": WEIGHTS},
    "factors": {"factors": FACTORS},
    "no_intercept": {"intercept": False},
    "sparse": {"X": SPARSE},
}
_LINEAR = "weights no_intercept sparse"
_PENALISED = f"{_LINEAR} factors"

CATALOGUE = {}


def _add(name, variants="", **arguments):
    build = partial(getattr(fm, name.split("-")[0]), **arguments)
    CATALOGUE[name] = build
    for variant in variants.split():
        CATALOGUE[f"{name}-{variant}"] = partial(build, **_VARIANTS[variant])


_add("projection", x=Y, A=X)
_add("projection-collinear", x=Y, A=COLLINEAR)
_add("least_norm", A=WIDE, y=Y[:12])
_add("least_norm-sparse", A=SPARSE.T, y=Y[:5])
_add("least_squares", _LINEAR, X=X, y=Y)
_add("least_squares-collinear", X=COLLINEAR, y=Y)
_add("least_squares-wide", X=WIDE, y=Y[:12])
_add("ridge", _PENALISED, X=X, y=Y, lam=5)
_add("ridge-wide", X=WIDE, y=Y[:12], lam=5)
_add("ridge-radius", "factors", X=X, y=Y, radius=1)
_add("lasso", _PENALISED, X=X, y=Y, lam=15)
_add("lasso-wide", X=WIDE, y=Y[:12], lam=5)
_add("lasso-radius", "factors", X=X, y=Y, radius=1.5)
_add("elastic_net", _PENALISED, X=X, y=Y, l1=15, l2=3)
_add("least_absolute", _LINEAR, X=X, y=Y)
_add("quantile", _LINEAR, X=X, y=Y, tau=0.8)
_add("huber", _LINEAR, X=X, y=Y, delta=0.5)
_add("kernel_ridge", "weights sparse", X=X, y=Y, kernel=RBF(0.1), lam=0.5)
_add("kernel_ridge-linear", X=X, y=Y, kernel=Linear(), lam=0.5)
_add("kernel_ridge-polynomial", X=X, y=Y, kernel=Polynomial(2, 1, 0.1), lam=0.5)
_add("slack_lp", _LINEAR, X=X, y=LABELS)
_add("norm_svm", _PENALISED, X=X, y=LABELS, gamma=0.5)
_add("hard_margin_svm", "weights factors", X=X, y=SEPARABLE)
_add("hard_margin_svm-no_intercept", X=X, y=THROUGH_ORIGIN, intercept=False)
_add("soft_margin_svm", _PENALISED, X=X, y=LABELS, C=2)
_add("kernel_svm", _LINEAR, X=X, y=LABELS, kernel=RBF(0.1), C=2)
_add("kernel_svm-hard", "weights", X=X, y=SEPARABLE, kernel=RBF(0.1), C=np.inf)
_add("kernel_svm-linear", X=X, y=LABELS, kernel=Linear(), C=2)
_add("kernel_svm-polynomial", X=X, y=LABELS, kernel=Polynomial(2, 1, 0.1), C=2)
_add("kernel_svm-precomputed", X=RBF(0.1)(X, X), y=LABELS, kernel="precomputed", C=2)
_add("logistic", _LINEAR, X=X, y=LABELS)
_add("logistic-l1", "factors", X=X, y=LABELS, l1=2)
_add("logistic-l2", "factors", X=X, y=LABELS, l2=1)
_add("logistic-elastic", "weights", X=X, y=LABELS, l1=2, l2=1)
_add("logistic-softmax", _PENALISED, X=X, y=THREE, l2=1)
_add("logistic-softmax-unpenalised", X=X, y=THREE)
_add("logistic-softmax-l1", "factors", X=X, y=THREE, l1=1)
_add("fisher", "weights sparse", X=X, y=LABELS)
_add("fisher-collinear", X=COLLINEAR, y=LABELS)
_add("pca", "weights sparse", X=X, k=2)
_add("kmeans_relaxation", X=BLOBS, k=3)


def values_of(problem, accuracy=1e-10):
    """The variables and parameters by name, as cvxpy's own solve with Clarabel finds them."""
    with warnings.catch_warnings():
        # Callers compare the values, so a solve that stops just short of this accuracy will do.
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve("CLARABEL", tol_gap_abs=accuracy, tol_gap_rel=accuracy, tol_feas=accuracy)
    leaves = problem.variables() + problem.parameters()
    return {leaf.name(): np.array(leaf.value) for leaf in leaves}
