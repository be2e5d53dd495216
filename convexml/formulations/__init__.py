"""Every method as a Problem that reads like its formula, with its closed form beside it.

Throughout, r = Xw + b − y. For two classes, t is +1 for the label that sorts last and −1 for
the other, and m = t ∘ (Xw + b). Losses are sums, and b is never penalised.

`weights` (s) multiply each row's loss, so an integer weight equals a repeated row. `factors` (f)
multiply each feature's penalty, giving Σ f|w| and Σ f w². `intercept=False` leaves b out.
"""

from convexml.formulations.geometry import least_norm, projection
from convexml.formulations.kernel_methods import kernel_ridge, kernel_svm
from convexml.formulations.likelihood import logistic
from convexml.formulations.margins import hard_margin_svm, norm_svm, slack_lp, soft_margin_svm
from convexml.formulations.parts import linear
from convexml.formulations.regression import elastic_net, lasso, least_squares, ridge
from convexml.formulations.robust import huber, least_absolute, quantile
from convexml.formulations.spectral import fisher, kmeans_relaxation, pca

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
