"""Machine learning as explicit cvxpy problems: read them, solve them, and check the answer."""

from convexml import features, kernels
from convexml.certificate import Certificate
from convexml.errors import (
    AccuracyWarning,
    InfeasibleError,
    NotConvexError,
    SolveError,
    TooLargeError,
    UnboundedError,
)
from convexml.explain import Comparison, Plan, compare, plan
from convexml.formulations import (
    elastic_net,
    fisher,
    hard_margin_svm,
    huber,
    kernel_ridge,
    kernel_svm,
    kmeans_relaxation,
    lasso,
    least_absolute,
    least_norm,
    least_squares,
    linear,
    logistic,
    norm_svm,
    pca,
    projection,
    quantile,
    ridge,
    slack_lp,
    soft_margin_svm,
)
from convexml.notation import latex, show
from convexml.problem import Problem
from convexml.result import Result
from convexml.solvers import Answer, Solver, Step, Task
from convexml.solvers.registry import register_solver
from convexml.solving import certify, solve

__all__ = [
    "AccuracyWarning",
    "Answer",
    "Certificate",
    "Comparison",
    "InfeasibleError",
    "NotConvexError",
    "Plan",
    "Problem",
    "Result",
    "SolveError",
    "Solver",
    "Step",
    "Task",
    "TooLargeError",
    "UnboundedError",
    "certify",
    "compare",
    "elastic_net",
    "features",
    "fisher",
    "hard_margin_svm",
    "huber",
    "kernel_ridge",
    "kernel_svm",
    "kernels",
    "kmeans_relaxation",
    "lasso",
    "latex",
    "least_absolute",
    "least_norm",
    "least_squares",
    "linear",
    "logistic",
    "norm_svm",
    "pca",
    "plan",
    "projection",
    "quantile",
    "register_solver",
    "ridge",
    "show",
    "slack_lp",
    "soft_margin_svm",
    "solve",
]
