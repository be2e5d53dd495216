"""Every method as a Problem that reads like its formula. Its closed form is in `closed_forms`.

Each checks its data, names its constants and variables, and states the textbook's objective and
constraints in cvxpy's atoms. Losses are sums, and the intercept b is never penalised.

`weighted` then brings in the options. `weights` (s) multiply each row's loss, so an integer weight
equals a repeated row. `factors` (f) multiply each feature's penalty, giving Σ f|w| and Σ f w².
"""

from convexml.formulations.discriminant import fisher
from convexml.formulations.geometry import least_norm, projection
from convexml.formulations.kernel_methods import kernel_ridge, kernel_svm
from convexml.formulations.likelihood import logistic
from convexml.formulations.margins import hard_margin_svm, norm_svm, slack_lp, soft_margin_svm
from convexml.formulations.parts import linear
from convexml.formulations.regression import elastic_net, lasso, least_squares, ridge
from convexml.formulations.robust import huber, least_absolute, quantile
from convexml.formulations.spectral import kmeans_relaxation, pca

__all__ = [
    "elastic_net",
    "fisher",
    "hard_margin_svm",
    "huber",
    "kernel_ridge",
    "kernel_svm",
    "kmeans_relaxation",
    "lasso",
    "least_absolute",
    "least_norm",
    "least_squares",
    "linear",
    "logistic",
    "norm_svm",
    "pca",
    "projection",
    "quantile",
    "ridge",
    "slack_lp",
    "soft_margin_svm",
]
